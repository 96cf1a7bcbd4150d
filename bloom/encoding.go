package bloom

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// format must change with the encoding or the hashing. Nodes that differ each scan for themselves.
	format = 2
	// maxHashes is more than any error rate needs.
	maxHashes = 1100
)

var errMalformed = errors.New("the filter is malformed")

// header precedes a table's words on the wire.
type header struct {
	Words, Hashes     uint64
	Capacity, Entries uint64
	ScanID, Rows      uint64
	// Began counts from the request's arrival. The asker counts it from when it
	// sent the request, and so errs towards an older scan.
	Began, Took time.Duration
}

// encodeTable holds mu, which guards t, for a little at a time. Bits are only
// ever set, so the copy has every key that t had at the start.
func encodeTable(t *table, mu *sync.Mutex, arrived time.Time) []byte {
	mu.Lock()
	words := t.words
	h := header{uint64(len(words)), uint64(t.parts[0].K()), t.capacity, t.entries, t.scanID, t.rows, t.began.Sub(arrived), t.took}
	mu.Unlock()

	encoded, _ := binary.Append(make([]byte, 0, binary.Size(h)+8*len(words)), binary.BigEndian, h) // fails only for a type of no fixed size
	for part := range slices.Chunk(words, 4096) {
		mu.Lock()
		encoded, _ = binary.Append(encoded, binary.BigEndian, part)
		mu.Unlock()
	}
	return encoded
}

func decodeTable(encoded []byte, sent time.Time) (*table, error) {
	var h header
	n, err := binary.Decode(encoded, binary.BigEndian, &h)
	if err != nil {
		return nil, errMalformed
	}
	body := encoded[n:]
	if len(body)%8 != 0 || h.Words != uint64(len(body)/8) || h.Words == 0 ||
		h.Hashes == 0 || h.Hashes > maxHashes || h.Capacity == 0 || h.Took < 0 || h.Began > time.Since(sent)+time.Second {
		return nil, errMalformed
	}
	words := make([]uint64, h.Words)
	if _, err := binary.Decode(body, binary.BigEndian, words); err != nil {
		return nil, errMalformed
	}
	return &table{
		words: words, parts: split(words, uint(h.Hashes)), capacity: h.Capacity, entries: h.Entries,
		scanID: h.ScanID, rows: h.Rows, began: sent.Add(h.Began), took: h.Took,
	}, nil
}
