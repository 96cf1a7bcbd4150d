package tiers

import (
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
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
	// ask is a computed key's readers.
	ask *lease.Ask
	// maxAge, unless 0, is how recently the value must have come from SQL: see late.go.
	maxAge time.Duration
	role   role
}

// loaded is the result of a load.
type loaded struct {
	err     []byte // an error reply; the rest is then unset
	kind    value.Kind
	body    []byte
	born    local.Time
	expires local.Time
	ends    local.Time // 0 unless it is known: see ending.go
	// verified, unless 0, is a time at or after which it was what SQL gave.
	verified local.Time
	outcome  upstream.Outcome
	kept     bool        // this node holds it as its own copy
	grant    lease.Grant // for a computed key that is absent
}

func (l *loaded) answer(b *binding) Answer {
	answer := Answer{Kind: l.kind, Body: l.body, Expires: l.expires, Origin: FromSQL}
	if b.computes() {
		answer.Origin = FromStale
	}
	if l.kind == value.Absent {
		answer.Body = b.missing
	}
	return answer
}

// claim is one asker's wait for a load.
type claim struct {
	key     local.Key
	binding *binding // a reload may come between two claims
	terms   loadTerms
	flight  *flight // nil unless it is for this node's readers
	index   int     // in another node's request
	result  *loaded
	ended   chan<- *claim // has room for it
}

func (c *claim) end(result *loaded) {
	if c.result = result; c.terms.role == headStart {
		c.result = nothing
	}
	c.ended <- c
}

// collect has the claims end on the channel that it returns.
func collect(claims []*claim) chan *claim {
	ended := make(chan *claim, len(claims))
	for _, c := range claims {
		c.ended = ended
	}
	return ended
}

func claimsOf(flights []*flight) []*claim {
	claims := make([]*claim, len(flights))
	for i, f := range flights {
		if f.binding.computes() {
			f.terms.ask = f.askForNils()
		}
		claims[i] = f.claimAs(ordinary)
	}
	return claims
}

// load is an owner's load of a key: the cluster's lease on it. It is apart from
// the key's flight, or two nodes that each took the other for the owner would wait for ever.
// See TestNodesThatEachThinkTheOtherTheOwnerBothAnswer.
type load struct {
	*claim          // the first
	joined []*claim // under the shard's lock
	guard  *guard   // nil if nobody else may join it or keep its answer
	own    *loaded  // see ownCopy

	fence       upstream.Fence
	fills       bool // the fence has its content
	content     [1][]byte
	shortScores bool // see value.SpellScore
	row         loaded
	queried     chan<- *load
	distant     bool
	shown       *loaded // for previews, under the shard's lock
}

// beginLoads has this node load the keys, or wait for the loads that it has under way.
func (t *Tiers) beginLoads(claims []*claim) {
	var loads []*load
	for _, c := range claims {
		switch l := t.joinOrBeginLoad(c); {
		case l == nil:
		case l.own != nil && l.own.kind == value.Absent:
			t.endLoad(l, l.own)
		default:
			loads = append(loads, l)
		}
	}
	for link, batch := range groupBy(loads, func(l *load) *upstream.Link { return t.link(l.key) }) {
		go t.runLoads(link, batch)
	}
}

// runLoads takes the fences, runs the queries, and fills Redis with the rows as they come.
func (t *Tiers) runLoads(link *upstream.Link, loads []*load) {
	t.takeFences(link, loads)
	queried, queries := make(chan *load, len(loads)), 0
	for _, l := range loads {
		switch found := l.fence.Found; {
		case l.terms.role == headStart && !l.fence.Held():
			t.endLoad(l, nothing)
		case found != nil:
			l.row.kind, l.row.body, l.row.expires, l.row.outcome = found.Kind, found.Body, found.Expires, upstream.Stored
			t.endLoad(l, &l.row)
		case l.own != nil && (!l.fence.Held() || !link.Takes(len(l.own.body))):
			t.endLoad(l, l.own)
		default:
			l.queried, l.distant, queries = queried, link.Distant(), queries+1
			l.binding.source.start(t, l)
		}
	}
	for rows := range inGroups(queried, queries, stepGrace) {
		largeApart(rows, func(l *load) []byte { return l.row.body }, func(rows []*load) { t.fill(link, rows) })
	}
}

func (t *Tiers) fill(link *upstream.Link, rows []*load) {
	var fences []*upstream.Fence
	for _, l := range rows {
		if l.fills && l.fence.Held() {
			fences = append(fences, &l.fence)
		}
	}
	link.Fill(fences)
	for _, l := range rows {
		l.row.outcome = l.fence.Outcome
		t.endLoad(l, &l.row)
	}
}

// joinOrBeginLoad returns nil if it has begun none.
func (t *Tiers) joinOrBeginLoad(c *claim) *load {
	s := t.shardOf(c.key)
	s.Lock()
	defer s.Unlock()
	// A reload has overtaken the asker. See TestLoadByAReplacedLoaderIsNotKept.
	replaced := t.rules.Load().bindings[c.binding.Loader] != c.binding && !sameAnswers(c.binding, t.bindingOf(c.key))
	shared := !replaced && !c.binding.computes() // each asker of a computed key has readers of its own
	if g := s.find(c.key); shared && g != nil && g.load != nil {
		t.joinLoad(g.load, c)
		return nil
	}
	if c.terms.role == preview {
		c.end(nothing)
		return nil
	}
	l := &load{claim: c, row: loaded{born: local.Now()}}
	if !replaced {
		l.guard, l.own = s.hold(c.key), t.ownCopy(c)
	}
	if shared {
		l.guard.load = l
	}
	return l
}

// joinLoad needs the shard's lock.
func (t *Tiers) joinLoad(l *load, c *claim) {
	if c.terms.role == headStart || c.terms.role == preview && l.shown != nil {
		c.end(l.shown)
		return
	}
	l.joined = append(l.joined, c)
	if c.terms.role == ordinary && (l.terms.role == ordinary || len(l.joined) > 1) { // the first takes a head start's place
		t.counts.coalesced.Add(1)
	}
}

func (t *Tiers) takeFences(link *upstream.Link, loads []*load) {
	var fences []*upstream.Fence
	var life time.Duration
	for _, l := range loads {
		if l.guard != nil && t.trusts(link, l.key, l.binding) && link.Fillable() {
			l.fence.Name, l.fence.Due, l.fence.Unread = l.key.Name(), t.dueFor(l), l.terms.role == headStart
			fences, life = append(fences, &l.fence), max(life, t.longestLoad(l.binding))
		}
	}
	link.Take(fences, life)
	for link, keys := range groupBy(t.leases.Spent(), t.link) { // so that a flood of absent keys does not fill Redis
		link.DropFences(namesOf(keys))
	}
}

// endLoad keeps what Redis has not, and answers the claims.
func (t *Tiers) endLoad(l *load, result *loaded) {
	if g := l.guard; g != nil {
		g.shard.Lock()
		if result.err == nil && result != l.own {
			t.noteLoaded(l, result)
		}
		notInRedis := result.outcome == upstream.Unfenced || result.outcome == upstream.Stored && result.kind == value.Absent
		if notInRedis && !g.detached && result.err == nil && result != l.own && !l.binding.computes() {
			t.keepLoaded(l.key, l.binding, result, true)
			result.kept = true
		}
		g.load = nil
		g.release()
		g.shard.Unlock()
	}
	// A background load gives way to clients, so its refusal is no answer for one.
	gaveWay := l.terms.background && resp.Value(result.err).Code() == "OVERLOADED"
	l.end(result)
	var again []*claim
	for _, c := range l.joined {
		if result == nothing || gaveWay && !c.terms.background || result.ends != 0 && result.ends <= local.Now() {
			again = append(again, c)
		} else {
			c.end(result)
		}
	}
	if len(again) > 0 {
		t.beginLoads(again)
	}
}

// noteLoaded comes before anything keeps a load's result. It needs the shard's lock.
func (t *Tiers) noteLoaded(l *load, result *loaded) {
	switch b := l.binding; {
	case b.computes():
		b.index(l.key, local.Now().Add(b.source.longest()), always)
	case !b.indexCopy(l.key, result.kind, result.expires):
		result.expires = 0 // so that no node remembers it
	}
	if l.terms.maxAge > 0 && !l.guard.detached {
		t.verified.note(l.key, result)
	}
}

// ownCopy is what an earlier load by this node left. What another node gave us
// is never handed on: it may predate a write whose invalidations the asker has had and we have not.
// See TestOwnerNeverHandsOnAnotherNodesAnswer.
func (t *Tiers) ownCopy(c *claim) *loaded {
	e := t.copyOf(c.key, c.binding, standIn)
	if e == nil || !e.Is(local.Own) || e.Kind != value.Absent && e.Expires.Sub(local.Now()) <= c.terms.due {
		return nil
	}
	own := &loaded{kind: e.Kind, body: e.Body(), born: e.Born, expires: e.Expires, ends: notedEnd(e), outcome: upstream.Unfenced, kept: true}
	if c.terms.maxAge > 0 {
		if own.verified = t.verified.since(c.key, c.terms.maxAge, inMemory); own.verified == 0 {
			return nil
		}
	}
	return own
}

// keepLoaded stores a copy that Redis does not vouch for. It needs the shard's lock.
func (t *Tiers) keepLoaded(key local.Key, b *binding, l *loaded, own bool) {
	if l.expires <= local.Now() || !b.indexCopy(key, l.kind, l.expires) {
		t.L1.Remove(key)
		return
	}
	// A refresh that Redis would not take. The next read would fetch Redis's value
	// again, find it due again, and so run one query after another until it expires.
	if l.outcome == upstream.Unfenced && !b.computes() {
		if e := t.copyOf(key, b, fresh); e != nil && e.Kind != value.Absent && !e.Unconfirmed && l.verified == 0 {
			return
		}
	}
	refreshAt := local.Never
	if l.kind != value.Absent {
		refreshAt = b.source.refreshAt(t, key, l.body, l.expires)
	}
	t.L1.PutNoted(key, l.answer(b).Body, endNote(l.ends), t.dated(key, inMemory, local.Facts{
		Born: l.born, Expires: l.expires, Source: t.link(key).Source(), Loader: b.number, Kind: l.kind, Unconfirmed: true, Marks: local.Own.If(own),
	}), refreshAt)
}
