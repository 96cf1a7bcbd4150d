package slots

import (
	"fmt"
	"math/bits"
)

// Set is some of the slots, in whole blocks.
type Set [blocks / 64]uint64

// Has reports whether a slot is among them.
func (s Set) Has(slot int) bool { return s.Covers(Set{}.With(slot)) }

// With adds a slot, and the rest of its block.
func (s Set) With(slot int) Set {
	block := slot / blockSize
	s[block/64] |= 1 << (block % 64)
	return s
}

// Union is the slots of either.
func (s Set) Union(other Set) Set { return Set{s[0] | other[0], s[1] | other[1]} }

// Covers reports whether it has all of other's slots.
func (s Set) Covers(other Set) bool { return s.Union(other) == s }

// Len counts the slots.
func (s Set) Len() int { return blockSize * s.Blocks() }

// Blocks counts their blocks.
func (s Set) Blocks() int { return bits.OnesCount64(s[0]) + bits.OnesCount64(s[1]) }

// Range is the slots from First to Last, both included.
type Range struct{ First, Last int }

// Ranges lists the slots in order, in as few ranges as can be.
func (s Set) Ranges() (ranges []Range) {
	for slot := 0; slot < Count; slot += blockSize {
		switch last := len(ranges) - 1; {
		case !s.Has(slot):
		case last >= 0 && ranges[last].Last == slot-1:
			ranges[last].Last += blockSize
		default:
			ranges = append(ranges, Range{slot, slot + blockSize - 1})
		}
	}
	return ranges
}

const setFormat = "%016x%016x"

// String is the set as one node tells another.
func (s Set) String() string { return fmt.Sprintf(setFormat, s[0], s[1]) }

// ParseSet undoes String. Any other text is the empty set.
func ParseSet(text string) (s Set) {
	if _, err := fmt.Sscanf(text, setFormat, &s[0], &s[1]); err != nil {
		return Set{}
	}
	return s
}
