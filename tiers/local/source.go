package local

import (
	"sync"
	"sync/atomic"
	"time"
)

// SourceID names a Source in an Entry, which can hold no pointer.
type SourceID uint16

const maxSources = 4096

// Source is one link to Redis, as its copies see it. Changing it changes the
// state of all of them at once.
type Source struct {
	since      atomicTime // no older copy is fresh
	heardSince atomicTime // an older copy has missed the changes of some time in which Redis was up
	freshUntil atomicTime // when its last answered heartbeat runs out
	staleUntil atomicTime // while it is down, when its plain copies run out; otherwise 0

	forever atomic.Bool // see Forever

	id    SourceID
	cache *Cache

	mu      sync.Mutex
	downAt  Time // 0 while it is up
	retired bool
}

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

// Reconfirm keeps every older copy from being fresh again. It may still be served in an outage.
func (s *Source) Reconfirm(since Time) { s.since.raise(since) }

// Resume says that Redis is up, and that the changes before the given time went unheard.
// An older copy may have been replaced long ago, so no later outage brings it back.
func (s *Source) Resume(since Time) {
	s.Reconfirm(since)
	s.heardSince.raise(since)
	s.cache.resumed.raise(since)
}

// Up ends an outage.
func (s *Source) Up() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.retired {
		s.downAt = 0
		s.staleUntil.store(0)
	}
}

// Vouch keeps the copies fresh until the given time, unless the link is down.
func (s *Source) Vouch(until Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.retired && s.downAt == 0 {
		s.freshUntil.store(until)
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
func (s *Source) Forever() {
	s.forever.Store(true)
	s.staleUntil.store(Never)
}

func (s *Source) vouches(e *Entry, now Time) bool {
	// The order matters: a new connection sets since before it sets freshUntil.
	return now < s.freshUntil.load() && e.Born >= s.since.load() && !e.Unconfirmed
}

func (s *Source) downFor(now Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.downAt == 0 {
		return 0
	}
	return max(now.Sub(s.downAt), 0)
}

// MissedChanges reports that Redis has been reached again since the reports on the copy's key were broken off.
func (c *Cache) MissedChanges(e *Entry) bool {
	s := &c.sources[e.Source]
	s.mu.Lock()
	defer s.mu.Unlock()
	return e.Born < s.heardSince.load() || s.retired && e.Born < c.resumed.load()
}

// Heard reports that Redis has told of every change to the copy's key, up to a moment ago.
func (c *Cache) Heard(e *Entry) bool {
	return Now() < c.sources[e.Source].freshUntil.load() && !c.MissedChanges(e)
}

// Unbroken reports that the copy's link has heard of every change since it confirmed the copy.
func (c *Cache) Unbroken(e *Entry) bool {
	now := Now()
	return now < e.Expires && c.sources[e.Source].vouches(e, now)
}
