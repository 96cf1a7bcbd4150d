package tiers

import (
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
)

// A computed key's source is a client. Its load ends with leave to tell some readers nil
// (waiting.go), and their SETs are its fill (fills.go).

const (
	// nilDelay allows for a nil's way to its client, besides a wait behind other replies.
	nilDelay = 50 * time.Millisecond
	// leastRefreshWindow gives a quick computation time to be asked for, too.
	leastRefreshWindow = 200 * time.Millisecond
)

type fromClient struct{ *binding }

func (fromClient) group() string { return peers.SameRedis }
func (s fromClient) longest() time.Duration {
	return s.Computed.Lease + s.Computed.WaitShared + nilDelay
}

// start tells no reader nil before every node has counted it:
//
//	reader: is told nil by A, and reads price 10 from SQL
//	writer: commits price 12, and sends DEL through B, which knows of no nil
//	reader: sends its SET through B, which takes it for an ordinary write
//
// See TestNilWaitsUntilEveryNodeHasCountedIt.
func (s fromClient) start(t *Tiers, l *load) {
	ask, shard := *l.terms.ask, t.shardOf(l.key)
	token, digest := l.fence.Token()
	guard := lease.Guard{Fence: token}
	if ask.Early {
		guard.Hidden = max(digest, hiddenInMemory)
	}
	shard.Lock()
	if l.guard == nil || l.guard.detached { // it may have been filled since Redis was asked
		ask.Hosts = ask.Hosts[:ask.Insisting]
	}
	var nils *lease.Nils
	if len(ask.Hosts) > 0 {
		l.row.grant, nils = t.leases.Grant(l.key, &ask, guard, s.terms(), local.Now())
	}
	shard.Unlock()
	if l.row.grant.Told == 0 || t.Peers.Alone() {
		l.queried <- l
		return
	}
	t.Peers.Broadcast(cluster.Tiers, encodeNils(nils), func() { l.queried <- l })
}

// hiddenInMemory stands for the digest of a value that Redis does not hold. It sorts before any real one.
const hiddenInMemory = "-"

func (s fromClient) terms() lease.Terms {
	c, slow := s.Computed, time.Duration(s.slowFill.Load())
	patience := min(max(3*slow, c.Wait/4), c.Lease)
	if slow == 0 {
		patience = max(min(c.Wait, c.Lease), time.Millisecond)
	}
	return lease.Terms{
		Holders: c.Holders, Life: s.longest(), Patience: patience, Quiet: max(2*slow, c.Wait/2), Wait: c.Wait,
		Unfilled: &s.leases[LeasesUnfilled],
	}
}

// fillTook keeps the usual time of a fill, and that of the slow ones, which fades as quick ones come.
func (b *binding) fillTook(d time.Duration) {
	b.loadTook(d)
	b.slowFill.Store(max(int64(d), (255*b.slowFill.Load()+int64(d))/256))
}

func (s fromClient) refreshAt(t *Tiers, key local.Key, body []byte, expires local.Time) local.Time {
	if !s.Computed.RefreshAhead || expires == local.Never {
		return local.Never
	}
	took, life := t.leases.Took(key, func() uint64 { return HashOfValue(resp.Value(body).Bytes()) })
	if took == 0 {
		return local.Never
	}
	return expires.Add(-min(max(3*took, leastRefreshWindow), life/2))
}

// HashOfValue is equal on every node.
func HashOfValue(value []byte) uint64 { return xxhash.Sum64(value) }

// computes reports a computed key's binding. b is nil for a plain key.
func (b *binding) computes() bool { return b != nil && b.Computed != nil }

// queries reports a loader key's.
func (b *binding) queries() bool { return b != nil && b.Computed == nil }

// ComputedOf is the pattern of a computed key, or nil. It keeps no reference to name.
func (t *Tiers) ComputedOf(db int, name string) *conf.Computed {
	if set := t.Loaders(); len(set.Computed()) > 0 {
		if l := set.Match(db, name); l != nil {
			return l.Computed
		}
	}
	return nil
}

// LeaseEvent is something that is counted for each pattern of computed keys. One node counts each.
type LeaseEvent uint8

// The events.
const (
	LeasesOnMiss   LeaseEvent = iota // a reader is told nil at once
	LeasesEarly                      // likewise, while the key still has its value
	LeasesUnfilled                   // a miss ends with no fill
	Waits                            // a reader waits for a fill
	WaitsSaved                       // it gets the value, and so computes nothing
	WaitsInVain                      // it gets nil
	FillsDiscarded                   // a SET may be older than a delete
	FillsInMemory                    // a SET is kept by the nodes, in place of Redis
	LeaseEvents                      // how many there are
)

func (e LeaseEvent) String() string {
	return [LeaseEvents]string{"leases", "early_leases", "unfilled", "waits", "saved", "waits_in_vain", "discarded", "fills_in_memory"}[e]
}

type leaseCounts [LeaseEvents]atomic.Uint64
