package tiers

import (
	"context"
	"errors"
	"sync"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// whenAbsent is the due of a load that any value in Redis makes needless.
const whenAbsent = -1

// loadTerms is what the asker says about a load.
type loadTerms struct {
	// due is the TTL at or below which a value that is still there gets reloaded.
	due        time.Duration
	background bool
	// forRedis marks a load that is only wanted for its fill, which the asker could make.
	forRedis bool
}

// loaded is the result of a load.
type loaded struct {
	err     []byte // an error reply; the rest is then unset
	kind    local.Kind
	body    []byte
	born    local.Time
	expires local.Time
	outcome upstream.Outcome
	kept    bool // this node holds it as its own copy
}

func (l *loaded) answer(b *binding) Answer {
	answer := Answer{Kind: l.kind, Body: l.body, Expires: l.expires, Origin: FromSQL}
	if l.kind == local.Absent {
		answer.Body = b.missing
	}
	return answer
}

// load is an owner's load of a key: the cluster's lease on it. It is apart from
// the key's flight, or two nodes that each took the other for the owner would wait for ever.
// See TestNodesThatEachThinkTheOtherTheOwnerBothAnswer.
type load struct {
	terms  loadTerms
	done   sync.WaitGroup
	result *loaded
}

// owners is this node's view of who loads which key.
type owners interface {
	Owner(key string) (node string, self bool)
	Ask(ctx context.Context, id cluster.ServiceID, key string, request []byte) ([]byte, error)
}

// askOwner has the key loaded once for the whole cluster.
func (t *Tiers) askOwner(key local.Key, b *binding, terms loadTerms) *loaded {
	if _, self := t.owners.Owner(string(key)); self {
		return t.load(key, b, terms)
	}
	asked := local.Now()
	ctx, cancel := context.WithTimeout(t.ctx, 2*t.longestLoad(b))
	defer cancel()
	reply, err := t.owners.Ask(ctx, cluster.Tiers, string(key), encodeLoadRequest(key, b.Fingerprint, terms))
	switch {
	case errors.Is(err, cluster.ErrBusy):
		return &loaded{err: overloaded(b, "the key's owner has too many loads under way")}
	case err != nil && ctx.Err() != nil:
		return &loaded{err: loadFailed(b, "the key's owner did not answer in time")}
	case err == nil:
		if result, loadTime, ok := decodeLoaded(reply, asked); ok {
			b.loadTime.Store(int64(loadTime))
			return result
		}
	}
	return t.load(key, b, terms) // the owner cannot be reached, or has declined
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
	t.awaitStep()
	b := t.bindingOf(key)
	if b == nil || b.Fingerprint != fingerprint {
		return nil, errLoaderDiffers
	}
	// Nodes find Redis back one by one, and a warm-up starts with the first.
	if link := t.link(key); terms.forRedis && (link == nil || !link.Fillable()) {
		return nil, errors.New("this node cannot fill Redis")
	}
	result := t.load(key, b, terms)
	return encodeLoaded(result, time.Duration(b.loadTime.Load()), local.Now()), nil
}

// load joins or runs this node's load of the key.
func (t *Tiers) load(key local.Key, b *binding, terms loadTerms) *loaded {
	s := t.lock(key)
	g := s.hold(key)
	for g.load != nil {
		other := g.load
		g.release()
		s.Unlock()
		t.counts.coalesced.Add(1)
		other.done.Wait()
		// A background load gives way to clients, so its refusal is no answer for one.
		if terms.background || !other.terms.background || resp.Value(other.result.err).Code() != "OVERLOADED" {
			return other.result
		}
		g = t.lock(key).hold(key)
	}
	mine := &load{terms: terms}
	mine.done.Add(1)
	g.load = mine
	own := t.ownCopy(key, terms)
	s.Unlock()

	result := t.runLoad(key, b, terms, own)

	s.Lock()
	if !g.detached && result.err == nil && result != own &&
		(result.outcome == upstream.Unfenced || result.outcome == upstream.Stored && result.kind == local.Absent) {
		t.keepLoaded(key, b, result, true)
		result.kept = true
	}
	g.load, mine.result = nil, result
	g.release()
	s.Unlock()
	mine.done.Done()
	return result
}

// ownCopy is what an earlier load by this node left. What another node gave us
// is never handed on: it may predate a write whose drops the asker has had and we have not.
// See TestOwnerNeverHandsOnAnotherNodesAnswer.
func (t *Tiers) ownCopy(key local.Key, terms loadTerms) *loaded {
	e, now := t.L1.Peek(key), local.Now()
	if e == nil || !e.Own || !withinTTL(e, now) || e.Kind != local.Absent && e.Expires.Sub(now) <= terms.due {
		return nil
	}
	return &loaded{kind: e.Kind, body: e.Body(), born: e.Born, expires: e.Expires, outcome: upstream.Unfenced, kept: true}
}

// runLoad takes the fence, runs the query and fills Redis.
func (t *Tiers) runLoad(key local.Key, b *binding, terms loadTerms, own *loaded) *loaded {
	if own != nil && own.kind == local.Absent {
		return own
	}
	began, link := local.Now(), t.link(key)
	var fence *upstream.Fence
	if t.trusts(link, key, b) && link.Fillable() {
		var found *upstream.Found
		if fence, found = link.Take(key.Name(), t.longestLoad(b), terms.due); found != nil {
			return &loaded{kind: found.Kind, body: found.Body, born: began, expires: found.Expires, outcome: upstream.Stored}
		}
	}
	if fence == nil && own != nil {
		return own
	}

	priority := loader.Waiting
	if terms.background {
		priority = loader.Background
	}
	row, err := b.Load(key.Name(), priority)
	if err != nil {
		return &loaded{err: loadError(b, err)}
	}
	now := local.Now()
	b.loadTook(now.Sub(began))
	result, content := encodeRow(row, b.Conf.Format)
	ttl := b.Conf.NegativeTTL
	if result.kind != local.Absent {
		ttl = b.Conf.Jitter.Shorten(b.Conf.TTL)
	}
	result.born, result.expires = began, now.Add(ttl)
	if fence != nil {
		result.outcome = link.Fill(fence, content, ttl)
	}
	return result
}

// encodeRow returns a row as a copy holds it, and as a fill takes it.
func encodeRow(row loader.Row, format conf.Format) (result *loaded, content [][]byte) {
	switch {
	case format == conf.FormatHash && len(row.Fields) > 0:
		return &loaded{kind: local.Hash, body: resp.AppendCommand(nil, row.Fields...)}, row.Fields
	case !row.Found || format == conf.FormatHash || format == conf.FormatRows && string(row.Value) == noRows:
		return &loaded{kind: local.Absent}, nil
	}
	body := resp.AppendBulk(make([]byte, 0, len(row.Value)+16), row.Value)
	return &loaded{kind: local.String, body: body}, [][]byte{row.Value}
}

// keepLoaded stores a copy that Redis does not vouch for. It needs the shard's lock.
func (t *Tiers) keepLoaded(key local.Key, b *binding, l *loaded, own bool) {
	if l.expires <= local.Now() {
		t.L1.Remove(key)
		return
	}
	// A refresh that Redis would not take. The next read would fetch Redis's value
	// again, find it due again, and so run one query after another until it expires.
	if l.outcome == upstream.Unfenced {
		if e := t.L1.Peek(key); e != nil && e.Kind != local.Absent && t.L1.Fresh(e, local.Now()) {
			return
		}
	}
	refreshAt := local.Never
	if l.kind != local.Absent {
		refreshAt = b.refreshAt(l.expires)
	}
	t.L1.Put(key, l.answer(b).Body, local.Facts{
		Born: l.born, Expires: l.expires, Source: t.sourceOf(t.link(key)), Loader: b.number, Kind: l.kind, Unconfirmed: true, Own: own,
	}, refreshAt)
}
