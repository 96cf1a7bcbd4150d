package tiers

import (
	"time"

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

// asker waits for a load. loadEnded runs once, with no shard locked, and never blocks.
type asker interface{ loadEnded(*loaded) }

// awaitedLoad is an asker that has a goroutine to wait on. It needs room for one.
type awaitedLoad chan *loaded

func (a awaitedLoad) loadEnded(result *loaded) { a <- result }

// load is an owner's load of a key: the cluster's lease on it. It is apart from
// the key's flight, or two nodes that each took the other for the owner would wait for ever.
// See TestNodesThatEachThinkTheOtherTheOwnerBothAnswer.
//
// It has no goroutine. Each step starts the next, and is run by whoever had the
// answer to the last, so the keys of one batch stay together for the next.
type load struct {
	t      *Tiers
	link   *upstream.Link
	guard  *guard
	own    *loaded // see ownCopy
	first  claim
	joined []claim // under the shard's lock

	fence  upstream.Fence
	fenced bool
	result loaded
	value  [1][]byte
}

// claim is one asker of a load.
type claim struct {
	asker   asker
	binding *binding // a reload may come between two claims
	terms   loadTerms
}

// load joins or starts this node's load of the key.
func (t *Tiers) load(key local.Key, b *binding, terms loadTerms, asker asker) {
	s := t.lock(key)
	// A reload has overtaken the asker, so nobody else may join or keep its answer.
	// See TestLoadByAReplacedLoaderIsNotKept.
	if t.rules.Load().bindings[b.Loader] != b && !sameAnswers(b, t.bindingOf(key)) {
		s.Unlock()
		l := &load{t: t, guard: &guard{key: key, shard: s, holders: 1, detached: true}, first: claim{asker, b, terms}}
		l.result.born = local.Now()
		l.Taken(false, nil)
		return
	}
	if g := s.find(key); g != nil && g.load != nil {
		g.load.joined = append(g.load.joined, claim{asker, b, terms})
		s.Unlock()
		t.counts.coalesced.Add(1)
		return
	}
	l := &load{t: t, guard: s.hold(key), own: t.ownCopy(key, terms), first: claim{asker, b, terms}}
	l.guard.load = l
	s.Unlock()

	l.link, l.result.born = t.link(key), local.Now()
	switch {
	case l.own != nil && l.own.kind == local.Absent:
		l.end(l.own)
	case t.trusts(l.link, key, b) && l.link.Fillable():
		l.fence.Name, l.fence.Holder = key.Name(), l
		l.link.Take(&l.fence, t.longestLoad(b), terms.due)
	default:
		l.Taken(false, nil)
	}
}

// Taken runs the query, unless there is no need.
func (l *load) Taken(fenced bool, found *upstream.Found) {
	switch l.fenced = fenced; {
	case found != nil:
		l.result.kind, l.result.body, l.result.expires = found.Kind, found.Body, found.Expires
		l.Filled(upstream.Stored)
	case !fenced && l.own != nil:
		l.end(l.own)
	case l.first.terms.background:
		l.first.binding.Start(l.guard.key.Name(), loader.Background, l)
	default:
		l.first.binding.Start(l.guard.key.Name(), loader.Waiting, l)
	}
}

// Loaded fills Redis with the row.
func (l *load) Loaded(row loader.Row, err error) {
	b, now := l.first.binding, local.Now()
	if err != nil {
		l.end(&loaded{err: loadError(b, err)})
		return
	}
	b.loadTook(now.Sub(l.result.born))
	content := l.encode(row)
	ttl := b.Conf.NegativeTTL
	if l.result.kind != local.Absent {
		ttl = b.Conf.Jitter.Shorten(b.Conf.TTL)
	}
	if l.result.expires = now.Add(ttl); l.fenced {
		l.link.Fill(&l.fence, content, ttl)
	} else {
		l.Filled(upstream.Unfenced)
	}
}

// Filled ends the load.
func (l *load) Filled(outcome upstream.Outcome) {
	l.result.outcome = outcome
	l.end(&l.result)
}

func (l *load) end(result *loaded) {
	g := l.guard
	g.shard.Lock()
	if !g.detached && result.err == nil && result != l.own &&
		(result.outcome == upstream.Unfenced || result.outcome == upstream.Stored && result.kind == local.Absent) {
		l.t.keepLoaded(g.key, l.first.binding, result, true)
		result.kept = true
	}
	g.load = nil
	g.release()
	g.shard.Unlock()

	l.first.asker.loadEnded(result)
	// A background load gives way to clients, so its refusal is no answer for one.
	gaveWay := l.first.terms.background && resp.Value(result.err).Code() == "OVERLOADED"
	for _, c := range l.joined {
		if gaveWay && !c.terms.background {
			l.t.load(g.key, c.binding, c.terms, c.asker)
		} else {
			c.asker.loadEnded(result)
		}
	}
}

// ownCopy is what an earlier load by this node left. What another node gave us
// is never handed on: it may predate a write whose invalidations the asker has had and we have not.
// See TestOwnerNeverHandsOnAnotherNodesAnswer.
func (t *Tiers) ownCopy(key local.Key, terms loadTerms) *loaded {
	e, now := t.L1.Peek(key), local.Now()
	if e == nil || !e.Own || !withinTTL(e, now) || e.Kind != local.Absent && e.Expires.Sub(now) <= terms.due {
		return nil
	}
	return &loaded{kind: e.Kind, body: e.Body(), born: e.Born, expires: e.Expires, outcome: upstream.Unfenced, kept: true}
}

// encode sets the result to the row as a copy holds it, and returns the row as a fill takes it.
func (l *load) encode(row loader.Row) (content [][]byte) {
	switch format := l.first.binding.Conf.Format; {
	case format == conf.FormatHash && len(row.Fields) > 0:
		l.result.kind, l.result.body = local.Hash, resp.AppendCommand(nil, row.Fields...)
		return row.Fields
	case !row.Found || format == conf.FormatHash || format == conf.FormatRows && string(row.Value) == noRows:
		l.result.kind = local.Absent
		return nil
	}
	l.result.kind, l.result.body = local.String, resp.AppendBulk(make([]byte, 0, len(row.Value)+16), row.Value)
	return append(l.value[:0], row.Value)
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
