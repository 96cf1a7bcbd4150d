package tiers

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// The destination of a blocking move changes with a write that does not name it:
//
//	worker:   sends BLMOVE queue active, and blocks
//	producer: sends LPUSH queue, and is acknowledged; Redis has moved the job by then
//	producer: reads LLEN active from a copy, and finds the job in neither list
//
// So no node keeps such a key's list reads, or whether it exists. See TestDestinationOfABlockingMoveHasNoCopy.

// destinationBits bounds the set. Keys that share a bit go without those too, and lose nothing else.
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

// add reports whether the bit is new.
func (d *destinations) add(bit uint64) bool {
	d.any.Store(true)
	return d.words[bit/32].Or(1<<(bit%32))>>(bit%32)&1 == 0
}

// note lists them all, for a handover.
func (d *destinations) note() []byte {
	note := []byte{noteDestinations}
	for i := range d.words {
		for word := d.words[i].Load(); word != 0; word &= word - 1 {
			note = binary.AppendUvarint(note, uint64(32*i+bits.TrailingZeros32(word)))
		}
	}
	return note
}

// inheritDestinations takes such a note's content.
func (t *Tiers) inheritDestinations(d *decoder) {
	added := false
	for d.More() {
		added = t.destinations.add(d.Number()%destinationBits) || added
	}
	if added {
		t.withAllShards(func() {
			t.outdateLocked(local.Rule{
				Name: "destinations", Keys: func(key local.Key) bool { return t.destinations.has(key.Name()) && t.bindingOf(key) == nil },
				Copies: func(e *local.Entry) bool { return e.Kind == value.Absent || e.Kind.OnlyTTL() },
			})
		})
	}
}

func (t *Tiers) addDestination(key local.Key) {
	t.destinations.add(destinationBit(key.Name()))
	t.invalidate(key, nil)
}

// MovesInto comes before a blocking move is sent. The first time, it waits for every node.
func (c *Client) MovesInto(key local.Key) {
	t := c.t
	if t.destinations.has(key.Name()) {
		return
	}
	c.End()
	t.addDestination(key)
	told := make(chan struct{})
	t.Peers.Broadcast(cluster.Tiers, fields.AppendText([]byte{noteDestination}, key), func() { close(told) })
	<-told
}
