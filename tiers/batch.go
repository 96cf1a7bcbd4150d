package tiers

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/tiers/upstream"
)

// How keys come to be loaded together, without waiting for each other.

// loadQueue is the flights that have come to their load since a client or a connection last had nothing more to add.
type loadQueue struct {
	waiting    atomic.Bool
	mu         sync.Mutex
	flights    []*flight
	headStarts []*claim
}

// queueLoad must be followed by startLoads.
func (t *Tiers) queueLoad(f *flight) {
	q := &t.loadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flights = append(q.flights, f)
	q.waiting.Store(true)
}

// queueHeadStart must too.
func (t *Tiers) queueHeadStart(c *claim) {
	q := &t.loadQueue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.headStarts = append(q.headStarts, c)
	q.waiting.Store(true)
}

func (t *Tiers) startLoads() {
	q := &t.loadQueue
	if !q.waiting.Load() {
		return
	}
	q.mu.Lock()
	flights, headStarts := q.flights, q.headStarts
	q.flights, q.headStarts = nil, nil
	q.waiting.Store(false)
	q.mu.Unlock()
	if len(headStarts) > 0 {
		t.askOwners(headStarts)
	}
	for link, batch := range groupBy(flights, func(f *flight) *upstream.Link { return f.link }) {
		go t.loadFlights(link, batch)
	}
}

func groupBy[T any, K comparable](items []T, keyOf func(T) K) map[K][]T {
	groups := make(map[K][]T)
	for _, item := range items {
		key := keyOf(item)
		groups[key] = append(groups[key], item)
	}
	return groups
}

// inGroups yields the next n items of ready. Those that come within grace of a group's first are in it,
// so the keys of one SQL round trip stay together, and a slow key holds up no other.
func inGroups[T any](ready <-chan T, n int, grace time.Duration) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for n > 0 {
			group := append(make([]T, 0, n), <-ready)
			var late <-chan time.Time
			if n > 1 {
				late = time.After(grace)
			}
			for open := true; len(group) < n && (open || len(ready) > 0); {
				select {
				case item := <-ready:
					group = append(group, item)
				case <-late:
					open = false
				}
			}
			if n -= len(group); !yield(group) {
				return
			}
		}
	}
}

// largeApart takes a step for the small rows together, and for each large one on a goroutine of its own.
func largeApart[T any](rows []T, body func(T) []byte, step func([]T)) {
	var small []T
	for _, row := range rows {
		if len(body(row)) < upstream.LargeRequest {
			small = append(small, row)
		} else {
			go step([]T{row})
		}
	}
	if len(small) > 0 {
		step(small)
	}
}

// The graces: between the steps on one node, and before an owner replies with only some of a batch.
const (
	stepGrace  = time.Millisecond
	replyGrace = 20 * time.Millisecond
)
