// Package ring passes items from many goroutines to one, with no lock and no allocation. It drops what it has no room for.
package ring

import (
	"sync/atomic"

	"tiercache/internal/change"
)

// wakesPerLap is how often Filling is poked while the ring goes round once.
const wakesPerLap = 8

// Ring is a bounded queue.
type Ring[T any] struct {
	// Filling tells the receiver that it is time to Drain.
	Filling chan struct{}
	slots   []slot[T]
	head    atomic.Uint64
	tail    uint64
}

// A slot is free for the item whose number is its turn, and holds that item once the turn is one more.
type slot[T any] struct {
	turn atomic.Uint64
	item T
}

// New makes a ring of size items, which is at least wakesPerLap.
func New[T any](size int) *Ring[T] {
	r := &Ring[T]{Filling: make(chan struct{}, 1), slots: make([]slot[T], size)}
	for i := range r.slots {
		r.slots[i].turn.Store(uint64(i))
	}
	return r
}

// Put never waits.
func (r *Ring[T]) Put(item T) {
	for size := uint64(len(r.slots)); ; {
		at := r.head.Load()
		switch s := &r.slots[at%size]; {
		case s.turn.Load() < at: // full
			return
		case r.head.CompareAndSwap(at, at+1):
			s.item = item
			if s.turn.Store(at + 1); (at+1)%(size/wakesPerLap) == 0 {
				change.Poke(r.Filling)
			}
			return
		}
	}
}

// Drain gives take the items in order, and at most one lap of them. Calls must not overlap.
func (r *Ring[T]) Drain(take func(T)) {
	size := uint64(len(r.slots))
	for range size {
		s := &r.slots[r.tail%size]
		if s.turn.Load() != r.tail+1 {
			return
		}
		item := s.item
		s.item = *new(T)
		s.turn.Store(r.tail + size)
		r.tail++
		take(item)
	}
}
