package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestStartsWhileEverythingIsDown(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, fmt.Sprintf(`
log: {format: json}
password: client-secret
upstream:
  sentinel: {master: main, addrs: [%s], password: sentinel-secret}
  password: redis-secret
cluster: {listen: %s, join: [%s], secret: cluster-secret}
databases:
  shop: {url: "postgres://app:postgres-secret@%s/shop"}
  crm: {url: "mysql://app:mysql-secret@%[4]s/crm"}
loaders:%s    database: shop
    bloom: {keys: SELECT id FROM products}
    warm: {keys: SELECT id FROM products}
    watch: [{table: products, params: {id: id}}]
  user:
    key: user:<id:int>
    database: crm
    query: SELECT name FROM users WHERE id = :id
    watch: [{table: users, params: {id: id}}]
`, testbed.FreeAddr(t), testbed.FreeClusterAddr(t), testbed.FreeClusterAddr(t), testbed.FreeAddr(t), productLoader), testbed.Password("client-secret"))

	for _, missing := range []string{"where the master is", "database cannot be reached", "no other member", "change stream is down"} {
		node.WaitLog(missing)
	}
	waitReady(t, node)
	operator := "any:client-secret@" + node.Admin
	waitDiagnosis(t, operator, ", and so is database", nil)

	var shown string
	for _, command := range []string{
		"GET product:1", "GET user:1", "GET plain", "SET plain 1", "INFO everything", "CONFIG GET *", "CLIENT LIST",
		"TIERCACHE EXPLAIN product:1", "AUTH mistyped-secret", "HELLO 3 AUTH default mistyped-secret",
	} {
		shown += string(node.Do(strings.Fields(command)...))
	}
	for _, path := range []string{"/", "/api/status?biggest", "/metrics", "/healthz", "/readyz"} {
		code, body := get(t, operator, path)
		equal(t, path, code, http.StatusOK)
		shown += body
	}
	checked, _ := tiercache(t, "check", "--config", node.ConfigFile, "product:1", "user:1")
	node.Reload(`databases: {shop: {url: "postgres://app:reloaded-secret@[/shop"}}`)
	node.WaitLog("reload refused")
	equal(t, "the exit code", node.Stop(), 0)

	lacks(t, shown+checked+node.Log(), "-secret")
	for line := range strings.Lines(node.Log()) {
		var entry struct{ Time, Level, Msg string }
		if json.Unmarshal([]byte(line), &entry) != nil || entry.Time == "" || entry.Level == "" || entry.Msg == "" {
			t.Errorf("not a JSON log entry: %s", line)
		}
	}
}

func TestFailingRequestsAreNotLoggedOneByOne(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, shopConfig(redis, testbed.SQLite(t))) // with no table
	node.WaitInfo("tiercache_upstream", "up")
	conn := node.Dial()
	for id := range 200 {
		equal(t, "the error", conn.Do("GET", fmt.Sprint("product:", id)).Code(), "LOADFAILED")
	}
	waitDiagnosis(t, node.Admin, "Loader product is failing", func() { mget(conn, 1, 1) })
	redis.Kill()
	node.WaitInfo("tiercache_upstream", "down")
	for range 200 {
		equal(t, "the error", conn.Do("SET", "plain", "1").Code(), "LOADING")
	}
	contains(t, node.Log(), "no such table", "Redis is down")
	if lines := strings.Count(node.Log(), "\n"); lines > 20 {
		t.Errorf("%d lines were logged", lines)
	}
}
