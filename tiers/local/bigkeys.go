package local

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"tiercache/tiers/value"
)

const (
	// LeastPassed is the size of a reply from which Passed is worth a call.
	LeastPassed = 4 << 10
	mostPassed  = 64
	// passedMemory ends the size of a key that has shrunk, or has gone with no word to this node.
	passedMemory = 5 * time.Minute
)

// passedReplies has the largest replies that came from Redis, since their keys may have no copy to measure.
type passedReplies struct {
	mu    sync.Mutex
	byKey map[Key]passedReply
}

type passedReply struct {
	bytes int
	until Time
}

// Passed notes the bytes of data in a reply about the key. It never waits, and may miss one.
func (c *Cache) Passed(key Key, bytes int) {
	p := &c.passed
	if !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	now := Now()
	key = key.clipped()
	switch old, known := p.byKey[key]; {
	case known && bytes < old.bytes && now < old.until:
	case known || p.makeRoom(bytes, now):
		p.byKey[key.Clone()] = passedReply{bytes, now.Add(passedMemory)}
	}
}

// makeRoom reports false if there are enough larger ones.
func (p *passedReplies) makeRoom(bytes int, now Time) bool {
	if len(p.byKey) < mostPassed {
		return true
	}
	var smallest Key
	for key, reply := range p.byKey {
		if now >= reply.until {
			smallest = key
			break
		} else if reply.bytes < bytes {
			smallest, bytes = key, reply.bytes
		}
	}
	delete(p.byKey, smallest)
	return smallest != ""
}

// Deleted forgets the replies about a key that a client has deleted. It never waits either.
func (c *Cache) Deleted(db int, name string) {
	if p := &c.passed; p.mu.TryLock() {
		if len(p.byKey) > 0 {
			delete(p.byKey, KeyOf(db, name).clipped())
		}
		p.mu.Unlock()
	}
}

func (p *passedReplies) sizes(now Time) map[Key]passedReply {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byKey, func(_ Key, reply passedReply) bool { return now >= reply.until })
	return maps.Clone(p.byKey)
}

// BigKey is a key and the bytes of its data, without the protocol's framing.
type BigKey struct {
	Key   Key
	Bytes int
	// AtLeast says that the node does not hold the value, so Bytes is that of the largest reply about it.
	AtLeast bool
}

// SizeOf measures a key. Bytes is 0 and AtLeast is set if nothing is known.
func (c *Cache) SizeOf(key Key) BigKey {
	passed := c.passed.sizes(Now())[key.clipped()].bytes
	if e := c.Peek(key); e != nil {
		return e.measure(passed)
	}
	return BigKey{key, passed, true}
}

// measure is given the size of the largest reply that has passed. Its Key aliases the entry.
func (e *Entry) measure(passed int) BigKey {
	switch {
	case e.Kind == value.Absent:
		return BigKey{Key: e.Key()}
	case e.Kind.OnlyTTL():
		return BigKey{e.Key(), max(passed, e.Replies().Largest()), true}
	}
	return BigKey{e.Key(), value.Size(e.Kind, e.Body()), false}
}

// Biggest returns up to n keys, the biggest first. It walks the whole cache.
func (c *Cache) Biggest(n int) []BigKey {
	keys := make([]BigKey, 0, n+1)
	least := 0 // that a key must exceed
	add := func(big BigKey) {
		if big.Bytes <= least {
			return
		}
		at, _ := slices.BinarySearchFunc(keys, big.Bytes, func(k BigKey, size int) int { return cmp.Compare(size-1, k.Bytes) })
		big.Key = big.Key.Clone()
		if keys = slices.Insert(keys, at, big); len(keys) > n {
			keys, least = keys[:n], keys[max(n-1, 0)].Bytes
		}
	}
	passed := c.passed.sizes(Now())
	for key, reply := range passed {
		if e := c.Peek(key); e != nil {
			add(e.measure(reply.bytes))
		} else {
			add(BigKey{key, reply.bytes, true})
		}
	}
	for e := range c.Values() {
		if int(e.size()) > least && passed[e.Key()].bytes == 0 { // its data is less than its size
			add(e.measure(0))
		}
	}
	return keys
}
