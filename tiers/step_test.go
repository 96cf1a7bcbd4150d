package tiers

import (
	"testing"
	"time"

	"tiercache/internal/testbed"
	"tiercache/tiers/local"
)

// outOfStep adds a node that has a copy of k, and has waited for the timeout to be taken on.
func outOfStep(t *testing.T) (r *rig, member, joiner *node) {
	r = newRig(t, 1)
	r.redis.Do("SET", "k", "old")
	member = r.nodes[0]
	member.handover.shut()
	joiner = r.join()
	r.await("the member begins to take it on", member.handover.reached.Load)
	joiner.stepWait.mu.Lock()
	joiner.stepWait.since = local.Now().Add(-joiner.timeout)
	joiner.stepWait.mu.Unlock()
	r.await("it has a fresh copy", func() bool {
		joiner.get("k").is("old")
		e := joiner.L1.Peek(local.KeyOf(0, "k"))
		return e != nil && joiner.L1.Fresh(e, local.Now())
	})
	return r, member, joiner
}

func TestNodeOutOfStepAsksRedis(t *testing.T) {
	r, _, joiner := outOfStep(t)
	invalidation := joiner.proxy.Hold(testbed.ToClient)
	r.redis.Do("SET", "k", "new")
	read := joiner.get("k")
	invalidation.Release()
	read.is("new")
}

func TestNodeOutOfStepServesNoCopyInAnOutage(t *testing.T) {
	_, member, joiner := outOfStep(t)
	joiner.loseRedis()
	started := make(chan request, 1)
	go func() { started <- joiner.get("k") }()
	select {
	case read := <-started:
		t.Fatalf("the node answered %q before it was taken on", read.wait())
	case <-time.After(200 * time.Millisecond): // a node that does not wait needs far less
	}
	member.handover.open()
	(<-started).is("old")
}
