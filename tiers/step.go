package tiers

import (
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/change"
	"tiercache/tiers/local"
)

// What a read does while a peer has yet to take this node on. That peer does not
// wait for our acknowledgements, and may know of deletes that we do not.

// stepWait is the present spell out of step, which all reads share.
type stepWait struct {
	changed change.Signal
	waiting atomic.Int32 // reads

	mu        sync.Mutex
	since     local.Time // when a read first waited; 0 if none has
	doubted   bool       // the copies that Redis cannot correct are gone
	discarded bool       // all of them are
}

func (t *Tiers) inStep() bool { return !t.inGroup || t.Peers.InStep() }

func (w *stepWait) stepChanged(bool) {
	w.reset()
	w.changed.Notify()
}

func (w *stepWait) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.since, w.doubted, w.discarded = 0, false, false
}

func (w *stepWait) waited() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since == 0 {
		w.since = local.Now()
	}
	return local.Now().Sub(w.since)
}

// once runs f unless it has run in this spell. Other reads wait until it has.
func (w *stepWait) once(done *bool, f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !*done {
		*done = true
		f()
	}
}

// awaitStepFor reports whether the node is in step, before the spell has lasted for limit or giveUp reports true.
// giveUp is asked again whenever there is news of Redis.
func (t *Tiers) awaitStepFor(limit time.Duration, giveUp func() bool) bool {
	w := &t.stepWait
	for backOff := time.Millisecond; ; {
		stepChanged, redisChanged := w.changed.Next(), t.Redis.Changed.Next()
		awake := t.Peers.Awake()
		if t.inStep() {
			w.reset()
			return true
		}
		wait := limit - w.waited()
		if giveUp() || wait <= 0 {
			return false
		}
		// Just after a pause, the node can come back into step with no call of OnStep.
		if !awake || !t.Peers.Awake() {
			wait, backOff = min(wait, backOff), min(2*backOff, limit)
		}
		w.waiting.Add(1)
		select {
		case <-stepChanged:
		case <-redisChanged:
		case <-time.After(wait):
		}
		w.waiting.Add(-1)
	}
}

// awaitStepBriefly reports whether the node is in step, by the time that the spell has lasted for the timeout.
// See TestJoiningNodeWaitsToBeTakenOn.
func (t *Tiers) awaitStepBriefly() bool {
	return t.inStep() || t.awaitStepFor(t.timeout, func() bool { return false })
}

// awaitStep returns once the node is in step, or else once the reads that follow cannot be answered from its copies.
// See TestNodeOutOfStepAsksRedis and TestNodeOutOfStepServesNoCopyInAnOutage.
func (t *Tiers) awaitStep() {
	if t.awaitStepBriefly() {
		return
	}
	w, redisUp := &t.stepWait, false
	// The copies are all that outlives Redis, so they are worth a longer wait.
	switch inStep := t.awaitStepFor(t.timeout+t.Config().Upstream.DeadAfter, func() bool { redisUp = t.RedisUp(); return redisUp }); {
	case inStep:
	case redisUp:
		w.once(&w.doubted, func() { t.catchUp(nil, true) })
		t.L1.Reconfirm()
	default:
		w.once(&w.discarded, func() { t.outdate(everything) })
	}
}
