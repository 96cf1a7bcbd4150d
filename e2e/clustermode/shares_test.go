package clustermode_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/tiers/upstream"
)

func texts(list resp.Value) (all []string) {
	for _, element := range list.Elements() {
		all = append(all, element.String())
	}
	return all
}

// scanFrom goes on to the end of a scan.
func scanFrom(c *testbed.Conn, cursor string) (keys []string) {
	for {
		page := c.Do("SCAN", cursor, "MATCH", "key:*", "COUNT", "20").Elements()
		if keys, cursor = append(keys, texts(page[1])...), page[0].String(); cursor == "0" {
			return keys
		}
	}
}

func fill(t *testing.T, n *testbed.Node, count int) []string {
	keys, command := keysAt(count, func(string) bool { return true }), []string{"MSET"}
	for _, key := range keys {
		command = append(command, key, "v")
	}
	shop.Want(t, n, "OK", command...)
	return slices.Sorted(slices.Values(keys))
}

func TestCommandsForEveryMasterCountEachKeyOnce(t *testing.T) {
	t.Parallel()
	for name, behind := range map[string]func(*testing.T) string{
		"Redis": func(t *testing.T) string { return at(testbed.StartRedis(t)) },
		"Redis Cluster": func(t *testing.T) string {
			return "cluster: {addrs: [" + testbed.StartRedisCluster(t, 2, 0).Addrs()[0] + "]}"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := start(t, 3, before(behind(t)))
			shop.Await(t, nodes[0], "0", "DBSIZE") // nodes that meet write a key or two
			keys, client, ctx := fill(t, nodes[0], 200), clusterClient(t, nodes[0]), t.Context()
			subscriber := nodes[0].Dial()
			subscriber.Do("SUBSCRIBE", "news")
			subscriber.Do("PSUBSCRIBE", "n*")

			var scanned, listed, channels []string
			var inInfo, subscribers, patterns int64
			for _, n := range nodes {
				c := n.ClusterPort.Dial()
				own := scanFrom(c, "0")
				scanned, listed = append(scanned, own...), append(listed, texts(c.Do("KEYS", "*"))...)
				channels = append(channels, texts(c.Do("PUBSUB", "CHANNELS"))...)
				var count int64
				_, _ = fmt.Sscanf(n.ClusterPort.InfoSection("keyspace")["db0"], "keys=%d", &count) // a bad line fails below
				numSub, _ := c.Do("PUBSUB", "NUMSUB", "news").Elements()[1].Int()
				numPat, _ := c.Do("PUBSUB", "NUMPAT").Int()
				inInfo, subscribers, patterns = inInfo+count, subscribers+numSub, patterns+numPat
			}
			equal(t, "SCAN", slices.Sorted(slices.Values(scanned)), keys)
			equal(t, "KEYS", slices.Sorted(slices.Values(listed)), keys)
			equal(t, "PUBSUB CHANNELS", channels, []string{"news"})
			equal(t, "DBSIZE, INFO, NUMSUB and NUMPAT", []int64{result(t, client.DBSize(ctx)), inInfo, subscribers, patterns}, []int64{200, 200, 1, 1})
			shop.Want(t, nodes[0], "200", "DBSIZE")

			onEach := func(args ...any) error {
				return client.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return master.Do(ctx, args...).Err() })
			}
			const library = "#!lua name=lib\nredis.register_function('f', function() return 1 end)"
			equal(t, "FUNCTION LOAD", onEach("FUNCTION", "LOAD", library), nil)
			shop.Want(t, nodes[0].ClusterPort, "ERR", "FUNCTION", "LOAD", library+" -- other code")
			equal(t, "FUNCTION DELETE", onEach("FUNCTION", "DELETE", "lib"), nil)
			equal(t, "GET", result(t, client.Get(ctx, keys[0])), "v")
			equal(t, "FLUSHALL", onEach("FLUSHALL"), nil)
			equal(t, "DBSIZE", result(t, client.DBSize(ctx)), 0)
			equal(t, "GET", client.Get(ctx, keys[0]).Err(), error(redis.Nil))
		})
	}
}

func TestClientThatMissedANodesReturnGetsEveryKeyOnce(t *testing.T) {
	t.Parallel()
	config := before(at(testbed.StartRedis(t)))
	first := start(t, 1, config)[0]
	second := testbed.Join(t, []*testbed.Node{first}, config)
	awaitHolders(t, first, second)
	keys := fill(t, first, 50)
	first.Stop()
	awaitHolders(t, second)
	first.Restart()
	m := awaitHolders(t, first, second)
	shop.Await(t, second.ClusterPort, "50", "DBSIZE") // nodes that meet write a key or two
	equal(t, "KEYS", slices.Sorted(slices.Values(texts(second.ClusterPort.Do("KEYS", "key:*")))), keys)
	equal(t, "SCAN", slices.Sorted(slices.Values(scanFrom(second.ClusterPort.Dial(), "0"))), keys)
	equal(t, "the other node's keys", len(scanFrom(first.ClusterPort.Dial(), "0")), 0)

	tag := "{" + keysAt(1, func(key string) bool { return m.of(key) == first.ClusterPort.Addr })[0] + "}"
	first.Do("SET", tag+"1", "v")
	equal(t, "a hash tag's keys, at its holder", texts(first.ClusterPort.Dial().Do("KEYS", tag+"*")), []string{tag + "1"})
	equal(t, "and elsewhere", len(second.ClusterPort.Dial().Do("KEYS", tag+"*").Elements()), 0)
}

// eventsUpTo reads the keys of keyspace events, until the channel "end" has a message.
func eventsUpTo(c *testbed.Conn) (keys []string) {
	for {
		switch parts := texts(c.Receive()); {
		case parts[1] == "end":
			return slices.DeleteFunc(keys, upstream.IsOurs)
		case parts[0] == "message":
			keys = append(keys, parts[2])
		default:
			keys = append(keys, strings.TrimPrefix(parts[2], "__keyspace@0__:"))
		}
	}
}

func TestScansAndKeyspaceEventsLoseNoKeyToANodeThatComes(t *testing.T) {
	t.Parallel()
	store := testbed.StartRedis(t, testbed.Args("--notify-keyspace-events", "KE$"))
	config := before(at(store))
	nodes := start(t, 2, config)
	keys := fill(t, nodes[0], 200)
	var scanners, subscribers []*testbed.Conn
	var scanned, cursors []string
	for _, n := range nodes {
		scanner, subscriber := n.ClusterPort.Dial(), n.ClusterPort.Dial()
		page := scanner.Do("SCAN", "0", "MATCH", "key:*").Elements()
		scanners, scanned, cursors = append(scanners, scanner), append(scanned, texts(page[1])...), append(cursors, page[0].String())
		subscriber.Do("SUBSCRIBE", "end")
		subscriber.Do("SUBSCRIBE", "__keyevent@0__:set")
		subscriber.Do("PSUBSCRIBE", "__keyspace@0__:key:*")
		subscribers = append(subscribers, subscriber)
	}
	hear := func() []string {
		fill(t, nodes[0], 200)
		store.Do("PUBLISH", "end", "")
		return slices.Sorted(slices.Values(slices.Concat(eventsUpTo(subscribers[0]), eventsUpTo(subscribers[1]))))
	}
	equal(t, "two events for each key", hear(), slices.Sorted(slices.Values(slices.Concat(keys, keys))))

	awaitHolders(t, nodes[0], nodes[1], testbed.Join(t, nodes, config))
	equal(t, "the keys with events", slices.Compact(hear()), keys)
	for i, scanner := range scanners {
		scanned = append(scanned, scanFrom(scanner, cursors[i])...)
	}
	equal(t, "SCAN", slices.Compact(slices.Sorted(slices.Values(scanned))), keys)
}

func TestThreeNodesHoldThreeTimesTheKeysOfOne(t *testing.T) {
	t.Parallel()
	const count = 1200
	store := testbed.StartRedis(t)
	store.Do("EVAL", "for i = 1, ARGV[1] do redis.call('SET', 'key:' .. i, string.rep('v', 1000)) end", "0", strconv.Itoa(count))
	// distinct counts the keys that have a copy on some node, once a cluster client has read them all.
	distinct := func(size int) (held int) {
		nodes := start(t, size, before(at(store))+"l1: {memory: 256KB, max_age: 1h}\n")
		client := clusterClient(t, nodes[0])
		testbed.Eventually(t, "every node is full", func() bool {
			reads := client.Pipeline()
			for i := range count {
				reads.Get(t.Context(), shop.Key("key", i+1))
			}
			_, err := reads.Exec(t.Context())
			equal(t, "the reads", err, nil)
			return !slices.ContainsFunc(nodes, func(n *testbed.Node) bool { return shop.Sum("l1_evictions", n) == 0 })
		})
		copied := map[int]bool{}
		for _, n := range nodes {
			explains := n.Client().Pipeline()
			for i := range count {
				explains.Do(t.Context(), "TIERCACHE", "EXPLAIN", shop.Key("key", i+1))
			}
			replies, err := explains.Exec(t.Context())
			equal(t, "EXPLAIN", err, nil)
			for i, reply := range replies {
				if !strings.Contains(reply.String(), "no copy") {
					copied[i] = true
				}
			}
		}
		return len(copied)
	}
	one, three := distinct(1), distinct(3)
	if t.Logf("one node holds %d keys, and three hold %d", one, three); one == 0 || float64(three) < 2.7*float64(one) {
		t.Fail()
	}
}
