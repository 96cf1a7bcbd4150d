// Package core_test checks the main job and each loader setting, against the built binary and real servers.
package core_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestRowsComeFromEachDatabaseOnce(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	dbs := []*testbed.Database{testbed.Postgres(t), testbed.MariaDB(t), testbed.SQLite(t)}
	var databases, loaders string
	for _, db := range dbs {
		db.Exec("CREATE TABLE products (id int PRIMARY KEY, name varchar(20)); INSERT INTO products VALUES (1, 'mug')")
		databases += fmt.Sprintf("  %s: {url: %q, timeout: 30s}\n", db.Engine, db.URL)
		loaders += fmt.Sprintf("  %s: {key: '%[1]s:<id:int>', database: %[1]s, query: 'SELECT id, name FROM products WHERE id = :id'}\n", db.Engine)
	}
	n := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 20s, dead_after: 30s}\ndatabases:\n%sloaders:\n%s", redis.URL(), databases, loaders))
	conn := n.Dial()

	const row = `{"id":1,"name":"mug"}`
	for _, db := range dbs {
		key := shop.Key(db.Engine, 1)
		shop.Want(t, conn, row, "GET", key)
		shop.Want(t, redis, row, "GET", key)
		if ttl, _ := redis.Do("TTL", key).Int(); ttl < 180 || ttl > 300 {
			t.Errorf("%s has TTL %d in Redis, want five minutes less jitter", key, ttl)
		}

		db.Exec("UPDATE products SET name = 'jug'") // so that another query would show
		gets := redis.Calls("GET")
		for range 20 {
			shop.Want(t, conn, row, "GET", key)
		}
		if more := redis.Calls("GET") - gets; more != 0 {
			t.Errorf("%d further reads of %s reached Redis", more, key)
		}

		redis.Do("SET", key, "direct")
		shop.Await(t, conn, "direct", "GET", key)
	}
	if loads := shop.Sum("loads", n); loads != len(dbs) {
		t.Errorf("%d loads, want one for each database", loads)
	}
}

func TestFourThousandConnectionsMissOneKeyWithOneQuery(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product")
	s.Start(3)
	conns := make([]*testbed.Conn, 4000)
	for i := range conns {
		conns[i] = s.Nodes[i%3].Dial()
	}
	stampede := func(id int) {
		t.Helper()
		pause, before := s.DB.Pause(id, 10), shop.Sum("coalesced", s.Nodes...)
		for _, conn := range conns {
			conn.Send("GET", shop.Key("product", id))
		}
		pause.Wait(1)
		testbed.Eventually(t, "all but one read wait for another", func() bool {
			return shop.Sum("coalesced", s.Nodes...)-before >= len(conns)-1
		})
		pause.Resume()
		for _, conn := range conns {
			if reply := conn.Receive(); shop.Text(reply) != "10" {
				t.Fatalf("got %q", reply)
			}
		}
		s.WantQueries(t, "product", id)
	}
	stampede(1)
	s.Redis.Kill()
	s.WaitInfo("upstream", "down")
	stampede(2)
}

func TestReadsOutliveRedisAndTheDatabase(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.StartPostgres(t)).Loader("product").Loader("brief", "ttl: 500ms", "refresh_ahead: false")
	n := s.Start(1)
	shop.Want(t, n, "OK", "SET", "written", "w")
	s.Redis.Do("SET", "read", "r")
	shop.Want(t, n, "r", "GET", "read")
	shop.Want(t, n, "10", "GET", "product:1")
	shop.Want(t, n, shop.Nil, "GET", "absent")

	s.Redis.Kill()
	s.WaitInfo("upstream", "down")
	shop.Want(t, n, "w", "GET", "written")
	shop.Want(t, n, "r", "GET", "read")
	shop.Want(t, n, "10", "GET", "product:1")
	shop.Want(t, n, "10", "GET", "product:2")
	shop.Want(t, n, shop.Nil, "GET", "product:999")
	s.WantQueries(t, "product", 3)
	letCopyExpire(t, n, "brief:1")

	s.DB.Kill()
	shop.Want(t, n, "10", "GET", "brief:1")
	shop.Want(t, n, "10", "GET", "product:2")
	if got, err := n.Client().Get(t.Context(), "read").Result(); got != "r" { // after a whole handshake
		t.Errorf("a new client got %q, %v", got, err)
	}
	shop.Want(t, n, "LOADING", "GET", "unknown")
	shop.Want(t, n, "LOADING", "GET", "absent")
	shop.Want(t, n, "LOADFAILED", "GET", "product:3")
	shop.Want(t, n, "LOADFAILED", "MGET", "product:1", "product:3")
	if reply := n.Do("SET", "written", "again"); reply.Code() != "LOADING" || !strings.Contains(reply.String(), "not applied") {
		t.Errorf("a write got %q", reply)
	}

	s.Redis.Restart()
	s.DB.Restart()
	s.WaitInfo("upstream", "up")
	shop.Want(t, n, shop.Nil, "GET", "read") // Redis holds its truth, and came back empty
	shop.Want(t, n, "OK", "SET", "written", "again")
	shop.Await(t, n, "10", "GET", "product:3")
	shop.Want(t, s.Redis, "10", "GET", "product:3")
}

// letCopyExpire leaves n with a copy of key that is past its TTL.
func letCopyExpire(t *testing.T, n *testbed.Node, key string) {
	t.Helper()
	testbed.Eventually(t, "the copy of "+key+" expires", func() bool {
		state := shop.Explain(t, n, key, "l1")
		if state == "no copy" {
			shop.Want(t, n, "10", "GET", key)
		}
		return strings.Contains(state, "expired") && !strings.HasPrefix(shop.Explain(t, n, key, "redis"), "present")
	})
}

func TestLoadersWithNoUpstream(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product").Loader("brief", "ttl: 500ms", "refresh_ahead: false")
	s.Upstream = ""
	n := s.Start(1)
	for range 3 {
		shop.Want(t, n, "10", "GET", "product:1")
		shop.Want(t, n, shop.Nil, "GET", "product:999")
	}
	s.WantQueries(t, "product", 2)

	s.DB.Exec("UPDATE product SET price = 12 WHERE id = 1; INSERT INTO product VALUES (999, 20)")
	shop.Want(t, n, "1", "DEL", "product:1", "product:999")
	shop.Want(t, n, "12", "GET", "product:1")
	shop.Want(t, n, "20", "GET", "product:999")

	pause, first := s.DB.Pause(2, 10), n.Dial()
	first.Send("GET", "product:2")
	pause.Wait(1)
	s.DB.Exec("UPDATE product SET price = 12 WHERE id = 2")
	shop.Want(t, n, "0", "DEL", "product:2")
	pause.Resume()
	first.Receive()
	shop.Want(t, n, "12", "GET", "product:2")

	shop.Want(t, n, "OK", "SET", "product:3", "mine")
	shop.Want(t, n, "mine", "GET", "product:3")
	if ttl, _ := n.Do("TTL", "product:3").Int(); ttl <= 0 || ttl > 3600 {
		t.Errorf("a replaced key has TTL %d, want the loader's", ttl)
	}
	shop.Want(t, n, "ERR", "APPEND", "product:3", "x")
	shop.Want(t, n, "OK", "SET", "plain", "p")
	shop.Want(t, n, "p", "GET", "plain")
	shop.Want(t, n, "ERR", "LPUSH", "list", "x")

	letCopyExpire(t, n, "brief:1")
	s.DB.Exec("DROP TABLE brief")
	shop.Want(t, n, "10", "GET", "brief:1")
	shop.Want(t, n, "LOADFAILED", "GET", "brief:2")
}
