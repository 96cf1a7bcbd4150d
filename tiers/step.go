package tiers

import (
	"sync"
	"time"

	"tiercache/tiers/local"
)

// What a read does while a peer has yet to take this node on. That peer does not
// wait for our acknowledgements, and may know of deletes that we do not.

// stepWait is the present spell out of step, which all reads share.
type stepWait struct {
	mu        sync.Mutex
	since     local.Time // when a read first waited; 0 if none has
	doubted   bool       // the copies that Redis cannot correct are gone
	discarded bool       // all of them are
}

func (t *Tiers) inStep() bool { return !t.inGroup || t.Peers.InStep() }

func (t *Tiers) stepChanged(bool) { t.stepWait.reset() }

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

// awaitStepBriefly reports whether the node is in step, by the time that the spell has lasted for the timeout.
// See TestJoiningNodeWaitsToBeTakenOn.
func (t *Tiers) awaitStepBriefly() bool {
	if t.inStep() {
		return true
	}
	for t.stepWait.waited() < t.timeout {
		if time.Sleep(time.Millisecond); t.inStep() {
			t.stepWait.reset()
			return true
		}
	}
	return false
}

// awaitStep returns once the node is in step, or else once the reads that follow cannot be answered from its copies.
// See TestNodeOutOfStepAsksRedis and TestNodeOutOfStepServesNoCopyInAnOutage.
func (t *Tiers) awaitStep() {
	w := &t.stepWait
	for ; !t.awaitStepBriefly(); time.Sleep(time.Millisecond) {
		switch {
		case t.RedisUp():
			w.once(&w.doubted, func() { t.catchUp(nil, true) })
			t.L1.Reconfirm()
			return
		case w.waited() >= t.timeout+t.Config().Upstream.DeadAfter:
			// The copies are all that outlives Redis, so they are worth a longer wait.
			w.once(&w.discarded, func() { t.outdate(everyKey, nil, false) })
			return
		}
	}
}
