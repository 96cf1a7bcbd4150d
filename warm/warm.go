// Package warm loads the keys that a loader's `warm` query lists before anyone
// asks for them: at the cluster's start, and again when Redis has lost them.
//
// Start with [Warmer]. One node does each run, at the configured pace, while
// the others wait, and take over if it dies.
package warm

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"tiercache/cluster"
	"tiercache/loader"
)

// Store is the cache that gets warmed.
type Store interface {
	// PurgeDue reports that a purge is about to remove whatever is warmed for l now. It does not stay true.
	PurgeDue(l *loader.Loader) bool
	// Has reports which of keys Redis holds.
	Has(l *loader.Loader, keys []string) ([]bool, error)
	// Warm loads keys at background priority and stores them. It returns within a bounded time, with an error for each that failed.
	Warm(l *loader.Loader, keys []string) (failures []error)
}

// State is how far a loader's warm-up is.
type State string

// The states.
const (
	Waiting State = "waiting" // for the members to agree who runs it, or for another node's run
	Running State = "running" // on this node
	Done    State = "done"
	Failed  State = "failed" // the last run failed; the node that made it will try again
)

// Stats is a snapshot of one loader's warm-up. The counts are of this node's own runs, summed.
type Stats struct {
	Loader  string
	State   State
	Scanned uint64
	Loaded  uint64
	Skipped uint64 // Redis had them
	Failed  uint64
}

// Warmer runs the warm-ups of a node's loaders.
type Warmer struct {
	cluster *cluster.Cluster
	store   Store
	log     *slog.Logger

	scanKeys   func(l *loader.Loader, ctx context.Context, query string, each func(key string) error) error
	spoolBytes int           // of compressed keys held in memory
	poll       time.Duration // between two calls of Store.PurgeDue
	minPause   time.Duration // before a retry

	mu       sync.Mutex
	jobs     map[string]*job // by loader name; nil before SetLoaders
	closed   bool
	wasReady bool
	running  sync.WaitGroup
}

// New returns a Warmer with no loaders.
func New(c *cluster.Cluster, store Store, log *slog.Logger) *Warmer {
	return &Warmer{
		cluster: c, store: store, log: log,
		scanKeys: (*loader.Loader).ScanKeys, spoolBytes: 32 << 20, poll: 100 * time.Millisecond, minPause: 2 * time.Second,
	}
}

// SetLoaders warms each new or changed loader of set that has `warm`. Call it
// after the cluster has started, and on each reload.
func (w *Warmer) SetLoaders(set *loader.Set) { w.setLoaders(set.All()) }

func (w *Warmer) setLoaders(loaders []*loader.Loader) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	next := map[string]*job{}
	for _, l := range loaders {
		switch j := w.jobs[l.Name]; {
		case l.Conf.Warm == nil:
		case j != nil && j.loader == l:
			next[l.Name] = j
		default:
			next[l.Name] = newJob(w, l)
			w.running.Go(next[l.Name].maintain)
		}
	}
	for name, j := range w.jobs {
		if next[name] != j {
			j.stop()
		}
	}
	w.jobs = next
}

// RedisReturned warms again, once for the cluster, each loader most of whose
// warmed keys Redis turns out not to have. It does not block.
func (w *Warmer) RedisReturned() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.jobs {
		j.recheck()
	}
}

// Purged is RedisReturned for the loader of that name. Purges that keep coming
// are mostly ignored, or no run would ever end.
func (w *Warmer) Purged(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if j := w.jobs[name]; j != nil && j.purges.Allow() {
		j.recheck()
	}
}

// Ready reports that the cluster's first warm-up has finished or failed. Once true, it stays so.
func (w *Warmer) Ready() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	ready := w.jobs != nil
	for _, j := range w.jobs {
		ready = ready && j.lastOutcome().Number > 0
	}
	w.wasReady = w.wasReady || ready
	return w.wasReady
}

// Stats describes each warm-up, in the order of the loaders' names.
func (w *Warmer) Stats() []Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all []Stats
	for _, j := range w.jobs {
		all = append(all, j.stats())
	}
	slices.SortFunc(all, func(a, b Stats) int { return strings.Compare(a.Loader, b.Loader) })
	return all
}

// Close stops every run, and waits for the loads in flight.
func (w *Warmer) Close() {
	w.mu.Lock()
	w.closed = true
	for _, j := range w.jobs {
		j.stop()
	}
	w.mu.Unlock()
	w.running.Wait()
}
