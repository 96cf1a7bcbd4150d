package local

import (
	"math/rand/v2"
	"unsafe"

	"tiercache/tiers/value"
)

// Hits from the front table bypass otter, whose eviction must still learn of them.
// It matters most for keys that are seldom read, so otter counts each entry's
// first few hits in each round. The first begins when the cache is half full,
// and the others as it evicts. So a hot key's entry is hardly ever written to, and
// a cache with room pays only for an entry's very first hit, which churn needs to know of.
const (
	hitsPerRound      = 2
	roundsPerTurnover = 2
)

// Reader serves one client's hits. One goroutine at a time may use it.
type Reader struct {
	cache *Cache

	// The state of the cache as of Begin.
	front                        table
	now, oldestFresh, ruledUntil Time
	countedEnough                uint32
	anyLate                      bool

	random   uint64
	missed   uint64 // the hash of the last key that had no copy
	firstHit uint64 // likewise, of the last that had its first
	touched  byte
}

// NewReader makes a Reader, which is ready after Begin.
func (c *Cache) NewReader() Reader { return Reader{cache: c, random: rand.Uint64()} }

// Begin reads the clock for the requests that have arrived so far.
func (r *Reader) Begin() {
	c := r.cache
	r.front, r.now, r.ruledUntil = *c.front.Load(), Now(), c.ruledUntil.load()
	r.oldestFresh = max(c.oldestFresh(r.now), r.ruledUntil)
	r.countedEnough = max(c.round.Load()*hitsPerRound, 1)
	r.anyLate = r.now >= c.firstLate.load()
}

// Now is the time of Begin.
func (r *Reader) Now() Time { return r.now }

// Hash is what Hit finds a key by.
func (r *Reader) Hash(db int, name []byte) uint64 {
	return r.cache.hash(db, unsafe.String(unsafe.SliceData(name), len(name)))
}

// Prefetch brings the entries of a batch into the CPU's cache. The loop does so
// little that its memory stalls overlap; in Hit they would come one by one.
func (r *Reader) Prefetch(hashes []uint64) {
	front, touched := r.front, byte(0)
	for _, hash := range hashes {
		if e := front[hash&uint64(len(front)-1)].Load(); e != nil {
			last := min(int(e.keyLen)+int(e.bodyLen)-1, 128)
			touched += byte(e.Born) // the header may begin a line earlier
			touched += *(*byte)(unsafe.Add(unsafe.Pointer(e), headerBytes+last))
			touched += *(*byte)(unsafe.Add(unsafe.Pointer(e), headerBytes+last/2))
		}
	}
	r.touched = touched
}

// RepliesBatch is the most that PrefetchReplies takes.
const RepliesBatch = 16

// PrefetchReplies is Prefetch for keys that are each asked a question.
func (r *Reader) PrefetchReplies(hashes []uint64, questions []value.Question) {
	var replies [RepliesBatch]value.Replies
	var space [RepliesBatch]int
	r.Prefetch(hashes)
	for i, hash := range hashes {
		if e := r.front[hash&uint64(len(r.front)-1)].Load(); e != nil {
			replies[i] = e.Replies()
		}
	}
	r.touched += value.Prefetch(replies[:len(hashes)], questions, space[:len(hashes)])
}

// Hit returns the key's copy if it can be served at once: because it is fresh,
// or because it is stale and Redis is down. nil leaves the decision to the read path.
func (r *Reader) Hit(db int, name []byte, hash uint64) (e *Entry, fresh bool) {
	first, second := r.front.cells(hash)
	r.missed, r.firstHit = 0, 0
	if e = first.Load(); e == nil || !e.is(db, name) {
		if e = second.Load(); e != nil && !e.is(db, name) {
			e = nil
		}
	}
	if e == nil || e.counted.Load() < r.countedEnough {
		if e = r.fromOtter(db, name, hash); e == nil {
			r.missed = hash
			return nil, false
		}
	}
	if r.now >= e.quickUntil.load() || r.anyLate && r.cache.Overdue(e, r.now) {
		return nil, false
	}
	source := &r.cache.sources[e.Source%maxSources]
	if e.Born >= r.oldestFresh && source.vouches(e, r.now) {
		return e, true
	}
	staleUntil := source.staleUntil.load()
	if staleUntil != 0 && e.Born >= max(r.ruledUntil, source.heardSince.load()) && (e.Loader != 0 || e.Kind != value.Absent && r.now < staleUntil) &&
		(!e.Is(Borrowed) || e.Born >= source.lostAt.load()) {
		return e, source.forever.Load()
	}
	return nil, false
}

// fromOtter looks a key up as a use of it.
func (r *Reader) fromOtter(db int, name []byte, hash uint64) *Entry {
	e, ok := r.cache.values.GetIfPresent(hash)
	if !ok {
		e, ok = r.cache.absent.GetIfPresent(hash)
	}
	if !ok || !e.is(db, name) {
		return nil
	}
	if counted := e.counted.Load(); counted < r.countedEnough {
		if counted == 0 {
			r.firstHit = hash
		}
		e.counted.Store(max(counted+hitsPerRound, r.countedEnough) - hitsPerRound + 1)
	}
	r.cache.addToFront(e, hash)
	return e
}

// Useless takes back the last Hit, whose copy lacked what was wanted, if that was its first.
func (r *Reader) Useless(e *Entry, hash uint64) {
	if r.firstHit == hash {
		e.counted.Store(0)
	}
}
