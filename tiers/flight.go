package tiers

import (
	"runtime"
	"sync/atomic"
	"time"

	"tiercache/bloom"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// flight is the one read under way for a key on this node. It belongs to no
// client, so one that hangs up cancels nobody else's read.
type flight struct {
	t       *Tiers
	key     local.Key
	binding *binding       // nil for a plain key
	link    *upstream.Link // nil with no upstream
	want    upstream.Want
	loads   bool // a key that Redis lacks is loaded
	terms   loadTerms
	verdict bloom.Verdict
	// withoutRedis says that it went on to the load with no answer from Redis.
	withoutRedis bool
	copy         *local.Entry // as of usableCopy
	began        local.Time

	// guard is nil for a key that is kept out of L1: its writes send no invalidations,
	// so nobody may join its flight. The shard's lock covers waiters.
	guard   *guard
	waiters *Read
	started atomic.Bool

	call    upstream.Call
	reports uint32 // the guard's, before call was sent
	stalled bool   // the reply to call is no longer waited for
}

func (t *Tiers) planFlight(key local.Key, want upstream.Want) *flight {
	f := &flight{t: t, key: key, binding: t.bindingOf(key), link: t.link(key), want: want, began: local.Now()}
	if f.binding != nil && want != upstream.WantTTL {
		f.loads, f.want, f.terms.due = true, f.binding.want, whenAbsent
	}
	return f
}

func (f *flight) trustsRedis() bool { return f.t.trusts(f.link, f.key, f.binding) }

// trusts reports whether Redis is up, and holds nothing of a loader key that should have been deleted.
func (t *Tiers) trusts(link *upstream.Link, key local.Key, b *binding) bool {
	return link != nil && !link.Down() && !t.awaitsDelete(key, b)
}

func (t *Tiers) awaitsDelete(key local.Key, b *binding) bool {
	return b != nil && (t.debts.has(key) || t.purges.cover(key, b, false))
}

func withinTTL(e *local.Entry, now local.Time) bool { return now < e.Expires && !e.Doubted() }

// outdated reports a row from Redis that may have been deleted there unheard. It is only a last resort.
func (t *Tiers) outdated(e *local.Entry) bool {
	return e.Doubted() || e.Kind != local.Absent && !e.Unheld() && t.L1.MissedChanges(e)
}

// usableCopy returns a copy that can be served without waiting. It needs the shard's lock.
func (f *flight) usableCopy() (Answer, bool) {
	e, now := f.t.L1.Peek(f.key), f.began
	if f.copy = e; e == nil || !satisfies(e, f.want) {
		return Answer{}, false
	}
	var usable bool
	switch {
	case f.t.L1.Fresh(e, now):
		return answerOf(e, true), true
	case f.link == nil && withinTTL(e, now):
		return answerOf(e, true), true
	case f.binding == nil:
		usable = f.link != nil && f.link.Down() && f.t.L1.Outlives(e, now)
	case now < e.Expires:
		usable = !f.trustsRedis() && !f.t.outdated(e)
	default:
		usable = f.loads && e.Kind != local.Absent && now < e.Expires.Add(f.binding.Conf.StaleWhileRevalidate) && !f.t.outdated(e)
	}
	return answerOf(e, false), usable
}

// renewIfDue reloads, in the background, a copy that was served near or past its end. It unlocks s.
func (f *flight) renewIfDue(s *shard) {
	e, now := f.copy, f.began
	switch {
	case f.loads && now >= e.Expires:
		f.terms.background = true
		f.joinOrStart(s, nil)
	case f.loads && e.Postpone(now, now.Add(max(e.Expires.Sub(now)*2/3, 50*time.Millisecond))):
		// Another node may have refreshed the key already. Its TTL would then be well above ours.
		f.terms = loadTerms{due: e.Expires.Sub(now)*5/4 + f.binding.Conf.TTL/20, background: true}
		f.guard = s.hold(f.key)
		s.Unlock()
		f.t.askOwner(f.key, f.binding, f.terms, f)
	default:
		s.Unlock()
	}
}

// joinOrStart has r, if any, wait for the key's flight. It unlocks s.
func (f *flight) joinOrStart(s *shard, r *Read) (joined bool) {
	if g := s.find(f.key); g != nil && g.flights[f.want] != nil {
		leader := g.flights[f.want]
		leader.enlist(r)
		s.Unlock()
		f.t.counts.coalesced.Add(1)
		for !leader.started.Load() { // or this client's next write could overtake the read
			runtime.Gosched()
		}
		return true
	}
	if f.binding != nil || f.t.Caches(f.key.Name()) {
		f.guard = s.hold(f.key)
		f.guard.flights[f.want], f.reports = f, f.guard.reports
	}
	f.enlist(r)
	s.Unlock()
	switch {
	case !f.loads && (f.link == nil || f.t.awaitsDelete(f.key, f.binding)):
		f.finish(Answer{Kind: local.Absent, Origin: FromAbsent}, nil)
	case f.binding != nil && !f.trustsRedis():
		f.fromRedis(nil)
	default:
		f.call.Receiver = f
		f.link.Read(&f.call, f.key.Name(), f.want)
	}
	f.started.Store(true)
	return false
}

func (f *flight) enlist(r *Read) {
	if r != nil {
		r.next, f.waiters = f.waiters, r
	}
}

// Received takes Redis's reply to the flight's read.
func (f *flight) Received(replies []resp.Value, err error) {
	if f.stalled {
		return
	}
	if found, up := f.parse(&f.call, replies, err); up {
		f.fromRedis(&found)
	} else {
		f.fromRedis(nil)
	}
}

// parse reports false if Redis is down.
func (f *flight) parse(call *upstream.Call, replies []resp.Value, err error) (found upstream.Found, up bool) {
	if err != nil {
		return found, false
	}
	found = upstream.ParseRead(f.want, replies, call.Sent)
	return found, !upstream.NotServing(found.Refusal)
}

// Stalled stops waiting for Redis: for a copy that is within its TTL, and if Redis is down also for a loader.
func (f *flight) Stalled() {
	if f.stalled {
		return
	}
	if f.loads && f.link.Down() {
		f.stalled = true
		f.fromRedis(nil)
		return
	}
	s := f.t.lock(f.key)
	e, ok := f.lastResort()
	if f.stalled = ok && f.guard != nil && withinTTL(e, local.Now()) && !f.t.outdated(e); f.stalled {
		f.finishLocked(answerOf(e, false), nil)
	} else {
		s.Unlock()
	}
}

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
	defer f.t.lock(f.key).Unlock()
	for r := f.waiters; r != nil; r = r.next {
		if r.client.caller.mayLoad(perSecond) {
			return true
		}
	}
	return f.waiters == nil
}
