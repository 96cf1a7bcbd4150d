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
	why := ""
	for _, l := range loaders.All() {
		// A key with more parts, such as product:7:reviews, is another kind of key and no misspelt id.
		if !strings.HasPrefix(key.Name(), l.Prefix()) || strings.Count(key.Name(), ":") > strings.Count(l.Conf.Key, ":")-len(l.Params()) {
			continue
		}
		if why == "" {
			why = loaders.WhyPlain(key.DB(), key.Name())
		}
		if strings.Contains(why, " of the "+l.Title()+", but ") {
			n.merge(NearMiss{l.Name, why, rate})
			return
		}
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
