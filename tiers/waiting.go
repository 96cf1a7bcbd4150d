package tiers

import (
	"cmp"
	"slices"
	"time"

	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// The readers of a computed key that is missing: those who are told nil, and those who wait for their fill.

// Leasing is a read's part in that.
type Leasing uint8

// The parts.
const (
	NoLease Leasing = iota // no computation follows its nil
	MayWait
	Insists // it is told nil without waiting
	// AfterEarlyNil follows its connection's early nil, and gets one too: an application may look again before it computes.
	AfterEarlyNil
	// AfterDiscard follows Django's SET NX, whose value has gone. It reads there, and computes
	// nothing: if it were counted for a whole lease, each delete would find a nil to void.
	AfterDiscard
)

// leasing is what a Read of a computed key needs besides. The key's shard's lock covers it.
type leasing struct {
	pattern   *binding
	until     local.Time // when its wait ends
	rank      int        // in its flight's request to the owner, from 1
	noEarly   bool       // it has been refused an early nil
	readsCopy bool       // see wantsCopyRead
}

// Bell is a Notifier that can be woken once more.
type Bell interface {
	Notifier
	Ring()
}

// Ringing is the Notifier of something that the bell does not count on.
type Ringing struct{ Bell }

// Notify is Ring.
func (r Ringing) Notify() { r.Ring() }

// Waits reports that the read has had to wait for a fill. Its Notifier, which must be a Bell, was then told, and is rung when it is done.
func (r *Read) Waits() bool { return r.waits.Load() }

func (r *Read) beginLeasing(b *binding) {
	if !b.computes() { // a reload has come between
		r.Leasing = NoLease
		return
	}
	r.pattern = b
	if r.Leasing == MayWait || r.Leasing == AfterEarlyNil {
		r.until = local.Now().Add(b.Computed.Wait)
	}
}

// leastPress lets a fill that is already on its way arrive.
const leastPress = 5 * time.Millisecond

// Press says that r holds up another reply. It ends its wait within wait_shared, or almost at once if fills take longer.
func (c *Client) Press(r *Read) {
	if r.pattern == nil {
		return
	}
	limit := r.pattern.Computed.WaitShared * 9 / 10 // its nil has yet to be granted then
	if time.Duration(r.pattern.loadTime.Load()) > r.pattern.Computed.WaitShared {
		limit = min(limit, leastPress)
	}
	c.EndWait(r, limit)
}

// EndWait has r wait no longer than limit.
func (c *Client) EndWait(r *Read, limit time.Duration) {
	s := c.t.shardOf(r.Key)
	s.Lock()
	defer s.Unlock()
	r.until = min(r.until, local.Now().Add(limit))
	if g := s.find(r.Key); g != nil && g.waiting != nil {
		g.waiting.reviewBy(r.until)
	}
}

// askForNils lists the flight's readers for the owner: those who wait no longer, and then the rest in order of arrival.
func (f *flight) askForNils() *lease.Ask {
	s, now := f.t.shardOf(f.key), local.Now()
	s.Lock()
	defer s.Unlock()
	var readers []*Read
	for r := f.waiters; r != nil; r = r.next {
		if r.Leasing != NoLease {
			readers = append(readers, r)
		}
	}
	place := func(r *Read) local.Time {
		if r.until <= now {
			return 0
		}
		return r.asked
	}
	slices.SortFunc(readers, func(a, b *Read) int { return cmp.Compare(place(a), place(b)) })
	ask := &lease.Ask{Early: f.refreshes}
	for i, r := range readers {
		host := r.caller.host
		if r.rank = i + 1; r.Leasing == AfterDiscard {
			host = lease.Nobody
		}
		if ask.Hosts, ask.Again = append(ask.Hosts, host), r.Leasing == AfterEarlyNil; place(r) == 0 && !ask.Early {
			ask.Insisting++
		}
	}
	return ask
}

// finishLeased ends a flight whose owner has no value either.
func (f *flight) finishLeased(grant lease.Grant) {
	var told, again []*Read
	f.finishIf(func() (Answer, bool) {
		now := local.Now()
		if !f.refreshes && !f.overtaken() && f.hadCopy {
			f.remove()
		}
		for r := f.waiters; r != nil; r = r.next {
			switch {
			case r.Leasing == NoLease, r.rank > 0 && r.rank <= grant.Told:
				told = append(told, r)
			case grant.Wait > 0 && r.until > now && !f.overtaken():
				f.t.waitingFor(f.guard, now.Add(grant.Wait)).add(r)
			default:
				r.noEarly, again = f.refreshes, append(again, r)
			}
		}
		f.waiters = nil
		return Answer{}, true
	})
	for _, r := range told {
		r.finish(Answer{Kind: value.Absent, Origin: FromLease, Early: f.refreshes, loader: f.binding.number}, false)
	}
	slices.Reverse(again) // into their order of arrival, so that a pipeline's nil is not held up behind a read that waits
	f.t.readAgain(again)
}

func (t *Tiers) readAgain(reads []*Read) {
	if len(reads) == 0 {
		return
	}
	t.awaitStep()
	for _, r := range reads {
		t.read(r)
	}
	t.startLoads()
}

// countLease follows a read's answer.
func (r *Read) countLease(a *Answer) {
	counts := &r.pattern.leases
	switch {
	case r.Waits() && a.Origin == FromLease:
		counts[WaitsInVain].Add(1)
	case r.Waits() && a.Err == nil:
		counts[WaitsSaved].Add(1)
	case a.Early:
		counts[LeasesEarly].Add(1)
	case a.Origin == FromLease:
		counts[LeasesOnMiss].Add(1)
	}
}

// waiting is the reads of a key that wait for its fill. They read again when the key
// changes, and when their time is up. It hangs on the key's guard, under the shard's lock.
type waiting struct {
	t      *Tiers
	guard  *guard
	reads  []*Read
	until  local.Time // when the owner wants to be asked again
	review local.Time
	timer  *time.Timer
}

func (t *Tiers) waitingFor(g *guard, until local.Time) *waiting {
	if g.waiting == nil {
		w := &waiting{t: t, guard: g.shard.hold(g.key), until: until, review: until}
		g.waiting, w.timer = w, time.AfterFunc(until.Sub(local.Now()), w.reviewNow)
	}
	return g.waiting
}

func (w *waiting) add(r *Read) {
	w.reads = append(w.reads, r)
	w.reviewBy(r.until)
	if !r.waits.Swap(true) {
		r.pattern.leases[Waits].Add(1)
		bell := r.done.(Bell)
		r.done = Ringing{bell}
		bell.Notify()
	}
}

func (w *waiting) reviewBy(at local.Time) {
	if at < w.review {
		w.review = at
		w.timer.Reset(at.Sub(local.Now()))
	}
}

// end has every read go again.
func (w *waiting) end() {
	if w != nil {
		w.until = 0
		w.reviewBy(0)
	}
}

func (w *waiting) reviewNow() {
	g := w.guard
	g.shard.Lock()
	now := local.Now()
	var due []*Read
	w.review = local.Never
	w.reads = slices.DeleteFunc(w.reads, func(r *Read) bool {
		until := min(r.until, w.until)
		if until <= now {
			due = append(due, r)
		} else {
			w.reviewBy(until)
		}
		return until <= now
	})
	if len(w.reads) == 0 && g.waiting == w {
		g.waiting = nil
		g.release()
	}
	g.shard.Unlock()
	w.t.readAgain(due)
}

// joinWaiting has r wait with the others, if it may. It needs the shard's lock.
func (s *shard) joinWaiting(r *Read, now local.Time) bool {
	g := s.find(r.Key)
	joins := r.until > now && g != nil && g.waiting != nil && g.waiting.until > now
	if joins {
		g.waiting.add(r)
	}
	return joins
}

// hideIfDue returns f if it is to ask that r be told nil, since the key is near its end or its changes are late. It needs the shard's lock.
func (f *flight) hideIfDue(s *shard, e *local.Entry, r *Read) *flight {
	now := f.began
	switch {
	case r.Leasing != MayWait && r.Leasing != AfterEarlyNil, r.noEarly, r.Waits(), r.until <= now, e.Kind != value.String:
		return nil
	case r.Leasing == AfterEarlyNil && now >= f.binding.source.refreshAt(f.t, f.key, e.Body(), e.Expires), f.postpones(e):
		f.beginRefresh(s, e)
	case f.t.L1.Overdue(e, now) && f.binding.rechecks.allowsComputing(f.t, f.binding):
		f.beginRefresh(s, e)
		f.terms.due = upstream.AlwaysDue
	default:
		return nil
	}
	f.enlist(r)
	return f
}
