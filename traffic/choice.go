package traffic

import (
	"sync/atomic"
	"time"
)

// Which keys have a history. A sample is chosen by a hash that all nodes share, since a key's miss and its SET may go
// through different ones. Besides those, a node follows each key that is busy there: a stampede must not be left to chance.

const (
	cellCount = 1 << 13
	// A cell is part of a key's hash, a count of one act, and the millisecond of the first of those.
	countBits, timeBits = 12, 32
	tagShift            = countBits + timeBits
	// mostCounted is also the most acts of one kind that are recorded for a key in a second.
	mostCounted = 1<<countBits - 1

	leastOften, mostOften = 2, 1 << (countBits - 1)
)

// choice takes no lock, and may miscount when keys meet in a cell.
type choice struct {
	// mask has the bits that are 0 in a sampled key's hash.
	mask atomic.Uint64
	// often is how many like acts in a second make a key busy: for misses, and for writes, so that counters hide no stampede.
	often [2]atomic.Uint32

	cells [cellCount]atomic.Uint64
	busy  [cellCount]atomic.Uint64 // hashes
}

func classOf(act Act) int { return int(min(act, 1)) }

func (c *choice) samples(hash uint64) bool { return hash&c.mask.Load() == 0 }

func (c *choice) busyCell(hash uint64) *atomic.Uint64 { return &c.busy[hash>>32%cellCount] }

// admit returns what to record of an act, which has no count if that is nothing. A key that becomes busy has its last second made up for.
func (c *choice) admit(hash uint64, act Act, now time.Duration) (_ run, becameBusy bool) {
	count, since := c.count(hash, act, now)
	switch {
	case count == mostCounted:
		return run{}, false
	case c.busyCell(hash).Load() == hash:
		return run{act, now, 1}, false
	}
	if becameBusy = count == c.often[classOf(act)].Load(); becameBusy {
		c.busyCell(hash).Store(hash)
	}
	switch {
	case c.samples(hash):
		return run{act, now, 1}, becameBusy
	case becameBusy:
		return run{act, now - since, count}, true
	}
	return run{}, false
}

// count adds an act to the key's like ones in a second, and says how long ago those began.
func (c *choice) count(hash uint64, act Act, now time.Duration) (count uint32, since time.Duration) {
	cell, millis := &c.cells[(hash>>32+uint64(act))%cellCount], uint32(now.Milliseconds())
	tag := hash >> countBits << tagShift // bits that do not choose the cell
	for {
		old := cell.Load()
		count, since = uint32(old>>timeBits&mostCounted), time.Duration(millis-uint32(old))*time.Millisecond
		next := old + 1<<timeBits
		if int32(millis-uint32(old)) < 0 { // another client read the clock later, and came first
			since = 0
		}
		switch {
		case old>>tagShift != tag>>tagShift, since >= time.Second:
			next, count, since = tag|1<<timeBits|uint64(millis), 0, 0
		case count == mostCounted:
			return count, since
		}
		if cell.CompareAndSwap(old, next) {
			return count + 1, since
		}
	}
}
