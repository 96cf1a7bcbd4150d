package upstream

import (
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"tiercache/tiers/local"
)

// A marker keeps a key's reads at the master until the replica is known to have its last write:
//
//	writer: sets price 12 on the master, and every node invalidates and marks the key
//	reader: misses L1, and would be given 10 by the replica
//
// See TestWritesAreReadBackHoweverFarTheReplicaLags. It is the remote marker of
// Nishtala et al., "Scaling Memcache at Facebook" (NSDI 2013), kept in the nodes' memory.

// buckets bounds the markers to 4 MB. Keys that share a bucket share a marker.
const buckets = 1 << 19

// Bucket stands for a key's name among the markers, and is equal on every node.
type Bucket uint32

// BucketOf keeps no reference to name.
func BucketOf(name string) Bucket { return Bucket(xxhash.Sum64String(name) % buckets) }

// stamp is the latest of some times, or none. Nothing is ever cleared: a marker ends when the replica passes its time.
type stamp struct{ at atomic.Int64 }

func (s *stamp) raise(to local.Time) {
	for old := s.at.Load(); old < int64(to) && !s.at.CompareAndSwap(old, int64(to)); old = s.at.Load() {
	}
}

func (s *stamp) since(t local.Time) bool {
	at := s.at.Load()
	return at != 0 && at >= int64(t)
}

type markers struct {
	// everything is for writes whose keys are unknown, and latest covers all the markers.
	everything, latest stamp
	keys               [buckets]stamp
}

// listSince gives the marked buckets, in order.
func (m *markers) listSince(t local.Time) (marked []Bucket) {
	if !m.latest.since(t) {
		return nil
	}
	for b := range m.keys {
		if m.keys[b].since(t) {
			marked = append(marked, Bucket(b))
		}
	}
	return marked
}

// Mark follows a write of the key, and comes before its invalidation. Without a replica it does nothing.
func (r *Redis) Mark(name string) {
	if rp := r.replica; rp != nil {
		rp.mark(&rp.markers.keys[BucketOf(name)])
	}
}

// MarkEverything is Mark for a write whose keys are unknown.
func (r *Redis) MarkEverything() {
	if rp := r.replica; rp != nil {
		rp.mark(&rp.markers.everything)
	}
}

// DistrustReplica is MarkEverything with no invalidation to follow, so the replica's replies under way are not believed either. It needs a replica.
func (r *Redis) DistrustReplica() {
	r.MarkEverything()
	r.replica.doubt()
}

func (rp *replica) mark(marker *stamp) {
	now := local.Now()
	marker.raise(now)
	rp.markers.latest.raise(now)
	if rp.resting.Load() && rp.resting.Swap(false) {
		rp.hurry()
	}
}
