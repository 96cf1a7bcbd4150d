package regions

import (
	"slices"
	"time"

	"tiercache/cluster"
	"tiercache/internal/backlog"
)

const (
	// takeoverTurn is how long each node leaves a ledger to the one before it, which may be of a version that has no regions.
	takeoverTurn = time.Second
	// stalled is how long a running node with changes may show no progress, while this one reaches the region.
	stalled = 10 * time.Second
)

// showProgress tells the peers that the region answers this node, so that they leave it a backlog that is long or refused.
// It also ends any lines that a handover has brought them after the note of their removal.
func (r *region) showProgress() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.progressed {
		return
	}
	gone := r.own.Serial()
	for _, e := range r.own.All() {
		gone = min(gone, e.Serial-1)
	}
	note, _ := appendSection(nil, section{kind: noteReset, region: r.name, node: r.peers.Name(), serial: gone}, time.Now())
	r.peers.Broadcast(cluster.Regions, note, nil)
	r.progressed = false
}

// takeOver makes this node the sender of the changes that their own will not send.
//
// It strikes out only the lines that it has, since it may have missed notes. What is left is the next node's to take over.
// See TestTakeoverLeavesTheLinesThatItLacks.
func (r *region) takeOver(members []cluster.Member, now time.Time) {
	for node, lines := range r.abandoned(members, now) {
		r.log.Info("taking over another node's deletes for the region", "node", node, "deletes", len(lines))
		for lines := range slices.Chunk(lines, backlog.AtOnce) { // since clients' writes wait for mu
			r.mu.Lock()
			r.enter(lines) // first, in case this node dies between the two
			r.strike(node, lines)
			r.keepBound()
			r.mu.Unlock()
		}
	}
}

// abandoned lists, by node, the lines that it is this one's turn to take over.
func (r *region) abandoned(members []cluster.Member, now time.Time) map[string][]line {
	members = slices.DeleteFunc(members, func(m cluster.Member) bool { return m.Lagging && !m.Self })
	turn := takeoverTurn * time.Duration(slices.IndexFunc(members, func(m cluster.Member) bool { return m.Self }))
	r.mu.Lock()
	defer r.mu.Unlock()
	reaches := r.cause == "" && !r.upSince.IsZero() && now.Sub(r.upSince) > stalled+turn
	abandoned := make(map[string][]line)
	for node, l := range r.ledgers {
		if slices.ContainsFunc(members, func(m cluster.Member) bool { return m.Name == node }) {
			l.orphaned = time.Time{}
		} else if l.orphaned.IsZero() {
			l.orphaned = now
		}
		switch {
		case l == r.own:
		case l.Len() == 0:
			delete(r.ledgers, node)
		case !l.orphaned.IsZero() && now.Sub(l.orphaned) >= turn, reaches && now.Sub(l.moved) > stalled+turn:
			abandoned[node] = l.lines(anyLine)
		}
	}
	return abandoned
}
