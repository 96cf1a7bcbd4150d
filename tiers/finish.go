package tiers

import (
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// The ways in which a flight ends, and what each leaves in L1.

// finishIf runs decide under the shard's lock, and ends the flight if that gives an answer.
func (f *flight) finishIf(decide func() (Answer, bool)) (finished bool) {
	s := f.t.shardOf(f.key)
	s.Lock()
	answer, finished := decide()
	waiters := f.waiters
	if g := f.guard; finished && g != nil {
		if g.flights[f.want] == f {
			g.flights[f.want] = nil
		}
		g.release()
	}
	s.Unlock()
	if finished {
		f.answer(waiters, answer)
	}
	return finished
}

func (f *flight) answer(waiters *Read, answer Answer) {
	if f.binding != nil {
		answer.loader = f.binding.number
	}
	if waiters != nil && answer.Withheld == 0 {
		f.t.counts.waits[answer.Origin].observe(local.Now().Sub(f.began))
	}
	for waiters != nil {
		r := waiters
		waiters = r.next
		switch {
		// The key may have expired between Redis's reply and this reader's joining.
		// See TestReadThatJoinsAfterTheExpiryAsksAgain.
		case (f.binding == nil || f.binding.ending()) && answer.Origin == FromRedis && r.asked > max(answer.Expires, f.call.Sent),
			f.ends != 0 && r.asked > max(f.ends, f.began),
			f.binding.computes() && answer.Kind == value.String && r.asked > max(answer.Expires, f.began, f.call.Sent),
			answer.Withheld != 0 && r.Whole,
			answer.Origin == FromRedis && f.wantsCopyRead(r):
			f.t.read(r)
			defer f.t.startLoads()
		case answer.Err != nil && f.borrowsAfter(r, answer):
		default:
			r.finish(answer, answer.Origin == FromRedis && r.Account == f.call.Account)
		}
	}
}

// finish ends the flight. keep, if given, runs under the shard's lock unless an invalidation came first.
func (f *flight) finish(answer Answer, keep func()) {
	f.finishIf(func() (Answer, bool) {
		if keep != nil && f.guard != nil && !f.guard.detached {
			keep()
		}
		return answer, true
	})
}

func (f *flight) remove() { f.t.L1.Remove(f.key) }

// finishFound answers with what Redis holds.
func (f *flight) finishFound(found *upstream.Found, origin Origin) {
	if found.Refusal != nil {
		f.finish(failure(upstream.Keep(found.Refusal)), nil)
		return
	}
	answer := Answer{Kind: found.Kind, Expires: found.Expires, FieldsExpire: found.FieldsExpire, InRedis: true, Origin: origin}
	finished := f.finishIf(func() (Answer, bool) {
		if kept := f.keepFound(found); kept != nil {
			answer.Body = kept.Body()
			return answer, true
		}
		answer.Body = upstream.Keep(found.Body)
		return answer, f.guard == nil || f.guard.detached || !f.overtaken() || found.Kind == value.Absent
	})
	if !finished {
		go f.refetch(answer)
	}
}

// refetch tries once more for a copy, when a report has overtaken the read. It was most
// likely of a write just before, and the key would otherwise not outlive Redis.
func (f *flight) refetch(answer Answer) {
	lookup := f.lookUpAgain()
	lookup.Largest, lookup.Nearby = f.t.L1.Largest()+largestHeld, f.t.nearby(f.key) != nil
	f.link.ReadAll([]*upstream.Lookup{lookup}, false)
	f.finish(answer, func() {
		if lookup.Found != nil {
			f.keepFound(lookup.Found)
		}
	})
}

// keepFound returns the copy that it has made, if it may make one. It needs the shard's lock.
func (f *flight) keepFound(found *upstream.Found) *local.Entry {
	if f.guard == nil || f.overtaken() || f.want == value.WantTTL && f.t.destinations.has(f.key.Name()) {
		return nil
	}
	hearing := f.link.Hears(f.key.Name(), found.Sent)
	facts := local.Facts{
		Born: found.Sent, Expires: found.Expires, Source: f.link.Source(), Kind: found.Kind, Marks: local.FieldsExpire.If(found.FieldsExpire),
		Unconfirmed: hearing < upstream.Complete,
	}
	refreshAt := local.Never
	if f.binding != nil {
		if !f.loads || found.Kind == value.Absent { // that Redis lacks it says nothing of the row
			return nil
		}
		facts.Loader, refreshAt = f.binding.number, f.binding.source.refreshAt(f.t, f.key, found.Body, found.Expires)
		facts = f.t.dated(f.key, inRedis, facts)
		f.binding.index(f.key, local.Never, always)
	}
	if found.Detoured || hearing == upstream.Deaf && f.binding == nil {
		f.remove()
		return nil
	}
	var old *local.Entry
	if f.hadCopy || found.Kind.OnlyTTL() { // most misses are spared the look
		old = f.t.L1.Peek(f.key)
	}
	notes := endNote(f.endOfFound(old))
	switch {
	case found.Kind.OnlyTTL() && f.t.outweighsTTL(old, f.binding, f.link):
		return nil
	case f.binding == nil && f.t.extends(old, found.Kind) && len(old.Notes()) > 0 && f.t.L1.Fits(f.key, len(found.Body)+len(old.Notes())):
		notes, facts.Born, facts.Expires = old.Notes(), min(facts.Born, old.Born), min(facts.Expires, old.Expires)
	}
	kept := f.t.L1.PutNoted(f.key, found.Body, notes, facts, refreshAt)
	f.t.L1.Succeed(old, kept)
	return kept
}

// finishFromCopy spares a load if the key's copy can stand in for Redis, and either says "no such
// row" or could not be replaced there anyway. lacks is Redis's word that it lacks the key, if it gave one.
func (f *flight) finishFromCopy(lacks *upstream.Found) bool {
	return f.finishIf(func() (Answer, bool) {
		e := f.t.copyOf(f.key, f.binding, standIn)
		if e == nil || e.Kind != value.Absent && lacks != nil && f.canReplace(e) || f.rechecksCopy(e) {
			return Answer{}, false
		}
		if e.Kind == value.Absent && lacks != nil && !lacks.Detoured && !f.overtaken() && f.link.Hears(f.key.Name(), lacks.Sent) >= upstream.Complete {
			facts := e.Facts
			facts.Born, facts.Source, facts.Unconfirmed = lacks.Sent, f.link.Source(), false
			f.t.L1.Put(f.key, e.Body(), f.t.dated(f.key, inMemory, facts), local.Never)
		}
		return answerOf(e, false), true
	})
}

// canReplace reports whether a load would put a value in Redis, which lacks the key, in place of the copy.
func (f *flight) canReplace(e *local.Entry) bool {
	if f.binding.computes() && (!e.Unheld() || f.t.servesFromMemory(e, local.Now())) {
		return !e.Unheld()
	}
	return f.link.Fillable() && f.link.Takes(len(e.Body()))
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

// fail ends a flight whose load gave no row. If it passed over a Redis that was
// only slow, and has no copy to turn to, a late answer from Redis beats the error.
func (f *flight) fail(reply resp.Value) {
	if !f.withoutRedis || !f.link.Connected() || f.t.awaitsDelete(f.key, f.binding) || f.t.copyOf(f.key, f.binding, lastResort) != nil {
		f.finishFailed(reply)
		return
	}
	go func() {
		lookup := f.lookUpAgain()
		if f.link.ReadAll([]*upstream.Lookup{lookup}, true); lookup.Found == nil || lookup.Found.Kind == value.Absent {
			f.finishFailed(reply)
		} else {
			f.finishFound(lookup.Found, FromRedis)
		}
	}()
}

// finishFailed answers with the stale copy, else the fallback, else the error.
func (f *flight) finishFailed(reply resp.Value) {
	f.finishIf(func() (Answer, bool) {
		answer := failure(reply)
		if e, worth := f.copy(local.Now()); worth >= lastResort && f.guard != nil {
			answer = answerOf(e, false)
		} else if f.loads && f.binding.fallback != nil {
			answer.Body, answer.Origin = f.binding.fallback, FromFallback
		}
		return answer, true
	})
}

// confirm reads filled keys back, once the reports of their fills have come and so cannot remove the copies.
func confirm(link *upstream.Link, stored []*claim) {
	link.Master().AwaitReports()
	lookups := make([]*upstream.Lookup, len(stored))
	for i, c := range stored {
		lookups[i] = c.flight.lookUpAgain()
	}
	link.ReadAll(lookups, false)
	for i, c := range stored {
		switch f, found := c.flight, lookups[i].Found; {
		case found == nil:
			f.finishLoaded(c.result)
		case found.Kind == value.Absent: // deleted since
			f.finish(c.result.answer(f.binding), f.remove)
		case f.binding.computes():
			f.finishFound(found, FromRedis)
		default:
			f.finishFound(found, FromSQL)
		}
	}
}
