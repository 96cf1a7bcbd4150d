package traffic

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"tiercache/tiers/local"
)

// mostTallied is the keys that have a tally in one period.
const mostTallied = 1024

// tally estimates the reads of a key, and of those that it has come to stand for.
type tally struct {
	reads, hits, misses float64
}

func (t *tally) add(other tally) {
	t.reads, t.hits, t.misses = t.reads+other.reads, t.hits+other.hits, t.misses+other.misses
}

// tallied is a tally, and when it began.
type tallied struct {
	tally
	first time.Duration
}

// tallies is one period's sampled reads.
type tallies map[local.Key]*tallied

func (ts tallies) count(s local.Sample, now time.Duration) {
	t := ts[s.Key]
	if t == nil {
		if len(ts) == mostTallied {
			ts.thin()
		}
		t = &tallied{first: now}
		ts[s.Key.Clone()] = t
	}
	switch t.reads += float64(s.Weight); s.Outcome {
	case local.Found:
		t.hits += float64(s.Weight)
	case local.Missing:
		t.misses += float64(s.Weight)
	}
}

// thin pairs up the less read half, and has one of each pair stand for both. It is chosen by its share of their
// reads, which keeps every pattern's sum right on average. Pairs are neighbours by name, so most are of one pattern.
func (ts tallies) thin() {
	keys := slices.SortedFunc(maps.Keys(ts), func(a, b local.Key) int { return cmp.Compare(ts[a].reads, ts[b].reads) })
	keys = keys[:len(keys)/4*2]
	slices.Sort(keys)
	for pair := range slices.Chunk(keys, 2) {
		if a, b := ts[pair[0]].reads, ts[pair[1]].reads; rand.Float64()*(a+b) >= a {
			slices.Reverse(pair)
		}
		kept, lost := ts[pair[0]], ts[pair[1]]
		scale := 1 + lost.reads/kept.reads
		*kept = tallied{tally{kept.reads * scale, kept.hits * scale, kept.misses * scale}, min(kept.first, lost.first)}
		delete(ts, pair[1])
	}
}
