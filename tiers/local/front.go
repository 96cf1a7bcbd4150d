package local

import (
	"runtime"
	"sync/atomic"
)

const (
	firstSlots    = 1 << 12
	slotsPerEntry = 4   // the table grows towards this many,
	bytesPerSlot  = 256 // as far as one for this much of l1.memory
	maxSlots      = 1 << 24
)

// table is the flat table in front of otter. A key is in the slot at its hash,
// in the one next to it, or in neither: otter has every entry, so this may lose any.
type table []atomic.Pointer[Entry]

func newTable(slots int) *table {
	t := make(table, slots)
	return &t
}

func (t table) slots(hash uint64) (first, second *atomic.Pointer[Entry]) {
	i := hash & uint64(len(t)-1)
	return &t[i], &t[i^1]
}

// link puts an entry into the front table.
func (c *Cache) link(e *Entry, hash uint64) {
	slot, second := c.front.Load().slots(hash)
	if slot.Load() == e || second.Load() == e {
		return
	}
	if slot.Load() != nil && (second.Load() == nil || hash>>63 == 1) {
		slot = second
	}
	slot.Store(e)
	if e.quickUntil.load() == 0 { // unlink may have come and gone
		slot.CompareAndSwap(e, nil)
	}
}

// unlink ends an entry's life in the front table, as otter lets go of it.
func (c *Cache) unlink(e *Entry, hash uint64) {
	e.quickUntil.store(0)
	first, second := c.front.Load().slots(hash)
	if first.Load() == e {
		first.CompareAndSwap(e, nil)
	}
	if second.Load() == e {
		second.CompareAndSwap(e, nil)
	}
}

func (c *Cache) crowded() bool {
	slots := len(*c.front.Load())
	return slots < c.mostSlots && (c.values.EstimatedSize()+c.absent.EstimatedSize())*slotsPerEntry > slots
}

// growFront doubles a crowded table. One that is no larger than it must be stays
// in the CPU's caches, and is quick to collect.
func (c *Cache) growFront() {
	for c.crowded() {
		old := *c.front.Swap(newTable(2 * len(*c.front.Load())))
		for i := range old {
			if e := old[i].Swap(nil); e != nil { // an idle Reader keeps the old table, but must keep no entry
				c.link(e, c.Hash(e.Key()))
			}
			if i%4096 == 0 {
				runtime.Gosched() // hits come first, and meanwhile find their entries in otter
			}
		}
	}
}
