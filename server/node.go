package server

import (
	"tiercache/bloom"
	streams "tiercache/loader/watch"
)

// Node is what INFO says of the parts beside the tiers.
type Node interface {
	// Ready reports that the peers' hot keys have come, and that the first warm-up, Bloom filters and change streams have started or failed. It stays true.
	Ready() bool
	FilterStats() []bloom.Stats
	StreamStats() []streams.Stats
}
