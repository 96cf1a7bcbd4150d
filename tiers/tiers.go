// Package tiers joins L1, Redis and the SQL loaders, on one node and across the cluster.
//
// Start with read.go and write.go, which hold the two paths. A [Client] serves
// one connection's reads, and a [Command] is anything that goes to Redis. The
// guards in guard.go are what keeps the two paths from undoing each other.
package tiers

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/bloom"
	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/loader"
	"tiercache/regions"
	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
	"tiercache/tiers/upstream"
)

// Parts are what the tiers use. Whoever made them starts and closes them.
type Parts struct {
	L1      *local.Cache
	Peers   *cluster.Cluster
	Filters Filters
}

// Filters is the Bloom filters, as reads and writes use them.
type Filters interface {
	Test(l *loader.Loader, key string) bloom.Verdict
	Lacks(l *loader.Loader, key string) bool
	Loaded(l *loader.Loader, key string, verdict bloom.Verdict, found bool)
	Add(l *loader.Loader, key string)
	AddGroups(l *loader.Loader, groups []loader.Group)
	Rebuild(l *loader.Loader)
}

// Warmer hears when Redis may have lost the keys that were warmed. Its methods never block.
type Warmer interface {
	RedisReturned()
	Purged(loader string)
}

// Tiers is a node's read path and write path.
type Tiers struct {
	Parts
	// Redis is upstream.None on a node with no upstream.
	Redis   *upstream.Redis
	Regions *regions.Regions

	log      *slog.Logger
	timeout  time.Duration
	inGroup  bool // the node is configured to have peers
	l2       l2
	rules    atomic.Pointer[rules]
	observer Observer
	warmer   Warmer
	owner    ownerFunc
	vetter   *peers.Vetter
	budget   *peers.Budget
	stepWait stepWait

	shards [shardCount]shard

	destinations   destinations
	leases         *lease.Book
	redisReturned  atomic.Int64 // a local.Time
	pendingDeletes pendingDeletes
	purges         pendingPurges
	repeats        repeats
	counts         counts
	callers        callers
	barrier        barrier
	loadQueue      loadQueue
	served         servedBatches
	fillsBehind    earlyAnswers // flights that have answered before their fill
	largeReplies   largeReplies
	verified       verified
	groups         groups
	hotKeys        hotKeys
	copies         sharedCopies
	audits         audits
	unpin          func() // see pinPrefixes

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	comparing     context.Context // ends at StopComparing
	stopComparing context.CancelFunc
}

// Observer hears of changes, for clients that keep caches of their own. Its methods never block.
type Observer interface {
	// Changed runs after the key's copy is gone. name is valid only during the call.
	Changed(name string)
	// Flushed says that any key may have changed.
	Flushed()
}

// New registers with the cluster, which must not have started. Nothing connects before Start.
func New(cfg *conf.Config, set *loader.Set, parts Parts, log *slog.Logger) (t *Tiers, err error) {
	t = &Tiers{Parts: parts, log: log, timeout: cfg.Timeout(), inGroup: cfg.Cluster != nil, leases: lease.NewBook()}
	if t.l2 = (redisL2{t}); cfg.Upstream == nil {
		t.Redis, t.l2 = upstream.None(t.L1), noL2{t}
	} else if t.Redis, err = upstream.New(cfg.Upstream, t.L1, redisEvents{t}, log); err != nil {
		return nil, err
	}
	if err := t.useReplica(cfg); err != nil {
		return nil, err
	}
	t.Redis.Configure(cfg)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.comparing, t.stopComparing = context.WithCancel(t.ctx)
	t.rules.Store(newRules(cfg, set, nil))
	t.owner = t.ownerByHash
	t.verified, t.hotKeys.wanted = newVerified(), make(chan struct{}, 1)
	t.vetter, t.budget = peers.NewVetter(t.Peers, t.Redis, set, log), peers.NewBudget(t.Peers, set)

	scanner := &scanner{peers: t.Peers, redis: t.Redis, rules: &t.rules, log: log}
	t.purges = pendingPurges{redis: t.Redis, scan: scanner.ask, ended: t.purged}
	t.purges.ctx, t.purges.cancel = context.WithCancel(context.Background())
	t.pendingDeletes = pendingDeletes{overflow: t.purgeInstead, deleted: t.announceDeletes}
	t.repeats = repeats{
		delete: func(keys []local.Key) { t.l2.delete(keys, true) },
		purge:  func(loader, glob string) { t.announcePurge(newPurge(loader, glob, true)) },
	}
	t.Regions = regions.New(t.Peers, log)

	t.Peers.Register(cluster.Tiers, t.service())
	t.Peers.Register(cluster.Loads, cluster.Service{OnRequest: t.serveLoads})
	t.Peers.Register(cluster.Barrier, cluster.Service{OnRequest: t.serveBarrier})
	t.Peers.Register(cluster.Groups, cluster.Service{OnRequest: t.serveGroups})
	t.Peers.Register(cluster.Copies, t.copiesService())
	t.Peers.Register(cluster.Purge, cluster.Service{OnRequest: scanner.serve})
	t.Peers.Register(cluster.Inspection, cluster.Service{OnRequest: t.serveInspection})
	return t, nil
}

// service is how this node answers the others.
func (t *Tiers) service() cluster.Service {
	return cluster.Service{
		OnNote: t.notedFrom, Handover: t.handover, CatchUp: t.catchUpFrom,
		OnUnvouched: func() { t.missedInvalidations(true) },
		OnStep: func(inStep bool) {
			if t.stepWait.stepChanged(inStep); !inStep {
				go t.Slots().Rejoined() // it announces its traits
			}
		},
		OnMembers: func() {
			t.budget.MembersChanged()
			t.vetter.MembersChanged()
			t.groups.sawMembers(t.Peers.Members())
		},
	}
}

// Start reaches out to Redis, and returns even if that is down. The cluster starts after it.
func (t *Tiers) Start(observer Observer, warmer Warmer) {
	t.observer, t.warmer = observer, warmer
	t.l2.start()
	t.configureRegions(t.Config())
	t.background.Go(func() { t.Regions.Run(t.ctx) })
	t.background.Go(func() { t.repeats.run(t.ctx) })
	t.background.Go(t.reloadHotKeys)
	if t.inGroup {
		t.background.Go(func() { t.vetter.Run(t.ctx) })
		t.vetter.Introduce(t.Loaders())
	}
	t.background.Go(func() { t.budget.Run(t.ctx) })
}

// Ready reports that the node knows enough of itself to tell which peers are like it. It stays true.
func (t *Tiers) Ready() bool { return !t.inGroup || t.vetter.Ready() }

// Sharers counts the nodes that load from a database for each other, this one included.
func (t *Tiers) Sharers(database string) int { return len(t.Peers.Sharing(database).Members()) }

// Loaders is the present set of loaders.
func (t *Tiers) Loaders() *loader.Set { return t.rules.Load().set }

// Config is the configuration in force.
func (t *Tiers) Config() *conf.Config { return t.rules.Load().cfg }

// Drain makes the deletes that are still to be repeated. It comes before the node leaves the cluster.
func (t *Tiers) Drain() {
	t.l2.drain()
	t.Regions.Drain()
	if deletes, purges := t.pendingDeletes.count.Load(), len(t.purges.pending()); (deletes > 0 || purges > 0) && t.Peers.Alone() {
		t.log.Warn("stopping with deletes that Redis has not taken; if it kept its data, run TIERCACHE PURGE once it is back", "keys", deletes, "purges", purges)
	}
}

// Close comes after the node has left the cluster.
func (t *Tiers) Close() {
	t.cancel()
	t.Regions.Close()
	t.purges.stop()
	t.Redis.Close()
	t.purges.scanning.Wait()
	t.background.Wait()
}

func (t *Tiers) link(key local.Key) *upstream.Link { return t.Redis.Link(key) }
