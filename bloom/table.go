package bloom

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
)

const (
	hashSize = 8
	// minCapacity keeps the filter of a small or empty table from filling at once.
	minCapacity = 10_000
	// partWords is 256 KB, which the CPU's cache holds.
	partWords = 1 << 15
)

// table is the outcome of one scan, and the keys added since.
//
// Its members are the keys' 64-bit hashes rather than the keys. So a key takes
// eight bytes while it waits for a table whose size is not known yet, and one
// scan both counts the rows and fills the table.
type table struct {
	words []uint64
	// parts share the words out. A hash's top bits choose one, so a scan can fill
	// them one after another, in time that stays linear however large the table is.
	parts    []*bloom.BloomFilter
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
	words := make([]uint64, (m+63)/64)
	return &table{words: words, parts: split(words, k), capacity: capacity, scanID: rand.Uint64()}
}

func split(words []uint64, hashes uint) []*bloom.BloomFilter {
	parts := make([]*bloom.BloomFilter, (len(words)+partWords-1)/partWords)
	for i := range parts {
		parts[i] = bloom.From(words[i*len(words)/len(parts):(i+1)*len(words)/len(parts)], hashes)
	}
	return parts
}

func (t *table) part(hash uint64) *bloom.BloomFilter {
	i, _ := bits.Mul64(hash, uint64(len(t.parts)))
	return t.parts[i]
}

func (t *table) add(hash uint64) {
	var member [hashSize]byte
	binary.BigEndian.PutUint64(member[:], hash)
	if !t.part(hash).TestOrAdd(member[:]) {
		t.entries++
	}
}

func (t *table) has(hash uint64) bool {
	var member [hashSize]byte
	binary.BigEndian.PutUint64(member[:], hash)
	return t.part(hash).Test(member[:])
}

func (t *table) full() bool { return t.entries > t.capacity }
