package regions

import (
	"slices"
	"time"

	"tiercache/cluster"
)

const (
	// takeoverTurn is how long each node leaves a ledger to the one before it, which may be of a version that has no regions.
	takeoverTurn = time.Second
	// stalled is how long a running node's changes may wait while this one reaches the region.
	stalled = 10 * time.Second
)

// takeOver makes this node the sender of the changes that their own will not send.
//
// It strikes out only the lines that it has, since it may have missed notes. What is left is the next node's to take over.
// See TestTakeoverLeavesTheLinesThatItLacks.
func (r *region) takeOver(members []cluster.Member, now time.Time) {
	members = slices.DeleteFunc(members, func(m cluster.Member) bool { return m.Lagging && !m.Self })
	turn := takeoverTurn * time.Duration(slices.IndexFunc(members, func(m cluster.Member) bool { return m.Self }))
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, l := range r.ledgers {
		var lines []line
		switch well := slices.ContainsFunc(members, func(m cluster.Member) bool { return m.Name == node }); {
		case l == r.own:
		case l.Len() == 0:
			delete(r.ledgers, node)
		case !well:
			if l.orphaned.IsZero() {
				l.orphaned = now
			}
			if now.Sub(l.orphaned) >= turn {
				lines = l.lines(anyLine)
			}
		default:
			limit := stalled + turn
			if l.orphaned = (time.Time{}); r.cause == "" && !r.upSince.IsZero() && now.Sub(r.upSince) > limit && l.Age(now) > limit {
				lines = l.lines(func(n line) bool { return now.Sub(n.Since) > limit })
			}
		}
		if len(lines) > 0 {
			r.log.Info("taking over another node's deletes for the region", "node", node, "deletes", len(lines))
			r.enter(lines) // first, in case this node dies between the two
			r.strike(node, lines)
			r.keepBound()
		}
	}
}
