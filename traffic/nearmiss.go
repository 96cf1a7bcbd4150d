package traffic

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tiercache/loader"
	"tiercache/tiers/local"
)

// NearMiss is reads of missing keys that a loader would have loaded, but for their spelling, its params or their database.
type NearMiss struct {
	Loader string
	// Why is a sentence about one of the keys, which it does not name.
	Why string
	// Rate is in reads a second.
	Rate float64
}

// nearMisses has one for each loader's name.
type nearMisses map[string]NearMiss

func (n nearMisses) add(loaders *loader.Set, key local.Key, rate float64) {
	l, why := loaders.Nearest(key.DB(), key.Name())
	if l == nil || l.Computed != nil || !strings.HasPrefix(key.Name(), l.Prefix()) {
		return
	}
	// A key with more parts, such as product:7:reviews, is another kind of key and no misspelt id.
	if strings.Count(key.Name(), ":") <= strings.Count(l.Conf.Key, ":")-len(l.Params()) {
		n.merge(NearMiss{l.Name, why, rate})
	}
}

func (n nearMisses) merge(m NearMiss) {
	m.Rate += n[m.Loader].Rate
	n[m.Loader] = m
}

// list has the most frequent first.
func (n nearMisses) list() []NearMiss {
	return slices.SortedFunc(maps.Values(n), func(a, b NearMiss) int {
		return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Loader, b.Loader))
	})
}
