package bloom

import (
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
)

const (
	hashSize = 8
	// minCapacity keeps the filter of a small or empty table from filling at once.
	minCapacity = 10_000
)

// table is the outcome of one scan, and the keys added since.
//
// Its members are the keys' 64-bit hashes rather than the keys. So a key takes
// eight bytes while it waits for a table whose size is not known yet, and one
// scan both counts the rows and fills the table.
type table struct {
	bits     *bloom.BloomFilter
	capacity uint64
	entries  uint64 // keys that changed it

	scanID uint64
	rows   uint64
	began  time.Time // no later than the scan's real start
	took   time.Duration
}

// newTable makes room for half as many keys again.
func newTable(keys uint64, errorRate float64) *table {
	capacity := max(keys+keys/2, minCapacity)
	m, k := bloom.EstimateParameters(uint(capacity), errorRate)
	return &table{bits: bloom.From(make([]uint64, (m+63)/64), k), capacity: capacity, scanID: rand.Uint64()}
}

func (t *table) add(hash uint64) {
	var member [hashSize]byte
	binary.BigEndian.PutUint64(member[:], hash)
	if !t.bits.TestOrAdd(member[:]) {
		t.entries++
	}
}

func (t *table) has(hash uint64) bool {
	var member [hashSize]byte
	binary.BigEndian.PutUint64(member[:], hash)
	return t.bits.Test(member[:])
}

func (t *table) full() bool { return t.entries > t.capacity }

func (t *table) words() []uint64 { return t.bits.BitSet().Words() }
