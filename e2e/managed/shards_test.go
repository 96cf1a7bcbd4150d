package managed_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// A Redis Cluster with one master refuses keys of several slots, as a sharded service does. The stand-in says that it is standalone.

func saysStandalone(reply resp.Value) resp.Value {
	return bytes.Replace(reply, []byte("mode\r\n$7\r\ncluster"), []byte("mode\r\n$10\r\nstandalone"), 1)
}

func TestShardedServiceIsFilledAndFenced(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedisCluster(t, 1, 0).Masters[0]
	proxy := testbed.StartProxy(t, standIn(t, redis.Addr, unchanged, saysStandalone))
	settings := config("url: redis://%s", proxy.Addr) + patterns(t)
	expectCheck(t, settings, true, "several shards")
	node, other := testbed.StartNode(t, settings), testbed.StartNode(t, settings)

	names := []string{"name:a", "name:b", "name:{c}d", "name:{}e", "name:f}", "name:{g"}
	for i, row := range node.Do(append([]string{"MGET"}, names...)...).Elements() {
		if want := "row " + strings.TrimPrefix(names[i], "name:"); row.String() != want || redis.Do("GET", names[i]).String() != want {
			t.Fatalf("%s: the node has %q, and Redis %q", names[i], row, redis.Do("GET", names[i]))
		}
	}

	// Only the fence tells this node of a delete through one outside its cluster.
	fill, reader := proxy.HoldOn(testbed.ToServer, "row late"), node.Dial()
	reader.Send("GET", "name:late")
	fill.Wait()
	expect(t, other, "DEL name:late", "0")
	fill.Release()
	reader.Receive()
	expect(t, redis, "EXISTS name:late", "0")

	for _, key := range []string{"page:a", "page:b", "page:c", "page:void"} {
		expect(t, reader, "GET "+key, "")
	}
	expect(t, other, "DEL page:void", "0")
	expect(t, reader, "SET page:a 1", "OK")
	expect(t, reader, "MSET page:b 2 page:c 3 page:void 4 plain 5", "OK")
	for key, want := range map[string]string{"page:a": "1", "page:b": "2", "page:c": "3", "page:void": "", "plain": "5"} {
		expect(t, redis, "GET "+key, want)
	}

	for _, glob := range []string{"name:*", "page:*"} {
		if reply := node.Do("TIERCACHE", "PURGE", glob); reply.IsError() {
			t.Fatal(reply.String())
		}
	}
	testbed.Eventually(t, "the keys and their fences are purged", func() bool { return strings.Join(words(redis.Do("KEYS", "*")), " ") == "plain" })
	for name, stats := range redis.InfoSection("commandstats") {
		if name != "cmdstat_eval_ro" && !strings.Contains(stats, "rejected_calls=0,") { // which finds the shards
			t.Errorf("Redis refused commands: %s %s", name, stats)
		}
	}
}

// The second node is told at first that there are no shards, as before a service is split.
func TestShardedServiceIsNotFilledWhileAPeerWouldMissTheFences(t *testing.T) {
	t.Parallel()
	redis, loaders := testbed.StartRedisCluster(t, 1, 0).Masters[0], patterns(t)
	var split atomic.Bool
	misled := standIn(t, redis.Addr, unchanged, func(reply resp.Value) resp.Value {
		if reply.Code() == "CROSSSLOT" && !split.Load() {
			return resp.Int(1)
		}
		return reply
	})
	nodes := testbed.StartCluster(t, 1, config("url: %s", redis.URL())+loaders)
	testbed.Join(t, nodes, config("url: redis://%s", misled))
	nodes[0].WaitLog("until every node knows that Redis is sharded")
	expect(t, nodes[0], "GET name:a", "row a")
	expect(t, redis, "EXISTS name:a", "0")

	split.Store(true)
	testbed.Eventually(t, "the row is stored", func() bool {
		expect(t, nodes[0], "GET name:a", "row a")
		return redis.Do("GET", "name:a").String() == "row a"
	})
}
