package peers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/loader"
)

// gatherTime is how long a node that starts keeps a share of the budget for each seed address that it has not met.
const gatherTime = 10 * time.Second

// Budget decides among how many nodes the databases' budgets are divided.
type Budget struct {
	cluster *cluster.Cluster

	mu      sync.Mutex
	loaders *loader.Set
	// The seeds count until as many nodes have met or gatherTime has passed.
	mostMet  int
	gathered bool
	expected atomic.Int64
}

// NewBudget gives set its share at the first MembersChanged.
func NewBudget(c *cluster.Cluster, set *loader.Set) *Budget { return &Budget{cluster: c, loaders: set} }

// Run stops counting the seeds after gatherTime, unless ctx ends first.
func (b *Budget) Run(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(gatherTime):
		b.divideAfter(func() { b.gathered = true })
	}
}

// SetLoaders follows a reload.
func (b *Budget) SetLoaders(set *loader.Set) { b.divideAfter(func() { b.loaders = set }) }

// MembersChanged is for the cluster's OnMembers.
func (b *Budget) MembersChanged() { b.divideAfter(func() {}) }

func (b *Budget) divideAfter(update func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	update()
	members := b.cluster.BudgetMembers()
	b.mostMet = max(b.mostMet, members)
	if seeds := b.cluster.Seeds(); !b.gathered && seeds > b.mostMet {
		members = seeds
	}
	b.loaders.SetMembers(members)
	b.expected.Store(int64(members))
}

// Expected counts the nodes that may be running, this one included.
func (b *Budget) Expected() int { return int(b.expected.Load()) }
