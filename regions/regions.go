// Package regions sends a cluster's deletes and purges to other clusters. It knows nothing of Redis, SQL or the tiers.
//
// Start with [Regions]. The node that takes a delete sends it, as a client of the other region (link.go, order.go). It tells its
// peers first, and again once the region has it (notes.go), so every node knows what each has yet to send (ledger.go).
// If that node goes, or makes no progress, another takes its deletes over (takeover.go). A delete may arrive twice.
package regions

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/change"
)

// Act is what a region is to do. Nodes exchange these numbers.
type Act uint8

// The acts.
const (
	Delete Act = iota
	Purge
	Doubt // a purge that leaves values as the fallback
	Gap   // a Doubt after a change stream was lost, for a region with no stream of its own
	Group // a delete of the keys that have certain parameters, which each region must find for itself
	Has   // changes nothing: Check asks whether the region would take the pattern's deletes
	acts
)

// String is the act's word in the command.
func (a Act) String() string { return [acts]string{"DEL", "PURGE", "DOUBT", "GAP", "GROUP", "HAS"}[a] }

func (a Act) purges() bool { return a != Delete && a != Group }

// Pattern names the keys of a loader or a computed pattern. Its name is left out, since regions need not agree on it.
type Pattern struct {
	DB   int
	Glob string
}

// Change is one delete or purge.
type Change struct {
	Pattern unique.Handle[Pattern]
	Act     Act
	// Name is a key, a group, or for a purge a glob.
	Name string
}

// Peers is the cluster, as this package uses it.
type Peers interface {
	Name() string
	Members() []cluster.Member
	Register(cluster.ServiceID, cluster.Service)
	Broadcast(id cluster.ServiceID, note []byte, done func())
}

// longestDrain bounds how long a node that is stopping goes on sending.
const longestDrain = 2 * time.Second

// Regions is the other regions of a node.
type Regions struct {
	peers Peers
	log   *slog.Logger

	all            atomic.Pointer[[]*region] // by name
	membersChanged chan struct{}

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// New registers with the cluster, which must not have started. Configure comes before that too.
func New(peers Peers, log *slog.Logger) *Regions {
	rs := &Regions{peers: peers, log: log, membersChanged: make(chan struct{}, 1)}
	rs.all.Store(new([]*region))
	rs.ctx, rs.cancel = context.WithCancel(context.Background())
	peers.Register(cluster.Regions, cluster.Service{
		OnNote: rs.noted, Handover: rs.handover,
		CatchUp:   func(from string, handover []byte, _ bool) { rs.noted(from, handover) },
		OnMembers: func() { change.Poke(rs.membersChanged) },
	})
	return rs
}

// Configure begins to send to these regions. One that keeps its name keeps its backlog. Calls must not overlap.
func (rs *Regions) Configure(configs map[string]*conf.Region) {
	var next []*region
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		r := rs.named(name)
		if r == nil {
			r = rs.start(name, configs[name])
		}
		r.configure(configs[name])
		next = append(next, r)
	}
	for _, r := range *rs.all.Swap(&next) {
		if configs[r.name] == nil {
			if r.stop(); r.stats().Backlog > 0 {
				r.log.Warn("the region is no longer configured, so the deletes that it has not taken are dropped", "deletes", r.stats().Backlog)
			}
		}
	}
}

func (rs *Regions) start(name string, cfg *conf.Region) *region {
	r := newRegion(name, cfg, rs.peers, rs.log.With("region", name))
	var ctx context.Context
	ctx, r.stop = context.WithCancel(rs.ctx)
	rs.running.Go(func() { r.keepSending(ctx) })
	return r
}

// Run takes over other nodes' deletes when that is called for, until ctx ends.
func (rs *Regions) Run(ctx context.Context) {
	tick := time.NewTicker(takeoverTurn / 2)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		case <-rs.membersChanged:
		}
		for _, r := range *rs.all.Load() {
			r.showProgress()
			r.takeOver(rs.peers.Members(), time.Now())
		}
	}
}

func (rs *Regions) named(name string) *region {
	for _, r := range *rs.all.Load() {
		if r.name == name {
			return r
		}
	}
	return nil
}

// Any reports whether there is a region to send to.
func (rs *Regions) Any() bool { return len(*rs.all.Load()) > 0 }

// Send never blocks. The peers have the changes once they have acknowledged this node's next broadcast.
func (rs *Regions) Send(changes ...Change) {
	if len(changes) == 0 {
		return
	}
	for _, r := range *rs.all.Load() {
		r.add(changes, time.Now())
	}
}

// Drain sends what it can in a moment. It comes before the node leaves the cluster, whose other nodes send the rest.
func (rs *Regions) Drain() {
	ctx, cancel := context.WithTimeout(rs.ctx, longestDrain)
	defer cancel()
	for _, r := range *rs.all.Load() {
		r.progress.Await(ctx, r.drained)
		if left := r.stats().Backlog; left > 0 && len(rs.peers.Members()) == 1 {
			r.log.Warn("stopping with deletes that the region has not taken; run TIERCACHE PURGE there", "deletes", left)
		}
	}
}

// Close waits for the senders.
func (rs *Regions) Close() {
	rs.cancel()
	rs.running.Wait()
}

// Stats describes one region.
type Stats struct {
	Name string
	// Up says that this node reaches it.
	Up bool
	// Cause says why not, or why it refuses some deletes. It holds no address or credential.
	Cause string
	// Backlog is the deletes and purges that it has yet to take from the whole cluster, and Lag the age of the oldest.
	Backlog int
	Lag     time.Duration
	// RoundTrip is that of this node's latest probe.
	RoundTrip time.Duration
	// Sent counts those that it has taken from this node, and Overflows the times that a purge took the place of deletes.
	Sent, Overflows uint64
}

// Stats is sorted by name.
func (rs *Regions) Stats() (stats []Stats) {
	for _, r := range *rs.all.Load() {
		stats = append(stats, r.stats())
	}
	return stats
}
