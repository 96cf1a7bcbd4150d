package local

import (
	"math/bits"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/change"
	"tiercache/internal/ring"
)

// A random sample of the reads goes through a ring to one goroutine, so a reader takes no lock and allocates nothing.

const (
	samplesPerSecond = 1024 // the sample thins until it has no more reads than this
	samplesWaiting   = 4096
	// heavySample is the bytes from which a sample is taken in at once, since its key keeps a whole copy from being freed.
	heavySample = 16 << 10
	// longestName is as much of a key as is listed.
	longestName = 64 << 10
)

// Outcome is what a read came to.
type Outcome uint8

// The outcomes.
const (
	Found Outcome = iota
	Missing
	Failed
)

// Sample is one read, which stands for Weight of them. Its Key may alias a copy.
type Sample struct {
	Key     Key
	Weight  uint32
	Outcome Outcome
}

type sampler struct {
	mask atomic.Uint32 // one read in mask+1 is taken

	_       [64]byte // every read loads mask; keep the writes below off its cache line
	taken   atomic.Uint32
	waiting *ring.Ring[Sample]

	mu       sync.Mutex
	reads    uint64 // in this second
	hot      hotKeys
	listener func(Sample)
}

// Draw is the weight of a read that is to be sampled, and otherwise 0.
func (r *Reader) Draw() uint32 {
	r.random = r.random*6364136223846793005 + 1442695040888963407
	if mask := r.cache.samples.mask.Load(); uint32(r.random>>32)&mask == 0 {
		return mask + 1
	}
	return 0
}

// Sample takes a read that was drawn, given the size of the copy that answered it.
func (r *Reader) Sample(read Sample, size int) {
	s := &r.cache.samples
	if s.taken.Add(1) == samplesPerSecond {
		s.mask.Store(s.mask.Load()<<1 | 1)
		s.taken.Store(samplesPerSecond / 2)
	}
	if s.waiting.Put(read); len(read.Key)+size >= heavySample {
		change.Poke(s.waiting.Filling)
	}
}

// OnSample has listener called with each sample, one at a time and on no client's time.
func (c *Cache) OnSample(listener func(Sample)) {
	c.samples.mu.Lock()
	defer c.samples.mu.Unlock()
	c.samples.listener = listener
}

// FlushSamples takes in the samples so far.
func (c *Cache) FlushSamples() {
	s := &c.samples
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting.Drain(func(read Sample) {
		s.reads += uint64(read.Weight)
		if s.hot.count(read.Key.clipped(), read.Weight); s.listener != nil {
			s.listener(read)
		}
	})
}

// followSamples runs until Close. It is apart from maintain, whose sweeps may take seconds.
func (c *Cache) followSamples() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-c.stop:
			return
		case <-c.samples.waiting.Filling:
			c.FlushSamples()
		case <-tick.C:
			c.FlushSamples()
			c.samples.endSecond()
		}
	}
}

// endSecond makes the sample as dense as the past second would have allowed.
func (s *sampler) endSecond() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mask.Store(1<<bits.Len64(s.reads/samplesPerSecond) - 1)
	s.taken.Store(0)
	s.reads = 0
	s.hot.endSecond(Now())
}

func (k Key) clipped() Key { return k[:min(len(k), dbBytes+longestName)] }

// Clone is the key in memory of its own.
func (k Key) Clone() Key { return Key(strings.Clone(string(k))) }
