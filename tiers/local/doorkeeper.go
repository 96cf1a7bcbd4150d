package local

import "sync/atomic"

// Storing a copy costs more than forwarding its read, and a full cache soon
// evicts a key that is read only once. So while values are being evicted, a key
// gets a copy from its second read on. This is TinyLFU's doorkeeper.

const (
	leastDoorCells = 1 << 10
	mostDoorCells  = 1 << 22
)

// doorkeeper remembers part of the hash of keys that missed lately.
type doorkeeper []atomic.Uint32

// watchEvictions runs once a second, with whether values were evicted in it.
func (c *Cache) watchEvictions(evicting bool) {
	switch door := c.door.Load(); {
	case !evicting:
		c.door.Store(nil)
	case door == nil:
		fresh := make(doorkeeper, min(max(c.mostCells/2, leastDoorCells), mostDoorCells))
		c.door.Store(&fresh)
	}
}

// WorthACopy says whether a key for which Hit has just found no copy at all should get one.
func (r *Reader) WorthACopy(hash uint64) bool {
	door := r.cache.door.Load()
	switch {
	case r.missed != hash:
		return true
	case r.cache.churn.pauses(hash, r.now):
		return false
	case door == nil:
		return true
	}
	mark := uint32(hash >> 32)
	return (*door)[hash&uint64(len(*door)-1)].Swap(mark) == mark
}
