package upstream

import (
	"cmp"
	"time"

	"tiercache/tiers/local"
)

// Whether the replica is used, or passed over for the master.

// The time for which a replica must be in good order before it is taken up again, since each move of the
// feed costs the node its copies. It doubles whenever the replica fails again within steadyUse.
const firstTrial, longestTrial, steadyUse = time.Second, time.Minute, 5 * time.Minute

type use struct {
	inUse bool
	// fault is why it should not be in use, or empty.
	fault                 string
	faultSince, fitSince  local.Time
	takenUp               local.Time
	trial                 time.Duration
	passedOver            uint64
	logged, passedOverFor string
}

const (
	faultDown  = "it is down"
	faultLogin = "it refuses the node's login"
	faultLate  = "it is more than upstream.timeout behind"
)

// judge needs the lock.
func (rp *replica) judge(now local.Time) {
	fault, known := rp.findFault()
	if !known {
		return
	}
	if rp.fault = fault; fault == "" {
		rp.faultSince = 0
	} else if rp.faultSince == 0 {
		rp.faultSince = now
		rp.hurry()
	}
	timeout := rp.redis.cfg.Timeout
	if fault != "" || !rp.has.Known() || now.Sub(rp.caughtUp) >= timeout || rp.behind() > timeout/2 {
		rp.fitSince = 0
	} else if rp.fitSince == 0 {
		rp.fitSince = now
	}
	switch {
	// Only a master that has answered since can take its place. A cut between two regions takes
	// both away at once, and must leave the copies alone. See TestReadsGoOnWithoutTheMaster.
	case fault != "" && rp.ofMaster.asked >= rp.faultSince:
		rp.passOver(fault, now)
	case !rp.inUse && rp.fitSince != 0 && now.Sub(rp.fitSince) >= rp.trial:
		rp.inUse, rp.takenUp, rp.logged = true, now, ""
		rp.redis.log.Info("reading from the replica", "addr", rp.server.addr)
	}
}

func (rp *replica) findFault() (fault string, known bool) {
	switch {
	case rp.server.down() && rp.server.redis.refusals.stands(rp.server.addr):
		return faultLogin, true
	case rp.server.down():
		return faultDown, true
	case rp.ofMaster.asked == 0 || rp.ofReplica.asked == 0:
		return "", false
	case rp.behind() > rp.redis.cfg.Timeout:
		return cmp.Or(replicaFault(rp.ofMaster, rp.ofReplica), faultLate), true
	}
	return replicaFault(rp.ofMaster, rp.ofReplica), true
}

// behind is for how long the replica was seen to lack a position. A pause of this process does not add to it.
func (p *progress) behind() time.Duration {
	if len(p.ahead) == 0 {
		return 0
	}
	return max(p.ofReplica.asked.Sub(p.ahead[0].first), 0)
}

// passOver needs the lock.
func (rp *replica) passOver(cause string, now local.Time) {
	if rp.inUse {
		if now.Sub(rp.takenUp) > steadyUse {
			rp.trial = 0
		}
		rp.trial = min(max(2*rp.trial, firstTrial), longestTrial)
		rp.passedOver++
		rp.missedReports(now)
	}
	if rp.inUse, rp.fitSince, rp.passedOverFor = false, 0, cause; rp.logged != cause {
		rp.logged = cause
		rp.redis.log.Warn("passing over the replica for the master", "addr", rp.server.addr, "cause", cause)
		rp.redis.Changed.Notify()
	}
}

// missedReports keeps the present copies from being served again, even if the master is lost before
// the feed has reached it. See TestScriptThatOutlivesTheReplicaLeavesNoOldCopy.
func (rp *replica) missedReports(now local.Time) {
	for _, m := range rp.redis.Masters() {
		for _, l := range *m.links.Load() {
			l.source.Resume(now)
		}
	}
}

// hasVerdict reports that a node that starts knows whether it uses the replica.
func (rp *replica) hasVerdict() bool {
	rp.mu.Lock()
	defer rp.mu.Unlock()
	return rp.inUse || rp.passedOverFor != ""
}

// reporter is the server at which the master's feed belongs.
func (m *Master) reporter() *Master {
	if rp := m.redis.replica; rp != nil && rp.standing.Load().inUse {
		return rp.server
	}
	return m
}

// ReportsLate reports that changes are heard of only as a replica applies them, when one report may stand for many writes.
func (l *Link) ReportsLate() bool { return l.master.reporter() != l.master }

// ReplicaStats describes upstream.replica.
type ReplicaStats struct {
	Addr string
	// InUse says that it is not passed over, and Serving that it would be read now. Without the master, one that is passed over may be.
	InUse, Serving bool
	// Cause is why it is not in use.
	Cause string
	// Fault is what is wrong with it now. One that has none may still be on trial.
	Fault string
	// Lag is for how long it has lacked a write. Without the master, it is the time since it was last known to lack none.
	Lag time.Duration
	// Marked counts the markers, which keys may share. AllMarked says that every key counts as marked.
	Marked    int
	AllMarked bool
	// Reads counts the requests that it has answered.
	Reads, PassedOver uint64
}

// ReplicaStats is nil without a replica.
func (r *Redis) ReplicaStats() *ReplicaStats {
	rp := r.replica
	if rp == nil {
		return nil
	}
	link := r.AnyMaster().Link(0)
	stats := &ReplicaStats{Addr: rp.server.addr, Serving: link.ReplicaServes(nil), Reads: rp.reads.Load()}
	rp.mu.Lock()
	stats.InUse, stats.PassedOver, stats.Fault = rp.inUse, rp.passedOver, rp.fault
	switch {
	case rp.inUse:
	case rp.fault == "" && rp.passedOverFor != "":
		stats.Cause = "it has yet to keep up for " + rp.trial.String()
	default:
		stats.Cause = cmp.Or(rp.fault, "it has yet to be compared with the master")
	}
	if link.Down() && rp.has.Known() {
		stats.Lag = local.Now().Sub(rp.caughtUp)
	} else if len(rp.ahead) > 0 {
		stats.Lag = local.Now().Sub(rp.ahead[0].first)
	}
	caughtUp := rp.caughtUp
	stats.AllMarked = rp.allMarked()
	rp.mu.Unlock()
	stats.Marked = len(rp.markers.listSince(caughtUp))
	return stats
}

// Marked reports a key whose last write the replica is not known to have.
func (r *Redis) Marked(name string) bool {
	rp := r.replica
	return rp != nil && rp.marked(rp.standing.Load(), []Bucket{BucketOf(name)})
}
