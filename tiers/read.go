package tiers

import (
	"cmp"

	"tiercache/bloom"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The read path. None of its three steps blocks: they run on the client's
// goroutine, on the link's reader, and wherever the load ends.

// read answers from a copy, or joins or starts the key's flight.
func (t *Tiers) read(key local.Key, want upstream.Want, r *Read) (joined bool) {
	s := t.lock(key)
	f := t.planFlight(key, want)
	r.asked = cmp.Or(r.asked, f.began)
	if answer, ok := f.usableCopy(); ok {
		r.finish(answer)
		f.renewIfDue(s)
		return false
	}
	return f.joinOrStart(s, r)
}

// fromRedis acts on what Redis holds; found is nil if Redis is down or not to be trusted.
func (f *flight) fromRedis(found *upstream.Found) {
	switch f.withoutRedis = found == nil; {
	case found != nil && (found.Kind != local.Absent || found.Refusal != nil || !f.loads):
		f.finishFound(&f.call, found, FromRedis)
	case !f.loads:
		f.finishFailed(errNoCopy)
	case f.finishFromCopy(found != nil): // a remembered absent row, or Redis cannot be filled
	case f.askFilter() == bloom.No:
		f.finish(Answer{Kind: local.Absent, Body: f.binding.missing, Origin: FromBloom}, f.remove)
	case !f.admitted():
		f.fail(overloaded(f.binding, "this client has started too many loads (limits.client_load_rate)"))
	default:
		f.t.askOwner(f.key, f.binding, f.terms, f)
	}
}

// loadEnded acts on what the key's owner loaded.
func (f *flight) loadEnded(loaded *loaded) {
	if loaded.err != nil {
		f.fail(resp.Value(loaded.err)) // the stale copy, else a slow Redis, else the fallback, else the error
		return
	}
	f.t.Filters.Loaded(f.binding.Loader, f.key.Name(), f.verdict, loaded.kind != local.Absent)
	if loaded.outcome == upstream.Stored && loaded.kind != local.Absent && f.trustsRedis() {
		f.confirm(loaded)
		return
	}
	f.finishLoaded(loaded)
}
