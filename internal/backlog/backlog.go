// Package backlog holds deletes that some place has yet to take: Redis, or another region.
//
// Each has a serial number, so that the acknowledgement of one delete of a key never stands for a later one.
package backlog

import (
	"iter"
	"maps"
	"time"
)

const (
	// Most is how many deletes may wait for one place. Past it, a purge of their loader stands for them.
	Most = 100_000
	// AtOnce is how many are sent together.
	AtOnce = 1000
)

// Entry stands for every delete of one key that is waiting.
type Entry struct {
	Serial uint64    // of the latest
	Since  time.Time // of the earliest
}

// Set is the keys that are waiting. Its zero value is empty, and its owner locks it.
type Set[K comparable] struct {
	entries map[K]Entry
	serial  uint64
	oldest  time.Time // zero if it is not known
}

// Add notes a delete that was made at since, under the next serial number.
func (s *Set[K]) Add(key K, since time.Time) Entry { return s.Put(key, Entry{s.serial + 1, since}) }

// Put notes a delete that has its number from another node. They may come in any order.
func (s *Set[K]) Put(key K, e Entry) Entry {
	if s.entries == nil {
		s.entries = make(map[K]Entry)
	}
	if old, ok := s.entries[key]; ok {
		if e.Serial = max(e.Serial, old.Serial); old.Since.Before(e.Since) {
			e.Since = old.Since
		}
	}
	if s.entries[key], s.serial = e, max(s.serial, e.Serial); e.Since.Before(s.oldest) {
		s.oldest = e.Since
	}
	return e
}

// Remove forgets the deletes of key up to serial, and reports whether that was its last.
func (s *Set[K]) Remove(key K, serial uint64) (gone bool) {
	e, ok := s.entries[key]
	if !ok {
		return false
	}
	if s.oldest = (time.Time{}); e.Serial > serial { // or a key that is deleted all the time would seem ever later
		s.entries[key] = Entry{e.Serial, time.Now()}
		return false
	}
	if delete(s.entries, key); len(s.entries) == 0 {
		s.entries = nil // a map never shrinks
	}
	return true
}

// Clear forgets every key. The serial numbers go on.
func (s *Set[K]) Clear() { *s = Set[K]{serial: s.serial} }

// Get reports whether the key is waiting.
func (s *Set[K]) Get(key K) (Entry, bool) {
	e, ok := s.entries[key]
	return e, ok
}

// Len counts the keys.
func (s *Set[K]) Len() int { return len(s.entries) }

// Serial is the highest number so far.
func (s *Set[K]) Serial() uint64 { return s.serial }

// All starts at random. Keys may be removed on the way.
func (s *Set[K]) All() iter.Seq2[K, Entry] { return maps.All(s.entries) }

// Keys is All without the entries.
func (s *Set[K]) Keys() iter.Seq[K] { return maps.Keys(s.entries) }

// Age is how long the oldest has waited. It looks through the keys only if one has been removed since it last did.
func (s *Set[K]) Age(now time.Time) time.Duration {
	if len(s.entries) == 0 {
		return 0
	}
	if s.oldest.IsZero() {
		s.oldest = now
		for _, e := range s.entries {
			if e.Since.Before(s.oldest) {
				s.oldest = e.Since
			}
		}
	}
	return now.Sub(s.oldest)
}
