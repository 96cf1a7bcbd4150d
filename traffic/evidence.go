package traffic

import (
	"cmp"
	"time"
)

// Whether a group's keys are used as a cache that has stampedes. State that is written once is also a miss, some work
// and a SET, so that proves nothing. What does is that many readers make the same key at the same time.

const (
	// Of the written keys of one shape, one in so many may have been warmed, and one in so many used in another way.
	keysPerWarmed, keysPerMisused = 10, 50
	// quickFill is less than it takes to compute anything that is worth protecting.
	quickFill = 5 * time.Millisecond
	// missesPerFill is more than a cache has, even with double-checked locking.
	missesPerFill = 4
	// missesPerHit is more than Django's get_or_set has, since it reads again after each SET NX.
	missesPerHit = 2
	// A stampede has more repeats than a browser's parallel requests make, and a larger share than double clicks have.
	leastRepeats, fillsPerRepeat = 10, 5
)

var misuses = [uses]string{
	warmed:      "its keys are set with no miss before",
	prolonged:   "its keys get a new TTL while they live, as sessions do",
	overwritten: "its keys are overwritten while they live, as sessions and throttles are",
	locked:      "its keys are taken with SET NX and no miss before, as locks and new sessions are",
	scripted:    "scripts write its keys, as with locks and throttles",
	edited:      "its keys are edited in place, as counters are",
}

// whyNotComputed goes by how the keys are used.
func (g *group) whyNotComputed() string { return cmp.Or(g.misuse(), g.whyNoStampede()) }

// misuse is empty if the keys are written only to answer misses.
func (g *group) misuse() string {
	written, misused, worst := len(g.keys)-g.uses[unwritten], 0, prolonged
	for u := prolonged; u < uses; u++ {
		if misused += g.uses[u]; g.uses[u] > g.uses[worst] {
			worst = u
		}
	}
	// Among merged shapes, one odd key may be the only one seen of another kind.
	switch merged := g.members != nil; {
	case misused*keysPerMisused > written || merged && misused > 0:
		return misuses[worst]
	case g.uses[warmed]*keysPerWarmed > written || merged && g.uses[warmed] > 0:
		return misuses[warmed]
	}
	return ""
}

// evidence sums the stories of the keys that are only missed and filled.
type evidence struct {
	// These are estimates, so that their shares hold though busy keys are followed more than quiet ones.
	misses, fills, adds, repeats, released float64
	// seenRepeats is no estimate, or one race in a thin sample would count as many.
	seenRepeats int
	// hotKey says that one much-read key had a stampede by itself, which any number of quiet ones should not hide.
	hotKey bool
}

func (g *group) evidence() (e evidence) {
	for _, k := range g.keys {
		s := k.story
		if s.use > filled {
			continue
		}
		e.misses += k.weight * float64(s.misses)
		e.fills += k.weight * float64(s.fills)
		e.adds += k.weight * float64(s.adds)
		e.released += k.weight * float64(s.released)
		e.repeats += k.repeats()
		e.seenRepeats += s.repeats
		e.hotKey = e.hotKey || s.repeats >= leastRepeats && k.hits > k.misses
	}
	return e
}

func (g *group) whyNoStampede() string {
	e, quick := g.evidence(), g.fillTime(0.5) < quickFill
	switch firstFills := e.fills - e.repeats; {
	case e.fills == 0:
		return "no SET was seen to follow a miss"
	case e.misses > e.fills*missesPerFill:
		return "most of its misses get no SET, as when a ban is checked or a result is polled for"
	case 2*e.released > firstFills:
		return "its keys are deleted soon after they are set, as locks are"
	case 2*e.adds > e.fills && (quick || g.misses > g.hits*missesPerHit):
		return "its keys are taken with SET NX at once after a miss, or seldom read after it, as locks are"
	case e.seenRepeats >= leastRepeats && e.repeats*fillsPerRepeat >= e.fills, e.hotKey && !quick:
		return ""
	}
	return "no stampede was seen: few of its computations were repeated, or none"
}
