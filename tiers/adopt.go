package tiers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/tiers/local"
)

// How a peer's copy becomes this node's, until the outage ends. A guard alone does not allow that:
//
//	adopter: has a write's invalidation, takes a guard, and asks the holder
//	holder:  sends "old", and then has its invalidation
//	adopter: keeps "old", and the write is acknowledged
//
// So between the guards and the request, every node must say that its invalidations so far have reached
// all the others. An earlier one has then removed the holder's copy, and a later one detaches the guard.
// See TestCopyIsNotAdoptedFromANodeThatAwaitsAnInvalidation.

const (
	// Borrowed copies are adopted in batches, with a pause before each, since each asks every node.
	adoptedAtOnce, adoptionPause = 4096, 20 * time.Millisecond
	mostToAdopt                  = 1 << 17
	// roomToSpare is the fullness of L1 up to which it takes copies that another node holds too.
	roomToSpare = 0.9
	// mostMet bounds the memory of other nodes.
	mostMet = 1024
)

type adopter struct {
	// unsent counts the invalidations that this node has applied, and has yet to broadcast.
	unsent atomic.Int32

	adoptMu  sync.Mutex
	toAdopt  map[wish]string // and its holder
	adopting bool

	metMu sync.Mutex
	met   []metNode // those that this node has ever heard, the oldest first
}

type metNode struct {
	name string
	// passedOver says that copies were adopted without its word.
	passedOver bool
}

// lastRound runs a step that invalidates keys here and then broadcasts that, so that no adoption falls between the two.
func (t *Tiers) lastRound(step func()) {
	t.copies.unsent.Add(1)
	defer t.copies.unsent.Add(-1)
	step()
}

// dropBorrowed takes back what was adopted since the write's keys were invalidated here. It spares a SET's own copy.
func (c *Command) dropBorrowed() {
	if c.t.Redis.AllUp() {
		return
	}
	for _, k := range c.keys {
		s := c.t.shardOf(k.key)
		s.Lock()
		s.detach(k.key)
		if e := c.t.L1.Peek(k.key); e != nil && e.Is(local.Borrowed) {
			c.t.L1.Remove(k.key)
		}
		s.Unlock()
	}
}

func (t *Tiers) awaitOwnDeliveries(ctx context.Context) error {
	for t.copies.unsent.Load() > 0 && change.Pause(ctx, 100*time.Microsecond, nil) {
	}
	t.Peers.AwaitDelivered(ctx)
	return ctx.Err()
}

// awaitDeliveries returns the nodes whose invalidations so far have been delivered: all that can be reached.
func (t *Tiers) awaitDeliveries(ctx context.Context) (writers []string, _ error) {
	for _, answer := range t.Peers.AskEach(ctx, cluster.Copies, t.Peers.Members(), t.copiesRequest(askDelivered)) {
		if answer.Err == nil {
			writers = append(writers, answer.Node)
		} else if !errors.Is(answer.Err, cluster.ErrUnreachable) {
			return nil, fmt.Errorf("%s does not say that its invalidations have arrived: %w", answer.Node, answer.Err)
		}
	}
	if !includesAll(writers, t.heard()) { // one that cannot be asked is writing all the same
		return nil, errNotNow
	}
	t.copies.passOverAllBut(writers)
	return writers, nil
}

func includesAll(nodes, some []string) bool {
	return !slices.ContainsFunc(some, func(node string) bool { return !slices.Contains(nodes, node) })
}

func (a *adopter) passOverAllBut(writers []string) {
	a.metMu.Lock()
	defer a.metMu.Unlock()
	for i, m := range a.met {
		a.met[i].passedOver = m.passedOver || !slices.Contains(writers, m.name)
	}
}

// heard is the cluster's Heard, once the copies are gone that were adopted while one of those was out of reach: their
// holders may only now get its invalidations. It need not take this node on again. See TestAdoptedCopyEndsWhenAFrozenNodeReturns.
func (t *Tiers) heard() []string {
	a := &t.copies.adopter
	a.metMu.Lock()
	defer a.metMu.Unlock()
	nodes := t.Peers.Heard()
	for _, node := range nodes {
		switch i := slices.IndexFunc(a.met, func(m metNode) bool { return m.name == node }); {
		case i < 0:
			a.met = append(a.met[max(len(a.met)+1-mostMet, 0):], metNode{name: node})
		case a.met[i].passedOver:
			a.met[i].passedOver = false
			t.outdate(local.Rule{Name: "borrowed", Copies: func(e *local.Entry) bool { return e.Is(local.Borrowed) }})
		}
	}
	return nodes
}

// adoptSoon follows a borrowing, so that the key's next reads are hits, and outlive its holder.
func (t *Tiers) adoptSoon(w wish, holder string) {
	a := &t.copies.adopter
	a.adoptMu.Lock()
	defer a.adoptMu.Unlock()
	if len(a.toAdopt) == mostToAdopt || holder == t.Peers.Name() {
		return
	}
	if a.toAdopt == nil {
		a.toAdopt = make(map[wish]string)
	}
	if a.toAdopt[w] = holder; !a.adopting {
		a.adopting = true
		go t.runAdoptions()
	}
}

func (t *Tiers) runAdoptions() {
	for change.Pause(t.ctx, adoptionPause, nil) {
		batch := t.copies.nextAdoptions()
		if len(batch) == 0 {
			return
		}
		if t.L1.Room(roomToSpare) > 0 {
			ctx, cancel := t.borrowingTime()
			_ = t.adopt(ctx, batch) // the next borrowing tries again
			cancel()
		}
	}
}

// nextAdoptions is empty once its caller is to end.
func (a *adopter) nextAdoptions() (batch []*adoption) {
	a.adoptMu.Lock()
	defer a.adoptMu.Unlock()
	for w, holder := range a.toAdopt {
		delete(a.toAdopt, w)
		if batch = append(batch, &adoption{wish: w, holder: holder, spare: true}); len(batch) == adoptedAtOnce {
			break
		}
	}
	if len(batch) == 0 {
		a.toAdopt, a.adopting = nil, false
	}
	return batch
}

// adoption is one copy that is to be adopted.
type adoption struct {
	wish
	holder string
	spare  bool // its holder stays, so it must evict nothing
	kept   bool

	guard   *guard
	reports uint32 // the guard's, when it was taken
}

// adopt keeps those of the copies that it may. It tries again while the nodes are a moment apart on who is alive.
func (t *Tiers) adopt(ctx context.Context, batch []*adoption) (err error) {
	for try := range borrowingTries {
		batch = slices.DeleteFunc(slices.Clone(batch), func(a *adoption) bool { return a.kept || !t.mayAdopt(a.key) })
		if len(batch) == 0 {
			return nil
		}
		if err = t.tryToAdopt(ctx, batch); !errors.Is(err, errNotNow) || !change.Pause(ctx, firstBorrowingPause<<(try+1), nil) {
			break
		}
	}
	return err
}

func (t *Tiers) mayAdopt(key local.Key) bool {
	return t.stranded(key) && (t.bindingOf(key) != nil || t.L1.DownFor(t.link(key).Source(), local.Now()) < t.Config().L1.StaleIfError)
}

func (t *Tiers) tryToAdopt(ctx context.Context, batch []*adoption) error {
	if !t.Peers.AwaitInStep(ctx) {
		return ctx.Err()
	}
	began := local.Now()
	for _, a := range batch {
		s := t.shardOf(a.key)
		s.Lock()
		a.guard = s.hold(a.key)
		a.reports = a.guard.reports
		s.Unlock()
	}
	defer func() {
		for _, a := range batch {
			a.guard.shard.Lock()
			a.guard.release()
			a.guard.shard.Unlock()
		}
	}()
	writers, err := t.awaitDeliveries(ctx)
	if err != nil {
		return err
	}
	var failures []error
	for holder, theirs := range groupBy(batch, func(a *adoption) string { return a.holder }) {
		wishes := make([]wish, len(theirs))
		for i, a := range theirs {
			wishes[i] = a.wish
		}
		failures = append(failures, t.fetch(ctx, holder, writers, wishes, func(i int, l *lent) {
			theirs[i].kept = l != nil && t.keepLent(theirs[i], l, began)
		}))
	}
	return errors.Join(failures...)
}

// keepLent adds a peer's copy to what this node has of the key, and reports whether it now has all of that.
func (t *Tiers) keepLent(a *adoption, l *lent, began local.Time) bool {
	a.guard.shard.Lock()
	defer a.guard.shard.Unlock()
	b, link := t.bindingOf(a.key), t.link(a.key)
	if pattern, _ := t.originOfKeys(b); a.guard.detached || a.guard.reports != a.reports || pattern != a.pattern || !link.Down() || link.DownSince() > began {
		return false
	}
	facts := local.Facts{
		Born: began, Expires: l.expires, Source: link.Source(), Kind: l.kind,
		Unconfirmed: true, Marks: local.Borrowed | local.FieldsExpire.If(l.fieldsExpire),
	}
	body, notes, refreshAt := l.body, []byte(l.replies), local.Never
	switch own := t.copyOf(a.key, b, lastResort); {
	case b != nil && own != nil && !own.Doubted() && (own.Expires >= l.expires || t.worthOf(own, b, local.Now()) >= standIn):
		return true
	case b != nil:
		b.indexCopy(a.key, l.kind, l.expires)
		facts.Loader, notes, refreshAt = b.number, endNote(l.ends), b.source.refreshAt(t, a.key, l.body, l.expires)
	case l.kind.OnlyTTL() && t.destinations.has(a.key.Name()):
		return false
	case own != nil:
		replies := own.Replies().WithAll(l.replies.All)
		if !own.Kind.OnlyTTL() || l.kind.OnlyTTL() {
			if replies.Len() == own.Replies().Len() {
				return true
			}
			body, facts.Kind = own.Body(), own.Kind
		}
		notes, facts.Expires = replies, min(facts.Expires, own.Expires)
		facts.Marks |= own.Marks & local.FieldsExpire
	}
	if size := len(body) + len(notes); !t.L1.Fits(a.key, size) || a.spare && t.L1.Room(roomToSpare) < local.Weight(a.key, size) {
		return false
	}
	t.L1.Backdate(facts.Source, l.heardUntil)
	t.L1.PutNoted(a.key, body, notes, facts, refreshAt)
	t.countCopies(CopiesAdopted, 1)
	return true
}
