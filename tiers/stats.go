package tiers

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// tally counts one client's answers by loader and origin. It is the client's
// own, so hits share no counter, and a run of like answers is one addition.
type tally struct {
	cells    atomic.Pointer[[]atomic.Uint64]
	runCell  int
	runCount uint64
}

func (t *tally) count(loader uint16, origin Origin) {
	if cell := int(loader)*int(Origins) + int(origin); cell != t.runCell {
		t.flush()
		t.runCell = cell
	}
	t.runCount++
}

func (t *tally) flush() {
	if t.runCount > 0 {
		t.add(t.runCell, t.runCount)
		t.runCount = 0
	}
}

func (t *tally) add(cell int, n uint64) {
	cells := t.load()
	if cell >= len(cells) {
		grown := make([]atomic.Uint64, (cell/int(Origins)+1)*int(Origins))
		for i := range cells {
			grown[i].Store(cells[i].Load())
		}
		t.cells.Store(&grown)
		cells = grown
	}
	cells[cell].Add(n)
}

func (t *tally) load() []atomic.Uint64 {
	if cells := t.cells.Load(); cells != nil {
		return *cells
	}
	return nil
}

func (t *tally) addTo(sum *tally) {
	cells := t.load()
	for i := range cells {
		sum.add(i, cells[i].Load())
	}
}

// LatencyBuckets are the upper bounds of a Latency's counts.
var LatencyBuckets = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second,
}

// Latency counts waits by the first of LatencyBuckets that they did not exceed; the last count is of the rest.
type Latency struct {
	Counts [len(LatencyBuckets) + 1]uint64
	Sum    time.Duration
}

type histogram struct {
	counts [len(LatencyBuckets) + 1]atomic.Uint64
	sum    atomic.Int64
}

func (h *histogram) observe(d time.Duration) {
	bucket, _ := slices.BinarySearch(LatencyBuckets[:], d)
	h.counts[bucket].Add(1)
	h.sum.Add(int64(d))
}

func (h *histogram) snapshot() (l Latency) {
	for i := range h.counts {
		l.Counts[i] = h.counts[i].Load()
	}
	l.Sum = time.Duration(h.sum.Load())
	return l
}

type counts struct {
	coalesced atomic.Uint64
	waits     [Origins]histogram
	forwards  histogram
	copies    [CopyEvents]atomic.Uint64

	mu      sync.Mutex
	live    map[*tally]struct{}
	retired tally
}

func (c *counts) register(t *tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live == nil {
		c.live = make(map[*tally]struct{})
	}
	c.live[t] = struct{}{}
}

func (c *counts) retire(t *tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.live, t)
	t.addTo(&c.retired)
}

// Stats is a snapshot of what the tiers themselves count. Their parts have their own.
type Stats struct {
	// Answers counts the keys read, by loader name (empty for plain keys) and origin.
	Answers map[string][Origins]uint64
	// Coalesced counts the reads and loads that joined one already under way.
	Coalesced uint64
	// Waits times the reads that missed L1, by what answered them in the end. Hits are not timed.
	Waits    [Origins]Latency
	Forwards Latency
	// OwedDeletes and PendingPurges wait for Redis.
	OwedDeletes, PendingPurges int
	Purges                     uint64
	// Leases counts by the name of a pattern of computed keys. OpenLeases is the keys with unanswered nils, in the whole cluster.
	Leases     map[string][LeaseEvents]uint64
	OpenLeases int
	// Copies counts what has passed between this node and its peers.
	Copies [CopyEvents]uint64
	// Audits has each loader with an audit_rate, by name.
	Audits map[string]Audit
	// Links is empty with no upstream.
	Links []upstream.LinkState
}

// Stats takes a snapshot.
func (t *Tiers) Stats() Stats {
	var sum tally
	t.counts.mu.Lock()
	t.counts.retired.addTo(&sum)
	for client := range t.counts.live {
		client.addTo(&sum)
	}
	t.counts.mu.Unlock()

	stats := Stats{
		Answers: make(map[string][Origins]uint64), Coalesced: t.counts.coalesced.Load(), Forwards: t.counts.forwards.snapshot(),
		OwedDeletes: int(t.pendingDeletes.count.Load()), PendingPurges: len(t.purges.pending()), Purges: t.purges.begun.Load(),
	}
	cells := sum.load()
	row := func(number uint16) (answers [Origins]uint64) {
		for origin := range answers {
			if cell := int(number)*int(Origins) + origin; cell < len(cells) {
				answers[origin] = cells[cell].Load()
			}
		}
		return answers
	}
	stats.Answers[""] = row(0)
	for name, number := range t.rules.Load().numbers {
		stats.Answers[name] = row(number)
	}
	for origin := range stats.Waits {
		stats.Waits[origin] = t.counts.waits[origin].snapshot()
	}
	stats.Leases, stats.OpenLeases = make(map[string][LeaseEvents]uint64), t.leases.Open(local.Now())
	for _, b := range t.rules.Load().bindings {
		if b.computes() {
			var counts [LeaseEvents]uint64
			for event := range counts {
				counts[event] = b.leases[event].Load()
			}
			stats.Leases[b.Name] = counts
		}
	}
	for event := range stats.Copies {
		stats.Copies[event] = t.counts.copies[event].Load()
	}
	t.audits.mu.Lock()
	stats.Audits = maps.Clone(t.audits.counts)
	t.audits.mu.Unlock()
	stats.Links = t.Redis.Links()
	return stats
}

// RedisUp reports whether every master answers.
func (t *Tiers) RedisUp() bool {
	links := t.Redis.Links()
	return len(links) > 0 && !slices.ContainsFunc(links, func(l upstream.LinkState) bool { return !l.Up })
}
