package watch_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestEveryNodeFollowsAChangeOfCollation(t *testing.T) {
	t.Parallel()
	db, redis := testbed.MySQL(t), testbed.StartRedis(t)
	db.Exec("CREATE TABLE users (name varchar(9) COLLATE utf8mb4_bin PRIMARY KEY, v text); INSERT INTO users VALUES ('Bob', 'old')")
	nodes := testbed.StartCluster(t, 2, fmt.Sprintf(`
upstream: {url: %q, timeout: 2s}
databases: {shop: {url: %q, timeout: 10s}}
loaders:
  user:
    key: user:<name:text>
    params: {name: {regex: "[A-Za-z]+"}}
    query: SELECT v FROM users WHERE name = :name
    format: value
    ttl: 1h
    watch: [{table: users, params: {name: name}}]
`, redis.URL(), db.URL))
	(&shop{t: t, nodes: nodes}).follower()
	await := func(key, want string) {
		t.Helper()
		for _, n := range nodes {
			testbed.Eventually(t, key+" gives "+want, func() bool { return strings.Contains(n.Do("GET", key).String(), want) })
		}
	}
	await("user:Bob", "old")
	db.Exec("ALTER TABLE users MODIFY name varchar(9) COLLATE utf8mb4_general_ci")
	await("user:bob", "old")
	db.Exec("UPDATE users SET v = 'new'")
	await("user:bob", "new")
	await("user:Bob", "one spelling")
}
