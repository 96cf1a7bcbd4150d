package traffic

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"tiercache/loader"
	"tiercache/tiers/local"
)

// anyNumber is more SETs than a history holds.
const anyNumber = 1 << 26

// seenKey is what all the nodes have seen of one key.
type seenKey struct {
	key local.Key
	tally
	story story
	// weight is how many keys its story stands for.
	weight float64
	// span is the time since it was first seen. cutShort, unless 0, is the lesser time that its story covers.
	span, cutShort time.Duration
}

func (k *seenKey) repeats() float64 { return float64(k.story.repeats) * k.weight }

// keysOf adds the observations up, in order of name. It leaves out the keys that have had a pattern since.
func keysOf(observations []*Observation, now time.Time, loaders *loader.Set) []*seenKey {
	type merged struct {
		seenKey
		runs []run
		busy bool
	}
	byKey := map[local.Key]*merged{}
	find := func(key local.Key, first time.Duration) *merged {
		m := byKey[key]
		if m == nil {
			m = &merged{seenKey: seenKey{key: key}}
			byKey[key] = m
		}
		m.span = max(m.span, -first)
		return m
	}
	var mask, unseen uint64 // of the sample that all nodes have, and the acts that a key outside it may lack
	for _, o := range observations {
		mask, unseen = max(mask, o.mask), unseen+max(o.often, 1)-1
		shift := o.at.Sub(now)
		for _, t := range o.tallies {
			find(t.key, t.first+shift).add(t.tally)
		}
		for _, h := range o.histories {
			first := h.runs[0].at + shift
			m := find(h.key, first)
			for _, r := range h.runs {
				m.runs = append(m.runs, run{r.act, r.at + shift, r.count})
			}
			if m.busy = m.busy || h.busy; h.cut && (m.cutShort == 0 || -first < m.cutShort) {
				m.cutShort = -first
			}
		}
	}
	var keys []*seenKey
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if loaders.Match(key.DB(), key.Name()) != nil {
			continue
		}
		m := byKey[key]
		m.runs = slices.DeleteFunc(m.runs, func(r run) bool { return m.cutShort != 0 && r.at < -m.cutShort })
		slices.SortStableFunc(m.runs, func(a, b run) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.act, b.act)) })
		excused := 0 // SETs that need no miss
		if djangoPages.MatchString(key.Name()) {
			excused = anyNumber
		}
		switch inSample := hashOf(key.DB(), key.Name())&mask == 0; {
		case inSample && !m.busy:
			m.story, m.weight = tell(m.runs, excused), float64(mask)+1
		case inSample:
			m.story, m.weight = tell(m.runs, excused), 1
		case m.busy:
			m.story, m.weight = tell(m.runs, max(excused, int(unseen))), 1
		}
		keys = append(keys, &m.seenKey)
	}
	return keys
}
