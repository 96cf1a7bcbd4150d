package tiers

import (
	"tiercache/bloom"
	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// The read path. read runs on the client's goroutine and fromRedis on the link's
// reader, and neither blocks. From there on a batch of keys has a goroutine.

// read answers from a copy, or joins or starts the key's flight.
func (t *Tiers) read(r *Read) {
	// Redis is down, no replica stands in for it, and a peer may have the copy that this node lacks.
	if t.InOutageWithPeers() && !t.replicaServes(r.Key) && t.borrowsFirst(r) {
		return
	}
	switch f := t.copyOrFlight(r); {
	case f == nil:
	case f.refreshes, f.old != nil:
		t.queueLoad(f)
	default:
		f.giveHeadStart()
		t.l2.lookUp(f) // which goes on in fromRedis
	}
}

// fromRedis acts on what Redis holds; found is nil if Redis is down or not to be trusted.
func (f *flight) fromRedis(found *upstream.Found) {
	f.withoutRedis = found == nil
	switch {
	case f.rechecksFound(found):
		f.t.queueLoad(f)
	case found != nil && (found.Kind != value.Absent || found.Refusal != nil || !f.loads):
		f.finishFound(found, FromRedis)
	case !f.loads:
		f.finishFailed(errNoCopy)
	case f.finishFromCopy(found): // a remembered absent row, or Redis cannot be filled
	case f.binding.computes(), f.old != nil:
		f.t.queueLoad(f)
	case f.askFilter() == bloom.No:
		f.finish(Answer{Kind: value.Absent, Body: f.binding.missing, Origin: FromBloom}, f.remove)
	case !f.admitted():
		f.fail(overloaded(f.binding, "this client has started too many loads (limits.client_load_rate)"))
	default:
		f.t.queueLoad(f) // startLoads hands it to loadFlights, once this reader or client has no more to add
	}
}

// loadFlights has the owners load the keys of one link, and answers each as its load ends.
func (t *Tiers) loadFlights(link *upstream.Link, flights []*flight) {
	for ended := range t.askOwners(claimsOf(flights), previewsOf(flights)...) {
		var stored []*claim
		for _, c := range ended {
			f, result := c.flight, c.result
			f.fillEnded()
			if f.terms.maxAge > 0 && f.finishRecheck(result) {
				continue
			}
			if result.err != nil {
				f.fail(resp.Value(result.err)) // the stale copy, else a slow Redis, else the fallback, else the error
				continue
			}
			if f.binding.computes() && result.kind == value.Absent {
				f.finishLeased(result.grant)
				continue
			}
			f.ends = result.ends
			t.Filters.Loaded(f.binding.Loader, f.key.Name(), f.verdict, result.kind != value.Absent)
			if result.outcome == upstream.Stored && result.kind != value.Absent && f.trustsRedis() {
				stored = append(stored, c)
			} else {
				f.finishLoaded(result)
			}
		}
		largeApart(stored, func(c *claim) []byte { return c.result.body }, func(stored []*claim) { confirm(link, stored) })
	}
}
