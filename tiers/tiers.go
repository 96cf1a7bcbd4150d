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
	"tiercache/loader/watch"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/warm"
)

// Tiers is a node without its listener.
type Tiers struct {
	L1 *local.Cache
	// Redis is nil on a node with no upstream.
	Redis   *upstream.Redis
	Peers   *cluster.Cluster
	Filters *bloom.Filters
	Warmer  *warm.Warmer
	Watcher *watch.Watcher

	log      *slog.Logger
	timeout  time.Duration
	inGroup  bool           // the node is configured to have peers
	noSource local.SourceID // the source of every copy when there is no upstream
	rules    atomic.Pointer[rules]
	observer Observer
	owners   owners
	sharing  sharing
	stepWait stepWait

	origins    origins
	proofs     redisProofs
	publishing sync.Mutex  // orders the changes of this node's traits
	introduced atomic.Bool // Redis and the databases have had a first chance to say who they are
	anySettle  atomic.Bool // a loader has settle

	shards [shardCount]shard

	debts   debts
	purges  purges
	settles settles
	counts  counts
	callers callers
	barrier barrier
	unpin   func() // see pinPrefixes

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// Observer hears of changes, for clients that keep caches of their own. Its methods never block.
type Observer interface {
	// Changed runs after the key's copy is gone. name is valid only during the call.
	Changed(name string)
	// Flushed says that any key may have changed.
	Flushed()
}

// New checks the configuration and builds a node. Nothing connects or listens before Start.
func New(cfg *conf.Config, log *slog.Logger) (*Tiers, error) {
	t := &Tiers{log: log, timeout: cfg.Timeout(), inGroup: cfg.Cluster != nil}
	t.debts.warn.Interval = time.Minute
	set, err := loader.New(cfg, log)
	if err != nil {
		return nil, err
	}
	if err := watch.Validate(cfg, set); err != nil {
		return nil, err
	}
	if t.Peers, err = cluster.New(cfg.Cluster, t.timeout, log); err != nil {
		return nil, err
	}
	t.L1 = local.New(cfg.L1)
	if cfg.Upstream == nil {
		source := t.L1.NewSource()
		source.Forever()
		t.noSource = source.ID()
	} else if t.Redis, err = upstream.New(cfg.Upstream, t.L1, redisEvents{t}, log); err != nil {
		t.L1.Close()
		return nil, err
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.origins.byURL, t.proofs.byNode = map[conf.Secret]*origin{}, map[string]*proof{}
	t.rules.Store(newRules(cfg, set, nil))
	t.Filters = bloom.New(t.Peers, log)
	t.Warmer = warm.New(t.Peers, warmStore{t}, log)
	t.Watcher = watch.New(t.Peers, watchSink{t}, log)
	t.owners = keyOwners{t}
	t.Peers.SetVetter(cluster.Vetter{Shares: t.shares, OnProbe: t.answerProbe})
	t.Peers.Register(cluster.Tiers, t.service())
	t.Peers.Register(cluster.Barrier, cluster.Service{OnRequest: t.serveBarrier})
	t.Peers.Register(cluster.Purge, cluster.Service{OnRequest: t.servePurge})
	return t, nil
}

// service is how this node answers the others.
func (t *Tiers) service() cluster.Service {
	return cluster.Service{
		OnNote: t.notedFrom, OnRequest: t.serveLoad, Handover: t.handover, CatchUp: t.catchUpFrom,
		OnStep: t.stepChanged, OnMembers: t.membersChanged,
	}
}

func (t *Tiers) membersChanged() {
	t.shareBudget()
	t.compareHistories()
	t.compareDatabases()
}

// Start reaches out to Redis and the other nodes. It succeeds while they are down.
func (t *Tiers) Start(observer Observer) error {
	t.observer = observer
	rules := t.rules.Load()
	if t.Redis != nil {
		t.Redis.ShareMaster(func(news []byte) { t.Peers.Broadcast(cluster.Tiers, encodeMaster(news), nil) })
		t.pinPrefixes(rules)
		t.Redis.Start()
	}
	if t.inGroup {
		t.introduce()
	}
	if err := t.Peers.Start(); err != nil {
		return err
	}
	// Apart, since each may wait long for a master that the other does not need.
	t.background.Go(func() { t.every(chorePause, t.repay) })
	t.background.Go(func() { t.every(chorePause, func() { t.settle(local.Now()) }) })
	t.background.Go(t.stopExpectingPeers)
	if t.inGroup {
		t.background.Go(func() { t.every(vetPause, t.vetPeers) })
		t.background.Go(func() { t.every(vetPause, func() { t.identifyDatabases(&t.background) }) })
	}
	t.follow(rules)
	return nil
}

// follow starts the background work that the loaders ask for.
func (t *Tiers) follow(r *rules) {
	t.shareBudget()
	if t.inGroup {
		t.introduceDatabases(new(sync.WaitGroup))
	}
	r.set.Monitor()
	t.Watcher.SetLoaders(r.set)
	t.Filters.SetLoaders(r.set)
	t.Warmer.SetLoaders(r.set)
}

// chorePause is the time between two looks at what waits for Redis to return, or for a delay to pass.
const chorePause = 20 * time.Millisecond

func (t *Tiers) every(interval time.Duration, chore func()) {
	for pause(t.ctx, interval) {
		chore()
	}
}

// Ready reports that the first warm-up, Bloom filters and change streams have started or failed. It stays true.
func (t *Tiers) Ready() bool {
	return (!t.inGroup || t.introduced.Load()) && t.Warmer.Ready() && t.Filters.Ready() && t.Watcher.Ready()
}

// Loaders is the present set of loaders.
func (t *Tiers) Loaders() *loader.Set { return t.rules.Load().set }

// Config is the configuration in force.
func (t *Tiers) Config() *conf.Config { return t.rules.Load().cfg }

// Close hands over what it can, leaves the cluster, and stops.
func (t *Tiers) Close() {
	t.Watcher.Close()
	t.Warmer.Close()
	t.Filters.Close()
	t.finishSettling()
	if owed, purges := t.debts.count.Load(), len(t.purges.pending()); (owed > 0 || purges > 0) && t.Peers.Alone() {
		t.log.Warn("stopping with deletes that Redis has not taken; if it kept its data, run TIERCACHE PURGE once it is back", "keys", owed, "purges", purges)
	}
	t.Peers.Close()
	t.purges.mu.Lock() // no purge starts a goroutine after this
	t.cancel()
	t.purges.mu.Unlock()
	if t.Redis != nil {
		t.Redis.Close()
	}
	t.background.Wait()
	t.Loaders().CloseUnshared(nil)
	t.L1.Close()
}

// link is the key's shared link, or nil on a node with no upstream.
func (t *Tiers) link(key local.Key) *upstream.Link {
	if t.Redis == nil {
		return nil
	}
	return t.Redis.Link(key)
}

func (t *Tiers) sourceOf(link *upstream.Link) local.SourceID {
	if link == nil {
		return t.noSource
	}
	return link.Source()
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
