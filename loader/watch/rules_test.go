package watch

import (
	"fmt"
	"testing"

	"tiercache/internal/testbed"
)

func TestPostgresColumnsBecomeTheKeysThatFindThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec(`CREATE EXTENSION citext; CREATE DOMAIN code AS char(5);
		CREATE TABLE t (email citext, active bool, token bytea, code code, price numeric(6,2), name text, span interval)`)
	for _, column := range []string{"email", "active", "token", "code", "price", "name", "span"} {
		r.loaders += fmt.Sprintf("  %s: {key: '%[1]s:<k:text>', query: 'SELECT 1 FROM t WHERE %[1]s = :k', watch: [{table: t, params: {k: %[1]s}}]}\n", column)
	}
	r.follow()
	r.expect("INSERT INTO t VALUES ('Bob@x', true, 'abc', 'ab', 1.5, 'Ann', NULL)",
		"email:bob@x", "active:true", "token:abc", "code:ab", "price:1.5", "name:Ann")
	r.expect("INSERT INTO t (span) VALUES ('1 day')", "span:1 day", "doubt span")

	r.Exec("ALTER TABLE t ALTER name TYPE citext")
	r.await("doubt name")
	r.Exec("INSERT INTO t (name) VALUES ('Dan')")
	r.await("purge name") // keys in the old spelling would stay
	r.Exec("INSERT INTO t (name) VALUES ('Eve')")
	r.await("name:eve")
}
