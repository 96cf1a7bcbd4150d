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
	lostAt     atomicTime // when this node last found it down

	forever atomic.Bool // see Forever

	id    SourceID
	cache *Cache

	mu      sync.Mutex
	downAt  Time // 0 while it is up; before lostAt if another node's copy was of an outage that began earlier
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
		s.lostAt.store(now)
	}
	s.countStaleness()
}

func (s *Source) countStaleness() {
	if !s.retired {
		s.staleUntil.store(s.downAt.Add(s.cache.staleIfError))
	}
}

// Backdate has stale_if_error count from an earlier start of the link's present outage, if it has one.
func (c *Cache) Backdate(id SourceID, began Time) {
	s := &c.sources[id]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.downAt != 0 && began != 0 && began < s.downAt {
		s.downAt = began
		s.countStaleness()
	}
}

// DownFor is how long the link's outage has lasted, as stale_if_error counts it, or 0.
func (c *Cache) DownFor(id SourceID, now Time) time.Duration { return c.sources[id].downFor(now) }

// Vouches reports that a copy which the link confirmed now would be fresh.
func (c *Cache) Vouches(id SourceID) bool { return Now() < c.sources[id].freshUntil.load() }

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
// Of a borrowed copy's key there may never have been any.
func (c *Cache) MissedChanges(e *Entry) bool {
	s := &c.sources[e.Source]
	s.mu.Lock()
	defer s.mu.Unlock()
	return e.Born < s.heardSince.load() || s.retired && e.Born < c.resumed.load() ||
		e.Is(Borrowed) && (s.downAt == 0 || e.Born < s.lostAt.load())
}

// Heard reports that Redis has told of every change to the copy's key, up to a moment ago.
func (c *Cache) Heard(e *Entry) bool {
	return c.Vouches(e.Source) && !c.MissedChanges(e)
}

// Unbroken reports that the copy's link has heard of every change since it confirmed the copy.
func (c *Cache) Unbroken(e *Entry) bool {
	now := Now()
	return now < e.Expires && c.sources[e.Source].vouches(e, now)
}
