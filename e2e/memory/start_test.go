package memory_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// hitRate reads the working set once, and returns the percentage that was answered from fresh copies.
func (r *rig) hitRate(n *testbed.Node) float64 {
	before := shop.Sum("answers_l1", n)
	r.read(n, 0, 1)
	return 100 * float64(shop.Sum("answers_l1", n)-before) / float64(*keyCount)
}

func TestRestartedNodeHitsFromItsFirstRead(t *testing.T) {
	r := newRig(t, 3, "", "")
	r.fillRedis()
	for _, n := range r.nodes {
		testbed.Eventually(t, "every read is a hit", func() bool { return r.hitRate(n) == 100 })
	}
	peer, restarted := r.nodes[0], r.nodes[2]
	others := [][]string{{"HGET", "hash:1", "a"}, {"LRANGE", "list:1", "0", "-1"}}
	r.redis.Do("HSET", "hash:1", "a", "1")
	r.redis.Do("RPUSH", "list:1", "a")
	for _, command := range others {
		hold(t, peer, command...)
	}
	inThird := func(n *testbed.Node, command ...string) string {
		conn := n.Dial()
		defer conn.Close()
		conn.Do("SELECT", "3")
		return conn.Do(command...).String()
	}
	inThird(peer, "SET", name(0), "third")
	testbed.Eventually(t, "a key of database 3 is a hit", func() bool {
		before := shop.Sum("answers_l1", peer)
		return inThird(peer, "GET", name(0)) == "third" && shop.Sum("answers_l1", peer) > before
	})

	began := time.Now()
	r.restart(restarted)
	took, own, peers := time.Since(began), r.hitRate(restarted), r.hitRate(peer)
	t.Logf("ready %v after SIGTERM; %.2f%% of its first %d reads were hits, and %.2f%% of its peer's", took, own, *keyCount, peers)
	if own < peers-2 {
		t.Errorf("%.2f%% of its first reads were hits, and %.2f%% of its peer's", own, peers)
	}
	before := shop.Sum("answers_l1", restarted)
	for _, command := range others {
		restarted.Do(command...)
	}
	if got := inThird(restarted, "GET", name(0)); got != "third" || shop.Sum("answers_l1", restarted) != before+len(others)+1 {
		t.Errorf("of a hash, a list and a key of database 3 (%q), %d were hits", got, shop.Sum("answers_l1", restarted)-before)
	}

	r.redis.Do("SET", name(1), "new") // so the copies are tracked
	shop.Await(t, restarted, "new", "GET", name(1))
}

func TestStartingNodeRunsNoQuery(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product")
	s.Upstream += ", tracking: false" // so that the peer keeps a copy of a row that Redis has lost
	s.Nodes = testbed.StartCluster(t, 1, s.Config())
	s.WaitInfo("upstream", "up")
	peer := s.Nodes[0]
	peer.Do("GET", "product:1")
	peer.Do("GET", "product:2")
	s.Redis.Do("DEL", "product:2")
	joiner := testbed.Join(t, s.Nodes, s.Config())
	joiner.WaitInfo("tiercache_ready", "1")
	if preloaded := shop.Sum("copies_preloaded", joiner); preloaded != 1 {
		t.Errorf("%d rows were read from Redis, want 1", preloaded)
	}
	s.WantQueries(t, "product", 2)
}

func TestSmallNodeTakesTheKeysOfItsSlotsFirst(t *testing.T) {
	r := newRig(t, 2, "", testbed.ClusterMode)
	r.spread()
	memory := *keyCount * 180 // for about half of the keys
	small := r.join(fmt.Sprintf(config, r.redis.Addr, fmt.Sprint("memory: ", memory)) + testbed.ClusterMode)
	r.await("slot_holders", "3")
	own := 0
	for i := 0; i < *keyCount; i += *keyCount / 100 {
		if holdsSlot(t, small, name(i)) {
			if own++; shop.Explain(t, small, name(i), "l1") == "no copy" {
				t.Errorf("it has no copy of %s, whose slot it holds", name(i))
			}
		}
	}
	if held := shop.Sum("l1_keys", small); own == 0 || held == *keyCount {
		t.Errorf("the test shows nothing: %d of its keys were looked at, and it holds %d of all %d", own, held, *keyCount)
	}
}

func holdsSlot(t *testing.T, n *testbed.Node, key string) bool {
	return strings.HasSuffix(shop.Explain(t, n, key, "slot"), n.ClusterPort.Addr)
}
