// Package change lets goroutines wait for news of some state, without polling it.
package change

import (
	"context"
	"sync"
	"time"
)

// Signal wakes everyone who waits on it. Its zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next is closed at the next Notify. Take it before looking at the state, or that news may be missed.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Notify follows a change to the state. It never blocks.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Await returns true once reached does, and false if ctx ends first.
func (s *Signal) Await(ctx context.Context, reached func() bool) bool {
	for next := s.Next(); !reached(); next = s.Next() {
		select {
		case <-next:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// Poke wakes the one goroutine that waits, or next waits, on a channel of capacity one. It never blocks.
func Poke(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Pause waits for d, or less if there is news, which may be nil. It reports false if ctx has ended.
func Pause(ctx context.Context, d time.Duration, news <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-news:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
