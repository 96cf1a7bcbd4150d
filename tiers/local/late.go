package local

import (
	"sync/atomic"
	"time"
)

// Watch is how far a loader's changes have been followed. The zero value is for a loader that is not watched.
type Watch struct {
	Current Time
	MaxLag  time.Duration
}

// lateness says from when each loader's copies are served only if they are young. It
// holds deadlines, not flags, so that a node which hears nothing more is late on time.
type lateness struct {
	watches   atomic.Pointer[[]Watch] // by the loader's number
	firstLate atomicTime
}

// SetWatches takes one for each loader's number.
func (l *lateness) SetWatches(watches []Watch) {
	first := Never
	for _, w := range watches {
		if w.MaxLag > 0 {
			first = min(first, w.Current.Add(w.MaxLag))
		}
	}
	l.watches.Store(&watches)
	l.firstLate.store(first)
}

// WatchOf is what SetWatches was given for a loader.
func (l *lateness) WatchOf(loader uint16) Watch {
	if watches := *l.watches.Load(); int(loader) < len(watches) {
		return watches[loader]
	}
	return Watch{}
}

// MaxAgeOf is the age past which a loader's values are to be checked, or 0 unless its changes are late.
func (l *lateness) MaxAgeOf(loader uint16, now Time) time.Duration {
	if w := l.WatchOf(loader); now >= w.Current.Add(w.MaxLag) {
		return w.MaxLag
	}
	return 0
}

// Overdue reports a copy that is not known to be within that age.
func (l *lateness) Overdue(e *Entry, now Time) bool {
	maxAge := l.MaxAgeOf(e.Loader, now)
	return maxAge > 0 && (!e.Is(Checked) || now >= e.Born.Add(maxAge))
}
