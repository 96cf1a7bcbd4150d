package local

import (
	"runtime"
	"sync/atomic"
)

const (
	firstCells    = 1 << 12
	cellsPerEntry = 4   // the table grows towards this many,
	bytesPerCell  = 256 // as far as one for this much of l1.memory
	maxCells      = 1 << 24
)

// table is the flat table in front of otter. A key is in the cell at its hash,
// in the one next to it, or in neither: otter has every entry, so this may lose any.
type table []atomic.Pointer[Entry]

func newTable(cells int) *table {
	t := make(table, cells)
	return &t
}

func (t table) cells(hash uint64) (first, second *atomic.Pointer[Entry]) {
	i := hash & uint64(len(t)-1)
	return &t[i], &t[i^1]
}

// addToFront puts an entry into the front table.
func (c *Cache) addToFront(e *Entry, hash uint64) {
	cell, second := c.front.Load().cells(hash)
	if cell.Load() == e || second.Load() == e {
		return
	}
	if cell.Load() != nil && (second.Load() == nil || hash>>63 == 1) {
		cell = second
	}
	cell.Store(e)
	if e.quickUntil.load() == 0 { // removeFromFront may have come and gone
		cell.CompareAndSwap(e, nil)
	}
}

// removeFromFront ends an entry's life in the front table, as otter lets go of it.
func (c *Cache) removeFromFront(e *Entry, hash uint64) {
	e.quickUntil.store(0)
	first, second := c.front.Load().cells(hash)
	if first.Load() == e {
		first.CompareAndSwap(e, nil)
	}
	if second.Load() == e {
		second.CompareAndSwap(e, nil)
	}
}

func (c *Cache) crowded() bool {
	cells := len(*c.front.Load())
	return cells < c.mostCells && (c.values.EstimatedSize()+c.absent.EstimatedSize())*cellsPerEntry > cells
}

// growFront doubles a crowded table. One that is no larger than it must be stays
// in the CPU's caches, and is quick to collect.
func (c *Cache) growFront() {
	for c.crowded() {
		old := *c.front.Swap(newTable(2 * len(*c.front.Load())))
		for i := range old {
			if e := old[i].Swap(nil); e != nil { // an idle Reader keeps the old table, but must keep no entry
				c.addToFront(e, c.Hash(e.Key()))
			}
			if i%4096 == 0 {
				runtime.Gosched() // hits come first, and meanwhile find their entries in otter
			}
		}
	}
}
