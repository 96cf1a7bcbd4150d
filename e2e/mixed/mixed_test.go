// Package mixed_test runs nodes that share a secret, but differ in name, Redis, database or settings.
package mixed_test

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// The tests mostly wait, so more of them run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // a default; the command line is parsed later
	m.Run()
}

const (
	rows    = 40
	parting = "parting from a node"
)

// config has one loader, to which settings are added.
func config(upstream, database string, settings ...string) string {
	return fmt.Sprintf(`
upstream: {timeout: 2s, dead_after: 20s, %s}
databases:
  shop: {url: %q, timeout: 10s}
loaders:
  item: {key: "item:<id:int>", query: "SELECT v FROM items WHERE id = :id", format: value, ttl: 1h, %s}
`, upstream, database, strings.Join(settings, ", "))
}

func at(addr string) string { return "url: redis://" + addr }

// items fills a table with the rows from first on, which all have one value.
func items(db *testbed.Database, table string, first int, value string) *testbed.Database {
	db.Exec(fmt.Sprintf(`CREATE TABLE %[1]s (id int PRIMARY KEY, v text);
		WITH RECURSIVE ids (id) AS (SELECT %[2]d UNION SELECT id + 1 FROM ids WHERE id < %[2]d + %[3]d - 1)
		INSERT INTO %[1]s SELECT id, '%[4]s' FROM ids`, table, first, rows, value))
	return db
}

func withKeys(command string, first int) []string {
	args := []string{command}
	for id := range rows {
		args = append(args, shop.Key("item", first+id))
	}
	return args
}

func wantRows(t *testing.T, n *testbed.Node, first int, want string) {
	t.Helper()
	reply := n.Do(withKeys("MGET", first)...)
	if len(reply.Elements()) != rows {
		t.Fatalf("MGET: %s", reply)
	}
	for i, value := range reply.Elements() {
		if got := shop.Text(value); got != want {
			t.Fatalf("item:%d is %q, want %q", first+i, got, want)
		}
	}
}

func pair(t *testing.T, first, second string) (a, b *testbed.Node) {
	t.Helper()
	a = testbed.Join(t, nil, first)
	return a, testbed.Join(t, []*testbed.Node{a}, second)
}

// awaitLoadsFor waits until owner runs a query for a key that is read through asker.
func awaitLoadsFor(t *testing.T, asker, owner *testbed.Node) {
	t.Helper()
	before, id := shop.Sum("loads", owner), 1000
	testbed.Eventually(t, "one node loads for the other", func() bool {
		id++
		asker.Do("GET", shop.Key("item", id))
		return shop.Sum("loads", owner) > before
	})
}

func wantNoParting(t *testing.T, nodes ...*testbed.Node) {
	t.Helper()
	for _, n := range nodes {
		if strings.Contains(n.Log(), parting) {
			t.Fatal("the nodes parted")
		}
	}
}

func TestOnlyNodesOfOneNameJoin(t *testing.T) {
	t.Parallel()
	same := "upstream: {" + at(testbed.StartRedis(t).Addr) + "}"
	prod := testbed.JoinNamed(t, "prod", nil, same)
	staging := testbed.JoinNamed(t, "staging", []*testbed.Node{prod}, same)
	staging.WaitLog("cluster.name")
	testbed.WaitMembers(2, prod, testbed.JoinNamed(t, "prod", []*testbed.Node{prod}, same))
	testbed.WaitMembers(1, staging)
}

func TestNodesPartWhileTheirRedisDiffers(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{"with INFO": "+info", "without INFO": "-info"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, next, db := testbed.StartRedis(t), testbed.StartRedis(t), items(testbed.SQLite(t), "items", 1, "new")
			for id := range rows {
				old.Do("SET", shop.Key("item", 1+id), "old")
			}
			old.Do("ACL", "SETUSER", "default", rule)
			next.Do("ACL", "SETUSER", "default", rule)
			moving := testbed.StartProxy(t, old.Addr)
			a, b := pair(t, config(at(moving.Addr), db.URL), config(at(next.Addr), db.URL))
			wantRows(t, b, 1, "new") // before they have had time to part
			a.WaitLog(parting)
			b.WaitLog(parting)
			testbed.WaitMembers(1, a, b)

			moving.Retarget(next.Addr)
			moving.Reset()
			testbed.WaitMembers(2, a, b)
			awaitLoadsFor(t, a, b)
			awaitLoadsFor(t, b, a)
		})
	}
}

func TestReplicaAndRestartPartNobody(t *testing.T) {
	t.Parallel()
	master, db := testbed.StartRedis(t), items(testbed.SQLite(t), "items", 1, "row")
	replica := testbed.StartReplica(t, master)
	a, b := pair(t, config(at(master.Addr), db.URL), config(at(replica.Addr), db.URL))
	awaitLoadsFor(t, a, b)

	master.Kill()
	a.WaitInfo("tiercache_upstream", "down")
	awaitLoadsFor(t, b, a)
	master.Restart()
	testbed.Eventually(t, "the replica follows again", func() bool {
		return !a.Do("SET", "k", "v").IsError() && b.Do("GET", "k").String() == "v"
	})
	awaitLoadsFor(t, a, b)

	// Both sides of a failover take writes for a while.
	replica.Do("REPLICAOF", "NO", "ONE")
	probes := replica.Calls("del")
	testbed.Eventually(t, "the proof has come several times", func() bool { return replica.Calls("del") >= probes+12 })
	wantNoParting(t, a, b)
}

func TestSentinelNewsOfAnotherRedisIsIgnored(t *testing.T) {
	t.Parallel()
	via := func(s *testbed.Sentinel) string {
		return "upstream: {sentinel: {master: " + s.Name + ", addrs: [" + s.Watcher.Addr + "]}}"
	}
	prod, staging := testbed.StartSentinel(t), testbed.StartSentinel(t)
	staging.Failover() // so its epoch is the higher
	prod.Master.Do("SET", "k", "prod")
	a, _ := pair(t, via(prod), via(staging))
	a.WaitLog(parting)
	shop.Want(t, a, "prod", "GET", "k")
}

// With Redis down nothing can part the nodes.
func TestNodeTakesNothingFromAnotherDatabase(t *testing.T) {
	t.Parallel()
	db := items(testbed.Postgres(t), "items", 1, "prod")
	db.Exec("CREATE SCHEMA staging")
	items(db, "staging.items", 1+rows, "staging")
	down := at(testbed.FreeAddr(t))
	const filtered = `bloom: {keys: "SELECT id FROM items", verify_rate: 0}`
	prod := testbed.Join(t, nil, config(down, db.URL, filtered))
	prod.WaitInfo("tiercache_ready", "1")
	staging := testbed.Join(t, []*testbed.Node{prod}, config(down, db.URL+"&search_path=staging", filtered))
	staging.WaitInfo("tiercache_ready", "1")
	prod.WaitLog("neither loads for the other")
	testbed.WaitMembers(2, prod, staging)
	wantRows(t, prod, 1, "prod")
	wantRows(t, staging, 1+rows, "staging")
}

func TestEachDatabaseIsWarmedAndWatched(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	const followed = `warm: {keys: "SELECT id FROM items"}, watch: [{table: items, params: {id: id}}]`
	var (
		dbs   []*testbed.Database
		nodes []*testbed.Node
	)
	for i := range 2 {
		db := items(testbed.Postgres(t), "items", 1+i*rows, "old")
		db.Exec("CREATE PUBLICATION tiercache FOR TABLE items")
		dbs, nodes = append(dbs, db), append(nodes, testbed.Join(t, nodes, config(at(redis.Addr), db.URL, followed)))
		nodes[i].WaitInfo("tiercache_ready", "1")
		shop.Await(t, redis, strconv.Itoa(rows), withKeys("EXISTS", 1+i*rows)...)
	}
	for i, db := range dbs {
		key := shop.Key("item", 1+i*rows)
		shop.Want(t, nodes[i], "old", "GET", key)
		db.Exec("UPDATE items SET v = 'new'")
		shop.Await(t, nodes[i], "new", "GET", key)
	}
}

func TestOwnersNegativeTTLIsNotTheAskers(t *testing.T) {
	t.Parallel()
	redis, db := at(testbed.StartRedis(t).Addr), testbed.SQLite(t)
	db.Exec("CREATE TABLE items (id int PRIMARY KEY, v text)")
	forgetful, owner := pair(t, config(redis, db.URL, "negative_ttl: 0s"), config(redis, db.URL, "negative_ttl: 1h"))
	awaitLoadsFor(t, forgetful, owner)
	wantRows(t, forgetful, 1, shop.Nil)
	owner.Stop()
	db.Exec("DROP TABLE items")
	items(db, "items", 1, "new")
	wantRows(t, forgetful, 1, "new")
}

func TestLongestSettleCounts(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), items(testbed.SQLite(t), "items", 1, "row")
	writer, settling := pair(t, config(at(redis.Addr), db.URL), config(at(redis.Addr), db.URL, "settle: 100ms"))
	awaitLoadsFor(t, settling, writer)
	awaitLoadsFor(t, writer, settling)
	writer.Do("DEL", "item:1")
	testbed.Eventually(t, "the delete is repeated", func() bool { return redis.Calls("unlink") > 0 })
}
