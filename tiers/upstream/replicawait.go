package upstream

import "tiercache/tiers/local"

// Waiting for the replica, for the writes of scripts, which have no markers.

// waits are each of one command or one request, which bounds them.
type waits struct {
	locating []locating
	waiting  []waiter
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
	then  func()
}

// Locate gives then a position that includes every write acknowledged so far, or an unknown one if no replica
// is in use. lost says that the master has been away for the timeout, and has given none. then never blocks.
func (r *Redis) Locate(then func(at Position, lost bool)) {
	rp := r.replica
	if rp == nil || !rp.standing.Load().inUse {
		then(Position{}, false)
		return
	}
	rp.update(func(now local.Time) { rp.locating, rp.latestWait = append(rp.locating, locating{now, then}), now })
	rp.askMaster(urgentPause)
	rp.hurry()
}

// AfterReplica runs then once the replica can give no value from before a script that ended at
// the position, or by now if that is unknown. Its reports are then still to be awaited. then never blocks.
func (r *Redis) AfterReplica(at Position, then func()) {
	rp := r.replica
	if rp == nil {
		then()
		return
	}
	rp.update(func(now local.Time) {
		if rp.inUse && at.ID != rp.has.ID { // only this node's own question can end the wait
			rp.latestWait = now
		}
		rp.waiting = append(rp.waiting, waiter{now, at, then})
	})
	rp.hurry()
}

// questionFailed has the master asked again as soon as it is up, if anyone waits for its position.
func (w *waits) questionFailed(now local.Time) {
	if w.masterLost = now; len(w.locating)+len(w.waiting) > 0 {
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
	rp.waiting = dropWhile(rp.waiting, func(w waiter) bool {
		switch {
		case rp.has.Known() && rp.caughtUp >= w.since:
		case w.at.ID == rp.has.ID && rp.ofReplica.shows(w.at):
			rp.reached(w.at)
		case rp.inUse && !closed && now.Sub(w.since) < timeout/2: // the other half is for the node that asks
			return false
		default:
			if rp.require(w.at, now); rp.inUse && !closed {
				rp.passOver("it is too far behind for a script's reply to wait", now)
			}
		}
		released = append(released, w.then)
		return true
	})
	return released
}

func dropWhile[T any](queue []T, over func(T) bool) []T {
	for len(queue) > 0 && over(queue[0]) {
		clear(queue[:1])
		queue = queue[1:]
	}
	return queue
}
