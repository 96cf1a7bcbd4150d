package traffic

import (
	"slices"
	"time"
)

// Act is something that happens to a key, other than a hit. Nodes exchange these numbers.
type Act uint8

// The acts.
const (
	Miss   Act = iota // its value was read as nil
	Set               // it was given a whole value
	Add               // likewise, if it had none
	Delete            // it was removed
	Edit              // it was changed in place, as by INCR
	Expire            // it was given a new TTL
	Script            // a script has declared it
	acts              // how many there are
)

const mostRuns = 128

// run is like acts in a row. at is the first one's time.
type run struct {
	act   Act
	at    time.Duration
	count uint32
}

// history is what one node has seen of a key.
type history struct {
	runs []run
	// cut says that earlier runs were dropped for lack of room.
	cut bool
}

// add makes runs longer as they become many, so that a computation of half a minute still has room for all its misses.
// A SET is never taken to be much earlier than it was, or it could seem to come before its miss on another node.
func (h *history) add(next run) {
	n := len(h.runs)
	reach := time.Duration(n*n) * 50 * time.Microsecond
	if next.act != Miss {
		reach = min(reach, 50*time.Millisecond)
	}
	if n > 0 && h.runs[n-1].act == next.act && next.at-h.runs[n-1].at < reach {
		h.runs[n-1].count += next.count
		return
	}
	if n == mostRuns {
		h.runs, h.cut = slices.Delete(h.runs, 0, n/4), true
	}
	h.runs = append(h.runs, next)
}

// forget drops the runs from before a time.
func (h *history) forget(before time.Duration) {
	n := len(h.runs)
	h.runs = slices.DeleteFunc(h.runs, func(r run) bool { return r.at < before })
	h.cut = h.cut && len(h.runs) == n
}
