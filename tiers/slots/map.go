// Package slots shares Redis Cluster's slots among the nodes that have cluster_mode. It does no I/O.
//
// A [Map] follows from the nodes' addresses alone, so nodes that see the same members agree without
// a word, and one that restarts gets its slots back. Changing [Share] needs a new name for its trait.
package slots

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// Count is the number of slots.
const Count = 16384

// Slots move in blocks, which bounds the ranges that a client is told of.
const (
	blocks    = 128
	blockSize = Count / blocks
)

// Holder is a node that has slots.
type Holder struct {
	// Addr is the one that clients are given.
	Addr  string
	Slots Set
}

// Map gives every slot a holder. It never changes.
type Map struct {
	// Holders are in the order of their addresses.
	Holders []Holder
	byBlock [blocks]int
}

// Share divides the slots evenly among at least one address. It is rendezvous
// hashing in which a node that has its share passes a block on to the next.
func Share(addrs []string) *Map {
	addrs = slices.Compact(slices.Sorted(slices.Values(addrs)))
	addrs = addrs[:min(len(addrs), blocks)]
	type bid struct {
		score         uint64
		holder, block int
	}
	m, bids := new(Map), make([]bid, 0, blocks*len(addrs))
	for holder, addr := range addrs {
		m.Holders = append(m.Holders, Holder{Addr: addr})
		for block := range blocks {
			bids = append(bids, bid{xxhash.Sum64String(addr + " " + strconv.Itoa(block)), holder, block})
		}
	}
	slices.SortStableFunc(bids, func(a, b bid) int { return cmp.Compare(b.score, a.score) })

	var taken Set
	share, spare := blockSize*(blocks/len(addrs)), blocks%len(addrs)
	for _, b := range bids {
		held, slot := &m.Holders[b.holder].Slots, b.block*blockSize
		if taken.Has(slot) || held.Len() > share || held.Len() == share && spare == 0 {
			continue
		}
		if held.Len() == share {
			spare--
		}
		*held, taken, m.byBlock[b.block] = held.With(slot), taken.With(slot), b.holder
	}
	return m
}

// HolderOf is the node that has a slot.
func (m *Map) HolderOf(slot int) Holder { return m.Holders[m.byBlock[slot/blockSize]] }

// SlotsOf is empty for an address that is no holder's.
func (m *Map) SlotsOf(addr string) Set {
	for _, h := range m.Holders {
		if h.Addr == addr {
			return h.Slots
		}
	}
	return Set{}
}
