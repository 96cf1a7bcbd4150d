package verify_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const (
	same         = "same as SQL\n"
	differsInAll = "differs from SQL in: redis, [^,]*node[^,]*, [^,]*node[^,]*\n"
)

func TestVerifyJudgesEveryKindOfKey(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Extra = `computed: {page: {key: "page:<id:int>"}}`
	const many = " FROM %s, generate_series(200, 1, -1) n WHERE id = :id"
	formats := map[string]struct{ query, read string }{
		"value": {"SELECT price FROM %s WHERE id = :id", "GET"},
		"json":  {"SELECT * FROM %s WHERE id = :id", "GET"},
		"rows":  {"SELECT price, n" + many + " ORDER BY n", "GET"},
		"hash":  {"SELECT * FROM %s WHERE id = :id", "HGETALL"},
		"map":   {"SELECT 'f' || n, price" + many + " ORDER BY random()", "HGETALL"},
		"set":   {"SELECT 'm' || n * price" + many + " ORDER BY random()", "SMEMBERS"},
		"zset":  {"SELECT n, price / 3.0 / n" + many, "ZCARD"},
		"list":  {"SELECT n" + many + " ORDER BY n * (11 - price)", "LLEN"},
	}
	for format, f := range formats {
		s.Loader("t"+format, "format: "+format, fmt.Sprintf("query: %q", fmt.Sprintf(f.query, "t"+format)))
	}
	s.Loader("offer", "expires: ends", "query: SELECT price, ends FROM offer WHERE id = :id").Loader("worded", "missing: none")
	s.DB.Exec("ALTER TABLE offer ADD ends timestamptz DEFAULT now() + '1 day'")
	n := s.Start(2)
	awaitAlike(t, n, "tvalue:1")

	// Of each format: 1 stays, 2 changes, 3 goes, 1000 stays absent, and 1001 appears.
	read := func(command, loader string) {
		for _, node := range s.Nodes {
			for _, id := range []int{1, 2, 3, 1000, 1001} {
				testbed.Eventually(t, "the node has a copy", func() bool {
					node.Do(command, shop.Key(loader, id))
					return shop.Explain(t, node, shop.Key(loader, id), "l1") != "no copy"
				})
			}
		}
	}
	want := map[string]string{}
	for format, f := range formats {
		name := "t" + format
		read(f.read, name)
		s.DB.Exec(fmt.Sprintf("UPDATE %[1]s SET price = 12 WHERE id = 2; DELETE FROM %[1]s WHERE id = 3; INSERT INTO %[1]s VALUES (1001, 10)", name))
		maps.Copy(want, map[string]string{
			name + ":1": same, name + ":2": differsInAll, name + ":3": differsInAll + `sql: "no such row"`,
			name + ":4": "same as SQL, since nothing is cached", name + ":1000": same,
			name + ":1001": `differs from SQL in: [^,]*node[^,]*, [^,]*node.*differs: it holds "no such row"`,
		})
	}
	read("GET", "offer")
	read("GET", "worded")
	s.DB.Exec("UPDATE offer SET ends = now() + '10 minutes' WHERE id = 2; UPDATE offer SET ends = now() WHERE id = 3")
	s.Redis.Do("RPUSH", "tvalue:5", "10")
	s.Redis.Do("XADD", "thash:5", "*", "price", "10")
	maps.Copy(want, map[string]string{
		"offer:1": same, "offer:2": differsInAll + ".*past the row's end", "offer:3": differsInAll, "worded:1000": same,
		"tvalue:5": "differs from SQL in: redis\n.*it holds a list of 1 element", "thash:5": "differs from SQL in: redis\n.*another type",
		"plain": "ERR a plain key", "tvalue:01": "ERR a plain key.*resembles", "page:1": "ERR a computed key",
	})

	keys, loads := s.Redis.Do("DBSIZE").String(), shop.Sum("loads", s.Nodes...)
	verifyAll(t, n, want)
	shop.Want(t, s.Redis, keys, "DBSIZE")
	s.Everywhere(t, "10", "GET", "tvalue:2")
	if l1 := shop.Explain(t, n, "tvalue:4", "l1"); l1 != "no copy" || shop.Sum("loads", s.Nodes...) != loads {
		t.Errorf("VERIFY loaded a key: %s", l1)
	}

	s.DB.Exec("DROP TABLE tvalue")
	verifyAll(t, n, map[string]string{"tvalue:1": "LOADFAILED loader tvalue: the query failed$", "tvalue:4": "LOADFAILED"})
}

func TestVerifySaysWhatItCouldNotCompare(t *testing.T) {
	t.Parallel()
	s := newShop(t).Loader("product")
	n := s.Start(2)
	awaitAlike(t, n, "product:1")
	s.Everywhere(t, "10", "GET", "product:1")
	s.Everywhere(t, "10", "GET", "product:2")
	s.DB.Exec("UPDATE product SET price = 12 WHERE id = 2")
	s.Redis.Kill()
	s.WaitInfo("upstream", "down")
	sweep(t, n, 1, "cannot reach Redis")

	peer := "node " + s.Nodes[1].ClusterAddr
	s.Nodes[1].Freeze()
	defer s.Nodes[1].Kill()
	verifyAll(t, n, map[string]string{
		"product:1": "same as far as compared; not compared: redis, " + peer + "\n.*redis: not compared: it is down.*" + peer + ": not compared: it did not answer",
		"product:2": "differs from SQL in: this node\n",
	})
}

func TestVerifyKnowsOfFiltersReplicasAndUsers(t *testing.T) {
	t.Parallel()
	s := newShop(t).Loader("product", "bloom: {keys: SELECT id FROM product, verify_rate: 0, error_rate: 0.000001}").Loader("price")
	replica := testbed.StartReplica(t, s.Redis, testbed.Args("--replica-read-only", "no"))
	s.Upstream += fmt.Sprintf(", replica: %q", replica.URL())
	s.Extra = "password: admin\nusers: {team: {password: team, rules: '%R~price:1 +@read'}}"
	n := testbed.StartNode(t, s.Config(), testbed.Password("admin"))
	n.WaitInfo("tiercache_ready", "1")
	s.Redis.Do("MSET", "price:1", "10", "price:2", "10")
	shop.Await(t, replica, "10", "GET", "price:2")
	replica.Do("SET", "price:2", "9")
	s.DB.Exec("INSERT INTO product VALUES (1001, 10)")
	testbed.Eventually(t, "the replica is read", func() bool {
		return strings.Contains(shop.Explain(t, n, "price:2", "replica"), "answers for this key")
	})
	verifyAll(t, n, map[string]string{
		"product:1000": "same", "product:1001": "differs from SQL in: this node\n.*Bloom filter",
		"price:1": same, "price:2": "differs from SQL in: replica\n",
	})

	team := n.Dial()
	shop.Want(t, team, "OK", "AUTH", "team", "team")
	shop.Want(t, team, "NOPERM", "TIERCACHE", "VERIFY", "price:2")
	if reply := team.Do("TIERCACHE", "VERIFY", "price:1").String(); !strings.HasPrefix(reply, "same") {
		t.Errorf("got %q", reply)
	}
}

// These deletes come later than an application's may.

func TestSettleAndALateStreamAreNoDifference(t *testing.T) {
	t.Parallel()
	s := newShop(t).Timeout(time.Second).Loader("settled", "settle: 4s").Loader("watched", "watch: [{table: watched, params: {id: id}}]")
	s.DB.Exec("CREATE PUBLICATION tiercache FOR TABLE watched")
	stream := testbed.StartProxy(t, s.DB.Addr)
	s.Database += fmt.Sprintf(", watch_url: %q, watch_max_lag: 1m", s.DB.URLAt(stream.Addr))
	n := s.Start(1)

	shop.Want(t, n, "10", "GET", "watched:1")
	held := stream.Hold(testbed.ToClient)
	s.DB.Exec("UPDATE watched SET price = 12 WHERE id = 1")
	watched := n.Dial()
	watched.Send("TIERCACHE", "VERIFY", "watched:1")

	n.Do("DEL", "settled:1")
	shop.Want(t, n, "10", "GET", "settled:1") // as from a SQL replica that lags
	s.DB.Exec("UPDATE settled SET price = 12 WHERE id = 1")
	verifyAll(t, n, map[string]string{"settled:1": "same"})
	held.Release()
	if reply := watched.Receive().String(); !strings.HasPrefix(reply, "same") {
		t.Errorf("got %s", reply)
	}
}

func TestDebounceIsNoDifference(t *testing.T) {
	t.Parallel()
	s := newShop(t).Timeout(time.Second).Loader("product", "debounce: 5s", "watch: [{table: product, params: {id: id}}]")
	s.DB.Exec("CREATE PUBLICATION tiercache FOR TABLE product")
	n := s.Start(1)
	shop.Want(t, n, "10", "GET", "product:1")
	s.DB.Exec("UPDATE product SET price = 11 WHERE id = 1")
	shop.Await(t, n, "11", "GET", "product:1")
	s.DB.Exec("UPDATE product SET price = 12 WHERE id = 1")
	verifyAll(t, n, map[string]string{"product:1": "same"})
}
