package upstream

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// distantRoundTrip is the least round trip at which a master counts as distant.
	distantRoundTrip = 5 * time.Millisecond
	// A verdict takes at least fewestRoundTrips heartbeats, and at most the last mostRoundTrips.
	fewestRoundTrips, mostRoundTrips = 5, 32
)

// distance judges by the least of the recent round trips, since a busy machine only ever adds to them.
type distance struct {
	far atomic.Bool

	mu     sync.Mutex
	recent []time.Duration
}

// add takes a heartbeat's round trip, and reports that the verdict waits for more.
func (d *distance) add(roundTrip time.Duration) (undecided bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.recent = append(d.recent[max(0, len(d.recent)+1-mostRoundTrips):], roundTrip)
	allSlow, enough := slices.Min(d.recent) >= distantRoundTrip, len(d.recent) >= fewestRoundTrips
	d.far.Store(allSlow && enough)
	return allSlow && !enough
}

// Distant reports that every recent heartbeat to the master has taken 5 ms or more.
func (l *Link) Distant() bool { return l.distance.far.Load() }
