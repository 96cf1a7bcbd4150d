// Package bloom keeps keys that have no row away from the database, with one
// Bloom filter for each loader that asks for it.
//
// Start with [Filters]. A filter holds the keys of one scan of SQL and every
// key written since that scan began. One node scans and the others fetch the
// result. A node that cannot be sure that its filter is complete lets every key
// pass until it has a new one.
package bloom

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/loader"
)

// Verdict is what a filter says of a key.
type Verdict uint8

// The verdicts. Only No spares the database.
const (
	Pass   Verdict = iota // there is no filter, or it is not ready, or it is bypassed
	Maybe                 // the key probably has a row
	Verify                // the filter says no, and this answer is one of those checked in SQL
	No                    // the key has no row
)

// State is what a filter is doing.
type State string

// The states. Keys pass unfiltered in all but Active and Rebuilding.
const (
	Building   State = "building" // the first filter is being scanned or fetched
	Active     State = "active"
	Rebuilding State = "rebuilding" // active, while the next is built aside
	Bypassed   State = "bypassed"   // it may lack keys, so it waits for the next
	Failed     State = "failed"     // there is no usable filter, and the last attempt failed
)

// Stats is a snapshot of one loader's filter.
type Stats struct {
	Loader string
	State  State
	// Scanned counts the keys of this node's scan so far, or else of the scan behind the filter.
	Scanned  uint64
	Capacity uint64
	Bytes    uint64
	// Fill is the keys held over Capacity. Past 1 the filter is rebuilt early.
	Fill float64

	Rejected       uint64 // No verdicts
	Verified       uint64 // Verify verdicts
	FoundByVerify  uint64 // rows that the filter lacked
	FalsePositives uint64 // Maybe verdicts for keys with no row
	// LastBuild is how long the scan behind the filter took, on whichever node.
	LastBuild time.Duration
}

// Filters is the node's filters.
type Filters struct {
	cluster *cluster.Cluster
	log     *slog.Logger

	scanKeys   func(l *loader.Loader, ctx context.Context, query string, each func(key string) error) error
	load       func(l *loader.Loader, key string, p loader.Priority) (loader.Row, error)
	awaitNotes func(ctx context.Context) // see obtain
	maxJournal int
	minPause   time.Duration // before a retry or an early rebuild

	byName   atomic.Pointer[map[string]*filter] // never changed once stored
	loaded   atomic.Bool                        // SetLoaders has been called
	wasReady atomic.Bool

	mu      sync.Mutex // orders SetLoaders and Close
	closed  bool
	running sync.WaitGroup
}

// New registers with c, which must not have started.
func New(c *cluster.Cluster, log *slog.Logger) *Filters {
	fs := &Filters{
		cluster: c, log: log, maxJournal: 1 << 20, minPause: 2 * time.Second,
		scanKeys: (*loader.Loader).ScanKeys, load: (*loader.Loader).Load,
		awaitNotes: func(ctx context.Context) { sleep(ctx, 2*c.Timeout()) },
	}
	fs.byName.Store(&map[string]*filter{})
	c.Register(cluster.Bloom, cluster.Service{
		OnNote:    fs.onMiss,
		OnRequest: fs.onRequest,
		CatchUp: func(_ string, _ []byte, missedNotes bool) {
			if missedNotes {
				fs.each(func(f *filter) { f.distrust(time.Time{}) })
			}
		},
		OnMembers: func() { fs.each((*filter).shareVerifyRate) },
		OnLost:    func() { fs.each((*filter).rescanAside) },
	})
	return fs
}

func (fs *Filters) each(do func(*filter)) {
	for _, f := range *fs.byName.Load() {
		do(f)
	}
}

// of goes by name, so that a write which straddles a reload reaches the new filter.
func (fs *Filters) of(l *loader.Loader) *filter { return (*fs.byName.Load())[l.Name] }

// SetLoaders starts a filter for each loader of set that has `bloom`, and keeps
// those of unchanged loaders. Call it after the cluster has started, and on each reload.
func (fs *Filters) SetLoaders(set *loader.Set) { fs.setLoaders(set.All()) }

func (fs *Filters) setLoaders(loaders []*loader.Loader) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.closed {
		return
	}
	old, next := *fs.byName.Load(), map[string]*filter{}
	for _, l := range loaders {
		switch f := old[l.Name]; {
		case l.Conf.Bloom == nil:
		case f != nil && f.loader == l:
			next[l.Name] = f
		default:
			next[l.Name] = newFilter(fs, l)
			if f != nil {
				// It may name another database now, which peers' filters would not show.
				next[l.Name].rescanAside()
			}
		}
	}
	fs.byName.Store(&next)
	fs.loaded.Store(true)
	for name, f := range old {
		if next[name] != f {
			f.stop()
		}
	}
	for name, f := range next {
		if old[name] != f {
			f.shareVerifyRate()
			fs.running.Go(f.maintain)
		}
	}
}

// Test says whether key can have a row. It is quick, and never waits for a scan or a peer.
func (fs *Filters) Test(l *loader.Loader, key string) Verdict {
	return fs.ask(l, key, (*filter).test)
}

// Lacks reports whether Test would give No or Verify. It counts nothing.
func (fs *Filters) Lacks(l *loader.Loader, key string) bool {
	return fs.ask(l, key, (*filter).lookUp) == No
}

func (fs *Filters) ask(l *loader.Loader, key string, question func(*filter, string) Verdict) Verdict {
	f := fs.of(l)
	if f == nil || f.loader != l || !fs.cluster.InStep() {
		return Pass
	}
	return question(f, key)
}

// Loaded reports what SQL said of a key for which Test gave verdict. A row that
// the filter lacked is a miss on every node.
func (fs *Filters) Loaded(l *loader.Loader, key string, verdict Verdict, found bool) {
	switch f := fs.of(l); {
	case f == nil:
	case verdict == Maybe && !found:
		f.falsePositives.Add(1)
	case verdict == Verify && found:
		f.foundByVerify.Add(1)
		f.missed(key)
		fs.announceMiss(l.Name, key)
	}
}

// Add records on this node that key may have a row. It keeps no reference to key.
func (fs *Filters) Add(l *loader.Loader, key string) {
	if f := fs.of(l); f != nil {
		f.add(key)
	}
}

// Rebuild bypasses l's filter until it has one whose scan began after this call.
// Nodes that call it at about the same time share one scan.
func (fs *Filters) Rebuild(l *loader.Loader) {
	if f := fs.of(l); f != nil {
		f.distrust(time.Now())
	}
}

// Ready reports that each filter's first build has finished or failed. Once true, it stays so.
func (fs *Filters) Ready() bool {
	ready := fs.loaded.Load()
	fs.each(func(f *filter) { ready = ready && f.attempted.Load() })
	if ready {
		fs.wasReady.Store(true)
	}
	return fs.wasReady.Load()
}

// Stats describes each filter, in the order of the loaders' names.
func (fs *Filters) Stats() []Stats {
	var all []Stats
	fs.each(func(f *filter) { all = append(all, f.stats()) })
	slices.SortFunc(all, func(a, b Stats) int { return strings.Compare(a.Loader, b.Loader) })
	return all
}

// Close ends every scan and fetch, and waits for them. Keys pass afterwards.
func (fs *Filters) Close() {
	fs.setLoaders(nil)
	fs.mu.Lock()
	fs.closed = true
	fs.mu.Unlock()
	fs.running.Wait()
}
