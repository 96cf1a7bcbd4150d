package admin

import (
	"slices"
	"sync"
	"time"

	"tiercache/tiers/local"
)

const (
	sampleInterval = time.Second
	// rateSamples makes rates span two to three seconds: steady enough to read, and quick to follow an incident.
	rateSamples = 3
	chartPoints = 120
	// usualSamples is about how many the usual rate of loads is the mean of.
	usualSamples = 300
)

// history is the node's recent past. It is kept whether or not anyone looks,
// because the first look usually comes after the trouble began.
type history struct {
	mu      sync.Mutex
	recent  []*snapshot // oldest first
	points  []point
	seconds int             // since the start, up to usualSamples
	loaders map[string]past // by loader
}

// past is what is remembered of a loader.
type past struct {
	usualFound float64   // rows a second
	wrongUntil time.Time // see wrongMemory
}

func (h *history) add(now *snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.recent) > 0 {
		last := span{h.recent[len(h.recent)-1], now}
		h.points = appendBounded(h.points, last.point(), chartPoints)
		h.seconds = min(h.seconds+1, usualSamples)
		loaders := make(map[string]past, len(now.loaders))
		for _, l := range now.loaders {
			name := l.conf.Name
			p := h.loaders[name]
			if second := last.loader(l); !second.justWarmed {
				p.usualFound += (second.Found - p.usualFound) / float64(h.seconds)
			}
			if now.Audits[name].Wrong > last.from.Audits[name].Wrong {
				p.wrongUntil = now.at.Add(wrongMemory)
			}
			loaders[name] = p
		}
		h.loaders = loaders
	}
	h.recent = appendBounded(h.recent, now, rateSamples)
}

func appendBounded[T any](items []T, item T, most int) []T {
	return append(slices.Delete(items, 0, max(0, len(items)+1-most)), item)
}

// status compares a new snapshot with the past. It also returns the rate of all
// reads over the same time as a hot key's, so that the two can be compared.
func (h *history) status(take func() *snapshot) (st *status, reads float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := take() // under the lock, or a newer sample could come between
	st = span{h.recent[0], now}.status()
	st.History, st.justStarted = slices.Clone(h.points), h.seconds < rateSamples
	for i := range st.Loaders {
		l := &st.Loaders[i]
		p := h.loaders[l.Name]
		if l.UsualFound = p.usualFound; l.Audit != nil {
			l.Audit.latelyWrong = now.at.Before(p.wrongUntil)
		}
	}
	return st, h.readsInHotWindow(now) / local.HotWindow.Seconds()
}

func (h *history) readsInHotWindow(now *snapshot) float64 {
	latest := h.recent[len(h.recent)-1]
	reads, left := float64(growth(latest.reads(), now.reads())), local.HotWindow-now.at.Sub(latest.at)
	for _, p := range slices.Backward(h.points) {
		reads += p.Answers.total() * max(0, min(left, sampleInterval)).Seconds()
		left -= sampleInterval
	}
	return reads
}
