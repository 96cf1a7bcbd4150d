package local

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	hotCandidates    = 512
	samplesPerSecond = 1024 // the sample thins until no more than this many reads are counted
	hotDecay         = 0.9  // what is left of a count after a second
	longestHotKey    = 1024
)

// hotKeys finds the most read keys with the Misra-Gries summary, over a sample of reads.
type hotKeys struct {
	mask atomic.Uint32 // one read in mask+1 is counted

	_       [64]byte // every batch reads mask; keep the writes below off its cache line
	mu      sync.Mutex
	counts  map[Key]*float64
	samples int
}

func (h *hotKeys) count(key Key, mask uint32) {
	if len(key) > longestHotKey || !h.mu.TryLock() { // a reader never waits for another
		return
	}
	defer h.mu.Unlock()
	if h.samples++; h.samples > samplesPerSecond {
		h.mask.Store(h.mask.Load()<<1 | 1)
		h.samples /= 2
	}
	weight := float64(mask) + 1
	if count := h.counts[key]; count != nil {
		*count += weight
		return
	}
	if len(h.counts) >= hotCandidates {
		h.shrink(func(count float64) float64 { return count - weight })
		return
	}
	if h.counts == nil {
		h.counts = make(map[Key]*float64)
	}
	first := weight
	h.counts[Key(strings.Clone(string(key)))] = &first
}

func (h *hotKeys) shrink(by func(float64) float64) {
	for key, count := range h.counts {
		if *count = by(*count); *count < 0.1 {
			delete(h.counts, key)
		}
	}
}

// age runs once a second.
func (h *hotKeys) age() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.samples < samplesPerSecond/8 {
		h.mask.Store(h.mask.Load() >> 2)
	}
	h.samples = 0
	h.shrink(func(count float64) float64 { return count * hotDecay })
}

// HotKey is a key and an estimate of its reads a second, over about the last ten.
type HotKey struct {
	Key  Key
	Rate float64
}

// Hottest returns up to n keys, the most read first.
func (c *Cache) Hottest(n int) []HotKey {
	c.hot.mu.Lock()
	keys := make([]HotKey, 0, len(c.hot.counts))
	for key, count := range c.hot.counts {
		keys = append(keys, HotKey{key, *count * (1 - hotDecay)})
	}
	c.hot.mu.Unlock()
	slices.SortFunc(keys, func(a, b HotKey) int { return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Key, b.Key)) })
	return keys[:min(n, len(keys))]
}

// BigKey is a key and the size of its copy.
type BigKey struct {
	Key   Key
	Bytes int
}

// Biggest returns up to n keys, the biggest first. It walks the whole cache.
func (c *Cache) Biggest(n int) []BigKey {
	keys := make([]BigKey, 0, n+1)
	for e := range c.Values() {
		size := int(e.size())
		at, _ := slices.BinarySearchFunc(keys, size, func(k BigKey, size int) int { return cmp.Compare(size-1, k.Bytes) })
		if at < n && (len(keys) < n || size > keys[n-1].Bytes) {
			keys = slices.Insert(keys, at, BigKey{Key(strings.Clone(string(e.Key()))), size})
			keys = keys[:min(n, len(keys))]
		}
	}
	return keys
}
