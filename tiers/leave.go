package tiers

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// A node that stops while Redis is down first has its peers adopt the copies that only it holds.

const (
	// longestLeaving fits in the grace periods of deploy/, beside the wait for clients.
	longestLeaving = 10 * time.Second
	mostLeft       = 2 << 20
	leftAtOnce     = 2048
)

// HandOver does that, the most read first and one batch at a time. It comes before the node leaves the cluster.
func (t *Tiers) HandOver() {
	if t.copies.leaving.Store(true); !t.Peers.HasPeers() || !t.l2.holdsPlainKeys() || t.L1.Stats().Values == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, longestLeaving)
	defer cancel()
	if !t.learnWhetherRedisAnswers(ctx) {
		t.log.Warn("stopping with copies that no other node may hold", "cause", "Redis has not answered, and upstream.timeout has yet to pass")
	}
	if !t.InOutageWithPeers() {
		return
	}
	now := local.Now()
	entries := t.L1.ByHeat(mostLeft, func(e *local.Entry) bool {
		return e.Kind != value.Absent && t.stranded(e.Key()) && t.fitFor(toKeep, e, t.bindingOf(e.Key()), now)
	})
	h, unlooked := handOver{t: t}, len(entries)
	for batch := range inBatches(entries, leftAtOnce, lentAtOnce, func(e *local.Entry) int { return len(e.Key()) + len(e.Body()) + len(e.Notes()) }) {
		if ctx.Err() != nil || t.sameRedis().Heir("", h.refusing...) == "" {
			break
		}
		h.offer(ctx, t.heldOnlyHere(ctx, batch), nil)
		unlooked -= len(batch)
	}
	if h.lost+unlooked > 0 {
		t.log.Warn("stopping with copies that no other node may hold", "handed_over", h.taken, "left", h.lost+unlooked, "cause", cmp.Or(ctx.Err(), h.cause, errNoHeir))
	} else if len(entries) > 0 {
		t.log.Info("handed over the copies that only this node held", "keys", h.taken)
	}
}

// learnWhetherRedisAnswers reports that each link has answered a PING or is down: an outage may be too young to have been noticed.
func (t *Tiers) learnWhetherRedisAnswers(ctx context.Context) (learnt bool) {
	ctx, cancel := context.WithTimeout(ctx, longestLeaving/2)
	defer cancel()
	var links sync.WaitGroup
	for _, m := range t.Redis.Masters() {
		for _, link := range m.Links() {
			links.Go(func() { link.AwaitVerdict(ctx) })
		}
	}
	links.Wait()
	return ctx.Err() == nil
}

// inBatches yields at most so many items at a time, and ends a batch once it has so many bytes.
func inBatches[T any](items []T, most, bytes int, size func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(items) > 0 {
			n := 0
			for room := bytes; n < min(most, len(items)) && room > 0; n++ {
				room -= size(items[n])
			}
			if !yield(items[:n]) {
				return
			}
			items = items[n:]
		}
	}
}

// heldOnlyHere counts in every copy with kept replies, since a peer's may have others.
func (t *Tiers) heldOnlyHere(ctx context.Context, entries []*local.Entry) (sole []wish) {
	wishes := make([]wish, len(entries))
	for i, e := range entries {
		wishes[i], _ = t.wishFor(Sought{Key: e.Key(), Want: wantFor(e)})
		wishes[i].use = toBeLeft
	}
	holders, _ := t.search(ctx, wishes)
	for i, e := range entries {
		if holders[i] == "" || e.Replies().Len() > 0 {
			sole = append(sole, wishes[i].entire())
		}
	}
	return sole
}

type handOver struct {
	t           *Tiers
	refusing    []string // the nodes that take nothing
	cause       error    // of the latest refusal
	taken, lost int
}

// offer gives each copy to its key's next owner, or failing that to the one after.
func (h *handOver) offer(ctx context.Context, wishes []wish, declined []string) {
	t, passOver := h.t, slices.Concat(h.refusing, declined)
	for heir, theirs := range groupBy(wishes, func(w wish) string { return t.sameRedis().Heir(string(w.key), passOver...) }) {
		if heir == "" || ctx.Err() != nil {
			h.lost += len(theirs)
			continue
		}
		request := binary.AppendUvarint(t.copiesRequest(askAdopt), uint64(len(theirs)))
		for _, w := range theirs {
			request = binary.AppendUvarint(request, uint64(t.L1.WeightOf(w.key)))
		}
		outcomes, err := t.Peers.AskOwner(ctx, cluster.Copies, heir, appendWishes(request, theirs))
		if slices.Contains(outcomes, copyTooMuch) {
			err = errHeirsFull
		}
		if h.cause = cmp.Or(err, h.cause); refusesForGood(err) {
			h.refusing = append(h.refusing, heir)
		}
		var rest []wish
		for i, w := range theirs {
			if i < len(outcomes) && outcomes[i] == copyKept {
				h.taken++
			} else if t.offer(w, local.Now()) != nil { // or it has been invalidated meanwhile
				rest = append(rest, w)
			}
		}
		h.offer(ctx, rest, append(slices.Clip(declined), heir))
	}
}

var (
	errLeavingToo = errors.New("it is stopping too")
	errRedisIsUp  = errors.New("it reaches Redis")
	errHeirsFull  = errors.New("no other node has room")
	errNoHeir     = errors.New("no other node would take them")
)

// What has become of a copy that was offered. Nodes exchange these numbers, and 0 for any other refusal.
const (
	copyKept    byte = 1
	copyTooMuch byte = 2 // it would evict another, which may be the last of its key too
)

// serveAdopt takes the number of the asker's copies, their weights, and wishes for them. It replies with what has become of each.
func (t *Tiers) serveAdopt(ctx context.Context, from string, d *decoder) (reply []byte, _ error) {
	var weights []int
	for n := d.count(); n > 0 && !d.Bad; n-- {
		weights = append(weights, d.count())
	}
	wishes := d.wishes()
	switch {
	case d.Bad || len(wishes) == 0 || len(wishes) != len(weights):
		return nil, errMalformed
	case t.copies.leaving.Load():
		return nil, errLeavingToo
	}
	var batch, wanted []*adoption
	for link := range groupBy(wishes, func(w wish) *upstream.Link { return t.link(w.key) }) {
		if !t.awaitLink(ctx, link.Down) { // this node may be a moment later to find out
			return nil, errRedisIsUp
		}
	}
	reply = make([]byte, len(wishes))
	room := max(t.L1.Room(1), 0)
	for i, theirs := range wishes {
		w, ok := t.wishFor(Sought{Key: theirs.key})
		batch = append(batch, &adoption{wish: w.entire(), holder: from})
		switch more := max(weights[i]-t.L1.WeightOf(w.key), 0); {
		case ok && more > room:
			reply[i] = copyTooMuch
		case ok:
			wanted, room = append(wanted, batch[i]), room-more
		}
	}
	switch err := t.adopt(ctx, wanted); {
	case t.copies.leaving.Load(): // it may have listed its own copies before these came
		return nil, errLeavingToo
	case errors.Is(err, errNotNow):
		return nil, errNotNow
	case err != nil:
		return nil, err
	}
	for i, a := range batch {
		if a.kept {
			reply[i] = copyKept
		}
	}
	return reply, nil
}

// awaitLink gives a link a moment to reach some state, and reports whether it has.
func (t *Tiers) awaitLink(ctx context.Context, reached func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, min(2*t.timeout, 2*time.Second))
	defer cancel()
	for !reached() && change.Pause(ctx, time.Millisecond, nil) {
	}
	return reached()
}
