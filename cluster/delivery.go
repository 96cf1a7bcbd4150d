package cluster

import (
	"context"
	"slices"
)

// How a service learns that a node has had the notes which another has.

// Heard names the nodes whose notes all reach this one, which is among them. A peer leaves
// the list before any broadcast of its own can finish without this node, and returns after CatchUp.
func (c *Cluster) Heard() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	names, now := []string{c.name}, c.now()
	for _, p := range c.peers {
		if p.inbound != nil && !p.handoverDue && now-p.inbound.lastHeard() < p.timeout-2*c.beat() {
			names = append(names, p.name)
		}
	}
	return names
}

// AwaitDelivered returns true once the broadcasts so far have finished, and false if ctx ends first. It sends nothing.
func (c *Cluster) AwaitDelivered(ctx context.Context) bool {
	c.mu.Lock()
	called := c.now()
	c.mu.Unlock()
	earlier := func(w waiter) bool { return w.sent <= called }
	return c.progress.Await(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		n := &c.notes
		return !slices.ContainsFunc(n.waiters[n.first:], earlier) && !slices.ContainsFunc(n.held, earlier)
	})
}

// HasPeers reports a member besides this node that is not lagging. It takes no lock.
func (c *Cluster) HasPeers() bool { return len(c.view.Load().owners) > 0 }
