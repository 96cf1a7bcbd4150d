package tiers

import (
	"slices"
	"testing"

	"tiercache/tiers/local"
)

func TestLaterPurgeDoesNotPutOffTheNext(t *testing.T) {
	var queue settling
	for due := range local.Time(5) {
		queue.tradeForPurge(100 + due)
	}
	if want := []local.Time{100, 104}; !slices.Equal(queue.purgeAt, want) {
		t.Errorf("purges are due at %v, want %v", queue.purgeAt, want)
	}
}
