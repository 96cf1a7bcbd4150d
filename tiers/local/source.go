package local

import (
	"sync"
	"time"
)

// SourceID names a Source in an Entry, which can hold no pointer.
type SourceID uint16

const (
	maxSources = 4096
	maxTerms   = 64 // copies from a connection older than this many are no longer served stale
)

// Source is one tracked link, as its copies see it. Changing it changes the
// state of all of them at once.
type Source struct {
	since      atomicTime // when the current connection began
	freshUntil atomicTime // when its last answered heartbeat runs out
	staleUntil atomicTime // while it is down, when its plain copies run out; otherwise 0

	id    SourceID
	cache *Cache

	mu        sync.Mutex
	downAt    Time // 0 while it is up
	past      []term
	forgotten Time // the end of the newest term that past has no room for
	retired   bool
}

// term is a connection that has been replaced.
type term struct{ lostAt, replacedAt Time }

// NewSource makes the Source for a new link.
// Links past the limit share one that never vouches for a copy.
func (c *Cache) NewSource() *Source {
	for range maxSources {
		id := 1 + c.nextSource.Add(1)%(maxSources-1)
		s := &c.sources[id]
		s.mu.Lock()
		free := s.cache == nil || s.retired
		if free {
			s.id, s.cache, s.retired = SourceID(id), c, false
		}
		s.mu.Unlock()
		if free {
			return s
		}
	}
	return &c.sources[0]
}

// ID goes into the Facts of the link's copies.
func (s *Source) ID() SourceID { return s.id }

// Connected starts a new term. No older copy can be fresh again.
func (s *Source) Connected(now Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.past) == maxTerms {
		s.forgotten, s.past = s.past[0].replacedAt, s.past[1:]
	}
	s.past = append(s.past, term{s.downAt, now})
	s.since.store(now)
	if s.downAt != 0 {
		s.downAt = now
	}
}

// Up ends an outage, and keeps the term's copies fresh until the given time.
func (s *Source) Up(freshUntil Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.retired {
		s.downAt = 0
		s.staleUntil.store(0)
		s.freshUntil.store(freshUntil)
	}
}

// Down makes the copies stale, and starts the count of stale_if_error.
func (s *Source) Down(now Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freshUntil.store(0)
	if s.downAt == 0 {
		s.downAt = now
	}
	if !s.retired {
		s.staleUntil.store(s.downAt.Add(s.cache.staleIfError))
	}
}

// Retire ends a link for good. Its keys have another master, which may well be up.
func (s *Source) Retire(now Time) {
	s.Down(now)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired = true
	s.staleUntil.store(0)
}

// Forever makes this the source of a node with no upstream, whose copies are the truth.
func (s *Source) Forever() { s.staleUntil.store(Never) }

func (s *Source) vouches(e *Entry, now Time) bool {
	// The order matters: a new term sets since before it sets freshUntil.
	return now < s.freshUntil.load() && e.Born >= s.since.load() && !e.Unconfirmed
}

// lostFor is how long ago the connection that confirmed a copy was lost.
func (s *Source) lostFor(born, now Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if born < s.forgotten {
		return Never.Sub(0)
	}
	for _, t := range s.past {
		if born < t.replacedAt {
			return now.Sub(t.lostAt)
		}
	}
	if s.downAt == 0 {
		return 0
	}
	return max(now.Sub(s.downAt), 0)
}

// Unbroken reports that the copy's link has heard of every change since it confirmed the copy.
func (c *Cache) Unbroken(e *Entry) bool {
	now := Now()
	return now < e.Expires && c.sources[e.Source].vouches(e, now)
}
