package local

import (
	"sync/atomic"
	"time"
)

// A copy that is removed before its first hit has only cost time. So a key whose
// copies mostly end that way, such as a queue or a counter, gets one a second at most.

const (
	churnCells = 1 << 14
	// A key's waste rises with each such copy, and falls with each other one.
	tooMuchWaste, mostWaste = 4, 7
	churnPause              = time.Second

	// A cell is part of the key's hash, the time of its last copy's end in milliseconds, and its waste.
	wasteBits, timeBits = 3, 37
	tagShift            = wasteBits + timeBits
)

type churn [churnCells]atomic.Uint64

func (c *churn) of(hash uint64) (waste uint64, at Time) {
	cell := c[hash%churnCells].Load()
	if cell>>tagShift != hash>>tagShift {
		return 0, 0
	}
	return cell & mostWaste, Time(cell>>wasteBits&(1<<timeBits-1)) * Time(time.Millisecond)
}

// ended follows the removal of a copy that a read has made.
func (c *churn) ended(hash uint64, used bool) {
	waste, _ := c.of(hash)
	switch {
	case !used:
		waste = min(waste+1, mostWaste)
	case waste == 0:
		return
	default:
		waste--
	}
	millis := uint64(Now()/Time(time.Millisecond)) & (1<<timeBits - 1)
	c[hash%churnCells].Store(hash>>tagShift<<tagShift | millis<<wasteBits | waste)
}

func (c *churn) pauses(hash uint64, now Time) bool {
	waste, at := c.of(hash)
	return waste >= tooMuchWaste && now.Sub(at) < churnPause
}
