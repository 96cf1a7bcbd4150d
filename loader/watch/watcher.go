// Package watch follows a database's change stream and deletes the keys that
// each commit outdates, so that applications need no invalidation code.
//
// Start with [Watcher]. For each database the nodes elect a follower
// (follower.go), which runs a stream (stream.go): a source reads Postgres's
// logical replication or MySQL's binlog, rules turn rows into keys, and batches
// of those go to the [Sink] once their commits are visible.
//
// Each inspection (catalog.go, reads.go) finds which columns count, and bookmark.go
// keeps a place in Postgres's log for the stream that comes next.
//
// Safety does not rest on that election. Two streams at once only delete twice,
// and a new stream purges each loader unless it has proof that another stream
// dealt with everything before it.
package watch

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/loader"
)

// handOverLimit bounds the wait for a successor, and for a predecessor's checkpoint.
const handOverLimit = 5 * time.Second

// Sink is the cache's write path.
type Sink interface {
	// Delete is the ordinary delete, on every tier and node. It returns when that
	// is done or remembered. Calls may be concurrent.
	Delete(l *loader.Loader, keys []string)
	// Purge returns once no node trusts its copies or Redis for l's keys that match glob. keepStale
	// says that changes may only have been missed, so values may stay as the fallback.
	// onlyGap says that no change was seen: the stream itself was lost.
	Purge(l *loader.Loader, glob string, keepStale, onlyGap bool)
	// KeysOf gives found every key of the groups that a tier may hold, or reports false. They
	// all have the given parameters. With no groups, it gets ready to be quick for such.
	KeysOf(ctx context.Context, l *loader.Loader, given loader.ParamSet, groups []loader.Group, found func(keys []string)) bool
	// Current gives, for each watched loader, the time up to which its changes have been dealt with.
	Current(times map[*loader.Loader]time.Time)
	// Keep stores a note with the cached values, unless they lack a delete that has been made. Kept returns it, or nil.
	Keep(name string, note []byte) bool
	Kept(ctx context.Context, name string) []byte
}

// Stats describes one watched database.
type Stats struct {
	Database string
	// Follower is the node that follows the database or is trying to; Self says that it is this one.
	Follower string
	Self     bool
	// Up says that the follower receives the changes of every watched table.
	Up bool
	// Lag is the time from commit to delete, for the changes under way or just done. It is 0 when idle.
	Lag time.Duration
	// Changes (rows), Keys (deleted) and Purges count this node's own work, so
	// that they never go back, and add up over the cluster.
	Changes, Keys, Purges uint64
	// Late names the loaders whose changes are later than watch_max_lag, so that their older values are being reloaded.
	Late []string
	// Cause says why the stream is not up. It holds no SQL, address or credential.
	Cause string
}

type counters struct{ changes, keys, purges atomic.Uint64 }

// Watcher is this node's part in following the watched databases.
type Watcher struct {
	cluster *cluster.Cluster
	sink    Sink
	log     *slog.Logger

	wake      chan struct{}
	done      chan struct{}
	closeOnce sync.Once
	ready     atomic.Bool
	stopping  sync.WaitGroup

	// mu guards what follows and each follower. It is never held while waiting.
	mu        sync.Mutex
	targets   map[targetID]*target // nil before SetLoaders
	followers map[string]*follower
	leaveBy   time.Time // zero until Close
}

// New registers the watcher with c, which must not have started. Call [Watcher.SetLoaders] once it has.
func New(c *cluster.Cluster, sink Sink, log *slog.Logger) *Watcher {
	w := &Watcher{
		cluster: c, sink: sink, log: log,
		wake: make(chan struct{}, 1), done: make(chan struct{}), followers: map[string]*follower{},
	}
	c.Register(cluster.Watch, cluster.Service{OnRequest: w.answer})
	go w.run()
	return w
}

// SetLoaders follows the watched loaders of set from now on. Those whose key and
// watch entries are unchanged see no gap and no purge.
func (w *Watcher) SetLoaders(set *loader.Set) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.leaveBy.IsZero() {
		return
	}
	next, targets := plans(set, w.targets), map[targetID]*target{}
	for name, p := range next {
		if w.followers[name] == nil {
			w.followers[name] = newFollower(w, name)
		}
		w.followers[name].setPlan(p)
		w.followers[name].election.Announce()
		for _, t := range p.targets {
			targets[t.id] = t
		}
	}
	for id, t := range w.targets {
		if targets[id] == nil {
			t.loader.Store(nil)
		}
	}
	for name, f := range w.followers {
		if next[name] == nil {
			f.warnOfSlot()
			f.close()
			delete(w.followers, name)
		}
	}
	w.targets = targets
	if len(next) == 0 {
		w.ready.Store(true)
	}
}

// Close hands this node's streams to other nodes, and then stops them. The
// cluster and the sink must keep working until it returns.
func (w *Watcher) Close() {
	w.closeOnce.Do(func() {
		w.mu.Lock()
		w.leaveBy = time.Now().Add(handOverLimit)
		for _, f := range w.followers {
			f.election.Leave()
		}
		w.mu.Unlock()
		change.Poke(w.wake)
		<-w.done
		w.stopping.Wait()
	})
}

// Ready reports whether each database's first stream has started, with any
// purge that it needed begun, or has failed. Once true, it stays so.
func (w *Watcher) Ready() bool { return w.ready.Load() }

// Stats describes the watched databases in order of name. What it says of another node is about a second old.
func (w *Watcher) Stats() []Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all []Stats
	for _, f := range w.followers {
		all = append(all, f.stats())
	}
	slices.SortFunc(all, func(a, b Stats) int { return strings.Compare(a.Database, b.Database) })
	return all
}

// run also holds an election at each heartbeat, which keeps the follower's checkpoint and lag known to the others.
func (w *Watcher) run() {
	defer close(w.done)
	for {
		news, asked := w.cluster.JobNews(), time.Now()
		elections, pause := w.elections()
		cluster.Elect(context.Background(), elections...)
		if left := w.step(asked); left {
			return
		}
		select {
		case <-news:
		case <-w.wake:
		case <-time.After(pause):
		}
	}
}

// elections also returns the pause between two, which is well within every watch_max_lag.
func (w *Watcher) elections() (all []*cluster.Job[standing], pause time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pause = cluster.JobHeartbeat
	for _, f := range w.followers {
		all, pause = append(all, f.election), min(pause, f.maxLag/5)
	}
	return all, pause
}

// step brings each follower in line with its election, which began at asked, and reports whether the watcher has left.
func (w *Watcher) step(asked time.Time) (left bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ready, needed := w.targets != nil, false
	for _, f := range w.followers {
		f.step(asked)
		ready = ready && f.attempted()
		needed = needed || f.awaitsSuccessor()
	}
	current := map[*loader.Loader]time.Time{}
	for _, t := range w.targets {
		current[t.loader.Load()] = t.current
	}
	w.sink.Current(current)
	if ready {
		w.ready.Store(true)
	}
	if w.leaveBy.IsZero() || needed && time.Now().Before(w.leaveBy) {
		return false
	}
	for _, f := range w.followers {
		f.close()
	}
	return true
}
