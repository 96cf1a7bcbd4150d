package admin

import (
	"slices"
	"sync"
	"time"
)

const (
	sampleInterval = time.Second
	// rateSamples makes rates span two to three seconds: steady enough to read, and quick to follow an incident.
	rateSamples = 3
	chartPoints = 120
	// usualWeight is a second's part in the usual rate of loads, which thus spans about five minutes.
	usualWeight = 1.0 / 300
	// hotDecay is what L1 leaves of a hot key's count after a second.
	hotDecay = 0.9
)

// history is the node's recent past. It is kept whether or not anyone looks,
// because the first look usually comes after the trouble began.
type history struct {
	mu     sync.Mutex
	recent []*snapshot // oldest first
	points []point
	usual  map[string]float64 // by loader, rows found a second
	reads  float64            // all reads, decayed as the hot keys' counts are
}

func (h *history) add(now *snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) > 0 {
		last := span{h.recent[len(h.recent)-1], now}
		h.points = appendBounded(h.points, last.point(), chartPoints)
		h.reads = (h.reads + float64(growth(last.from.reads(), now.reads()))) * hotDecay
		usual := make(map[string]float64, len(now.loaders))
		for _, l := range now.loaders {
			rate := h.usual[l.conf.Name]
			if second := last.loader(l); !second.justWarmed {
				rate += (second.Found - rate) * usualWeight
			}
			usual[l.conf.Name] = rate
		}
		h.usual = usual
	}
	h.recent = appendBounded(h.recent, now, rateSamples)
}

func appendBounded[T any](items []T, item T, most int) []T {
	return append(slices.Delete(items, 0, max(0, len(items)+1-most)), item)
}

// status compares a new snapshot with the past. It also returns the rate of all
// reads, estimated as L1 estimates a hot key's, so that the two can be compared.
func (h *history) status(take func() *snapshot) (st *status, reads float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := take() // under the lock, or a newer sample could come between
	st = span{h.recent[0], now}.status()
	st.History = slices.Clone(h.points)
	for i := range st.Loaders {
		st.Loaders[i].UsualFound = h.usual[st.Loaders[i].Name]
	}
	return st, (h.reads + float64(growth(h.recent[len(h.recent)-1].reads(), now.reads()))) * (1 - hotDecay)
}
