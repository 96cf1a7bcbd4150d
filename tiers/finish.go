package tiers

import (
	"errors"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The ways in which a flight ends, and what each leaves in L1.

var errStalled = errors.New("no answer from Redis in time")

// finish ends the flight. keep, if given, runs under the shard's lock unless an invalidation came first.
func (f *flight) finish(answer Answer, keep func()) {
	if f.guard != nil {
		f.guard.shard.Lock()
	}
	f.finishLocked(answer, keep)
}

func (f *flight) finishLocked(answer Answer, keep func()) {
	waiters := f.waiters
	if g := f.guard; g != nil {
		if keep != nil && !g.detached {
			keep()
		}
		if g.flights[f.want] == f {
			g.flights[f.want] = nil
		}
		g.release()
		g.shard.Unlock()
	}
	if f.binding != nil {
		answer.loader = f.binding.number
	}
	if waiters != nil {
		f.t.counts.waits[answer.Origin].observe(local.Now().Sub(f.began))
	}
	for waiters != nil {
		r := waiters
		waiters = r.next
		// The key may have expired between Redis's reply and this reader's joining.
		// See TestReadThatJoinsAfterTheExpiryAsksAgain.
		if f.binding == nil && answer.Origin == FromRedis && r.asked > max(answer.Expires, f.call.Sent) {
			f.t.read(f.key, f.want, r)
		} else {
			r.finish(answer)
		}
	}
}

func (f *flight) remove() { f.t.L1.Remove(f.key) }

// finishFound answers with what Redis gave the call.
func (f *flight) finishFound(call *upstream.Call, found *upstream.Found, origin Origin) {
	if found.Refusal != nil {
		f.finish(failure(upstream.Keep(found.Refusal)), nil)
		return
	}
	answer := Answer{Kind: found.Kind, Expires: found.Expires, FieldsExpire: found.FieldsExpire, InRedis: true, Origin: origin}
	var kept *local.Entry
	if g := f.guard; g != nil {
		g.shard.Lock()
		if !f.overtaken() {
			kept = f.keepFound(call, found)
		} else if !g.detached && found.Kind != local.Absent {
			g.shard.Unlock()
			answer.Body = upstream.Keep(found.Body)
			f.refetch(answer)
			return
		}
	}
	if kept != nil {
		answer.Body = kept.Body()
	} else {
		answer.Body = upstream.Keep(found.Body)
	}
	f.finishLocked(answer, nil)
}

// overtaken reports that the key may have changed since the flight last asked Redis. It needs the shard's lock.
func (f *flight) overtaken() bool { return f.guard.detached || f.guard.reports != f.reports }

func (f *flight) keepFound(call *upstream.Call, found *upstream.Found) *local.Entry {
	hearing := f.link.Hears(f.key.Name(), call.Sent)
	facts := local.Facts{
		Born: call.Sent, Expires: found.Expires, Source: f.link.Source(), Kind: found.Kind, FieldsExpire: found.FieldsExpire,
		Unconfirmed: hearing < upstream.Complete,
	}
	refreshAt := local.Never
	if f.binding != nil {
		if !f.loads || found.Kind == local.Absent { // that Redis lacks it says nothing of the row
			return nil
		}
		facts.Loader, refreshAt = f.binding.number, f.binding.refreshAt(found.Expires)
	}
	if call.Detoured || hearing == upstream.Deaf && f.binding == nil {
		f.remove()
		return nil
	}
	var old *local.Entry
	if f.copy != nil || found.Kind > local.Hash {
		old = f.t.L1.Peek(f.key)
	}
	// A value is worth more than its TTL, above all in an outage.
	if found.Kind > local.Hash && old != nil && (old.Kind == local.String || old.Kind == local.Hash) &&
		f.link.Source() == old.Source && withinTTL(old, local.Now()) && !old.Unheld() && f.t.L1.Heard(old) {
		return nil
	}
	kept := f.t.L1.Put(f.key, found.Body, facts, refreshAt)
	f.t.L1.PassEcho(old, kept)
	return kept
}

func (b *binding) refreshAt(expires local.Time) local.Time {
	if expires == local.Never {
		return expires
	}
	return expires.Add(-b.refreshWindow(b.Conf.TTL))
}

// finishFromCopy spares a load if the key's copy is within its TTL, and either
// says "no such row" or could not be replaced in Redis anyway.
func (f *flight) finishFromCopy(redisLacksIt bool) bool {
	s := f.t.lock(f.key)
	e := f.t.L1.Peek(f.key)
	if e == nil || !withinTTL(e, local.Now()) || f.t.outdated(e) || e.Kind != local.Absent && redisLacksIt && f.link.Fillable() {
		s.Unlock()
		return false
	}
	f.finishLocked(answerOf(e, false), func() {
		if e.Kind == local.Absent && redisLacksIt && !f.call.Detoured && !f.overtaken() && f.link.Hears(f.key.Name(), f.call.Sent) >= upstream.Complete {
			facts := e.Facts
			facts.Born, facts.Source, facts.Unconfirmed = f.call.Sent, f.link.Source(), false
			f.t.L1.Put(f.key, e.Body(), facts, local.Never)
		}
	})
	return true
}

// finishLoaded answers with a load that Redis has not confirmed.
func (f *flight) finishLoaded(loaded *loaded) {
	f.finish(loaded.answer(f.binding), func() {
		if loaded.outcome == upstream.Refused {
			f.remove()
		} else if !loaded.kept {
			f.t.keepLoaded(f.key, f.binding, loaded, false)
		}
	})
}

// finishFailed answers with the stale copy, else the fallback, else the error.
func (f *flight) finishFailed(reply resp.Value) {
	answer := failure(reply)
	if f.guard == nil {
		f.finish(answer, nil)
		return
	}
	f.guard.shard.Lock()
	if e, ok := f.lastResort(); ok {
		answer = answerOf(e, false)
	} else if f.loads && f.binding.fallback != nil {
		answer.Body, answer.Origin = f.binding.fallback, FromFallback
	}
	f.finishLocked(answer, nil)
}

// Outlives reports whether a read of the key has somewhere to turn while Redis is down.
func (t *Tiers) Outlives(key local.Key, want upstream.Want) bool {
	f := t.planFlight(key, want)
	return f.loads || f.hasLastResort()
}

func (f *flight) hasLastResort() bool {
	defer f.t.lock(f.key).Unlock()
	_, ok := f.lastResort()
	return ok
}

// lastResort is the copy that stale_if_error allows. It is looked up now, so that no invalidated one is served.
func (f *flight) lastResort() (*local.Entry, bool) {
	e, now := f.t.L1.Peek(f.key), local.Now()
	switch {
	case e == nil || !satisfies(e, f.want):
		return nil, false
	case f.binding == nil:
		return e, f.t.L1.Outlives(e, now)
	case withinTTL(e, now):
		return e, true
	}
	grace := f.binding.Conf.StaleIfError
	return e, f.loads && e.Kind != local.Absent && grace > 0 && now < e.Expires.Add(grace)
}
