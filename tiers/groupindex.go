package tiers

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

const (
	groupBuckets = 4096
	// maxIndexed bounds an index's rests of values, and separately those of absent keys.
	maxIndexed = 250_000
	// restBytes is how much of a rest counts as one more.
	restBytes = 64
	// indexRetry is how long an index stays overflowed, before a new one leaves out the keys that have gone.
	indexRetry = 10 * time.Minute
)

// A groupIndex is what this node has seen of one pattern's keys, for the rules that give certain parameters. It has
// each key's rest, which is its other parameters. Groups share buckets, so that a million products in three
// currencies take the room of 4,096. A group is then also given the rests of others, whose deletes do no harm.
type groupIndex struct {
	given   loader.ParamSet
	edition uint64 // tells it from those before it, which knew other keys
	made    local.Time
	build   sync.Once

	// surveying is held while Redis is scanned. census is that of the nodes before the last scan, which ended at surveyed.
	surveying sync.Mutex
	census    *census
	surveyed  local.Time

	mu               sync.Mutex
	buckets          map[uint64]map[string]local.Time // each rest with its end; nil once overflowed
	lasting, passing int
	swept            local.Time
}

func newGroupIndex(given loader.ParamSet) *groupIndex {
	return &groupIndex{given: given, edition: rand.Uint64(), made: local.Now(), buckets: map[uint64]map[string]local.Time{}}
}

func bucketOf(g loader.Group) uint64 { return xxhash.Sum64String(g.Values) % groupBuckets }

// room says what becomes of a key that an index has no room for.
type room bool

const (
	always room = true  // the index overflows
	ifRoom room = false // the key is refused
)

// index has b's indexes, if it has any, know of a key until the given time. b is nil for a plain key.
func (b *binding) index(key local.Key, until local.Time, need room) (known bool) {
	known = true
	if b != nil && b.indexes.Load() != nil {
		for _, x := range *b.indexes.Load() {
			known = x.add(b.Loader, key.Name(), until, need) && known
		}
	}
	return known
}

// indexCopy reports whether a copy may be kept. A flood of absent keys must not make an index overflow.
func (b *binding) indexCopy(key local.Key, kind value.Kind, expires local.Time) bool {
	if kind == value.Absent {
		return b.index(key, expires, ifRoom)
	}
	return b.index(key, local.Never, always)
}

func (x *groupIndex) add(l *loader.Loader, name string, until local.Time, need room) (known bool) {
	g, rest, ok := l.Split(name, x.given)
	x.mu.Lock()
	defer x.mu.Unlock()
	bucket := bucketOf(g)
	old, had := x.buckets[bucket][rest]
	if !ok || x.buckets == nil || old >= until {
		return true
	}
	if !had && until != local.Never && x.passing >= maxIndexed {
		if x.sweep(); x.passing >= maxIndexed && need == ifRoom {
			return false
		}
	}
	if had {
		x.count(rest, old, -1)
	}
	if x.count(rest, until, +1); x.lasting > maxIndexed || x.passing > 2*maxIndexed {
		x.buckets = nil
		return true
	}
	if x.buckets[bucket] == nil {
		x.buckets[bucket] = map[string]local.Time{}
	}
	x.buckets[bucket][rest] = until
	return true
}

func (x *groupIndex) count(rest string, until local.Time, sign int) {
	if weight := sign * (1 + len(rest)/restBytes); until == local.Never {
		x.lasting += weight
	} else {
		x.passing += weight
	}
}

// sweep forgets what has ended, at most once a second. It needs mu.
func (x *groupIndex) sweep() {
	now := local.Now()
	if x.passing == 0 || now.Sub(x.swept) < time.Second {
		return
	}
	x.swept = now
	for _, rests := range x.buckets {
		maps.DeleteFunc(rests, func(rest string, until local.Time) bool {
			if until < now {
				x.count(rest, until, -1)
			}
			return until < now
		})
	}
}

// rests gives each those of the buckets, and reports false if the index has overflowed.
func (x *groupIndex) rests(buckets []uint64, each func(bucket uint64, rest string)) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	now := local.Now()
	for _, bucket := range buckets {
		for rest, until := range x.buckets[bucket] {
			if until >= now {
				each(bucket, rest)
			}
		}
	}
	return x.buckets != nil
}

// indexOf makes the index at its first use, from what this node holds by then.
func (t *Tiers) indexOf(b *binding, given loader.ParamSet) *groupIndex {
	t.groups.mu.Lock()
	var all []*groupIndex
	if old := b.indexes.Load(); old != nil {
		all = slices.DeleteFunc(slices.Clone(*old), func(x *groupIndex) bool { return local.Now().Sub(x.made) > indexRetry && !x.rests(nil, nil) })
	}
	at := slices.IndexFunc(all, func(x *groupIndex) bool { return x.given == given })
	if at < 0 {
		at, all = len(all), append(all, newGroupIndex(given))
		b.indexes.Store(&all)
	}
	t.groups.mu.Unlock()
	x := all[at]
	x.build.Do(func() {
		for _, key := range t.underWay(b) { // first, since these become copies
			x.add(b.Loader, key.Name(), local.Never, always)
		}
		for e := range t.L1.Values() {
			if e.Loader == b.number {
				x.add(b.Loader, e.Key().Name(), local.Never, always)
			}
		}
		for e := range t.L1.Absent() {
			if e.Loader == b.number {
				x.add(b.Loader, e.Key().Name(), e.Expires, always)
			}
		}
	})
	return x
}

// underWay lists b's keys that this node is reading, loading or setting.
func (t *Tiers) underWay(b *binding) (keys []local.Key) {
	for i := range t.shards {
		s := &t.shards[i]
		s.Lock()
		for g := s.guards; g != nil; g = g.next {
			keys = append(keys, g.key)
		}
		s.Unlock()
	}
	return slices.DeleteFunc(keys, func(key local.Key) bool { return t.bindingOf(key) != b })
}
