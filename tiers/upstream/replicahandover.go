package upstream

import (
	"time"

	"tiercache/tiers/local"
)

// Markers is what a node knows of the writes that a replica may lack. Every other write that it has heard of is in Has or Needs.
type Markers struct {
	// Has was the master's position Age ago, or later.
	Has, Needs Position
	Age        time.Duration
	Everything bool
	Buckets    []Bucket // in order
}

// Markers is for a node that joins or has lagged. It needs a replica.
func (r *Redis) Markers() Markers {
	rp := r.replica
	rp.mu.Lock()
	m, since := Markers{Has: rp.has, Needs: rp.needs, Age: local.Now().Sub(rp.caughtUp)}, rp.caughtUp
	m.Everything = rp.count() > 0
	rp.mu.Unlock()
	m.Everything, m.Buckets = m.Everything || rp.markers.everything.since(since), rp.markers.listSince(since)
	return m
}

// Inherit takes another node's Markers. That node may read another replica. It needs a replica.
// It reports whether this node's may lack writes besides those in m's buckets.
func (r *Redis) Inherit(m Markers) (allMarked bool) {
	rp := r.replica
	if m.Everything {
		rp.mark(&rp.markers.everything)
	}
	for _, b := range m.Buckets {
		rp.mark(&rp.markers.keys[b%buckets])
	}
	rp.update(func(now local.Time) {
		// Without the master, this is the only way to begin. The time is before this node's own markers.
		if !rp.has.Known() && m.Has.Known() {
			rp.has, rp.caughtUp = m.Has, min(now-local.Time(m.Age), 0)
		}
		for _, at := range []Position{m.Has, m.Needs} {
			if at.Known() {
				rp.require(at, now)
			}
		}
		rp.advance()
		allMarked = rp.allMarked()
	})
	rp.hurry()
	return allMarked
}
