package tiers

import (
	"context"
	"errors"
	"time"

	"tiercache/cluster"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Which node loads a key, and how the others ask it to.

// owners is this node's view of who loads which key.
type owners interface {
	Owner(key string) (node string, self bool)
	Ask(ctx context.Context, id cluster.ServiceID, key string, request []byte) ([]byte, error)
}

// keyOwners chooses among the members that have this node's database for the key.
type keyOwners struct{ t *Tiers }

func (o keyOwners) group(key string) cluster.Group {
	var database string
	if b := o.t.bindingOf(local.Key(key)); b != nil {
		database = b.Database.Name
	}
	return o.t.Peers.Sharing(database)
}

func (o keyOwners) Owner(key string) (node string, self bool) {
	if !o.t.inGroup {
		return o.t.Peers.Name(), true
	}
	return o.group(key).Owner(key)
}

func (o keyOwners) Ask(ctx context.Context, id cluster.ServiceID, key string, request []byte) ([]byte, error) {
	return o.group(key).Ask(ctx, id, key, request)
}

// askOwner has the key loaded once for the whole cluster.
func (t *Tiers) askOwner(key local.Key, b *binding, terms loadTerms, asker asker) {
	if _, self := t.owners.Owner(string(key)); self {
		t.load(key, b, terms, asker)
		return
	}
	go func() {
		if result := t.askPeer(key, b, terms); result != nil {
			asker.loadEnded(result)
		} else {
			t.load(key, b, terms, asker)
		}
	}()
}

// askPeer returns nil if the owner cannot be reached, or has declined.
func (t *Tiers) askPeer(key local.Key, b *binding, terms loadTerms) *loaded {
	asked := local.Now()
	ctx, cancel := context.WithTimeout(t.ctx, 2*(t.longestLoad(b)+3*(t.Peers.Timeout()-t.timeout)))
	defer cancel()
	reply, err := t.owners.Ask(ctx, cluster.Tiers, string(key), encodeLoadRequest(key, t.fingerprint(b), terms))
	switch {
	case errors.Is(err, cluster.ErrBusy):
		return &loaded{err: overloaded(b, "the key's owner has too many loads under way")}
	case err != nil && ctx.Err() != nil:
		return &loaded{err: loadFailed(b, "the key's owner did not answer in time")}
	case err == nil:
		if result, loadTime, ok := decodeLoaded(reply, asked); ok {
			b.loadTime.Store(int64(loadTime))
			result.limitLife(b, asked)
			return result
		}
	}
	return nil
}

// limitLife holds what only this node's memory will keep to this node's TTLs, whatever the owner's are.
func (l *loaded) limitLife(b *binding, asked local.Time) {
	switch {
	case l.kind == local.Absent:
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

// serveLoad answers another node. An owner never forwards.
func (t *Tiers) serveLoad(_ context.Context, request []byte) ([]byte, error) {
	key, fingerprint, terms, ok := decodeLoadRequest(request)
	if !ok {
		return nil, errors.New("malformed load request")
	}
	if !t.awaitStepBriefly() {
		return nil, errors.New("this node may have missed deletes")
	}
	b := t.bindingOf(key)
	if b == nil || t.fingerprint(b) != fingerprint {
		return nil, errLoaderDiffers
	}
	// Nodes find Redis back one by one, and a warm-up starts with the first.
	if link := t.link(key); terms.forRedis && (link == nil || !link.Fillable()) {
		return nil, errors.New("this node cannot fill Redis")
	}
	result := make(awaitedLoad, 1)
	t.load(key, b, terms, result)
	return encodeLoaded(<-result, time.Duration(b.loadTime.Load()), local.Now()), nil
}
