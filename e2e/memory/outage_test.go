package memory_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func TestEveryKeyIsServedThroughEveryNode(t *testing.T) {
	r := newRig(t, 3, "", "")
	r.spread()
	r.killRedis()
	began := time.Now()
	r.readEverywhere()
	t.Logf("%d keys through each of 3 nodes in %v: %d borrowed, %d searched for", *keyCount, time.Since(began), r.sum("answers_peer"), r.sum("copies_searched"))
	if borrowed := r.sum("answers_peer"); borrowed != 2**keyCount {
		t.Errorf("%d answers were borrowed, want %d", borrowed, 2**keyCount)
	}
	// An owner that holds the key searches for nothing, and no other searches twice.
	if searched := r.sum("copies_searched"); searched > *keyCount {
		t.Errorf("%d searches for %d keys", searched, *keyCount)
	}

	pipeline(r.nodes[0].Dial(), 0, 1, func(i int) []string { return []string{"GET", "no-" + name(i)} }, func(i int, reply resp.Value) {
		if reply.Code() != "LOADING" {
			t.Fatalf("a key that nobody holds is %q", reply)
		}
	})

	testbed.Eventually(t, "the borrowed copies are adopted", func() bool { r.read(r.nodes[0], 0, 1); return shop.Sum("l1_keys", r.nodes[0]) == *keyCount })
	r.nodes[1].Kill()
	r.nodes[2].Kill()
	r.read(r.nodes[0], 0, 1)
}

func TestCopiesOutliveARollingRestart(t *testing.T) {
	r := newRig(t, 3, "", "")
	r.spread()
	r.killRedis()
	for _, n := range r.nodes {
		began := time.Now()
		r.restart(n)
		t.Logf("a restart took %v, and left the node %d copies", time.Since(began), shop.Sum("l1_keys", n))
	}
	if held := shop.Sum("l1_keys", r.nodes[2]); held != *keyCount {
		t.Errorf("the last node was ready with %d copies of %d", held, *keyCount)
	}
	r.readEverywhere()
}

func TestEveryKindOfReadIsBorrowed(t *testing.T) {
	r := newRig(t, 2, "", "")
	holder, asker := r.nodes[0], r.nodes[1]
	large := []string{"HSET", "large"}
	for i := range 300 {
		large = append(large, fmt.Sprint("f", i), fmt.Sprint(i))
	}
	// Each read has a key of its own, or the first would bring the copy for the rest.
	cases := []struct{ write, held, read string }{
		{"SET s:1 text", "GET s:1", ""},
		{"SET s:2 text", "GET s:2", "STRLEN s:2"},
		{"SET s:3 text", "GET s:3", "MGET s:3 s:3"},
		{"SET s:4 text", "GET s:4", "EXISTS s:4"},
		{"SET s:5 text", "GET s:5", "TTL s:5"},
		{"HSET h:1 a 1 b 2", "HGETALL h:1", "HGET h:1 b"},
		{"HSET h:2 a 1 b 2", "HGET h:2 a", "HGETALL h:2"},
		{strings.Join(large, " "), "HGET large f7", ""},
		{"RPUSH l:1 a b c", "LRANGE l:1 0 -1", ""},
		{"SADD set:1 a", "SISMEMBER set:1 a", ""},
		{"ZADD z:1 1 a 2 b", "ZRANGE z:1 0 -1 WITHSCORES", ""},
	}
	var want []string
	for i := range cases {
		c := &cases[i]
		if c.read == "" {
			c.read = c.held
		}
		r.redis.Do(strings.Fields(c.write)...)
		want = append(want, string(r.redis.Do(strings.Fields(c.read)...)))
	}
	for _, key := range []string{"held:1", "held:2", "held:3", "in:multi", "deleted", "explained"} {
		r.redis.Do("SET", key, "text")
		hold(t, holder, "GET", key)
	}
	r.redis.Do("RPUSH", "held:list", "a")
	hold(t, holder, "LLEN", "held:list")
	for _, c := range cases {
		hold(t, holder, strings.Fields(c.held)...)
	}
	r.killRedis()

	for i, c := range cases {
		before := r.sum("answers_peer")
		if got := asker.Do(strings.Fields(c.read)...); string(got) != want[i] || r.sum("answers_peer") == before {
			t.Errorf("%s is %q, want %q from a peer", c.read, got, want[i])
		}
	}
	shop.Want(t, asker, "LOADING", "LRANGE", "l:1", "0", "1")
	shop.Want(t, asker, "LOADING", "MGET", "s:1", "nobody")
	shop.Want(t, asker, "LOADING", "DEL", "deleted")
	shop.Want(t, asker, "LOADING", "GET", "deleted")

	conn := asker.Dial()
	conn.Do("MULTI")
	conn.Do("GET", "in:multi")
	if got := conn.Do("EXEC"); string(got) != "*1\r\n$4\r\ntext\r\n" {
		t.Errorf("a transaction's read is %q", got)
	}

	if got := shop.Explain(t, asker, "explained", "peers"); !strings.Contains(got, holder.ClusterAddr) {
		t.Errorf("EXPLAIN says %q of the peers", got)
	}
	testbed.Eventually(t, "EXPLAIN shows an adopted copy", func() bool {
		asker.Do("GET", "explained")
		return strings.Contains(shop.Explain(t, asker, "explained", "l1"), "from a peer")
	})

	// A client that queues is answered where a peer can, and otherwise held until Redis is back.
	queuing := asker.Dial()
	queuing.Do("CLIENT", "SETINFO", "LIB-NAME", "ioredis")
	queuing.SendRaw("GET held:1\r\nGET held:2\r\nLLEN held:list\r\nMGET held:3 s:1\r\nGET nobody\r\n")
	for _, want := range []string{"$4\r\ntext\r\n", "$4\r\ntext\r\n", ":1\r\n", "*2\r\n$4\r\ntext\r\n$4\r\ntext\r\n"} {
		if got := queuing.Receive(); string(got) != want {
			t.Errorf("a client that queues got %q, want %q", got, want)
		}
	}
	r.redis.Restart()
	if got := queuing.Receive(); !got.IsNull() {
		t.Errorf("the held read got %q", got)
	}

	r.await("upstream", "up")
	r.redis.Do("SET", "explained", "new")
	r.killRedis()
	shop.Want(t, asker, "LOADING", "GET", "explained")
}

func TestAskersSettingsAndTheFirstDeadlinesHold(t *testing.T) {
	r := newRig(t, 1, "", "")
	holder := r.nodes[0]
	for _, key := range []string{"a:1", "a:secret", "b:1"} {
		r.redis.Do("SET", key, "text", "EX", "1000")
		hold(t, holder, "GET", key)
	}
	r.killRedis()
	lost := time.Now()

	choosy := r.join(fmt.Sprintf(config, r.redis.Addr, `prefixes: ["a:"], exclude: ["*secret"]`))
	shop.Want(t, choosy, "text", "GET", "a:1")
	shop.Want(t, choosy, "LOADING", "GET", "a:secret")
	shop.Want(t, choosy, "LOADING", "GET", "b:1")
	most := (1000*time.Second - time.Since(lost)).Milliseconds()
	if left, _ := choosy.Do("PTTL", "a:1").Int(); left > most+1 || left < most-2*testbed.Patience.Milliseconds() {
		t.Errorf("the copy has %d ms left, want a little under %d", left, most)
	}

	stranger := r.join(fmt.Sprintf(config, testbed.FreeAddr(t), ""))
	shop.Want(t, stranger, "LOADING", "GET", "a:1")

	// Its own outage is as old as itself, and so within its stale_if_error.
	late := r.join(fmt.Sprintf(config, r.redis.Addr, fmt.Sprint("stale_if_error: ", time.Since(lost))))
	shop.Want(t, late, "LOADING", "GET", "a:1")
}

func TestFrozenRedis(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, redis: testbed.StartRedis(t)}
	r.nodes = testbed.StartCluster(t, 2, fmt.Sprintf(`upstream: {url: "redis://%s", timeout: 2s, dead_after: 5m}`, r.redis.Addr))
	r.awaitCluster()
	holder, asker := r.nodes[0], r.nodes[1]
	for _, key := range []string{"a:1", "a:2", "a:3"} {
		r.redis.Do("SET", key, "old")
	}
	hold(t, holder, "GET", "a:1")
	hold(t, holder, "GET", "a:2")
	r.redis.Freeze()
	waiting := asker.Dial()
	waiting.Send("GET", "a:3")
	shop.Want(t, asker, "old", "GET", "a:1") // it was sent to Redis
	shop.Want(t, asker, "old", "GET", "a:2")
	r.redis.Thaw()
	if got := waiting.Receive(); got.String() != "old" {
		t.Errorf("a key that nobody holds did not wait for Redis: %q", got)
	}
}

func TestPeersCopySparesAQueryAnErrorAndAComputation(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product").Loader("brief", "ttl: 50ms", "stale_if_error: 1h", "stale_while_revalidate: 0s")
	s.Extra = `computed: {page: {key: "page:<id:int>"}}`
	holder := s.Start(2)
	asker := s.Nodes[1]
	hold(t, holder, "GET", "product:1")
	s.Redis.Do("SET", "page:1", "text")
	hold(t, holder, "GET", "page:1")
	s.Redis.Kill()
	s.WaitInfo("upstream", "down")

	shop.Want(t, asker, "10", "GET", "product:1")
	s.WantQueries(t, "product", 1)
	shop.Want(t, asker, "text", "GET", "page:1")

	id := 1
	for shop.Explain(t, holder, shop.Key("brief", id), "owner") != "this node" {
		id++
	}
	key := shop.Key("brief", id)
	testbed.Eventually(t, "the holder has a row that has expired", func() bool {
		held := shop.Explain(t, holder, key, "l1")
		if strings.HasPrefix(held, "no copy") {
			holder.Do("GET", key)
		}
		return strings.Contains(held, "expired")
	})
	s.DB.Exec("DROP TABLE brief")
	shop.Want(t, asker, "10", "GET", key)
	shop.Want(t, holder, "LOADING", "DEL", key)
	shop.Want(t, asker, "LOADFAILED", "GET", key)
}

func TestKeyThatTheBloomFilterLacksIsNotSought(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Timeout(time.Second).Loader("product", "bloom: {keys: SELECT id FROM product, verify_rate: 0}")
	n := s.Start(2)
	s.WaitInfo("ready", "1")
	s.Redis.Kill()
	s.WaitInfo("upstream", "down")
	id := 1_000_000
	testbed.Eventually(t, "the filter answers, and no peer is asked first", func() bool {
		sought, filtered := shop.Sum("copies_not_found", n), shop.Sum("answers_bloom", n)
		id++
		n.Do("GET", shop.Key("product", id))
		return shop.Sum("answers_bloom", n) > filtered && shop.Sum("copies_not_found", n) == sought
	})
}

// The freeze is too short to end the node's connections to its peers, so it takes nobody on again.
func TestAdoptedCopyEndsWhenAFrozenNodeReturns(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, redis: testbed.StartRedis(t)}
	r.nodes = testbed.StartCluster(t, 3, fmt.Sprintf(`upstream: {url: "redis://%s", timeout: 1s}`, r.redis.Addr))
	r.awaitCluster()
	holder, asker, frozen := r.nodes[0], r.nodes[1], r.nodes[2]
	r.redis.Do("SET", "a:1", "old")
	hold(t, holder, "GET", "a:1")
	r.killRedis()
	frozen.Freeze()
	adopted := func() bool { return strings.Contains(shop.Explain(t, asker, "a:1", "l1"), "from a peer") }
	testbed.Eventually(t, "the copy is adopted", func() bool { asker.Do("GET", "a:1"); return adopted() })
	frozen.Thaw()
	testbed.Eventually(t, "the copy has ended", func() bool { return !adopted() })
}
