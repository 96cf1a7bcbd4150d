package tiers

import (
	"cmp"

	"tiercache/bloom"
	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// The read path. Up to the load nothing blocks: it runs on the client's goroutine,
// and then on the link's reader. From there on a batch of keys has a goroutine.

// read answers from a copy, or joins or starts the key's flight.
func (t *Tiers) read(r *Read) {
	switch f := t.board(r); {
	case f == nil:
	case f.refreshes:
		t.queueLoad(f)
	default:
		t.l2.lookUp(f) // which goes on in fromRedis
	}
}

// board returns the flight to start, if there is one.
func (t *Tiers) board(r *Read) *flight {
	s := t.lock(r.Key)
	defer s.Unlock()
	f := t.planFlight(r.Key, r.Want)
	r.asked = cmp.Or(r.asked, f.began)
	e, worth := f.copy(f.began)
	if worth == fresh || worth == whileReloading || worth == standIn && !f.trustsRedis() {
		r.finish(answerOf(e, worth == fresh), false)
		return f.refreshIfDue(s, e)
	}
	f.hadCopy = e != nil
	return f.joinOrLead(s, r)
}

// fromRedis acts on what Redis holds; found is nil if Redis is down or not to be trusted.
func (f *flight) fromRedis(found *upstream.Found) {
	switch f.withoutRedis = found == nil; {
	case found != nil && (found.Kind != value.Absent || found.Refusal != nil || !f.loads):
		f.finishFound(found, FromRedis)
	case !f.loads:
		f.finishFailed(errNoCopy)
	case f.finishFromCopy(found): // a remembered absent row, or Redis cannot be filled
	case f.askFilter() == bloom.No:
		f.finish(Answer{Kind: value.Absent, Body: f.binding.missing, Origin: FromBloom}, f.remove)
	case !f.admitted():
		f.fail(overloaded(f.binding, "this client has started too many loads (limits.client_load_rate)"))
	default:
		f.t.queueLoad(f) // which goes on in loadFlights
	}
}

// loadFlights has the owners load the keys of one link, and answers each as its load ends.
func (t *Tiers) loadFlights(link *upstream.Link, flights []*flight) {
	for ended := range t.askOwners(claimsOf(flights)) {
		var stored []*claim
		for _, c := range ended {
			f, result := c.flight, c.result
			if result.err != nil {
				f.fail(resp.Value(result.err)) // the stale copy, else a slow Redis, else the fallback, else the error
				continue
			}
			t.Filters.Loaded(f.binding.Loader, f.key.Name(), f.verdict, result.kind != value.Absent)
			if result.outcome == upstream.Stored && result.kind != value.Absent && f.trustsRedis() {
				stored = append(stored, c)
			} else {
				f.finishLoaded(result)
			}
		}
		confirm(link, stored)
	}
}

// confirm reads filled keys back, once the reports of their fills have come and so cannot remove the copies.
func confirm(link *upstream.Link, stored []*claim) {
	if len(stored) == 0 {
		return
	}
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
		default:
			f.finishFound(found, FromSQL)
		}
	}
}
