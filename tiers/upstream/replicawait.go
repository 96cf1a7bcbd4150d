package upstream

import (
	"slices"

	"tiercache/tiers/local"
)

// Waiting for the replica, for the writes of scripts, which have no markers.

// waits are each of one command or one request, which bounds them.
type waits struct {
	locating []locating
	waiting  []waiter
	// latestWait is when the last began that needs the master's position, and masterLost when the last question left that it never answered.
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
// is in use. lost says that the master has gone before it could give one. then never blocks.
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
		if !at.Known() && rp.inUse {
			rp.latestWait = now
		}
		rp.waiting = append(rp.waiting, waiter{now, at, then})
	})
	rp.hurry()
}

// release returns what is to run now that the lock is let go.
func (rp *replica) release(now local.Time) (released []func()) {
	closed := rp.redis.ctx.Err() != nil
	rp.locating = slices.DeleteFunc(rp.locating, func(l locating) bool {
		var at Position
		answered := rp.ofMaster.asked >= l.since
		if answered && rp.ofMaster.isMaster {
			at = rp.ofMaster.Position
		}
		over := answered || rp.masterLost >= l.since || closed
		if over {
			released = append(released, func() { l.then(at, !answered) })
		}
		return over
	})
	rp.waiting = slices.DeleteFunc(rp.waiting, func(w waiter) bool {
		switch {
		case rp.has.Known() && rp.caughtUp >= w.since:
		case w.at.ID == rp.has.ID && !rp.ofReplica.isMaster && rp.ofReplica.Includes(w.at):
			rp.reached(w.at)
		case rp.inUse && !closed && now.Sub(w.since) < rp.redis.cfg.Timeout/2: // the other half is for the node that asks
			return false
		default:
			if rp.require(w.at, now); rp.inUse {
				rp.passOver("it is too far behind for a script's reply to wait", now)
				rp.missedReports(now)
				released = append(released, func() { rp.redis.events.Unheard("") })
			}
		}
		released = append(released, w.then)
		return true
	})
	rp.publish()
	return released
}

// missedReports keeps the present copies from being served again, even in an outage.
func (rp *replica) missedReports(now local.Time) {
	for _, m := range rp.redis.Masters() {
		for _, l := range *m.links.Load() {
			l.source.Resume(now)
		}
	}
}
