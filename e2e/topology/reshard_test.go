package topology_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// calmCluster never takes a slow server for a failed one, and serves the other slots when one is.
func calmCluster(t *testing.T, masters, replicasEach int, opts ...testbed.Option) *testbed.RedisCluster {
	t.Helper()
	c := testbed.StartRedisCluster(t, masters, replicasEach, opts...)
	for _, r := range c.All() {
		expect(t, r, "CONFIG SET cluster-node-timeout 60000 cluster-require-full-coverage no", "OK")
	}
	return c
}

// addMaster adds one with no slots.
func addMaster(t *testing.T, c *testbed.RedisCluster) *testbed.Redis {
	t.Helper()
	bus := strconv.Itoa(testbed.FreePorts(t, 1))
	added := testbed.StartRedis(t, testbed.Args("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-allow-replica-migration", "no"))
	for _, r := range c.All() {
		expect(t, r, fmt.Sprintf("CLUSTER MEET 127.0.0.1 %d %s", added.Port, bus), "OK")
	}
	id := added.Do("CLUSTER", "MYID").String()
	c.Masters = append(c.Masters, added)
	for _, r := range c.All() {
		testbed.Eventually(t, "the new master is known", func() bool {
			return strings.Contains(r.Do("CLUSTER", "NODES").String(), id) && strings.Contains(r.Do("CLUSTER", "INFO").String(), "cluster_state:ok")
		})
	}
	return added
}

// migration moves one slot in the steps that redis-cli takes.
type migration struct {
	t        *testing.T
	cluster  *testbed.RedisCluster
	from, to *testbed.Redis
	slot     string
}

func beginMigration(t *testing.T, c *testbed.RedisCluster, key string, to *testbed.Redis) *migration {
	t.Helper()
	m := &migration{t, c, c.MasterOf(key), to, to.Do("CLUSTER", "KEYSLOT", key).String()}
	expect(t, to, "CLUSTER SETSLOT "+m.slot+" IMPORTING "+m.from.Do("CLUSTER", "MYID").String(), "OK")
	expect(t, m.from, "CLUSTER SETSLOT "+m.slot+" MIGRATING "+to.Do("CLUSTER", "MYID").String(), "OK")
	return m
}

func (m *migration) moveKeys() {
	m.t.Helper()
	for {
		keys := m.from.Do("CLUSTER", "GETKEYSINSLOT", m.slot, "1").Elements()
		if len(keys) == 0 {
			return
		}
		if reply := m.from.Do("MIGRATE", "127.0.0.1", strconv.Itoa(m.to.Port), keys[0].String(), "0", "30000"); reply.IsError() {
			m.t.Fatalf("MIGRATE: %s", reply)
		}
	}
}

func (m *migration) finish() {
	m.t.Helper()
	m.moveKeys()
	for _, r := range slices.Concat([]*testbed.Redis{m.to, m.from}, m.cluster.Masters) {
		expect(m.t, r, "CLUSTER SETSLOT "+m.slot+" NODE "+m.to.Do("CLUSTER", "MYID").String(), "OK")
	}
}

// otherThan is a master that does not own the key.
func otherThan(c *testbed.RedisCluster, key string) *testbed.Redis {
	return c.Masters[(slices.Index(c.Masters, c.MasterOf(key))+1)%len(c.Masters)]
}

func TestReshardUnderLoad(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 2, 0), openShop(t)
	tr := startTraffic(t, db, testbed.StartCluster(t, 2, db.config(viaCluster(c))))
	for i := range trafficKeys {
		tr.start(countInPipeline(fmt.Sprintf("{counter:%d}piped", i)))
	}
	added := addMaster(t, c)
	for _, target := range []func(key string) *testbed.Redis{
		func(string) *testbed.Redis { return added },
		func(key string) *testbed.Redis { return c.Masters[len(key)%2] }, // which empties the new master again
	} {
		var all []*migration
		for _, key := range trafficNames() {
			all = append(all, beginMigration(t, c, key, target(key)))
		}
		for _, step := range []func(*migration){(*migration).moveKeys, (*migration).finish} {
			tr.flow()
			for _, m := range all {
				step(m)
			}
		}
		tr.flow()
	}
}

func TestClusterFailoverUnderLoad(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 3, 1), openShop(t)
	tr := startTraffic(t, db, testbed.StartCluster(t, 2, db.config(viaCluster(c))))

	// A failover on command loses nothing, so no error is excused.
	testbed.Eventually(t, "the replica takes over", func() bool {
		c.Replicas[1].Do("CLUSTER", "FAILOVER")
		tr.flow()
		return c.Replicas[1].IsMaster()
	})
	tr.flow()

	// The one that dies is the only one that the configuration names.
	tr.outage.Store(true)
	tr.lossy(c.Masters[0], keyOn(c, c.Masters[0]), func() *testbed.Redis {
		c.Masters[0].Kill()
		for _, r := range c.All()[1:] {
			expect(t, r, "CONFIG SET cluster-node-timeout 2000 cluster-require-full-coverage yes", "OK")
		}
		testbed.Eventually(t, "the replica takes over", c.Replicas[0].IsMaster)
		for _, r := range c.All()[1:] {
			expect(t, r, "CONFIG SET cluster-node-timeout 60000", "OK")
			testbed.Eventually(t, "the cluster is whole", func() bool { return strings.Contains(r.Do("CLUSTER", "INFO").String(), "cluster_state:ok") })
		}
		return c.Replicas[0]
	})
}

// keyOn is a key that master owns.
func keyOn(c *testbed.RedisCluster, master *testbed.Redis) string {
	for i := 0; ; i++ {
		if key := "key" + strconv.Itoa(i); c.MasterOf(key) == master {
			return key
		}
	}
}

func TestSlotMoves(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 2, 0), openShop(t)
	node := testbed.StartNode(t, db.config(viaCluster(c)))
	added := addMaster(t, c)

	t.Run("a key that appears on a master with no slots is seen", func(t *testing.T) {
		testbed.Eventually(t, "the node listens there", func() bool { return added.InfoSection("clients")["tracking_clients"] == "1" })
		cache(t, node, "{new}absent", "nil")
		m := beginMigration(t, c, "{new}", added)
		direct := added.Dial()
		direct.SendRaw("ASKING\r\nSET {new}absent here\r\n")
		expectReplies(t, direct, "OK", "OK")
		await(t, node, "KEYS {new}*", "[{new}absent]")
		await(t, node, "GET {new}absent", "here")

		client, wants := node.Dial(), make([]string, 300)
		for i := range wants {
			client.Send("RPUSH", "{new}list", "x")
			wants[i] = strconv.Itoa(i + 1)
		}
		expectReplies(t, client, wants...)
		m.finish()
	})

	t.Run("a write that is too large to hold follows its slot", func(t *testing.T) {
		m := beginMigration(t, c, "large", added)
		if reply := node.Do("SET", "large", strings.Repeat("x", 9<<20)); reply.IsError() {
			t.Fatal(reply.String())
		}
		m.finish()
		expect(t, added, "STRLEN large", strconv.Itoa(9<<20))
	})

	t.Run("a cached key that is changed on its new master is seen", func(t *testing.T) {
		expect(t, node, "SET moving 1", "OK")
		cache(t, node, "moving", "1")
		beginMigration(t, c, "moving", added).finish()
		expect(t, added, "SET moving 2", "OK")
		await(t, node, "GET moving", "2")
		cache(t, node, "moving", "2")
		expect(t, added, "SET moving 3", "OK")
		await(t, node, "GET moving", "3")
	})

	t.Run("a transaction follows ASK", func(t *testing.T) {
		m, client := beginMigration(t, c, "{tx}", otherThan(c, "{tx}")), node.Dial()
		client.SendRaw("MULTI\r\nINCR {tx}n\r\nEXEC\r\nINCR {tx}n\r\n")
		expectReplies(t, client, "OK", "QUEUED", "[1]", "2")
		m.finish()
	})

	t.Run("a WATCH whose slot has moved fails its EXEC", func(t *testing.T) {
		for _, nodeKnows := range []bool{false, true} {
			client := node.Dial()
			expect(t, client, "WATCH watched", "OK")
			beginMigration(t, c, "watched", otherThan(c, "watched")).finish()
			expect(t, c.MasterOf("watched"), "SET watched theirs", "OK")
			if nodeKnows {
				expect(t, node, "SETNX watched other", "0")
				expect(t, client, "WATCH {watched}too", "OK")
			}
			client.SendRaw("MULTI\r\nSET watched mine\r\nEXEC\r\nGET watched\r\n")
			expectReplies(t, client, "OK", "QUEUED", "nil", "theirs")
		}
	})

	t.Run("a blocked client follows its slot", func(t *testing.T) {
		client, from := node.Dial(), c.MasterOf("jobs")
		client.Send("BLPOP", "jobs", "0")
		testbed.Eventually(t, "it blocks", func() bool { return from.InfoSection("clients")["blocked_clients"] == "1" })
		beginMigration(t, c, "jobs", otherThan(c, "jobs")).finish()
		expect(t, node, "RPUSH jobs first", "1")
		expectReplies(t, client, "[jobs first]")
	})

	t.Run("a shard subscriber whose slot has moved is disconnected", func(t *testing.T) {
		client := node.Dial()
		expect(t, client, "SSUBSCRIBE orders", "[ssubscribe orders 1]")
		beginMigration(t, c, "orders", otherThan(c, "orders")).finish()
		if reply, err := client.TryReceive(testbed.Patience); err == nil || isTimeout(err) {
			t.Fatalf("it is still connected: %q, %v", reply, err)
		}
	})
}

func TestPipelineKeepsItsOrderWhileItsSlotMoves(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 2, 0), openShop(t)
	node := testbed.StartNode(t, db.config(viaCluster(c)))
	for _, first := range []struct {
		commands string
		replies  []string
	}{
		{"MSET {a}x 1 {a}y 1\r\n", []string{"OK"}},
		{"MSET {a}x 1 {a}y 1 {b}z 1\r\n", []string{"OK"}},
		{"MULTI\r\nSET {a}x 1\r\nSET {a}y 1\r\nEXEC\r\n", []string{"OK", "QUEUED", "QUEUED", "[OK OK]"}},
	} {
		node.Do("DEL", "{a}y")
		expect(t, node, "SET {a}x 0", "OK")
		m, client := beginMigration(t, c, "{a}", otherThan(c, "{a}")), node.Dial()
		expect(t, m.from, "CONFIG RESETSTAT", "OK")
		client.SendRaw(first.commands + "INCR {a}x\r\nGET {a}x\r\n")
		testbed.Eventually(t, "Redis refuses the first command", func() bool {
			refusals := m.from.InfoSection("errorstats")
			return refusals["errorstat_TRYAGAIN"]+refusals["errorstat_ASK"] != ""
		})
		m.finish()
		expectReplies(t, client, append(first.replies, "2", "2")...)
	}
}

func TestPurgeFindsAKeyThatMigratesDuringItsScan(t *testing.T) {
	t.Parallel()
	c := calmCluster(t, 2, 0)
	node := testbed.StartNode(t, openShop(t).config(viaCluster(c)))
	first, last := c.Masters[0], c.Masters[1] // in the order of the scan
	if first.Addr > last.Addr {
		first, last = last, first
	}
	var key string
	for id := 0; key == "" || c.MasterOf(key) != last; id++ {
		key = "product:" + strconv.Itoa(id)
	}
	expect(t, last, "SET "+key+" old", "OK")
	cache(t, node, key, "old")
	beginMigration(t, c, key, first)
	mover, purger, scans := last.Dial(), node.Dial(), first.Calls("scan")
	mover.Do("PING")

	last.Freeze()
	mover.Send("MIGRATE", "127.0.0.1", strconv.Itoa(first.Port), key, "0", "30000")
	purger.Send("TIERCACHE", "PURGE", "product:*")
	testbed.Eventually(t, "the first master is scanned for fences and keys", func() bool { return first.Calls("scan") >= scans+2 })
	last.Thaw()
	expectReplies(t, mover, "OK")
	purger.Receive()
	node.WaitInfo("tiercache_pending_purges", "0")
	expect(t, node, "GET "+key, key+"=0")
}
