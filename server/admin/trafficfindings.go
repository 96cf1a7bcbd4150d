package admin

import (
	"cmp"
	"fmt"

	"tiercache/tiers"
)

// The findings about the traffic. Rates are a second, on one node.

const (
	floodReads, floodShare = 100, 1.0 / 3 // reads of absent keys, and their share of the loader's
	floodLoads             = 50           // loads that find no row
	hotReads, hotShare     = 100, 1.0 / 3 // reads of one key, and their share of the node's
	soleShare              = 0.8          // a key this hot explains its loader's loads by itself
	surgeLoads             = 20           // loads that find a row
	surgeFactor            = 3            // times the usual rate
	surgeShare             = 0.2          // or this share of the loader's reads waiting for SQL
)

// hot is the hottest key, or nil if it does not stand out.
func (st *status) hot() *hotKey {
	if len(st.Hottest) > 0 && st.Hottest[0].Share >= hotShare && st.Hottest[0].Share*st.Answers.total() >= hotReads {
		return &st.Hottest[0]
	}
	return nil
}

// loadingTraffic names a pattern of reads that would hurt the database, even while the node absorbs it.
func loadingTraffic(st *status) string {
	hot := st.hot()
	if hot != nil && hot.Share >= soleShare {
		return ""
	}
	return cmp.Or(absentFlood(st, hot), warmingUp(st), loadSurge(st))
}

func oneHotKey(st *status) string {
	hot, owner, advice := st.hot(), "a plain key", ""
	switch {
	case hot == nil:
		return ""
	case hot.Loader != "":
		owner = "of loader " + hot.Loader
	case hot.Computed != "":
		owner = "of computed pattern " + hot.Computed
		// Its leases are not counted as unfilled while new ones keep coming.
		if c := find(st.Computed, func(c computedStatus) bool { return c.Name == hot.Computed }); c.nils() >= soleShare*c.Answers.total() {
			advice = ", and nearly all get nil: if it has no value, have the application cache an empty one"
		}
	}
	return fmt.Sprintf("one hot key, %s (%s), took %s of the last ten seconds' reads%s", shortened(hot.Key, longestSaidKey), owner, percent(hot.Share, 1), advice)
}

func absentFlood(st *status, hot *hotKey) string {
	absent := func(l loaderStatus) float64 {
		rate := l.Answers.of(tiers.FromBloom) + l.absentInSQL()
		if hot == nil || hot.Loader != l.Name { // or these may all be of one key
			rate += l.Answers.of(tiers.FromAbsent)
		}
		return rate
	}
	l := worst(st.Loaders, func(l loaderStatus) float64 {
		rate := absent(l)
		return bit(rate >= floodReads && rate >= floodShare*l.Answers.total() || l.Absent >= floodLoads && l.Absent > l.Found) * rate
	})
	if l == nil {
		return ""
	}
	sentence := fmt.Sprintf("a flood of absent keys is hitting loader %s: %s a second", l.Name, figure(absent(*l)))
	if l.absentInSQL() == 0 {
		return sentence + ", none of which reaches the database"
	}
	sentence += fmt.Sprintf(", of which the database gets %s", figure(l.absentInSQL()))
	if l.Filter.State == "" {
		sentence += " for want of a Bloom filter"
	}
	return sentence
}

func warmingUp(st *status) string {
	if l := find(st.Loaders, func(l loaderStatus) bool { return underWay(l.WarmUp.State) }); l.Name != "" {
		return fmt.Sprintf("the cache is cold, and loader %s is warming up at %s a second", l.Name, some(l.Found, "row"))
	}
	return ""
}

func loadSurge(st *status) string {
	unusual := func(l loaderStatus) bool { return !l.justWarmed && l.Found >= surgeFactor*l.UsualFound }
	l := worst(st.Loaders, func(l loaderStatus) float64 {
		waited := l.Answers.of(tiers.FromSQL) > surgeShare*l.Answers.total()
		return bit(l.Found >= surgeLoads && (unusual(l) || waited)) * l.Found
	})
	if l == nil || st.justStarted { // the first reads of any node are loads
		return ""
	}
	sentence := fmt.Sprintf("mass expiry or a cold cache has loader %s loading %s rows a second", l.Name, figure(l.Found))
	if unusual(*l) {
		return fmt.Sprintf("%s, where %s is usual", sentence, figure(l.UsualFound))
	}
	return fmt.Sprintf("%s, and %s of its reads wait for SQL", sentence, percent(l.Answers.of(tiers.FromSQL), l.Answers.total()))
}

func (l loaderStatus) loads() float64 { return l.Found + l.Absent + l.Failed + l.Refused }

// absentInSQL is the rate of reads that reached SQL and found no row. Other nodes
// load most of this node's keys, so it takes their loads to turn out as its own do.
func (l loaderStatus) absentInSQL() float64 {
	if l.Absent == 0 {
		return 0
	}
	return l.Absent * max(1, l.Answers.of(tiers.FromSQL)/(l.Found+l.Absent))
}
