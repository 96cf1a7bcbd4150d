package traffic

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// Keys of one shape are a group. That leaves each slug or user name in a group of its own,
// so rare shapes that differ in only one place are merged, with a text parameter there.

const (
	// A shape with fewer keys than this is rare.
	established = 3
	// So many rare shapes are merged. More must be if ids follow, since what differs is then likely to name a kind of key.
	manyNames, manyKinds = 8, 32
	mostCuts             = 16
)

type group struct {
	db    int
	shape shape
	keys  []*seenKey
	// members are the groups that it was merged from, if it was.
	members []*group

	tally
	repeats float64
	span    time.Duration
	uses    [uses]int // counts the keys
}

func (g *group) add(keys ...*seenKey) {
	for _, k := range keys {
		g.keys, g.repeats, g.span = append(g.keys, k), g.repeats+k.repeats(), max(g.span, k.span)
		g.tally.add(k.tally)
		g.uses[k.story.use]++
	}
}

func (g *group) rare() bool { return len(g.keys) < established }

// leaves is the groups of one shape each that it consists of.
func (g *group) leaves() []*group {
	if g.members == nil {
		return []*group{g}
	}
	return g.members
}

func merge(db int, s shape, groups ...*group) *group {
	merged := &group{db: db, shape: s}
	for _, g := range groups {
		merged.members = append(merged.members, g.leaves()...)
		merged.add(g.keys...)
	}
	return merged
}

// fillTime is the time from miss to SET that the given part of the fills kept to.
func (g *group) fillTime(part float64) time.Duration {
	var took []time.Duration
	for _, k := range g.keys {
		took = append(took, k.story.took...)
	}
	if slices.Sort(took); len(took) == 0 {
		return 0
	}
	return took[int(part*float64(len(took)))]
}

// place is a database and a signature.
type place struct {
	db        int
	signature string
}

func groupKeys(keys []*seenKey) (groups []*group) {
	byShape := map[place]*group{}
	for _, k := range keys {
		s := shapeOf(k.key.Name())
		at := place{k.key.DB(), s.signature()}
		g := byShape[at]
		if g == nil {
			g = &group{db: at.db, shape: s}
			byShape[at], groups = g, append(groups, g)
		}
		g.shape.widen(s)
		g.add(k)
	}
	return absorbStrays(mergeRare(mergeRare(groups, segment, ":/"), path, ":"))
}

// mergeRare gives rare shapes a parameter that runs up to one of ends, as late in the name as there are enough of them.
func mergeRare(groups []*group, as kind, ends string) []*group {
	type candidate struct {
		g        *group
		from, to int // the parts that would be replaced
	}
	type cut struct {
		db            int
		before, after string // signatures
	}
	candidates := map[cut][]candidate{}
	for _, g := range groups {
		if !g.rare() || g.shape.has(rest) {
			continue
		}
		for from, cuts := 1, 0; from < len(g.shape) && cuts < mostCuts; from++ {
			if !g.shape[from-1].endsWithAny(":/_.=") {
				continue
			}
			to := from
			for to < len(g.shape) && !g.shape[to].endsWithAny(ends) {
				to++
			}
			if at := (cut{g.db, g.shape[:from].signature(), g.shape[to:].signature()}); to > from {
				candidates[at], cuts = append(candidates[at], candidate{g, from, to}), cuts+1
			}
		}
	}
	maps.DeleteFunc(candidates, func(_ cut, cs []candidate) bool { return len(cs) < manyNames })
	taken := map[*group]bool{}
	for _, at := range slices.SortedFunc(maps.Keys(candidates), func(a, b cut) int {
		return cmp.Or(len(b.before)-len(a.before), a.db-b.db, cmp.Compare(a.before, b.before), cmp.Compare(a.after, b.after))
	}) {
		cs := slices.DeleteFunc(candidates[at], func(c candidate) bool { return taken[c.g] })
		if len(cs) < manyNames || len(cs) < manyKinds && cs[0].g.shape[cs[0].to:].has(id) {
			continue
		}
		var s shape
		var members []*group
		for _, c := range cs {
			wider := slices.Concat(c.g.shape[:c.from], shape{{kind: as}}, c.g.shape[c.to:])
			if s == nil {
				s = wider
			}
			s.widen(wider)
			members, taken[c.g] = append(members, c.g), true
		}
		groups = append(groups, merge(at.db, s, members...))
	}
	return slices.DeleteFunc(groups, func(g *group) bool { return taken[g] })
}

func (p part) endsWithAny(chars string) bool {
	return p.kind == literal && strings.Contains(chars, p.text[len(p.text)-1:])
}

// absorbStrays has the largest groups take in those that their patterns match anyway,
// such as a random id that happens to have no digit. One that may be another kind of key stays apart.
func absorbStrays(groups []*group) []*group {
	slices.SortStableFunc(groups, func(a, b *group) int { return len(b.keys) - len(a.keys) })
	taken := map[*group]bool{}
	for i, g := range groups[:min(len(groups), 2*mostPatterns)] {
		if taken[g] || g.rare() {
			continue
		}
		matches := g.matcher()
		members := []*group{g}
		for _, other := range groups {
			chance := other.rare() || g.shape.has(rest) && len(other.keys)*10 < len(g.keys)
			if other != g && !taken[other] && (chance || g.onlyFilled() && other.onlyFilled()) &&
				!slices.ContainsFunc(other.keys, func(k *seenKey) bool { return !matches(k) }) {
				members, taken[other] = append(members, other), true
			}
		}
		if len(members) > 1 {
			groups[i] = merge(g.db, g.shape, members...)
		}
	}
	return slices.DeleteFunc(groups, func(g *group) bool { return taken[g] })
}

func (g *group) onlyFilled() bool {
	return g.uses[filled] > 0 && g.uses[filled]+g.uses[unwritten] == len(g.keys)
}
