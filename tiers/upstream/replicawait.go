package upstream

import "tiercache/tiers/local"

// Waiting for the replica, for writes that have no markers: those of a script, and those before a job or a lock is handed over.

// waits are each of one command or one request, which bounds them.
type waits struct {
	locating []locating
	// trying end without the replica only if the master takes its place, and otherwise fail. waiting cannot fail.
	trying, waiting []waiter
	// latestWait is when the last began that needs the master's position, and masterLost when a question last failed.
	latestWait, masterLost local.Time
}

type locating struct {
	since local.Time
	then  func(at Position, lost bool)
}

type waiter struct {
	since local.Time
	at    Position // if it is unknown, the master's at since
	then  func(lost bool)
}

func (w *waits) count() int { return len(w.locating) + len(w.trying) + len(w.waiting) }

// CatchUp runs then once the replica can give no value from before a write acknowledged so far. Its reports are then still
// to be awaited. at includes those writes, or is unknown. lost says that the master has been away for the timeout instead:
// the replica may lack them, and is read as before. then never blocks.
func (r *Redis) CatchUp(then func(at Position, lost bool)) {
	rp := r.replica
	if rp == nil {
		then(Position{}, false)
		return
	}
	rp.locate(func(at Position, lost bool) {
		if lost {
			then(at, true)
		} else {
			rp.await(&rp.trying, at, func(lost bool) { then(at, lost) })
		}
	})
}

// locate gives then the master's position, or an unknown one if the replica is not in use.
func (rp *replica) locate(then func(at Position, lost bool)) {
	if !rp.standing.Load().inUse {
		then(Position{}, false)
		return
	}
	rp.update(func(now local.Time) { rp.locating, rp.latestWait = append(rp.locating, locating{now, then}), now })
	rp.askMaster(urgentPause)
	rp.hurry()
}

// AfterReplica is CatchUp for a reply that its client gets whatever happens, so a late replica is passed over even without the master.
// It covers the writes up to the position, or up to now if that is unknown.
func (r *Redis) AfterReplica(at Position, then func()) {
	if rp := r.replica; rp == nil {
		then()
	} else {
		rp.await(&rp.waiting, at, func(bool) { then() })
	}
}

func (rp *replica) await(queue *[]waiter, at Position, then func(lost bool)) {
	rp.update(func(now local.Time) {
		if rp.inUse && at.ID != rp.has.ID { // only this node's own question can end the wait
			rp.latestWait = now
		}
		*queue = append(*queue, waiter{now, at, then})
	})
	rp.hurry()
}

// questionFailed has the master asked again as soon as it is up, if anyone waits for its position.
func (w *waits) questionFailed(now local.Time) {
	if w.masterLost = now; w.count() > 0 {
		w.latestWait = now
	}
}

// release returns what is to run now that the lock is let go. Waits end in their order, so it costs the same however many there are.
func (rp *replica) release(now local.Time) (released []func()) {
	closed, timeout := rp.redis.ctx.Err() != nil, rp.redis.cfg.Timeout
	rp.locating = dropWhile(rp.locating, func(l locating) bool {
		var at Position
		answered := rp.ofMaster.asked >= l.since
		if answered && rp.ofMaster.isMaster {
			at = rp.ofMaster.Position
		}
		// The script has run, so it outlasts one lost connection. See TestScriptOutlivesTheConnectionThatAsksForItsPosition.
		over := answered || rp.masterLost >= l.since.Add(timeout) || closed
		if over {
			released = append(released, func() { l.then(at, !answered) })
		}
		return over
	})
	ends := func(w waiter, mayFail bool) bool {
		lost, due := false, w.since.Add(timeout/2) // the other half is for the node that asks
		switch {
		case rp.has.Known() && rp.caughtUp >= w.since:
		case w.at.ID == rp.has.ID && rp.ofReplica.shows(w.at):
			rp.reached(w.at)
		case !rp.inUse || closed:
			rp.require(w.at, now)
		case now < due:
			return false
		case !mayFail || rp.ofMaster.asked >= due: // as in judge. See TestScriptUnderWayAtACutCostsNoReads.
			rp.require(w.at, now)
			rp.passOver("it is too far behind for a reply to wait", now)
		case rp.masterLost >= w.since.Add(timeout):
			lost = true
		default:
			rp.latestWait = max(rp.latestWait, due)
			return false
		}
		released = append(released, func() { w.then(lost) })
		return true
	}
	rp.waiting = dropWhile(rp.waiting, func(w waiter) bool { return ends(w, false) })
	rp.trying = dropWhile(rp.trying, func(w waiter) bool { return ends(w, true) })
	return released
}

func dropWhile[T any](queue []T, over func(T) bool) []T {
	for len(queue) > 0 && over(queue[0]) {
		clear(queue[:1])
		queue = queue[1:]
	}
	return queue
}
