package tiers

import (
	"sync"
	"time"
)

// gatherTime is how long a node that starts keeps a share of the budget for each seed that it has not met.
const gatherTime = 10 * time.Second

// sharing decides among how many nodes the databases' budgets are divided.
type sharing struct {
	mu sync.Mutex
	// expected is the number of seeds, until as many nodes have met or gatherTime has passed.
	expected int
}

func (t *Tiers) shareBudget() {
	t.sharing.mu.Lock()
	defer t.sharing.mu.Unlock()
	members := t.Peers.BudgetMembers()
	if members >= t.sharing.expected {
		t.sharing.expected = 0
	}
	t.Loaders().SetMembers(max(members, t.sharing.expected))
}

func (t *Tiers) stopExpectingPeers() {
	if !pause(t.ctx, gatherTime) {
		return
	}
	t.sharing.mu.Lock()
	t.sharing.expected = 0
	t.sharing.mu.Unlock()
	t.shareBudget()
}
