package lease

import (
	"time"

	"github.com/maypok86/otter/v2"

	"tiercache/tiers/local"
)

// Which SETs may be fills, for a cluster that tells other regions of its writes and must not tell them of its fills:
//
//	eu: is sent a fill after its lease, takes it for a write, and has us delete the key
//	us: tells a reader nil, is sent that fill as late, and has eu delete the key
//
// So this count outlasts the lease, and goes by no address. But a SET that late may well be a write, behind a nil that
// nobody answered. So a key's first is told to the regions, and only later ones are taken for fills. See TestLateFillIsAwaited.

// latestFill is how long after a nil its SET may still be taken for a fill, unless the lease is longer.
const latestFill = 10 * time.Minute

// awaitedFills is one key's nils that no SET has followed.
type awaitedFills struct {
	n            int
	first, until local.Time // first is the earliest nil since the key was last set, or 0
	lease        time.Duration
	// due ends the latest nil's lease. slowUntil follows a SET that came after that.
	due, slowUntil local.Time
	// bareUntil follows a fill that gave no TTL, since an EXPIRE is likely to complete it.
	bareUntil local.Time
}

// AwaitFills starts the count.
func (b *Book) AwaitFills() {
	if b.awaited.Load() == nil {
		b.awaited.Store(otter.Must(&otter.Options[uint64, awaitedFills]{MaximumSize: maxPasts}))
	}
}

func (b *Book) awaitedOf(hash uint64, now local.Time) (a awaitedFills) {
	if all := b.awaited.Load(); all != nil {
		a, _ = all.GetIfPresent(hash)
	}
	if a.until <= now {
		a.n, a.first = 0, 0
	}
	return a
}

// await needs mu.
func (b *Book) await(nils *Nils, now local.Time) {
	all := b.awaited.Load()
	if all == nil {
		return
	}
	hash := b.hash(nils.Key)
	a := b.awaitedOf(hash, now)
	for _, c := range nils.Counts {
		if c.Host == Nobody {
			continue
		}
		if a.first == 0 {
			a.first = now
		}
		a.n, a.lease, a.due, a.until = a.n+c.N, c.Life, now.Add(c.Life), now.Add(max(latestFill, c.Life))
	}
	all.Set(hash, a)
}

// countFill leaves the other holders as long again as this one took, and a lease. After that, their
// nils are taken for lost, or each would keep a real write from the other regions. It needs mu.
func (b *Book) countFill(hash uint64, set Set, now local.Time) {
	a := b.awaitedOf(hash, now)
	if a.n == 0 {
		return
	}
	if a.n--; a.first != 0 {
		a.first, a.until = 0, min(a.until, now.Add(now.Sub(a.first)+a.lease))
	}
	if now >= a.due && now >= a.slowUntil {
		a.slowUntil = now.Add(2 * latestFill) // long enough for the other region's answer, and this one's to that
	}
	if set.TTL == 0 {
		a.bareUntil = now.Add(a.lease)
	}
	b.awaited.Load().Set(hash, a)
}

// AwaitsFill reports whether a SET of the key may answer a nil.
func (b *Book) AwaitsFill(key local.Key, now local.Time) bool {
	a := b.awaitedOf(b.hash(key), now)
	return a.n > 0 && now < max(a.due, a.slowUntil)
}

// FillLacksTTL reports whether an EXPIRE of the key may be the second half of a fill.
func (b *Book) FillLacksTTL(key local.Key, now local.Time) bool {
	a := b.awaitedOf(b.hash(key), now)
	return a.n > 0 || a.bareUntil > now // in a pipeline, its SET is still on its way
}
