package upstream

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"tiercache/tiers/slots"
)

const slotCount = slots.Count

var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
		table[i] = crc
	}
	return table
}()

// HashTag is the part of a key that chooses its slot, or empty if all of it does.
func HashTag(name string) string {
	_, rest, _ := strings.Cut(name, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed {
		return tag
	}
	return ""
}

// Slot is a key's Redis Cluster slot.
func Slot(name string) int {
	if tag := HashTag(name); tag != "" {
		name = tag
	}
	var crc uint16
	for i := range len(name) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^name[i]]
	}
	return int(crc % slotCount)
}

// slotTags holds a hash tag for each slot. A key cannot serve as its own tag, since it may hold braces.
var slotTags = sync.OnceValue(func() *[slotCount]string {
	var tags [slotCount]string
	for n, missing := int64(0), slotCount; missing > 0; n++ {
		if tag := strconv.FormatInt(n, 36); tags[Slot(tag)] == "" {
			tags[Slot(tag)] = tag
			missing--
		}
	}
	return &tags
})

const ourPrefix = "tiercache:"

// IsOurs reports one of the short-lived keys that nodes keep in Redis.
func IsOurs[T string | []byte](name T) bool {
	return len(name) >= len(ourPrefix) && string(name[:len(ourPrefix)]) == ourPrefix
}

// beside names a key of ours that lives in the same slot as name.
func (r *Redis) beside(name, what string) string {
	if r.Clustered() {
		return ourPrefix + what + ":{" + slotTags()[Slot(name)] + "}"
	}
	return ourPrefix + what + ":"
}

// Group splits keys into sets that one command may name together.
func Group[T any](r *Redis, items []T, name func(T) string) [][]T {
	if r.Shape() != Unsharded { // nothing says how it hashes them
		return slices.Collect(slices.Chunk(items, 1))
	}
	if !r.Clustered() {
		return [][]T{items}
	}
	var groups [][]T
	bySlot := make(map[int]int)
	for _, item := range items {
		slot := Slot(name(item))
		i, ok := bySlot[slot]
		if !ok {
			i, bySlot[slot], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
