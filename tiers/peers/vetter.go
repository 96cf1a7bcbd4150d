// Package peers finds out which other nodes have this node's Redis and databases.
//
// Only those may work for it, or staging could answer production's reads. Start
// with [Vetter]. A [Budget] divides the databases' limits among the members, and [Slots] cluster_mode's slots.
package peers

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/loader"
	"tiercache/tiers/upstream"
)

// introductionWait is the longest that a start or a reload waits for Redis and the databases to say who they are.
const introductionWait = time.Second

// forever is the wait when nothing is due.
const forever = time.Duration(math.MaxInt64)

// Vetter compares this node's Redis (proofs.go) and databases (origins.go) with those of the others.
type Vetter struct {
	Slots Slots

	cluster *cluster.Cluster
	redis   *upstream.Redis
	log     *slog.Logger
	loaders atomic.Pointer[loader.Set]

	proofs     redisProofs
	origins    origins
	news       change.Signal // something has been answered, or may be due sooner
	publishing sync.Mutex    // orders the changes of this node's traits
	introduced atomic.Bool
}

// NewVetter registers with c, which must not have started.
func NewVetter(c *cluster.Cluster, redis *upstream.Redis, set *loader.Set, log *slog.Logger) *Vetter {
	v := &Vetter{cluster: c, redis: redis, log: log}
	v.origins.byURL, v.proofs.byNode = map[string]*origin{}, map[string]*proof{}
	v.Slots.vetter = v
	v.loaders.Store(set)
	c.SetVetter(cluster.Vetter{Shares: v.shares, OnProbe: v.answerProbe})
	return v
}

// Run keeps the comparisons current until ctx ends. A node with no cluster needs none.
func (v *Vetter) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { v.followDatabases(ctx, &running) })
	running.Go(func() { v.Slots.follow(ctx) })
	v.followRedis(ctx, &running)
	running.Wait()
}

// Introduce waits briefly for Redis and set's databases to say who they are, and tells the members.
// Before the cluster starts, it lets like nodes work together from the first hello.
func (v *Vetter) Introduce(set *loader.Set) {
	v.loaders.Store(set)
	v.news.Notify()
	ctx, cancel := context.WithTimeout(context.Background(), introductionWait)
	defer cancel()
	v.news.Await(ctx, v.askedAll)
	v.publishTraits()
}

func (v *Vetter) askedAll() bool { return v.proofs.asked.Load() && v.origins.asked(v.loaders.Load()) }

// answered follows the answer of Redis or a database, or its failure.
func (v *Vetter) answered() {
	if v.askedAll() {
		v.introduced.Store(true)
	}
	v.news.Notify()
}

// Ready reports that Redis and the databases have had a first chance to say who they are. It stays true.
func (v *Vetter) Ready() bool { return v.introduced.Load() }

// MembersChanged is for the cluster's OnMembers.
func (v *Vetter) MembersChanged() {
	v.compareHistories()
	v.compareDatabases()
	v.news.Notify()
}

// SameRedis is the source of the members that need no database in common. No database can have this name.
const SameRedis = "(redis)"

// shares reports whether a member may load for this node, or give it a filter, a warm-up or a change stream.
func (v *Vetter) shares(node, database string) bool {
	if database == SameRedis {
		return v.sharesRedis(node)
	}
	trait := traitDatabase + database
	identity := v.cluster.TraitsOf(node)[trait]
	return identity != "" && identity == v.cluster.TraitsOf(v.cluster.Name())[trait] && v.sharesRedis(node)
}
