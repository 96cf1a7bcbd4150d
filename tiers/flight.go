package tiers

import (
	"cmp"
	"errors"
	"math"
	"time"

	"tiercache/bloom"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// flight is the one read under way for a key on this node. It belongs to no
// client, so one that hangs up cancels nobody else's read.
type flight struct {
	t       *Tiers
	key     local.Key
	binding *binding // nil for a plain key
	link    *upstream.Link
	want    value.Want
	began   local.Time
	hadCopy bool

	loads        bool // a key that Redis lacks is loaded
	refreshes    bool // it only replaces a copy that is near its end, and nobody joins it
	withoutRedis bool // it went on to the load with no answer from Redis
	terms        loadTerms
	verdict      bloom.Verdict
	old          *Answer    // what it answers if its recheck fails: see late.go
	ends         local.Time // of the value that it has loaded: see ending.go
	// The shard's lock covers these, until its claim has ended: see distant.go.
	previewed bool
	early     *earlyAnswer

	// guard is nil for a key that is kept out of L1: no copy is kept, and
	// nobody joins its flight. The shard's lock covers waiters.
	guard   *guard
	reports uint32 // the guard's, before Redis was last asked
	waiters *Read  // the first is the last to have come

	call    upstream.Call
	stalled bool // the reply to call is no longer waited for
}

func (t *Tiers) planFlight(key local.Key, want value.Want) *flight {
	f := &flight{t: t, key: key, binding: t.bindingOf(key), link: t.link(key), want: want, began: local.Now()}
	if f.binding.queries() && want != value.WantTTL || f.binding.computes() && want == value.WantString {
		f.loads, f.want, f.terms.due = true, f.binding.want, whenAbsent
		if f.binding.queries() {
			f.terms.maxAge = t.L1.MaxAgeOf(f.binding.number, f.began)
		}
	}
	return f
}

// copyOrFlight answers r from a copy, or has it wait for a flight. It returns the flight to start, if there is one.
func (t *Tiers) copyOrFlight(r *Read) *flight {
	s := t.shardOf(r.Key)
	s.Lock()
	defer s.Unlock()
	f := t.planFlight(r.Key, r.Want)
	r.asked, r.rank = cmp.Or(r.asked, f.began), 0
	e, worth := f.copy(f.began)
	if (worth == fresh || worth == whileReloading || worth == standIn && !f.trustsRedis()) && !f.rechecksCopy(e) {
		if f.binding.computes() && f.hideIfDue(s, e, r) != nil {
			return f
		}
		r.finish(answerOf(e, worth == fresh), false)
		return f.refreshIfDue(s, e)
	}
	if s.joinWaiting(r, f.began) {
		return nil
	}
	f.hadCopy = e != nil
	return f.joinOrLead(s, r)
}

// refreshIfDue returns f if it is to reload, in the background, a copy that was served near or past its end.
// It needs the shard's lock.
func (f *flight) refreshIfDue(s *shard, e *local.Entry) *flight {
	switch {
	case !f.loads:
	case f.binding.computes(): // a read that cannot be told nil leaves that to the next
	case f.began >= e.Expires:
		f.terms.background, f.hadCopy = true, true
		return f.joinOrLead(s, nil)
	case f.postpones(e):
		f.beginRefresh(s, e)
		return f
	}
	return nil
}

// postpones reports whether the copy's refresh is due, and this flight's to ask for.
func (f *flight) postpones(e *local.Entry) bool {
	return e.Postpone(f.began, f.began.Add(max(e.Expires.Sub(f.began)*2/3, 50*time.Millisecond)))
}

func (f *flight) beginRefresh(s *shard, e *local.Entry) {
	// Another node may have refreshed the key already. Its TTL would then be well above ours.
	f.terms = loadTerms{due: e.Expires.Sub(f.began)*5/4 + max(f.binding.Conf.TTL/20, 10*time.Millisecond), background: true}
	f.guard, f.refreshes, f.hadCopy = s.hold(f.key), true, true
}

// joinOrLead has r, if any, wait for the key's flight, and returns f if that is to be it. It needs the shard's lock.
func (f *flight) joinOrLead(s *shard, r *Read) *flight {
	if g := s.find(f.key); g != nil && g.flights[f.want] != nil {
		g.flights[f.want].enlist(r)
		f.t.counts.coalesced.Add(1)
		return nil
	}
	if f.binding != nil || f.t.Caches(f.key.Name()) {
		f.guard = s.hold(f.key)
		f.guard.flights[f.want], f.reports = f, f.guard.reports
	}
	f.enlist(r)
	f.call.Receiver = f
	if r != nil && !r.Whole {
		f.call.Account, f.call.Largest = r.Account, f.largest()
	}
	return f
}

// largest is the size past which the value is left for its readers to stream. Only SQL could stand in for a loader key's.
func (f *flight) largest() int {
	if f.binding.queries() {
		return math.MaxInt
	}
	return max(f.t.L1.Largest(), largestHeld)
}

func (f *flight) enlist(r *Read) {
	if r != nil && !f.answersEarly(r) {
		r.next, f.waiters = f.waiters, r
	}
}

// Received takes Redis's reply to the flight's read.
func (f *flight) Received(replies []resp.Value, err error) {
	switch {
	case f.stalled:
	case errors.Is(err, upstream.ErrTooLarge):
		f.t.largeReplies.add(f.t.L1.Hash(f.key))
		f.finish(Answer{Withheld: TooLarge}, nil)
	case errors.Is(err, upstream.ErrNoRoom):
		f.finish(Answer{Withheld: NoRoom}, nil)
	case err != nil:
		f.fromRedis(nil)
	default:
		if found := f.call.Found(f.want, replies); upstream.NotServing(found.Refusal) {
			f.fromRedis(nil)
		} else {
			f.fromRedis(&found)
		}
	}
}

// Stalled stops waiting for Redis: for a copy that can stand in, and if Redis is down also for a loader.
func (f *flight) Stalled() {
	switch {
	case f.stalled:
	case f.loads && f.link.Down():
		f.stalled, f.call.Account = true, nil // its late reply is no client's
		f.fromRedis(nil)
	default:
		f.stalled = f.finishIf(func() (Answer, bool) {
			if e, worth := f.copy(local.Now()); worth >= standIn && f.guard != nil {
				return answerOf(e, false), true
			}
			return Answer{}, false
		})
		if f.stalled || f.turnsToPeers() {
			f.call.Account = nil
		}
	}
}

// lookUpAgain comes just before Redis is asked again.
func (f *flight) lookUpAgain() *upstream.Lookup {
	s := f.t.shardOf(f.key)
	s.Lock()
	defer s.Unlock()
	f.reports = f.guard.reports
	return &upstream.Lookup{Name: f.key.Name(), Want: f.want}
}

// overtaken reports that the key may have changed since the flight last asked Redis. It needs the shard's lock.
func (f *flight) overtaken() bool { return f.guard.detached || f.guard.reports != f.reports }

func (f *flight) askFilter() bloom.Verdict {
	f.verdict = f.t.Filters.Test(f.binding.Loader, f.key.Name())
	return f.verdict
}

// admitted reports whether some client that waits may start another load.
func (f *flight) admitted() bool {
	perSecond := f.t.Config().Limits.ClientLoadRate
	if perSecond == 0 {
		return true
	}
	s := f.t.shardOf(f.key)
	s.Lock()
	defer s.Unlock()
	for r := f.waiters; r != nil; r = r.next {
		if r.caller.mayLoad(perSecond) {
			return true
		}
	}
	return f.waiters == nil
}
