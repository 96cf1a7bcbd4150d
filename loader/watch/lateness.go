package watch

import (
	"slices"
	"time"
)

// How late each loader's changes are, whichever node follows them.

// noteCurrent takes what the candidates said in an election that began at asked.
func (f *follower) noteCurrent(asked time.Time) {
	for _, n := range f.ranking {
		for _, t := range f.plan.targets {
			current := asked.Add(-n.State.Behind)
			if n.State.follows([]targetID{t.id}) && !slices.Contains(n.State.Unheard, t.id) && current.After(t.current) {
				t.current = current
			}
		}
	}
}

// late names the targets that are past watch_max_lag.
func (f *follower) late() (names []string) {
	for _, t := range f.plan.targets {
		if time.Since(t.current) > f.maxLag {
			names = append(names, t.name)
		}
	}
	return names
}

func (f *follower) logLateness() {
	late := f.late()
	switch {
	case late != nil && !f.loggedLate:
		f.log.Warn("changes are later than watch_max_lag, so older values are reloaded as they are read", "loaders", late)
	case late == nil && f.loggedLate:
		f.log.Info("changes are within watch_max_lag again")
	}
	f.loggedLate = late != nil
}
