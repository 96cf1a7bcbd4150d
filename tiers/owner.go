package tiers

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"tiercache/cluster"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// Which node loads a key, and how the others ask it to.

// ownerFunc is this node's view of who loads a key, among the nodes that it has not passed over.
type ownerFunc func(key local.Key, b *binding, passOver []string) (node string)

// ownerByHash chooses among the members that have this node's database for the key.
func (t *Tiers) ownerByHash(key local.Key, b *binding, passOver []string) string {
	node, _ := t.Peers.Sharing(b.Database.Name).Owner(string(key), passOver...)
	return node
}

// askOwners has the keys loaded once for the whole cluster, and yields the claims as they end.
func (t *Tiers) askOwners(claims []*claim) iter.Seq[[]*claim] {
	ended := make(chan *claim, len(claims))
	for _, c := range claims {
		c.ended = ended
	}
	t.sendToOwners(claims, nil)
	return inGroups(ended, len(claims), stepGrace)
}

func (t *Tiers) sendToOwners(claims []*claim, passOver []string) {
	for owner, theirs := range groupBy(claims, func(c *claim) string { return t.owner(c.key, c.binding, passOver) }) {
		if owner == t.Peers.Name() {
			t.load(theirs)
		} else {
			go t.askPeer(owner, theirs, passOver)
		}
	}
}

// askPeer makes one request for all the keys, and another only for those that were slow.
func (t *Tiers) askPeer(owner string, claims []*claim, passOver []string) {
	var longest time.Duration
	for _, c := range claims {
		longest = max(longest, t.longestLoad(c.binding))
	}
	ctx, cancel := context.WithTimeout(t.ctx, 2*(longest+3*(t.Peers.Timeout()-t.timeout)))
	defer cancel()
	for len(claims) > 0 {
		var request []byte
		for _, c := range claims {
			request = appendText(request, encodeLoadRequest(c.key, t.fingerprint(c.binding), c.terms))
		}
		asked := local.Now()
		switch reply, err := t.Peers.AskOwner(ctx, cluster.Loads, owner, request); {
		case errors.Is(err, cluster.ErrUnreachable):
			t.sendToOwners(claims, append(slices.Clip(passOver), owner))
			return
		case errors.Is(err, cluster.ErrBusy):
			refuse(claims, overloaded, "the key's owner has too many loads under way")
			return
		case err != nil && ctx.Err() != nil:
			refuse(claims, loadFailed, "the key's owner did not answer in time")
			return
		default:
			claims = t.takeOwnersReply(claims, reply, asked)
		}
	}
}

func refuse(claims []*claim, errorOf func(*binding, string) resp.Value, cause string) {
	for _, c := range claims {
		c.end(&loaded{err: errorOf(c.binding, cause)})
	}
}

// takeOwnersReply returns the claims whose loads are still under way. What the owner declines is loaded here.
func (t *Tiers) takeOwnersReply(claims []*claim, reply []byte, asked local.Time) (underWay []*claim) {
	var declined []*claim
	d := decoder{rest: reply}
	for _, c := range claims {
		text := d.text()
		switch result, loadTime, ok := decodeLoaded(text, asked); {
		case string(text) == loadUnderWay:
			c.terms.again, underWay = true, append(underWay, c)
		case !ok:
			declined = append(declined, c)
		default:
			c.binding.loadTime.Store(int64(loadTime))
			result.limitLife(c.binding, asked)
			c.end(result)
		}
	}
	t.load(declined)
	return underWay
}

// limitLife holds what only this node's memory will keep to this node's TTLs, whatever the owner's are.
func (l *loaded) limitLife(b *binding, asked local.Time) {
	switch {
	case l.kind == value.Absent:
		l.expires = min(l.expires, asked.Add(b.Conf.NegativeTTL))
	case l.outcome == upstream.Unfenced:
		l.expires = min(l.expires, asked.Add(b.Conf.TTL))
	}
}

// longestLoad covers the queue, the query, and a wait for Redis on each side of them.
func (t *Tiers) longestLoad(b *binding) time.Duration {
	return 2*b.Database.Conf.Timeout + 3*t.timeout
}

var errLoaderDiffers = errors.New("this node's loader for the key differs")

// serveLoads answers another node, as soon as some of its keys are loaded. An owner never forwards.
func (t *Tiers) serveLoads(_ context.Context, request []byte) (reply []byte, _ error) {
	if !t.awaitStepBriefly() {
		return nil, errors.New("this node may have missed deletes")
	}
	var asked, taken []*claim
	for d := (decoder{rest: request}); d.more(); {
		c := t.claimFor(d.text())
		if asked = append(asked, c); c != nil {
			taken = append(taken, c)
		}
	}
	ended, results := make(chan *claim, len(taken)), make(map[*claim]*loaded, len(taken))
	for _, c := range taken {
		c.ended = ended
	}
	t.load(taken)
	for first := range inGroups(ended, len(taken), replyGrace) {
		for _, c := range first {
			results[c] = c.result
		}
		break
	}
	for _, c := range asked {
		switch result := results[c]; {
		case c == nil:
			reply = appendText(reply, loadDeclined)
		case result == nil:
			reply = appendText(reply, loadUnderWay)
		default:
			reply = appendText(reply, encodeLoaded(result, time.Duration(c.binding.loadTime.Load()), local.Now()))
		}
	}
	return reply, nil
}

// claimFor returns nil if this node cannot load the key as the asker would.
func (t *Tiers) claimFor(request []byte) *claim {
	key, fingerprint, terms, ok := decodeLoadRequest(request)
	if !ok {
		return nil
	}
	// Nodes find Redis back one by one, and a warm-up starts with the first.
	b := t.bindingOf(key)
	if b == nil || t.fingerprint(b) != fingerprint || terms.forRedis && !t.link(key).Fillable() {
		return nil
	}
	return &claim{key: key, binding: b, terms: terms}
}
