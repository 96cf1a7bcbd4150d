package local

import (
	"slices"

	"tiercache/tiers/value"
)

// ByHeat returns up to n of the copies that wanted accepts, roughly the most read first. It may walk the whole cache.
//
// Only a few hundred keys have counts. Of the rest, one that is being read has had
// a hit, and has come from Redis within max_age. otter knows more, but stops all writes while it tells.
func (c *Cache) ByHeat(n int, wanted func(*Entry) bool) []*Entry {
	var ranks [4][]*Entry
	hottest := make(map[Key]bool)
	for _, hot := range c.Hottest(hotCandidates) {
		if e := c.Peek(hot.Key); e != nil && wanted(e) {
			ranks[0], hottest[hot.Key] = append(ranks[0], e), true
		}
	}
	lately := Now().Add(-c.maxAge)
	for _, from := range []*store{c.values, c.absent} {
		for e := range c.walk(from) {
			rank := 1
			if !e.WasHit() || e.Kind == value.Absent {
				rank++
			}
			if e.Born < lately {
				rank++
			}
			if len(ranks[rank]) < n && !hottest[e.Key()] && wanted(e) {
				ranks[rank] = append(ranks[rank], e)
			}
			if len(ranks[1]) == n {
				break
			}
		}
	}
	all := slices.Concat(ranks[:]...)
	return all[:min(n, len(all))]
}

// WasHit reports that the copy, or one that it has succeeded, has answered a read.
func (e *Entry) WasHit() bool { return e.counted.Load() > 0 }

// Room is the bytes that values may still take before they have the given part of their memory. It may be negative.
func (c *Cache) Room(part float64) int {
	return int(part*float64(c.values.GetMaximum())) - int(c.values.WeightedSize())
}

// Weight is how much of that a copy takes, given the size of its body and notes.
func Weight(key Key, size int) int {
	return int(allocated(uint32(headerBytes+len(key)+size))) + otterOverhead
}

// WeightOf is the Weight of the key's copy, or 0 if it has none.
func (c *Cache) WeightOf(key Key) int {
	if e := c.Peek(key); e != nil && e.Kind != value.Absent {
		return int(e.weight())
	}
	return 0
}
