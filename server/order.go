package server

import (
	"slices"

	"tiercache/tiers/local"
)

// lane is a kind of connection to Redis.
type lane uint8

const (
	noLane      lane = iota
	trackedLane      // the shared link that makes copies
	resp2Lane        // the second shared link
	watchLane        // the connection that holds the client's WATCH
	privateLane      // a borrowed connection, for one command
)

// order is what makes one client's pipeline take effect in the order it was sent.
type order struct {
	// Its unanswered commands use one link per master, since a second link does overtake.
	lane       lane
	generation uint64

	// A read behind its own unanswered write uses no copy and joins no flight.
	writes    int          // unanswered, of known keys
	writesAny int          // unanswered, of keys that cannot be known
	written   *[256]uint16 // those keys, counted by hash

	// A write of a loader key waits for these, since a load's confirming read comes late.
	loaderReads int
	// Every write waits for these, which joined a flight and may have to read again.
	joinedReads int
}

// enter reports whether a command may take the lane now. If not, it is tried again later.
func (c *conn) enter(l lane) bool {
	generation := c.tiers.Redis.Generation()
	if c.lane != noLane && (c.lane != l || c.generation != generation) || l == privateLane && len(c.pending) > 0 {
		c.later()
		return false
	}
	c.lane, c.generation = l, generation
	return true
}

// behindOwnWrite may report true for a key that only shares a hash with one.
func (c *conn) behindOwnWrite(hash uint64) bool {
	return c.writesAny > 0 || c.writes > 0 && c.written[uint8(hash)] > 0
}

// unansweredSets lists the keys of the SETs since the last script, which has listed those before it.
func (c *conn) unansweredSets() (keys []local.Key) {
	for _, q := range slices.Backward(c.pending[:len(c.pending)-1]) {
		switch f, _ := q.pendingReply.(*forwarded); {
		case f == nil:
		case f.Undeclared:
			return keys
		case f.Value != nil && !f.Done():
			keys = append(keys, f.Writes[0])
		}
	}
	return keys
}

// countWrites adds n, which is 1 or -1, to the unanswered writes.
func (c *conn) countWrites(keys []local.Key, anyKey bool, n int) {
	if anyKey || len(keys) > 32 {
		c.writesAny += n
		return
	}
	if c.written == nil && len(keys) > 0 {
		c.written = new([256]uint16)
	}
	for _, key := range keys {
		c.written[uint8(c.tiers.L1.Hash(key))] += uint16(n)
		c.writes += n
	}
}
