package tiers

import (
	"cmp"
	"context"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Which of its copies a node lends, and which it accepts.

// lentAtOnce is the bytes past which a reply takes no more copies.
const lentAtOnce = 4 << 20

// Sought is what a read needs of a key. With a Question, a kept reply will do.
type Sought struct {
	Key      local.Key
	Want     value.Want
	Question value.Question
}

// use is what a copy is wanted for. Nodes exchange these numbers.
type use uint8

const (
	forRedis use = iota // to answer a read in Redis's place
	forError            // to answer in place of a load's error
	toKeep              // whole, with its replies
	toBeLeft            // by a node that leaves, which asks who else holds it
)

// wish is a Sought as nodes exchange it.
type wish struct {
	key      local.Key
	want     value.Want
	use      use
	question string
	// pattern is the fingerprint of the key's loader, or 0. database is 0 too until the loader's has said who it is.
	pattern, database uint64
}

// wishFor reports false if the settings allow this node no copy of the key in an outage.
func (t *Tiers) wishFor(s Sought) (w wish, ok bool) {
	w = wish{key: s.Key, want: s.Want, question: string(s.Question)}
	b := t.bindingOf(s.Key)
	if b == nil {
		return w, t.Caches(s.Key.Name()) && t.Config().L1.StaleIfError > 0
	}
	if w.pattern, w.database = t.originOfKeys(b); s.Want != value.WantTTL {
		w.want = b.want
	}
	return w, true
}

func (t *Tiers) originOfKeys(b *binding) (pattern, database uint64) {
	if b == nil {
		return 0, 0
	}
	if b.queries() {
		if identity := t.vetter.Identity(b.Database); identity != "" {
			database = xxhash.Sum64String(identity)
		}
	}
	return b.Fingerprint, database
}

// entire is the wish for whatever copy there is of the same key.
func (w wish) entire() wish {
	w.want, w.use, w.question = value.WantTTL, toKeep, ""
	return w
}

// wantFor is the read that would make a copy like e.
func wantFor(e *local.Entry) value.Want {
	switch {
	case e.Kind == value.String, e.Kind == value.Absent && len(e.Replies()) == 0:
		return value.WantString
	case e.Kind.HasElements():
		return value.WantSmallHash
	}
	return value.WantTTL
}

// lent is a copy on its way between nodes, or the part of it that a read needs.
type lent struct {
	kind                  value.Kind
	body                  []byte
	replies               value.Replies
	isReply, fieldsExpire bool
	expires, ends         local.Time
	// heardUntil is when the outage began for the node that had the copy from Redis.
	heardUntil local.Time
	// othersHeard is how much longer some other node is known to have heard Redis.
	othersHeard time.Duration
}

// offer is what this node's copy gives for a wish, or nil.
func (t *Tiers) offer(w wish, now local.Time) *lent {
	e := t.L1.Peek(w.key)
	if e == nil || e.Kind == value.Absent {
		return nil
	}
	b := t.bindingOf(w.key)
	if pattern, database := t.originOfKeys(b); pattern != w.pattern || database != w.database && database != 0 && w.database != 0 || !t.fitFor(w.use, e, b, now) {
		return nil
	}
	l := &lent{
		kind: e.Kind, body: e.Body(), fieldsExpire: e.Is(local.FieldsExpire), expires: e.Expires, ends: notedEnd(e),
		heardUntil: now.Add(-t.L1.DownFor(e.Source, now)),
	}
	switch hasValue := w.want != value.WantTTL && satisfies(e, w.want) && !e.Kind.OnlyTTL(); {
	case w.use >= toKeep && (hasValue || w.want == value.WantTTL):
		l.replies = e.Replies()
	case hasValue:
	case w.question != "":
		if l.kind, l.body, l.isReply = value.Exists, e.Replies().Find(value.Question(w.question)), true; l.body == nil {
			return nil
		}
	case w.want == value.WantTTL && satisfies(e, w.want):
		l.kind, l.body = value.Exists, nil
	default:
		return nil
	}
	return l
}

func (t *Tiers) fitFor(u use, e *local.Entry, b *binding, now local.Time) bool {
	worth := t.worthOf(e, b, now)
	switch {
	case u == forRedis:
		return worth >= standIn && !t.L1.Overdue(e, now)
	case u >= toKeep && worth == lastResort: // its next holder would not know what is against it
		return !e.Doubted() && !t.L1.MissedChanges(e)
	}
	return worth >= lastResort
}

// serveLend takes the nodes that the asker hears, and wishes. It replies with a record for each, up to lentAtOnce.
//
// Why the lender must hear them all:
//
//	writer: cannot reach the lender, and acknowledges a write once the asker has invalidated the key
//	asker:  borrows the old value from the lender, which has yet to learn that it missed anything
//
// See TestNodeThatMissedAWriteLendsNothing.
func (t *Tiers) serveLend(d *decoder) (reply []byte, _ error) {
	writers, wishes := d.names(), d.wishes()
	if d.Bad {
		return nil, errMalformed
	}
	if !includesAll(t.heard(), writers) || !t.Peers.InStep() {
		return nil, errNotNow
	}
	for i := 0; i < len(wishes) && len(reply) < lentAtOnce; i++ {
		var record []byte
		now := local.Now()
		// A copy that Redis still reports on is borrowed each time, since an adopted one would miss those reports.
		if l := t.offer(wishes[i], now); l != nil && (wishes[i].use != toKeep || t.stranded(wishes[i].key)) {
			if until := t.link(wishes[i].key).Master().OthersHeardUntil(); until != 0 {
				l.othersHeard = until.Sub(l.heardUntil)
			}
			record = encodeLent(l, now)
			t.countCopies(CopiesLent, 1)
		}
		reply = fields.AppendText(reply, record)
	}
	return reply, nil
}

// fetch asks one peer for copies. It passes each the index of every wish that is answered, and the copy or nil.
func (t *Tiers) fetch(ctx context.Context, holder string, writers []string, wishes []wish, each func(i int, l *lent)) error {
	for next := 0; next < len(wishes); {
		asked := local.Now()
		reply, err := t.Peers.AskOwner(ctx, cluster.Copies, holder, appendWishes(appendNames(t.copiesRequest(askLend), writers), wishes[next:]))
		if err != nil {
			return err
		}
		if len(reply) == 0 {
			return errMalformed
		}
		for d, answered := decode(reply), local.Now(); d.More() && next < len(wishes); next++ {
			l := decodeLent(d.Text(), asked, answered)
			if l != nil && !t.accepts(wishes[next], l) {
				l = nil
			}
			each(next, l)
		}
	}
	return nil
}

// accepts holds a peer's copy to this node's settings, and to what this node has heard from Redis.
func (t *Tiers) accepts(w wish, l *lent) bool {
	link, now := t.link(w.key), local.Now()
	// A node that was paused, or had yet to start, would have heard as much as the others.
	lostAt := min(l.heardUntil.Add(l.othersHeard), cmp.Or(link.DownSince(), now))
	if own := link.HeardUntil(); own != 0 {
		lostAt = max(lostAt, own)
	}
	// Nodes find an outage within a timeout or so of each other. If the peer's began before that, it missed reports that this node had.
	if lostAt.Sub(l.heardUntil) > 2*t.Peers.Timeout() {
		return false
	}
	switch b := t.bindingOf(w.key); {
	case b == nil:
		return now < l.expires && now.Sub(l.heardUntil) < t.Config().L1.StaleIfError
	case b.computes() || w.use == forRedis:
		return now < l.expires
	case b.ending() && now >= max(l.expires, l.ends):
		return false
	default:
		return now < l.expires.Add(b.Conf.StaleIfError)
	}
}
