// Package traffic finds the patterns of plain keys in what clients read and write,
// and says which of them are safe to list under `computed`. It does no I/O.
//
// Each node has a [Recorder], which keeps a sample of the reads, and the nils and writes of some keys. It knows nothing
// of patterns. [Infer] takes the nodes' [Observation]s, reads each key's history (story.go), groups the keys by the
// shape of their names (shape.go, groups.go), and decides what to offer (evidence.go, offer.go).
package traffic

import (
	"cmp"
	"math"
	"slices"
	"time"

	"tiercache/conf"
	"tiercache/loader"
)

// mostPatterns is how many are reported.
const mostPatterns = 50

// Pattern is what has been seen of some plain keys, in the last five minutes at most.
type Pattern struct {
	// Key is written as in the configuration. It is printable text, whatever bytes the keys have.
	Key string
	DB  int
	// Reads includes those that failed, which are neither Hits nor Misses.
	Reads, Hits, Misses Count
	// Repeats are the computations that began while another of the same key was under way.
	Repeats Count
	// FillTime is the median time from a key's miss to its SET, or 0 if none was seen.
	FillTime time.Duration
	// Lines is a `computed` section that lists the keys. If it is empty, WhyNot gives the reason in a few words.
	Lines, WhyNot string
	// NearMiss has a Loader if some of the misses just miss that loader's pattern.
	NearMiss NearMiss
}

// Count is an estimate, and the same for each second since the pattern was first seen.
type Count struct {
	Total int64
	Rate  float64
}

// Setting is what an offer has to fit.
type Setting struct {
	Config  *conf.Config
	Loaders *loader.Set
	// MayRead leaves out each pattern that has a key for which it is false. It may be nil.
	MayRead func(name string) bool
}

// Infer returns the patterns with most repeated computations, and then those with most reads.
func Infer(observations []*Observation, in Setting) []Pattern {
	var now time.Time
	for _, o := range observations {
		if o.at.After(now) {
			now = o.at
		}
	}
	o := newOfferer(in, groupKeys(keysOf(observations, now, in.Loaders)))
	var patterns []Pattern
	for _, v := range o.judgeBusiest() {
		patterns = append(patterns, v.pattern(in.Loaders))
	}
	return patterns
}

func (v verdict) pattern(loaders *loader.Set) Pattern {
	g := v.group
	seconds := max(g.span, time.Second).Seconds()
	count := func(n float64) Count { return Count{int64(math.Round(n)), n / seconds} }
	p := Pattern{
		Key: v.listing.key, DB: g.db, Reads: count(g.reads), Hits: count(g.hits), Misses: count(g.misses),
		Repeats: Count{Total: int64(g.repeats)}, FillTime: g.fillTime(0.5), Lines: v.lines, WhyNot: v.whyNot,
	}
	near := nearMisses{}
	for _, k := range g.keys {
		p.Repeats.Rate += k.repeats() / max(cmp.Or(k.cutShort, g.span), time.Second).Seconds()
		if k.misses > 0 {
			near.add(loaders, k.key, k.misses/seconds)
		}
	}
	if found := near.list(); len(found) > 0 {
		p.NearMiss = found[0]
	}
	return p
}

func sortByActivity(groups []*group) {
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.repeats, a.repeats), cmp.Compare(b.reads, a.reads), cmp.Compare(len(b.keys), len(a.keys)))
	})
}
