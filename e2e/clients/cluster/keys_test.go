//go:build clients

package cluster_test

import (
	"strconv"
	"sync"

	"tiercache/tiers/slots"
	"tiercache/tiers/upstream"
)

// tags has a hash tag for each slot.
var tags = sync.OnceValue(func() []string {
	tags := make([]string, slots.Count)
	for n, missing := int64(0), slots.Count; missing > 0; n++ {
		tag := strconv.FormatInt(n, 36)
		if slot := upstream.Slot(tag); tags[slot] == "" {
			tags[slot] = tag
			missing--
		}
	}
	return tags
})

// spaced is keys in n slots that are evenly spaced, beginning with the slot first.
func spaced(name string, n, first int) (keys []string) {
	for i := range n {
		keys = append(keys, name+"{"+tags()[(first+i*slots.Count/n)%slots.Count]+"}")
	}
	return keys
}

// tagged is keys that share a slot.
func tagged(name string) []string {
	return []string{"{" + name + "}:a", "{" + name + "}:b", "c:{" + name + "}"}
}
