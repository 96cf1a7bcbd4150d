package upstream

import (
	"sync/atomic"

	"tiercache/tiers/local"
)

// When an outage began. A node that was paused, or that has just started, finds it down long after that.

// hearing is until when a master is known to have answered. Each is a local.Time, or 0.
type hearing struct {
	own    atomic.Int64 // a timeout after its last answered heartbeat left
	others atomic.Int64 // the latest that another node has told of
}

func raise(at *atomic.Int64, to local.Time) {
	for old := at.Load(); old < int64(to) && !at.CompareAndSwap(old, int64(to)); old = at.Load() {
	}
}

// HeardUntil is the time up to which this node has had the master's changes, to within a timeout. It is 0 if it never reached it.
func (l *Link) HeardUntil() local.Time {
	until := min(local.Time(l.master.hearing.own.Load()), local.Now())
	if since := l.DownSince(); since != 0 {
		return min(until, since)
	}
	return until
}

// OthersHeardUntil is the latest HeardUntil that another node has told of, or 0.
func (m *Master) OthersHeardUntil() local.Time { return local.Time(m.hearing.others.Load()) }

// HeardByOther takes another node's HeardUntil.
func (m *Master) HeardByOther(until local.Time) { raise(&m.hearing.others, until) }

// SharedName is the same on every node for the master of the same keys. Only Redis Cluster gives them all one address.
func (m *Master) SharedName() string {
	if m.redis.Clustered() {
		return m.addr
	}
	return ""
}
