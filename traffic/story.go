package traffic

import "time"

const (
	// longestFill is how long after a miss a SET may be its fill.
	longestFill = time.Minute
	// lateMiss is how long after a fill a miss may be noted that Redis gave before it.
	lateMiss = 100 * time.Millisecond
	// longestHold is how soon after its SET a key's delete looks like the release of a lock.
	longestHold = 5 * time.Second
	// A key may have one SET that no miss explains for so many fills, since a miss can go unrecorded.
	fillsPerStray = 10
)

// A use is how a key is written. Those after warmed are of sessions, locks, throttles and counters.
type use uint8

const (
	unwritten use = iota
	filled
	warmed // set once, with no miss
	prolonged
	overwritten
	locked
	scripted
	edited
	uses // how many there are
)

// story is what a key's history comes to.
type story struct {
	use use
	// fills are the SETs that answered a miss. Of those, adds had NX, and repeats were not the first since the key went.
	misses, fills, adds, repeats int
	// released counts the first fills that were deleted within longestHold.
	released int
	// took has the time from each absence's first miss to its first fill.
	took []time.Duration
}

// absence is the time from a key's miss until it is gone again.
type absence struct {
	began, lastMiss, filledAt time.Duration
	isFilled, deleted         bool
	// open is its misses that no SET has answered, and earlier those of the absences before it.
	open, earlier int
}

func (a *absence) endedBy(miss time.Duration) bool {
	return a.deleted || a.isFilled && miss-a.filledAt > lateMiss || miss-a.lastMiss > longestFill
}

// tell reads a key's runs, which are in order. So many of its SETs need no miss.
func tell(runs []run, excused int) (s story) {
	var a *absence
	var early, strays [acts]int // SETs with no miss to answer: before the first miss, and after it
	for _, r := range runs {
		n := int(r.count)
		if a != nil && r.at-a.lastMiss > longestFill {
			a.open, a.earlier = 0, 0
		}
		switch r.act {
		case Miss:
			if a == nil {
				a = &absence{began: r.at}
			} else if a.endedBy(r.at) {
				a = &absence{began: r.at, earlier: a.open}
			}
			a.open, a.lastMiss, s.misses = a.open+n, r.at, s.misses+n
		case Set, Add:
			if a == nil {
				early[r.act] += n
			} else {
				strays[r.act] += s.fill(a, r)
			}
		case Delete:
			if a == nil || a.deleted {
				continue
			}
			if a.deleted = true; a.isFilled && r.at-a.filledAt < longestHold {
				s.released++
			}
		case Edit:
			s.use = max(s.use, edited)
		case Expire:
			s.use = max(s.use, prolonged)
		case Script:
			s.use = max(s.use, scripted)
		}
	}
	sets, adds := strays[Set], strays[Add]
	if s.fills == 0 { // otherwise the early ones may have had misses from before the history
		sets, adds = sets+early[Set], adds+early[Add]
	}
	s.use = max(s.use, useOf(s.fills, sets, adds, excused))
	return s
}

// fill has a run of SETs answer what misses it can, and returns how many are left.
func (s *story) fill(a *absence, r run) (strays int) {
	own := min(int(r.count), a.open)
	late := min(int(r.count)-own, a.earlier)
	a.open, a.earlier = a.open-own, a.earlier-late
	if s.fills, s.repeats = s.fills+own+late, s.repeats+own+late; r.act == Add {
		s.adds += own + late
	}
	if own > 0 && !a.isFilled {
		a.isFilled, a.filledAt = true, r.at
		s.repeats, s.took = s.repeats-1, append(s.took, r.at-a.began)
	}
	return int(r.count) - own - late
}

// useOf is given the SETs and the SET NXs that answered no miss.
func useOf(fills, sets, adds, excused int) use {
	switch strays := sets + adds - excused; {
	case strays*fillsPerStray <= fills && fills > 0:
		return filled
	case strays <= 0:
		return unwritten
	case adds > sets:
		return locked
	case fills+sets+adds > 1:
		return overwritten
	}
	return warmed
}
