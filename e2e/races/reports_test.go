package races_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// What Redis's reports cost it, and what they leave out.

func startBefore(t *testing.T, addr, moreConfig string) *testbed.Node {
	t.Helper()
	n := testbed.StartNode(t, fmt.Sprintf("upstream: {url: \"redis://%s\", timeout: 2s, dead_after: 1m}\n%s", addr, moreConfig))
	n.WaitInfo("tiercache_upstream", "up")
	return n
}

// cache reads a key until the node has a fresh copy.
func cache(t *testing.T, n *testbed.Node, key, want string) {
	t.Helper()
	testbed.Eventually(t, "a fresh copy of "+key, func() bool {
		return shop.Text(n.Do("GET", key)) == want && strings.HasPrefix(shop.Explain(t, n, key, "l1"), "fresh")
	})
}

// overwrite sets a hundred keys again and again, so the data does not grow.
func overwrite(redis *testbed.Redis, prefix string, rounds int) {
	var wire []byte
	for i := range 100 {
		wire = resp.AppendCommand(wire, "INCR", prefix+strconv.Itoa(i))
	}
	conn := redis.Dial()
	defer conn.Close()
	for range rounds {
		conn.SendRaw(string(wire))
		for range 100 {
			conn.Receive()
		}
	}
}

func stat(redis *testbed.Redis, section, field string) int {
	n, _ := strconv.Atoi(redis.InfoSection(section)[field])
	return n
}

func TestFrozenNodeCostsRedisNoKeys(t *testing.T)          { freezeUnderWrites(t, 1, "pubsub 2mb 0 0") }
func TestRunningNodeHasAFrozenOnesFeedClosed(t *testing.T) { freezeUnderWrites(t, 2, "pubsub 0 0 0") }

// freezeUnderWrites freezes the last of some nodes, while keys that they cache are written straight to Redis.
func freezeUnderWrites(t *testing.T, nodes int, limit string) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	shop.Want(t, redis, "OK", "CONFIG", "SET", "maxmemory", "30mb", "maxmemory-policy", "allkeys-lru", "client-output-buffer-limit", limit)
	shop.Want(t, redis, "OK", "DEBUG", "POPULATE", "10000", "session", "200")
	counters := "counter:" + strings.Repeat("x", 2000)
	var started []*testbed.Node
	for range nodes {
		started = append(started, startBefore(t, redis.Addr, ""))
		cache(t, started[len(started)-1], counters+"0", shop.Nil)
	}
	frozen := started[nodes-1]
	frozen.Freeze()
	for range 30 {
		overwrite(redis, counters, 10) // 2 MB of reports
		for _, running := range started[:nodes-1] {
			running.Do("EVAL", "return 1", "0") // which is answered once it has had them
		}
	}
	if evicted := stat(redis, "stats", "evicted_keys"); evicted > 0 {
		t.Errorf("Redis evicted %d keys", evicted)
	}
	frozen.Thaw()
	shop.Want(t, frozen, "300", "GET", counters+"0")
	cache(t, frozen, counters+"0", "300")
}

func TestSlowLinkCostsRedisNoKeys(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	shop.Want(t, redis, "OK", "CONFIG", "SET", "maxmemory", "30mb", "maxmemory-policy", "allkeys-lru", "client-output-buffer-limit", "pubsub 0 0 0")
	shop.Want(t, redis, "OK", "DEBUG", "POPULATE", "10000", "session", "200")
	wire, counters := testbed.StartProxy(t, redis.Addr), "counter:"+strings.Repeat("x", 2000)
	n := startBefore(t, wire.Addr, "")
	cache(t, n, counters+"0", shop.Nil)
	shop.Want(t, n, shop.Nil, "GET", "other:1")

	// Only the feed carries the counters' names now, and the proxy stops reading it once it holds 32 MB.
	defer wire.HoldOn(testbed.ToClient, counters[:100]).Release()
	for !strings.Contains(n.Log(), "keeping no copies under a prefix") && stat(redis, "stats", "evicted_keys") == 0 {
		overwrite(redis, counters, 10)
		if strings.Contains(redis.Do("CLIENT", "LIST").String(), "events=rw") {
			awaitHeartbeats(t, redis, 1) // the node's turn to look
		}
	}
	if evicted := stat(redis, "stats", "evicted_keys"); evicted > 0 {
		t.Errorf("Redis evicted %d keys", evicted)
	}
	cache(t, n, "other:1", shop.Nil)
	shop.Want(t, redis, "OK", "SET", counters+"0", "new")
	shop.Want(t, n, "new", "GET", counters+"0")
}

func TestThawedNodeServesNothingThatItMissed(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	n, clock := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q}", redis.URL())), startBefore(t, redis.Addr, "")
	shop.Want(t, redis, "OK", "SET", "session:1", "live")
	cache(t, n, "session:1", "live")
	n.Freeze()
	redis.Do("CLIENT", "KILL", "TYPE", "pubsub")
	shop.Want(t, clock, "1", "DEL", "session:1")
	awaitHeartbeats(t, redis, 5) // the other node's, which take over twice this one's timeout
	redis.Kill()
	n.Thaw()
	shop.Want(t, n, "LOADING", "GET", "session:1")
}

func TestRedisReportsOnlyOnThePrefixesInUse(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	n := startBefore(t, redis.Addr, "l1: {max_age: 1s}\n")
	conn := n.Dial()
	for db := range 3 {
		shop.Want(t, conn, "OK", "SELECT", strconv.Itoa(db))
		for id := range 100 {
			shop.Want(t, conn, shop.Nil, "GET", shop.Key("user", id))
		}
	}
	got := [...]int{stat(redis, "clients", "tracking_clients"), stat(redis, "stats", "tracking_total_prefixes"), stat(redis, "stats", "tracking_total_keys")}
	if got != [...]int{1, 1, 0} {
		t.Errorf("Redis tracks %v connections, prefixes and keys, want one prefix on one connection", got)
	}
	before := stat(redis, "stats", "total_net_output_bytes")
	overwrite(redis, "rate:"+strings.Repeat("x", 2000), 10)
	if sent := stat(redis, "stats", "total_net_output_bytes") - before; sent > 1_000_000 {
		t.Errorf("Redis sent %d bytes about keys that no node reads", sent)
	}

	shop.Want(t, redis, "OK", "SET", "user:read", "old")
	cache(t, n, "user:read", "old")
	shop.Want(t, n, "OK", "SET", "cart:set", "kept")
	testbed.Eventually(t, "the prefix that only costs Redis is given up", func() bool {
		overwrite(redis, "cart:", 20)
		overwrite(redis, "user:", 10)
		return stat(redis, "stats", "tracking_total_prefixes") == 1
	})
	shop.Want(t, redis, "OK", "SET", "user:read", "new")
	redis.Kill()
	n.WaitInfo("tiercache_upstream", "down")
	// Redis may show the prefix gone a moment before the node has dropped its copies.
	testbed.Eventually(t, "the copy under that prefix is gone", func() bool { return n.Do("GET", "user:read").Code() == "LOADING" })
	shop.Want(t, n, "kept", "GET", "cart:set")
}

func TestSwapdbIsSeenHoweverItIsSent(t *testing.T) {
	t.Parallel()
	const script = "return redis.call('SWAPDB', 0, 1)"
	redis := testbed.StartRedis(t)
	n := startBefore(t, redis.Addr, "l1: {max_age: 1h}\n")
	shop.Want(t, redis, "OK", "SET", "k", "v")
	cache(t, n, "k", "v")
	shop.Want(t, redis, "OK", "SWAPDB", "0", "1")
	cache(t, n, "k", shop.Nil)

	digest := n.Do("SCRIPT", "LOAD", script).String()
	shop.Want(t, n, "lib", "FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('swap', function() "+script+" end)")
	conn, values := n.Dial(), []string{shop.Nil, "v"}
	for i, commands := range [][][]string{
		{{"EVALSHA", digest, "0"}}, {{"EVAL", script, "0"}}, {{"FCALL", "swap", "0"}}, {{"MULTI"}, {"EVAL", script, "0"}, {"EXEC"}},
		{{"EVAL", "redis.call('swapdb', 0, 1) return redis.error_reply('ERR afterwards')", "0"}},
	} {
		cache(t, n, "k", values[i%2])
		for _, command := range commands {
			conn.Do(command...)
		}
		shop.Want(t, conn, values[(i+1)%2], "GET", "k")
	}
}

func TestScriptThatUndoesASetLeavesNoCopy(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	n := startBefore(t, redis.Addr, "")
	conn := n.Dial()
	conn.Do("HELLO", "3")
	for i := range 20 {
		key := shop.Key("session", i)
		conn.SendRaw("SET " + key + " live\r\nEVAL \"return redis.call('DEL', ARGV[1])\" 0 " + key + "\r\n")
		wantReply(t, conn, "OK")
		wantReply(t, conn, "1")
	}
	redis.Kill()
	n.WaitInfo("tiercache_upstream", "down")
	for i := range 20 {
		shop.Want(t, conn, "LOADING", "GET", shop.Key("session", i))
	}
}

func TestScriptsUndeclaredWriteIsSeenWithoutTracking(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	n := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 5s, dead_after: 1m, tracking: false}\nl1: {max_age: 1h}", redis.URL()))
	cache(t, n, "job:1", shop.Nil)
	shop.Want(t, n, "OK", "EVAL", "return redis.call('SET', 'job:1', 'new')", "0")
	shop.Want(t, n, "new", "GET", "job:1")
}

func TestLoneNodesSeeEachOthersDeletes(t *testing.T) {
	s := newShop(t)
	writer, reader := s.Start(1), s.Start(1)
	shop.Want(t, reader, shop.Nil, "GET", "product:5000")
	s.DB.Exec("INSERT INTO product VALUES (5000, 12)")
	shop.Want(t, writer, "0", "DEL", "product:5000")
	shop.Await(t, reader, "12", "GET", "product:5000")
}

func TestReportsFromAnotherServerKeepNoCopyFresh(t *testing.T) {
	t.Parallel()
	ours, other := testbed.StartRedis(t), testbed.StartRedis(t)
	balancer := testbed.StartProxy(t, ours.Addr)
	n := startBefore(t, balancer.Addr, "l1: {max_age: 1h}\n")
	shop.Want(t, ours, "OK", "SET", "k", "old")
	cache(t, n, "k", "old")

	balancer.Retarget(other.Addr)
	shop.Want(t, ours, "1", "CLIENT", "KILL", "TYPE", "pubsub")
	n.WaitLog("reach the same server")
	shop.Want(t, n, "old", "GET", "k")
	shop.Want(t, ours, "OK", "SET", "k", "new")
	shop.Want(t, n, "new", "GET", "k")
	balancer.Retarget(ours.Addr)
	cache(t, n, "k", "new")
}
