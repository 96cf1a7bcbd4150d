package memory_test

import (
	"fmt"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// newTimedRig is for tests in which the timeout has to pass.
func newTimedRig(t *testing.T, size int, timeout time.Duration) *rig {
	t.Parallel()
	r := &rig{t: t, redis: testbed.StartRedis(t)}
	r.nodes = testbed.StartCluster(t, size, fmt.Sprintf(`upstream: {url: "redis://%s", timeout: %v}`, r.redis.Addr, timeout))
	r.await("upstream", "up")
	r.awaitCluster()
	return r
}

func TestThawedNodeKeepsNoCopyThatOnlyAFormerPeerKnewToBeOld(t *testing.T) {
	r := newTimedRig(t, 2, 500*time.Millisecond)
	frozen, writer := r.nodes[0], r.nodes[1]
	r.redis.Do("SET", "a:1", "old")
	hold(t, frozen, "GET", "a:1")
	r.killRedis()
	frozen.Freeze()
	testbed.Eventually(t, "the writer has given up on it", func() bool { // or the invalidation would wait in a socket
		return shop.Sum("lagging_members", writer) == 1 || shop.Sum("members", writer) == 1
	})
	r.redis.Restart()
	shop.Await(t, writer, "OK", "MSET", "a:1", "new")
	r.redis.Kill()
	writer.Restart()
	frozen.Thaw()
	r.awaitCluster()
	shop.Want(t, writer, "LOADING", "GET", "a:1")
	shop.Want(t, frozen, "LOADING", "GET", "a:1")
}

func TestNodeThatWasPausedAsRedisDiedBorrows(t *testing.T) {
	const timeout = time.Second
	r := newTimedRig(t, 2, timeout)
	holder, paused := r.nodes[0], r.nodes[1]
	r.redis.Do("SET", "a:1", "text")
	hold(t, holder, "GET", "a:1")
	paused.Freeze()
	r.redis.Kill()
	holder.WaitInfo("tiercache_upstream", "down")
	lost := time.Now()
	testbed.Eventually(t, "the outage is two timeouts old", func() bool { return time.Since(lost) > 2*timeout })
	paused.Thaw()
	shop.Await(t, paused, "text", "GET", "a:1")
}
