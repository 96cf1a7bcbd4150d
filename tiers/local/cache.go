// Package local is L1: the copies that a node holds in memory.
//
// A copy is fresh while the link that confirmed it (its [Source]) is known to be
// current, stale once it is not, and gone as soon as a change is heard of.
// [Cache] keeps the copies in otter, which decides on eviction. A [Reader] serves
// hits from a flat table in front of otter, with no lock and no allocation.
package local

import (
	"cmp"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"tiercache/conf"
	"tiercache/internal/change"
	"tiercache/internal/ring"
	"tiercache/tiers/value"
)

const (
	// otterOverhead is otter's own memory for one entry; see TestMemoryStaysWithinItsBudget.
	otterOverhead = 104
	absentShare   = 16 // absent keys get this fraction of the memory
	largestShare  = 16 // and one value at most this fraction
	largestEver   = 64 << 20
)

// Cache holds the copies. Calls that change keys of one Hash must not overlap; the caller's lock sees to that.
type Cache struct {
	front     atomic.Pointer[table]
	mostCells int
	door      atomic.Pointer[doorkeeper] // nil unless values are being evicted
	churn     churn
	seed      maphash.Seed

	values, absent *store
	largest        int
	maxAge         time.Duration
	staleIfError   time.Duration

	round      atomic.Uint32 // see hitsPerRound
	freshSince atomicTime    // no older copy is fresh
	resumed    atomicTime    // the latest Source.Resume
	sources    [maxSources]Source
	nextSource atomic.Uint32

	sweeper
	lateness
	samples      sampler
	passed       passedReplies
	evictions    atomic.Uint64
	evictedBytes atomic.Int64 // of values

	wanted  chan struct{} // there is background work
	stop    chan struct{}
	stopped sync.WaitGroup
}

// store holds each entry under its key's hash, so that otter needs no copy of the
// key. Should two keys share a hash, which is seeded, each displaces the other.
type store = otter.Cache[uint64, *Entry]

// New makes an empty cache.
func New(cfg conf.L1) *Cache {
	cells := 1 << (bits.Len64(uint64(min(max(cfg.Memory/bytesPerCell, 2), maxCells))) - 1)
	room := max(int64(cfg.Memory)-int64(cells)*8, absentShare)
	c := &Cache{
		mostCells:    cells,
		seed:         maphash.MakeSeed(),
		largest:      int(min(cfg.Memory/largestShare, largestEver)),
		maxAge:       cfg.MaxAge,
		staleIfError: cfg.StaleIfError,
		wanted:       make(chan struct{}, 1),
		stop:         make(chan struct{}),
	}
	c.SetWatches(nil)
	c.front.Store(newTable(min(cells, firstCells)))
	c.absent, c.values = c.newOtter(room/absentShare), c.newOtter(room-room/absentShare)
	c.sources[0].cache, c.sources[0].retired = c, true
	c.samples.waiting, c.samples.hot.present = ring.New[Sample](samplesWaiting), make(map[Key]*uint64)
	c.passed.byKey = make(map[Key]passedReply)
	c.stopped.Go(c.maintain)
	c.stopped.Go(c.followSamples)
	return c
}

func (c *Cache) newOtter(budget int64) *store {
	return otter.Must(&otter.Options[uint64, *Entry]{
		MaximumWeight: uint64(budget),
		Weigher:       func(_ uint64, e *Entry) uint32 { return e.weight() },
		OnAtomicDeletion: func(d otter.DeletionEvent[uint64, *Entry]) {
			c.removeFromFront(d.Value, d.Key)
			if d.WasEvicted() {
				c.evicted(d.Value, budget)
			}
		},
	})
}

// sizeClasses is the sizes that the allocator rounds up to. Above them it takes whole pages.
var sizeClasses = func() (classes []uint32) {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs-by-size:bytes"}}
	metrics.Read(sample)
	bounds := sample[0].Value.Float64Histogram().Buckets
	for _, above := range bounds[1 : len(bounds)-1] {
		classes = append(classes, uint32(above)-1)
	}
	return classes
}()

func allocated(size uint32) uint32 {
	const page = 8 << 10
	if i, _ := slices.BinarySearch(sizeClasses, size); i < len(sizeClasses) {
		return sizeClasses[i]
	}
	return (size + page - 1) / page * page
}

func (e *Entry) weight() uint32 { return uint32(Weight(e.Key(), int(e.size()))) }

func (c *Cache) evicted(e *Entry, budget int64) {
	c.evictions.Add(1)
	if e.Kind == value.Absent {
		return
	}
	if round := 1 + uint32(c.evictedBytes.Add(int64(e.weight()))/max(budget/roundsPerTurnover, 1)); round != c.round.Load() {
		c.round.Store(round)
	}
}

// maintain does the background work, until Close.
func (c *Cache) maintain() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for evicted := int64(0); ; {
		select {
		case <-c.stop:
			return
		case <-c.wanted:
			c.sweep(1)
			c.growFront()
		case <-tick.C:
			if c.round.Load() == 0 && c.values.WeightedSize() > c.values.GetMaximum()/2 {
				c.round.CompareAndSwap(0, 1)
			}
			before := evicted
			evicted = c.evictedBytes.Load()
			c.watchEvictions(evicted > before)
		}
	}
}

func (c *Cache) wantWork() {
	change.Poke(c.wanted)
}

// Close stops the background work.
func (c *Cache) Close() {
	close(c.stop)
	c.stopped.Wait()
	c.values.StopAllGoroutines()
	c.absent.StopAllGoroutines()
}

// Fits reports whether a copy of this size can be kept.
func (c *Cache) Fits(key Key, size int) bool {
	return len(key) <= math.MaxUint16 && len(key)+size <= c.largest
}

// Put replaces the key's copy. From refreshAt on, Readers leave it to the read
// path. If the copy does not fit, the old one is removed and Put returns nil.
func (c *Cache) Put(key Key, body []byte, facts Facts, refreshAt Time) *Entry {
	return c.PutNoted(key, body, nil, facts, refreshAt)
}

// PutNoted is Put for a copy with notes.
func (c *Cache) PutNoted(key Key, body, notes []byte, facts Facts, refreshAt Time) *Entry {
	if !c.Fits(key, len(body)+len(notes)) {
		c.Remove(key)
		return nil
	}
	e := newEntry(key, body, notes, facts)
	e.quickUntil.store(max(min(refreshAt, facts.Expires), 1))
	c.set(e)
	return e
}

func (c *Cache) set(e *Entry) {
	hash, home, other := c.Hash(e.Key()), c.values, c.absent
	if e.Kind == value.Absent {
		home, other = other, home
	}
	remove(other, hash)
	_, added := home.Set(hash, e)
	c.addToFront(e, hash)
	if added && rand.Uint32()%256 == 0 && c.crowded() {
		c.wantWork()
	}
	// otter's limit is soft, and its slack is counted in writes: too much when they are large.
	if e.size() >= 64<<10 {
		home.CleanUp()
	}
}

// Remove makes the key's copy gone.
func (c *Cache) Remove(key Key) {
	hash := c.Hash(key)
	if e := cmp.Or(remove(c.values, hash), remove(c.absent, hash)); e != nil && e.Loader == 0 && !e.fromSet {
		c.churn.ended(hash, e.counted.Load() > 0)
	}
}

// remove looks first, since most keys that change are not cached and a look takes no lock.
func remove(from *store, hash uint64) (removed *Entry) {
	if _, ok := from.GetEntryQuietly(hash); ok {
		removed, _ = from.Invalidate(hash)
	}
	return removed
}

// Changed applies a report from Redis, which does not say why it came, and tells whether it
// was an expected echo. The first one at or after a loader key's expiry is taken as that
// expiry, and leaves the copy for stale_if_error; any other removes it.
func (c *Cache) Changed(key Key) (echo bool) {
	e := c.Peek(key)
	switch {
	case e == nil:
		return false
	case c.awaitsEcho(e):
		e.echoesDue--
		return true
	case e.Loader == 0 || e.Kind == value.Absent || e.reaped || Now() < e.Expires:
		c.Remove(key)
		return false
	}
	kept := newEntry(key, e.Body(), e.Notes(), e.Facts)
	kept.reaped, kept.doubted = true, e.doubted
	c.set(kept)
	return false
}

// awaitsEcho is false once tracking has restarted, which may have lost the echo.
func (c *Cache) awaitsEcho(e *Entry) bool {
	return e.echoesDue > 0 && e.Born >= c.sources[e.Source].since.load()
}

// Succeed has e take over from the copy that it has replaced: that it was used, and the echoes that would remove it. Either may be nil.
func (c *Cache) Succeed(old, e *Entry) {
	if old == nil || e == nil {
		return
	}
	if e.counted.Store(min(old.counted.Load(), 1)); old.Source == e.Source && c.awaitsEcho(old) {
		old.echoesDue, e.echoesDue = 0, old.echoesDue
	}
}

// Peek returns the key's copy, fresh or stale, or nil. It does not count as a use.
func (c *Cache) Peek(key Key) *Entry {
	hash := c.Hash(key)
	e := c.find(key, hash)
	if e == nil {
		return nil
	}
	left := c.afterRules(e)
	if left == nil && e.quickUntil.load() == 0 { // a sweep may be putting a doubted copy in its place
		next, _ := c.values.ComputeIfPresent(hash, func(*Entry) (*Entry, otter.ComputeOp) { return nil, otter.CancelOp })
		if next != nil && next.Key() == key {
			return c.afterRules(next)
		}
	}
	return left
}

func (c *Cache) find(key Key, hash uint64) *Entry {
	first, second := c.front.Load().cells(hash)
	for _, e := range [...]*Entry{first.Load(), second.Load()} { // a miss has just looked there, so it costs little
		if e != nil && e.Key() == key && e.quickUntil.load() != 0 {
			return e
		}
	}
	found, ok := c.values.GetEntryQuietly(hash)
	if !ok {
		found, ok = c.absent.GetEntryQuietly(hash)
	}
	if !ok || found.Value.Key() != key {
		return nil
	}
	return found.Value
}

// Fresh reports whether a copy from Peek may be served without asking Redis.
func (c *Cache) Fresh(e *Entry, now Time) bool {
	s := &c.sources[e.Source]
	return !e.doubted && now < e.Expires && (s.forever.Load() || e.Born >= c.oldestFresh(now) && s.vouches(e, now))
}

func (c *Cache) oldestFresh(now Time) Time { return max(c.freshSince.load(), now.Add(-c.maxAge)) }

// Outlives reports whether a plain key's copy may be served while Redis is down.
func (c *Cache) Outlives(e *Entry, now Time) bool {
	return e.Kind != value.Absent && now < e.Expires && !c.MissedChanges(e) && c.sources[e.Source].downFor(now) < c.staleIfError
}

// Largest is the most bytes of a key and its body that Fits.
func (c *Cache) Largest() int { return c.largest }

// MaxAge is the longest that a copy stays fresh.
func (c *Cache) MaxAge() time.Duration { return c.maxAge }

// Reconfirm makes every present copy stale, whatever its link.
func (c *Cache) Reconfirm() { c.freshSince.store(Now()) }

func (c *Cache) hash(db int, name string) uint64 {
	return maphash.String(c.seed, name) + uint64(db)*0x9e3779b97f4a7c15
}

// Hash is what the cache finds a key by.
func (c *Cache) Hash(key Key) uint64 { return c.hash(key.DB(), key.Name()) }

// Stats is the cache's size.
type Stats struct {
	Values, Absent          int
	ValueBytes, AbsentBytes uint64
	Evictions               uint64
}

// Stats measures the cache.
func (c *Cache) Stats() Stats {
	return Stats{
		Values: c.values.EstimatedSize(), ValueBytes: c.values.WeightedSize(),
		Absent: c.absent.EstimatedSize(), AbsentBytes: c.absent.WeightedSize(),
		Evictions: c.evictions.Load(),
	}
}
