package tiers

import (
	"testing"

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
	started := joiner.getOutOfStep("k")
	member.handover.open()
	joiner.await(started).is("old")
}

func TestReadOutOfStepGoesAheadWhenRedisReturns(t *testing.T) {
	r, _, joiner := outOfStep(t)
	joiner.loseRedis()
	r.redis.Do("SET", "k", "new")
	started := joiner.getOutOfStep("k")
	joiner.proxy.Heal()
	joiner.await(started).is("new")
}
