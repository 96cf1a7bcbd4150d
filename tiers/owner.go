package tiers

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"time"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// Which node loads a key, and how the others ask it to.

// ownerFunc is this node's view of who loads a key, among the nodes that it has not passed over.
type ownerFunc func(key local.Key, b *binding, passOver []string) (node string)

// ownerByHash chooses among the members that have this node's database for the key: its slot's holder, or else by rendezvous hashing.
// Slots count only once every node has cluster_mode. Until then the others could not agree, and their budgets would go unused.
func (t *Tiers) ownerByHash(key local.Key, b *binding, passOver []string) string {
	group, layout := t.Peers.Sharing(b.source.group()), t.Slots().Layout()
	if layout != nil && layout.Universal {
		slot := upstream.Slot(key.Name())
		if slices.Contains(passOver, layout.NodeOf(slot)) { // the layout may be a moment behind the members
			layout = t.Slots().Review()
		}
		if node := layout.NodeOf(slot); group.Includes(node) && !slices.Contains(passOver, node) {
			return node
		}
	}
	node, _ := group.Owner(string(key), passOver...)
	return node
}

// Slots is how cluster_mode's slots are shared.
func (t *Tiers) Slots() *peers.Slots { return &t.vetter.Slots }

// askOwners has the keys loaded once for the whole cluster, and yields the claims as they end. Those behind them end elsewhere.
func (t *Tiers) askOwners(claims []*claim, behind ...*claim) iter.Seq[[]*claim] {
	ended := collect(claims)
	t.sendToOwners(append(claims, behind...), nil)
	return inGroups(ended, len(claims), stepGrace)
}

func (t *Tiers) sendToOwners(claims []*claim, passOver []string) {
	for owner, theirs := range groupBy(claims, func(c *claim) string { return t.owner(c.key, c.binding, passOver) }) {
		if owner == t.Peers.Name() {
			t.beginLoads(theirs)
		} else {
			go t.askPeer(owner, theirs, passOver)
		}
	}
}

// askPeer makes one request for all the keys, and then waits for those that were slow.
func (t *Tiers) askPeer(owner string, claims []*claim, passOver []string) {
	var longest time.Duration
	request, asked := []byte{0}, local.Now()
	for _, c := range claims {
		longest = max(longest, t.longestLoad(c.binding))
		request = fields.AppendText(request, encodeLoadRequest(c.key, t.fingerprint(c.binding), c.terms))
	}
	ctx, cancel := context.WithTimeout(t.ctx, 2*(longest+3*(t.Peers.Timeout()-t.timeout)))
	defer cancel()
	var err error
	for err == nil && request != nil {
		var reply []byte
		if reply, err = t.Peers.AskOwner(ctx, cluster.Loads, owner, request); err == nil {
			request = t.takeOwnersReply(claims, reply, asked)
		}
	}
	switch left := slices.DeleteFunc(claims, func(c *claim) bool { return c == nil }); {
	case errors.Is(err, cluster.ErrUnreachable):
		t.sendToOwners(left, append(slices.Clip(passOver), owner))
	case errors.Is(err, cluster.ErrBusy):
		t.refuse(left, overloaded, "the key's owner has too many loads under way")
	case err != nil && ctx.Err() != nil:
		t.refuse(left, loadFailed, "the key's owner did not answer in time")
	case len(left) > 0 && len(left) < len(claims): // a reply was lost with its connection
		t.askPeer(owner, left, passOver)
	default:
		t.beginLoads(left)
	}
}

// refuse spares the computed keys, whose nils cost no budget.
func (t *Tiers) refuse(claims []*claim, errorOf func(*binding, string) resp.Value, cause string) {
	var computed []*claim
	for _, c := range claims {
		if c.binding.computes() {
			computed = append(computed, c)
		} else {
			c.end(&loaded{err: errorOf(c.binding, cause)})
		}
	}
	t.beginLoads(computed)
}

// takeOwnersReply takes the claims that it answers out of the list, and returns the request
// for the rest, if there is one. What the owner declines is loaded here.
func (t *Tiers) takeOwnersReply(claims []*claim, reply []byte, asked local.Time) (request []byte) {
	d := decode(reply)
	if batch := d.Number(); batch != 0 {
		request = binary.AppendUvarint(nil, batch)
	}
	var declined []*claim
	for d.More() {
		index, text := d.Number(), d.Text()
		if index >= uint64(len(claims)) || claims[index] == nil {
			continue
		}
		c := claims[index]
		claims[index] = nil
		if result, loadTime, ok := decodeLoaded(text, asked); ok {
			c.binding.loadTime.Store(int64(loadTime))
			result.limitLife(c.binding, asked)
			c.end(result)
		} else {
			declined = append(declined, c)
		}
	}
	t.beginLoads(declined)
	return request
}

// limitLife holds what only this node's memory will keep to this node's TTLs, whatever the owner's are.
func (l *loaded) limitLife(b *binding, asked local.Time) {
	switch {
	case b.computes(): // its TTL is the application's
	case l.kind == value.Absent:
		l.expires = min(l.expires, asked.Add(b.Conf.NegativeTTL))
	case l.outcome == upstream.Unfenced:
		l.expires = min(l.expires, asked.Add(b.Conf.TTL))
	}
}

// longestLoad covers the source, and a wait for Redis on each side of it.
func (t *Tiers) longestLoad(b *binding) time.Duration {
	return b.source.longest() + 3*t.timeout
}
