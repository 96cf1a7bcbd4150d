package topology_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"tiercache/internal/testbed"
)

func TestClusterLooksLikeOneRedis(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 3, 0), openShop(t)
	config := db.config(viaCluster(c))
	nodes := testbed.StartCluster(t, 2, config)
	node := nodes[0]
	if c.MasterOf("a") == c.MasterOf("b") || c.MasterOf("b") == c.MasterOf("c") {
		t.Fatal("a, b and c should be on different masters")
	}
	run := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			expect(t, node, "FLUSHALL", "OK")
			test(t)
		})
	}

	run("commands are split by slot", func(t *testing.T) {
		expect(t, node, "MSET a 1 b 2 c 3 {a}2 4 a 5", "OK")
		expect(t, c.MasterOf("b"), "GET b", "2")
		expect(t, nodes[1], "MGET c none a {a}2 b product:2", "[3 nil 5 4 2 product:2=0]")
		expect(t, node, "EXISTS a b none a product:3", "4")
		expect(t, node, "TOUCH a b none product:4", "3")
		expect(t, node, "DEL a b none", "2")
		expect(t, node, "UNLINK c {a}2", "2")
		expect(t, nodes[1], "MGET a b c", "[nil nil nil]")
		expect(t, node, "MSET a 1 b", "ERR wrong number of arguments for 'mset' command")
		expectError(t, node, "RENAME a b", "CROSSSLOT")
		expectError(t, node, "SELECT 1", "ERR")
	})

	run("the keyspace spans the masters", func(t *testing.T) {
		var want, scanned []string
		for i := range 100 {
			want = append(want, fmt.Sprintf("k%03d", i))
			expect(t, node, "SET "+want[i]+" v", "OK")
		}
		expect(t, node, "DBSIZE", "100")
		for cursor, more := "0", true; more; more = cursor != "0" {
			page := node.Do("SCAN", cursor, "COUNT", "7").Elements()
			cursor = page[0].String()
			scanned = append(scanned, strings.Fields(strings.Trim(show(page[1]), "[]"))...)
		}
		listed := strings.Fields(strings.Trim(show(node.Do("KEYS", "k*")), "[]"))
		for _, got := range [][]string{scanned, listed} {
			if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
				t.Fatalf("got %v", got)
			}
		}
		if key := node.Do("RANDOMKEY").String(); !slices.Contains(want, key) {
			t.Fatalf("RANDOMKEY: %q", key)
		}
		cache(t, nodes[1], "k001", "v")
		expect(t, node, "FLUSHDB", "OK")
		expect(t, nodes[1], "GET k001", "nil")
		for _, master := range c.Masters {
			expect(t, master, "DBSIZE", "0")
		}
	})

	run("scripts are loaded on every master", func(t *testing.T) {
		sha := node.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
		for _, key := range []string{"a", "b", "c"} {
			expect(t, node, "EVALSHA "+sha+" 1 "+key, "1")
		}
		expect(t, node, "SCRIPT EXISTS "+sha, "[1]")
		expect(t, c.Masters[1], "SCRIPT FLUSH", "OK")
		expect(t, node, "SCRIPT EXISTS "+sha, "[0]")
	})

	run("a transaction in one packet disturbs nobody", func(t *testing.T) {
		expect(t, node, "SET {a}other steady", "OK")
		var readers sync.WaitGroup
		defer readers.Wait()
		for range 3 {
			reader := node.Dial()
			readers.Go(func() {
				for range 100 {
					if reply, err := reader.Try("GETRANGE", "{a}other", "0", "-1"); reply.String() != "steady" {
						t.Errorf("another client got %q, %v", reply, err)
						return
					}
				}
			})
		}
		client := node.Dial()
		for i := 1; i <= 50; i++ {
			client.SendRaw("MULTI\r\nINCR {a}n\r\nGET {a}n\r\nEXEC\r\n")
			expectReplies(t, client, "OK", "QUEUED", "QUEUED", fmt.Sprintf("[%d %d]", i, i))
		}
		client.SendRaw("MULTI\r\nINCR a\r\nINCR b\r\n")
		expectReplies(t, client, "OK", "QUEUED", "QUEUED")
		expectError(t, client, "EXEC", "CROSSSLOT")
		expect(t, client, "EXISTS a b", "0")
	})

	run("WATCH", func(t *testing.T) {
		client := node.Dial()
		for _, key := range []string{"a", "b", "c"} {
			expect(t, client, "WATCH "+key, "OK")
			expect(t, nodes[1], "SET "+key+" 1", "OK")
			client.SendRaw(fmt.Sprintf("MULTI\r\nINCR %[1]s\r\nEXEC\r\nWATCH %[1]s\r\nGET %[1]s\r\nGET a\r\nMULTI\r\nINCRBY %[1]s 0\r\nEXEC\r\n", key))
			expectReplies(t, client, "OK", "QUEUED", "nil", "OK", "1", "1", "OK", "QUEUED", "[1]")
		}
	})

	run("blocking commands and pub/sub", func(t *testing.T) {
		worker, subscriber := node.Dial(), node.Dial()
		expect(t, subscriber, "SUBSCRIBE all", "[subscribe all 1]")
		for i, name := range []string{"a", "b", "c"} {
			worker.Send("BLPOP", name, "0")
			expect(t, nodes[1], "RPUSH "+name+" job", "1")
			expectReplies(t, worker, "["+name+" job]")

			expect(t, subscriber, "SSUBSCRIBE "+name, fmt.Sprintf("[ssubscribe %s %d]", name, i+1))
			expect(t, nodes[1], "SPUBLISH "+name+" hello", "1")
			expectReplies(t, subscriber, "[smessage "+name+" hello]")
			c.MasterOf(name).Do("PUBLISH", "all", name)
			expectReplies(t, subscriber, "[message all "+name+"]")
		}
	})

	run("loader keys may hold braces", func(t *testing.T) {
		db.Exec("UPDATE products SET version = 0")
		names := []string{"plain", "{a}", "x{b}y", "{}", "{", "}{", "{}{c}", "{{a}}"}
		for _, name := range names {
			cache(t, node, "tag:"+name, name+"=0")
			expect(t, c.MasterOf("tag:"+name), "GET tag:"+name, name+"=0")
		}
		db.Exec("UPDATE products SET version = 1")
		expect(t, nodes[1], "DEL tag:"+strings.Join(names, " tag:"), strconv.Itoa(len(names)))
		for _, name := range names {
			expect(t, node, "GET tag:"+name, name+"=1")
		}
	})

	run("a purge reaches every master", func(t *testing.T) {
		db.Exec("UPDATE products SET version = 5")
		for id := range products {
			expect(t, nodes[id%2], fmt.Sprintf("GET product:%d", id), fmt.Sprintf("product:%d=5", id))
		}
		expect(t, node, "HGET row:1 version", "5")
		db.Exec("UPDATE products SET version = 6")
		if reply := node.Do("TIERCACHE", "PURGE", "product:*"); reply.IsError() {
			t.Fatal(reply.String())
		}
		await(t, node, "KEYS product:*", "[]")
		for id := range products {
			expect(t, nodes[id%2], fmt.Sprintf("GET product:%d", id), fmt.Sprintf("product:%d=6", id))
		}
		expect(t, node, "HGET row:1 version", "5")
	})

	run("check tries every master", func(t *testing.T) {
		expectCheck(t, config, true, c.Addrs()...)
		expectCheck(t, db.config(viaURL(c.Masters[0].URL())), false, "upstream.cluster.addrs")
		expectCheck(t, strings.Replace(config, "format: hash", "format: hash, db: 1", 1), false, "row.db")
	})

	run("one master down affects only its keys", func(t *testing.T) {
		dead := slices.MinFunc(c.Masters, func(a, b *testbed.Redis) int { return strings.Compare(a.Addr, b.Addr) })
		lost := keyOn(c, dead)
		kept := keyOn(c, otherThan(c, lost))
		expect(t, node, "SET {"+lost+"}copied old", "OK")
		cache(t, node, "{"+lost+"}copied", "old")
		dead.Kill()
		node.WaitLog("Redis is down")
		expectError(t, node, "GET "+lost, "LOADING")
		if reply, err := node.Try("MSET", lost, "1", kept, "1"); err == nil {
			t.Errorf("an MSET that was applied in part got %q, and kept its connection", reply)
		}
		expectError(t, node, "DBSIZE", "LOADING")
		expect(t, node, "GET {"+lost+"}copied", "old")
		expect(t, node, "GET tag:{"+lost+"}", "{"+lost+"}=6")
		expect(t, node, "INCR "+kept, "2")
		cache(t, node, kept, "2")
		subscriber := node.Dial()
		expect(t, subscriber, "SUBSCRIBE news", "[subscribe news 1]")
		expect(t, node, "PUBLISH news still", "1")
	})
}

func TestClusterThatIsDownStaysDownUntilItServes(t *testing.T) {
	t.Parallel()
	c, db := testbed.StartRedisCluster(t, 1, 0), openShop(t)
	master, node := c.Masters[0], testbed.StartNode(t, db.config(viaCluster(c)))
	expect(t, node, "SET k v", "OK")
	cache(t, node, "k", "v")
	expect(t, master, "CLUSTER DELSLOTS 0", "OK")
	await(t, node, "INCR n", "CLUSTERDOWN The cluster is down")
	refused := master.InfoSection("errorstats")["errorstat_CLUSTERDOWN"]
	testbed.Eventually(t, "a heartbeat is refused", func() bool { return master.InfoSection("errorstats")["errorstat_CLUSTERDOWN"] != refused })
	expect(t, node, "MGET k product:1", "[v product:1=0]")
	node.WaitInfo("tiercache_upstream", "down")

	expect(t, master, "CLUSTER ADDSLOTS 0", "OK")
	node.WaitInfo("tiercache_upstream", "up")
	cache(t, node, "k", "v")
}

func TestStartWhileEveryClusterNodeIsDown(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 2, 0), openShop(t)
	for _, r := range c.All() {
		r.Kill()
	}
	node := testbed.StartNode(t, db.config(viaCluster(c)))
	node.WaitLog("no Redis Cluster node says where the slots are")
	expect(t, node, "GET product:1", "product:1=0")
	expectError(t, node, "MSET a 1 b 2", "LOADING")
	for _, r := range c.All() {
		r.Restart()
	}
	testbed.Eventually(t, "both masters take writes", func() bool {
		reply, _ := node.Try("MSET", "a", "1", "b", "2") // while only one does, the connection is closed
		return reply.String() == "OK"
	})
	await(t, node, "DBSIZE", "2")
}
