package topology_test

import (
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// readsRedis reports whether every GET of the key reaches Redis.
func readsRedis(t *testing.T, node *testbed.Node, redis *testbed.Redis, key string) bool {
	t.Helper()
	const reads = 10
	expect(t, node, "SET "+key+" v", "OK")
	before := redis.Calls("get")
	for range reads {
		expect(t, node, "GET "+key, "v")
	}
	return redis.Calls("get")-before == reads
}

func TestWithoutTrackingMaxAgeBoundsACopy(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), openShop(t)
	untracked := viaURL(redis.URL()) + ", tracking: false"
	nodes := testbed.StartCluster(t, 2, db.config(untracked))
	brief := testbed.StartNode(t, db.config(untracked, "l1: {}"))
	expect(t, nodes[0], "SET k 1", "OK")
	cache(t, nodes[1], "k", "1")
	expect(t, nodes[0], "INCR k", "2")
	cache(t, nodes[1], "k", "2")
	cache(t, brief, "k", "2")

	expect(t, redis, "SET k 3", "OK")
	await(t, brief, "GET k", "3")
	expect(t, nodes[1], "GET k", "2")
	if n := redis.InfoSection("clients")["tracking_clients"]; n != "0" {
		t.Errorf("%s clients use tracking", n)
	}
}

func TestPrefixesAndExclude(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), openShop(t)
	config := db.config(viaURL(redis.URL()), `l1: {max_age: 1h, prefixes: ["page:", "page:home:"], exclude: ["page:*:lock"]}`)
	node := testbed.StartNode(t, config)
	for key, uncached := range map[string]bool{"page:1": false, "page:home:1": false, "product:1": false, "page:1:lock": true, "other": true} {
		if readsRedis(t, node, redis, key) != uncached {
			t.Errorf("%s: always read from Redis: want %v", key, uncached)
		}
		expect(t, redis, "SET "+key+" direct", "OK")
		await(t, node, "GET "+key, "direct")
	}
	if n := redis.InfoSection("stats")["tracking_total_prefixes"]; n != "4" {
		t.Errorf("Redis tracks %s prefixes, want page: and the three loaders'", n)
	}

	node.Reload(strings.Replace(config, "row:<", "line:<", 1))
	await(t, node, "HGET line:1 version", "0")
	direct := "0"
	for _, next := range []string{"1", "2"} {
		testbed.Eventually(t, "a fresh copy under the new prefix", func() bool {
			return node.Do("HGET", "line:1", "version").String() == direct && isFresh(node, "line:1")
		})
		direct = next
		expect(t, redis, "HSET line:1 version "+next, "0")
	}
	await(t, node, "HGET line:1 version", "2")
	if strings.Contains(node.Log(), "Redis is down") {
		t.Error("a new prefix cost the connection")
	}
}

func TestNoMemoryKeepsNoCopy(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), openShop(t)
	node := testbed.StartNode(t, db.config(viaURL(redis.URL()), "l1: {memory: 0}"))
	if !readsRedis(t, node, redis, "k") || !readsRedis(t, node, redis, "product:2") {
		t.Error("a read did not reach Redis")
	}
	expect(t, node, "GET product:1", "product:1=0")
	expect(t, redis, "GET product:1", "product:1=0")
	redis.Kill()
	expectError(t, node, "GET k", "LOADING")
	expect(t, node, "GET product:1", "product:1=0")
}
