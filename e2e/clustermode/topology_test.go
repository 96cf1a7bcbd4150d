package clustermode_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// wantDescription checks that each way of asking a node gives the same slots, in both protocols.
func wantDescription(t *testing.T, n *testbed.Node, want *slotMap) {
	t.Helper()
	ctx := t.Context()
	for _, protocol := range []int{2, 3} {
		client := n.ClusterPort.Client(func(o *redis.Options) { o.Protocol = protocol })
		var bySlots, byShards, byNodes slotMap
		fill := func(m *slotMap, first, last int, addr string) {
			for slot := first; slot <= last; slot++ {
				m[slot] = addr
			}
		}
		for _, entry := range result(t, client.ClusterSlots(ctx)) { //nolint:staticcheck // most clients still use it
			fill(&bySlots, entry.Start, entry.End, entry.Nodes[0].Addr)
		}
		for _, shard := range result(t, client.ClusterShards(ctx)) {
			for _, r := range shard.Slots {
				node := shard.Nodes[0]
				fill(&byShards, int(r.Start), int(r.End), fmt.Sprintf("%s:%d", node.Endpoint, node.Port+node.TLSPort))
			}
		}
		var myself []string
		for line := range strings.Lines(result(t, client.ClusterNodes(ctx))) {
			fields := strings.Fields(line)
			addr, _, _ := strings.Cut(fields[1], "@")
			if fields[2] == "myself,master" {
				myself = append(myself, fields[0], addr)
			}
			for _, r := range fields[8:] {
				var first, last int
				_, _ = fmt.Sscanf(r, "%d-%d", &first, &last) // a bad range fails below
				fill(&byNodes, first, last, addr)
			}
		}
		equal(t, "SLOTS, SHARDS and NODES are right", []bool{bySlots == *want, byShards == *want, byNodes == *want}, []bool{true, true, true})
		equal(t, "myself", myself, []string{result(t, client.ClusterMyID(ctx)), n.ClusterPort.Addr})
		equal(t, "the state is ok", strings.Contains(result(t, client.ClusterInfo(ctx)), "cluster_state:ok\r\n"), true)
		commands := result(t, client.Command(ctx))
		equal(t, "GET only reads", commands["get"].ReadOnly, true)
		for name, keys := range map[string][3]int8{"get": {1, 1, 1}, "mset": {1, -1, 2}, "lpush": {1, 1, 1}, "dbsize": {}} {
			equal(t, "the keys of "+name, [3]int8{commands[name].FirstKeyPos, commands[name].LastKeyPos, commands[name].StepCount}, keys)
		}
	}
}

func TestNodesAreARedisClusterUnderTheirPasswordAndTLS(t *testing.T) {
	t.Parallel()
	upstream, certs := testbed.StartRedis(t), testbed.NewCerts(t)
	config := before(at(upstream)) + fmt.Sprintf("password: secret\ntls: {cert: %q, key: %q}\n", certs.Cert, certs.Key)
	nodes := start(t, 3, config, testbed.Password("secret"), testbed.TLS(certs))
	n, m := nodes[0], mapOf(t, nodes[0])
	shop.Want(t, testbed.At(t, n.ClusterPort.Addr, testbed.TLS(certs)), "NOAUTH", "CLUSTER", "SLOTS")

	client, keys := clusterClient(t, n), keysAt(300, func(string) bool { return true })
	plain := n.ClusterPort.Dial()
	for _, key := range keys {
		result(t, client.Set(t.Context(), key, key, 0))
		shop.Want(t, plain, key, "GET", key) // whoever has its slot
	}
	for command, want := range map[string]string{
		"READONLY": "OK", "READWRITE": "OK", "ASKING": "OK", "SELECT 0": "OK", "SELECT 1": "ERR", "CLUSTER KEYSLOT {foo}bar": "12182",
		"CLUSTER KEYSLOT": "ERR", "CLUSTER FORGET x": "ERR", "CLUSTER REPLICAS x": "ERR", "CLUSTER NONSENSE": "ERR",
	} {
		shop.Want(t, plain, want, strings.Fields(command)...)
	}
	plain.Do("MULTI")
	plain.Do("SELECT", "1")
	plain.Do("GET", keys[0])
	equal(t, "a read after SELECT in MULTI", plain.Do("EXEC").Elements()[1].String(), keys[0])
	equal(t, "EXPLAIN", strings.HasSuffix(shop.Explain(t, n, keys[0], "slot"), "held by "+m.of(keys[0])), true)

	describe := func() {
		for port, want := range map[testbed.Endpoint][]string{n.ClusterPort: {"cluster", "cluster", "1"}, n.Endpoint: {"standalone", "standalone", "0"}} {
			info := port.InfoSection("default")
			equal(t, "the mode", []string{port.Do("HELLO").Field("mode").String(), info["redis_mode"], info["cluster_enabled"]}, want)
		}
		shop.Want(t, n, "ERR", "CLUSTER", "SLOTS")
		for _, n := range nodes {
			wantDescription(t, n, m)
		}
	}
	describe()
	upstream.Kill()
	for _, n := range nodes {
		n.WaitInfo("tiercache_upstream", "down")
	}
	describe()
}

func TestOneNodeIsAClusterWhateverIsBehindIt(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]func(*testing.T) string{
		"nothing":               func(*testing.T) string { return testbed.ClusterMode },
		"a Redis never reached": func(t *testing.T) string { return before("url: redis://" + testbed.FreeAddr(t)) },
		"Sentinel": func(t *testing.T) string {
			return before("sentinel: {master: main, addrs: [" + testbed.StartSentinel(t).Addrs()[0] + "]}")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := testbed.StartNode(t, config(t))
			wantDescription(t, n, awaitHolders(t, n))
			if client := clusterClient(t, n); name != "a Redis never reached" {
				result(t, client.Set(t.Context(), "key:1", "v", 0))
				equal(t, "GET", result(t, client.Get(t.Context(), "key:1")), "v")
				equal(t, "DBSIZE", result(t, client.DBSize(t.Context())), 1)
			}
		})
	}
}

func TestClientGetsThroughAKillAndARestart(t *testing.T) {
	t.Parallel()
	nodes := start(t, 3, before(at(testbed.StartRedis(t))))
	client, first := clusterClient(t, nodes[0]), mapOf(t, nodes[0])
	keys := keysAt(30, func(string) bool { return true })
	works := func() bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return client.Incr(t.Context(), key).Err() != nil })
	}
	equal(t, "the client works", works(), true)
	for i, n := range nodes[:2] {
		if i == 0 {
			n.Kill()
		} else {
			equal(t, "the exit status", n.Stop(), 0)
		}
		awaitHolders(t, slices.Delete(slices.Clone(nodes), i, i+1)...)
		testbed.Eventually(t, "the client works", works)
		n.Restart()
		equal(t, "the node has its slots back", *awaitHolders(t, nodes...) == *first, true)
	}
}

func TestNodeHoldsNoSlotsUntilItIsReady(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product")
	s.Extra = testbed.ClusterMode
	ready := start(t, 1, s.Config())[0]
	pause := s.DB.Pause(1, 10)
	starting := testbed.Join(t, []*testbed.Node{ready}, s.Loader("item", "warm: {keys: SELECT id FROM item WHERE id = 1}").Config())
	pause.Wait(1)
	testbed.WaitMembers(2, ready, starting)
	starting.WaitInfo("tiercache_slots", "0")
	wantDescription(t, starting, awaitHolders(t, ready))
	shop.Want(t, starting.ClusterPort, "10", "GET", "product:2")
	pause.Resume()
	awaitHolders(t, ready, starting)
}
