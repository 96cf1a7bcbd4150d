package tiers

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"tiercache/cluster"
	"tiercache/tiers/local"
)

// The destination of a blocking move changes with a write that does not name it:
//
//	worker:   sends BLMOVE queue active, and blocks
//	producer: sends LPUSH queue, and is acknowledged; Redis has moved the job by then
//	producer: reads LLEN active from a copy, and finds the job in neither list
//
// So no node copies such a key. See TestDestinationOfABlockingMoveHasNoCopy.

// destinationBits bounds the set. Keys that share a bit only go without copies too.
const destinationBits = 1 << 20

// destinations is the keys that have been one, by a hash that is equal on every node.
type destinations struct {
	any   atomic.Bool
	words [destinationBits / 32]atomic.Uint32
}

func destinationBit(name string) uint64 { return xxhash.Sum64String(name) % destinationBits }

func (d *destinations) has(name string) bool {
	if !d.any.Load() {
		return false
	}
	bit := destinationBit(name)
	return d.words[bit/32].Load()>>(bit%32)&1 == 1
}

// note lists them all.
func (d *destinations) note() []byte {
	note := []byte{noteDestinations}
	for i := range d.words {
		for word := d.words[i].Load(); word != 0; word &= word - 1 {
			note = binary.AppendUvarint(note, uint64(32*i+bits.TrailingZeros32(word)))
		}
	}
	return note
}

// addDestinations takes such a note's content, and removes the copies of the keys that are new in it.
func (t *Tiers) addDestinations(d *decoder) {
	added := false
	for d.more() {
		bit := d.number() % destinationBits
		added = t.destinations.words[bit/32].Or(1<<(bit%32))>>(bit%32)&1 == 0 || added
	}
	if added {
		t.destinations.any.Store(true)
		t.withAllShards(func() {
			t.outdateLocked(local.Rule{Name: "destinations", Keys: func(key local.Key) bool { return t.destinations.has(key.Name()) && t.bindingOf(key) == nil }})
		})
	}
}

// MovesInto comes before a blocking move is sent. The first time, it waits for every node. It keeps no reference to name.
func (c *Client) MovesInto(name string) {
	t := c.t
	if t.destinations.has(name) {
		return
	}
	c.End()
	note := binary.AppendUvarint([]byte{noteDestinations}, destinationBit(name))
	t.addDestinations(&decoder{rest: note[1:]})
	told := make(chan struct{})
	t.Peers.Broadcast(cluster.Tiers, note, func() { close(told) })
	<-told
}
