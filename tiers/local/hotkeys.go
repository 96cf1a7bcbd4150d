package local

import (
	"cmp"
	"slices"
	"time"
)

// HotWindow is the time over which a hot key's reads are counted.
const HotWindow = hotSeconds * time.Second

const (
	hotSeconds    = 10
	hotCandidates = 512 // the keys that are kept of a past second
	// A second counts so many keys, and of those with long names so many bytes.
	mostCounted   = 8192
	longName      = 1 << 10
	longNameBytes = 512 << 10
)

// hotKeys counts the sampled reads by key, for each of the last seconds.
type hotKeys struct {
	past      [hotSeconds][]keyReads // the oldest first
	present   map[Key]*uint64
	began     Time
	longBytes int
}

type keyReads struct {
	key   Key
	reads uint64
}

func (h *hotKeys) count(key Key, weight uint32) {
	reads := h.present[key]
	if reads == nil {
		if len(h.present) == mostCounted || len(key) > longName && h.longBytes >= longNameBytes {
			return
		}
		if len(key) > longName {
			h.longBytes += len(key)
		}
		reads = new(uint64)
		h.present[key.Clone()] = reads
	}
	*reads += uint64(weight)
}

func (h *hotKeys) endSecond(now Time) {
	keys := make([]keyReads, 0, len(h.present))
	for key, reads := range h.present {
		keys = append(keys, keyReads{key, *reads})
	}
	slices.SortFunc(keys, func(a, b keyReads) int { return cmp.Compare(b.reads, a.reads) })
	copy(h.past[:], h.past[1:])
	h.past[hotSeconds-1] = slices.Clone(keys[:min(len(keys), hotCandidates)])
	clear(h.present)
	h.began, h.longBytes = now, 0
}

// rates has the present second take the place of as much of the oldest.
func (h *hotKeys) rates(now Time) map[Key]float64 {
	rates := make(map[Key]float64, len(h.present))
	for key, reads := range h.present {
		rates[key] = float64(*reads) / hotSeconds
	}
	part := 1 - min(now.Sub(h.began).Seconds(), 1)
	for _, second := range h.past {
		for _, k := range second {
			rates[k.key] += part * float64(k.reads) / hotSeconds
		}
		part = 1
	}
	return rates
}

// HotKey is a key, or the first 64 KB of one. Rate is an estimate of its reads in the last HotWindow, divided by those seconds.
type HotKey struct {
	Key  Key
	Rate float64
}

// Hottest returns up to n keys, the most read first.
func (c *Cache) Hottest(n int) []HotKey {
	c.FlushSamples()
	c.samples.mu.Lock()
	rates := c.samples.hot.rates(Now())
	c.samples.mu.Unlock()
	keys := make([]HotKey, 0, len(rates))
	for key, rate := range rates {
		if rate > 0 {
			keys = append(keys, HotKey{key, rate})
		}
	}
	slices.SortFunc(keys, func(a, b HotKey) int { return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Key, b.Key)) })
	return keys[:min(n, len(keys))]
}
