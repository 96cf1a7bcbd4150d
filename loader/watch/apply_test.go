package watch

import (
	"testing"

	"tiercache/internal/testbed"
)

func TestTheFirstChangeUnderANewSpellingPurges(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	r.Exec("CREATE TABLE users (name varchar(9) COLLATE utf8mb4_bin PRIMARY KEY)")
	r.loaders = loaderOf("user", "text", "users", "name")
	r.follow()
	r.expect("ALTER TABLE users MODIFY name varchar(9) COLLATE utf8mb4_general_ci", "doubt user")
	r.expect("INSERT INTO users VALUES ('Bob')", "purge user")
	r.expect("INSERT INTO users VALUES ('Eve')", "user:eve")
}
