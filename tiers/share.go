package tiers

import (
	"sync"
	"time"
)

// gatherTime is how long a node that starts keeps a share of the budget for each seed address that it has not met.
const gatherTime = 10 * time.Second

// sharing decides among how many nodes the databases' budgets are divided.
type sharing struct {
	mu sync.Mutex
	// The seeds count until as many nodes have met or gatherTime has passed.
	mostMet  int
	gathered bool
}

func (t *Tiers) shareBudget() {
	t.sharing.mu.Lock()
	defer t.sharing.mu.Unlock()
	members := t.Peers.BudgetMembers()
	t.sharing.mostMet = max(t.sharing.mostMet, members)
	if seeds := t.Peers.Seeds(); !t.sharing.gathered && seeds > t.sharing.mostMet {
		members = seeds
	}
	t.Loaders().SetMembers(members)
}

func (t *Tiers) stopExpectingPeers() {
	if !pause(t.ctx, gatherTime) {
		return
	}
	t.sharing.mu.Lock()
	t.sharing.gathered = true
	t.sharing.mu.Unlock()
	t.shareBudget()
}
