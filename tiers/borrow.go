package tiers

import (
	"context"
	"slices"
	"sync"
	"time"

	"tiercache/internal/change"
	"tiercache/tiers/local"
)

// How a read that has no copy is answered from a peer's, while Redis is down.
//
// Reads share a request only if they all began before it left, so they borrow apart from flights:
//
//	asker:  has a write's invalidation, and then asks the holder, which has not and sends "old"
//	holder: has its invalidation, and the write is acknowledged
//	reader: begins, and joins the request whose reply is still on its way
//
// See TestReadJoinsNoBorrowingThatHasLeft.

const (
	// At most borrowingBatches of borrowedAtOnce keys are under way. The rest wait, and past mostBorrowers fail at once.
	borrowingBatches, borrowedAtOnce, mostBorrowers = 4, 1024, 1 << 17
	// A hint may be out of date, and a holder a moment behind on who is alive. The pause doubles with each try.
	borrowingTries, firstBorrowingPause = 6, 4 * time.Millisecond
	mostDenials                         = 2
)

// borrower is the reads that wait for a batch.
type borrower struct {
	queueMu sync.Mutex
	queue   []*borrowing
	queued  map[wish]*borrowing
	readers int
	batches int
}

// borrowing is the reads that have one wish.
type borrowing struct {
	wish
	began   local.Time
	readers []borrowingRead // nil once they are answered
	// denials counts the holders that had nothing which this node could use.
	denials int
}

type borrowingRead struct {
	*Read
	// failure is its answer if no peer has a copy. Without one it goes back to the read path.
	failure *Answer
}

func (r *Read) seeks() Sought { return Sought{r.Key, r.Want, r.Question} }

// MayBorrow reports a key that Redis cannot answer for, and of which a peer's copy would be used.
func (t *Tiers) MayBorrow(key local.Key) bool {
	if !t.Peers.HasPeers() || !t.stranded(key) {
		return false
	}
	_, ok := t.wishFor(Sought{Key: key})
	return ok
}

// InOutageWithPeers is the quick test that comes before MayBorrow.
func (t *Tiers) InOutageWithPeers() bool {
	return t.Peers.HasPeers() && t.l2.holdsPlainKeys() && !t.Redis.AllUp()
}

// lacks returns the wish for a read that neither Redis nor this node's memory answers.
func (t *Tiers) lacks(s Sought) (w wish, lacks bool) {
	w, ok := t.wishFor(s)
	if !ok || !t.stranded(s.Key) {
		return w, false
	}
	if b := t.bindingOf(s.Key); b != nil {
		return w, t.copyOf(s.Key, b, whileReloading) == nil && t.L1.MaxAgeOf(b.number, local.Now()) == 0 && !t.Filters.Lacks(b.Loader, s.Key.Name())
	}
	return w, t.offer(w, local.Now()) == nil
}

// borrowsFirst reports that it has taken r, which goes back to the read path if no peer has a copy.
func (t *Tiers) borrowsFirst(r *Read) bool {
	if r.sought || !t.InOutageWithPeers() {
		return false
	}
	w, lacks := t.lacks(r.seeks())
	return lacks && t.borrow(w, borrowingRead{Read: r})
}

// borrowsAfter reports that it has taken r, whose flight has failed: Redis was lost under it, or its load failed too.
func (f *flight) borrowsAfter(r *Read, failure Answer) bool {
	t := f.t
	if !t.Peers.HasPeers() || !t.l2.holdsPlainKeys() {
		return false
	}
	w, ok := t.wishFor(r.seeks())
	switch {
	case f.loads && f.binding.queries() && f.link.Down():
		w.use = forError
	case r.sought || string(failure.Err) != string(errNoCopy):
		return false
	}
	return ok && t.borrow(w, borrowingRead{r, new(failure)})
}

// turnsToPeers reports that it has taken readers from a flight that has stalled. If no peer has a copy, they wait for Redis again.
func (f *flight) turnsToPeers() (taken bool) {
	t := f.t
	if f.guard == nil || !t.InOutageWithPeers() {
		return false
	}
	s := t.shardOf(f.key)
	s.Lock()
	defer s.Unlock()
	for at := &f.waiters; *at != nil; {
		r, next := *at, (*at).next
		if t.borrowsFirst(r) {
			*at, taken = next, true
		} else {
			at = &r.next
		}
	}
	return taken
}

// borrow queues a read, unless that is known to be in vain or too many wait.
func (t *Tiers) borrow(w wish, r borrowingRead) bool {
	r.sought = true
	if holder, known := t.holderOf(w); known && holder == "" {
		return false
	}
	q := &t.copies.borrower
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	if q.readers == mostBorrowers {
		return false
	}
	b := q.queued[w]
	if b == nil {
		if b = (&borrowing{wish: w, began: local.Now()}); q.queued == nil {
			q.queued = make(map[wish]*borrowing)
		}
		q.queue, q.queued[w] = append(q.queue, b), b
	} else {
		t.counts.coalesced.Add(1)
	}
	b.readers, q.readers = append(b.readers, r), q.readers+1
	if q.batches < borrowingBatches && len(q.queue) > (q.batches-1)*borrowedAtOnce {
		q.batches++
		go t.runBorrowings()
	}
	return true
}

// nextBatch is empty once its caller is to end.
func (q *borrower) nextBatch() []*borrowing {
	q.queueMu.Lock()
	defer q.queueMu.Unlock()
	batch := slices.Clone(q.queue[:min(len(q.queue), borrowedAtOnce)])
	clear(q.queue[:len(batch)])
	for _, b := range batch {
		delete(q.queued, b.wish)
		q.readers -= len(b.readers)
	}
	if q.queue = q.queue[len(batch):]; len(batch) == 0 {
		q.queue, q.queued, q.batches = nil, nil, q.batches-1
	}
	return batch
}

func (t *Tiers) runBorrowings() {
	for batch := t.copies.nextBatch(); len(batch) > 0; batch = t.copies.nextBatch() {
		ctx, cancel := context.WithTimeout(t.ctx, t.longestBorrowing()-local.Now().Sub(batch[0].began))
		t.borrowBatch(ctx, batch)
		cancel()
	}
}

// longestBorrowing lets one frozen peer be found lagging.
func (t *Tiers) longestBorrowing() time.Duration { return 3 * t.Peers.Timeout() }

func (t *Tiers) borrowingTime() (context.Context, context.CancelFunc) {
	return context.WithTimeout(t.ctx, t.longestBorrowing())
}

// borrowBatch answers each read as soon as its copy has come, or nobody is found to hold one.
func (t *Tiers) borrowBatch(ctx context.Context, left []*borrowing) {
	var failed []string
	for try := 0; len(left) > 0 && try < borrowingTries && (try < 2 || change.Pause(ctx, firstBorrowingPause<<try, nil)); try++ {
		var unknown []wish
		for _, b := range left {
			if _, known := t.holderOf(b.wish); !known {
				unknown = append(unknown, b.wish)
			}
		}
		t.locate(ctx, unknown, failed, nil)
		var mu sync.Mutex
		var again []*borrowing
		forEachGroup(groupBy(left, t.whomToAsk), func(holder string, asked []*borrowing) {
			unanswered := t.borrowFrom(ctx, holder, asked)
			mu.Lock()
			defer mu.Unlock()
			if again = append(again, unanswered...); len(unanswered) > 0 && holder != unlocated && !slices.Contains(failed, holder) {
				failed = append(failed, holder)
			}
		})
		left = again
	}
	t.giveUp(left)
}

// giveUp spares the next reads of a copy that cannot be had from trying as often. Other nodes may well get it.
func (t *Tiers) giveUp(borrowings []*borrowing) {
	for _, b := range borrowings {
		t.copies.noteHolder(b.givenUp(), "")
	}
	t.endInVain(borrowings)
}

// unlocated stands for a holder that is not known. No node has this name.
const unlocated = "?"

func (t *Tiers) whomToAsk(b *borrowing) string {
	if holder, known := t.holderOf(b.wish); known {
		return holder
	}
	return unlocated
}

// borrowFrom returns those that are worth another try.
func (t *Tiers) borrowFrom(ctx context.Context, holder string, asked []*borrowing) (again []*borrowing) {
	switch holder {
	case unlocated:
		return asked
	case "":
		t.endInVain(asked)
		return nil
	}
	wishes := make([]wish, len(asked))
	for i, b := range asked {
		wishes[i] = b.wish
	}
	answer := func(i int, l *lent) {
		if l != nil {
			t.endBorrowing(asked[i], holder, l)
		} else {
			asked[i].denials++
		}
	}
	if holder == t.Peers.Name() { // it has come by a copy meanwhile
		for i, w := range wishes {
			if t.Peers.InStep() {
				answer(i, t.offer(w, local.Now()))
			}
		}
	} else {
		_ = t.fetch(ctx, holder, t.Peers.Heard(), wishes, answer) // whatever it has not given is tried again
	}
	var denied []*borrowing
	for _, b := range asked {
		switch {
		case b.readers == nil:
		case b.denials == mostDenials:
			denied = append(denied, b)
		default:
			t.copies.forgetHolder(b.wish)
			again = append(again, b)
		}
	}
	t.giveUp(denied)
	return again
}

func (t *Tiers) endBorrowing(b *borrowing, holder string, l *lent) {
	answer := Answer{Kind: l.kind, Body: l.body, Expires: l.expires, FieldsExpire: l.fieldsExpire, IsReply: l.isReply, Origin: FromPeer}
	if binding := t.bindingOf(b.key); binding != nil {
		answer.loader = binding.number
	}
	t.counts.waits[FromPeer].observe(local.Now().Sub(b.began))
	t.adoptSoon(b.entire(), holder)
	for _, r := range b.readers {
		r.finish(answer, false)
	}
	b.readers = nil
}

func (t *Tiers) endInVain(borrowings []*borrowing) {
	t.countCopies(CopiesNotFound, len(borrowings))
	var again []*Read
	for _, b := range borrowings {
		for _, r := range b.readers {
			if r.failure != nil {
				r.finish(*r.failure, false)
			} else {
				again = append(again, r.Read)
			}
		}
	}
	t.readAgain(again)
}

// PeerHolds reports what this node has lately learnt: whether a read that it has no copy for would get a peer's.
func (t *Tiers) PeerHolds(s Sought) (holds, known bool) {
	w, lacks := t.lacks(s)
	if !lacks {
		return false, true
	}
	holder, known := t.holderOf(w)
	return known && holder != "", known
}

// Locate finds that out, for a client that is to be held unless its reads can be answered.
func (t *Tiers) Locate(sought []Sought) {
	ctx, cancel := t.borrowingTime()
	defer cancel()
	for some := range slices.Chunk(sought, borrowedAtOnce) {
		var wishes []wish
		for _, s := range some {
			if _, known := t.PeerHolds(s); !known {
				w, _ := t.wishFor(s)
				wishes = append(wishes, w)
			}
		}
		t.locate(ctx, wishes, nil, nil)
	}
}
