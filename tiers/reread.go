package tiers

import (
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The three reasons for which a flight reads Redis again.

// confirm reads a filled key back, once the report of the fill has come and so cannot remove the copy.
func (f *flight) confirm(loaded *loaded) {
	f.link.Master().AfterReports(func() {
		f.reread(false, func(call *upstream.Call, found *upstream.Found) {
			switch {
			case found == nil:
				f.finishLoaded(loaded)
			case found.Kind == local.Absent: // deleted since
				f.finish(loaded.answer(f.binding), f.remove)
			default:
				f.finishFound(call, found, FromSQL)
			}
		})
	})
}

// fail ends a flight whose load gave no row. If it passed over a Redis that was
// only slow, and has no copy to turn to, a late answer from Redis beats the error.
func (f *flight) fail(reply resp.Value) {
	if !f.withoutRedis || f.link == nil || !f.link.Connected() || f.t.awaitsDelete(f.key, f.binding) || f.hasLastResort() {
		f.finishFailed(reply)
		return
	}
	f.reread(true, func(call *upstream.Call, found *upstream.Found) {
		if found == nil || found.Kind == local.Absent {
			f.finishFailed(reply)
		} else {
			f.finishFound(call, found, FromRedis)
		}
	})
}

// refetch tries once more for a copy, when a report has overtaken the read. It was most
// likely of a write just before, and the key would otherwise not outlive Redis. The answer
// stays the first, since the second may show writes that its client sent later.
func (f *flight) refetch(answer Answer) {
	f.reread(false, func(call *upstream.Call, found *upstream.Found) {
		f.finish(answer, func() {
			if found != nil && !f.overtaken() {
				f.keepFound(call, found)
			}
		})
	})
}

type reread struct {
	flight  *flight
	patient bool
	then    func(*upstream.Call, *upstream.Found) // nil once it has run
	call    upstream.Call
}

// reread gives then what Redis holds, or nil if it does not say. Unless patient, it waits no longer than the timeout.
func (f *flight) reread(patient bool, then func(*upstream.Call, *upstream.Found)) {
	f.guard.shard.Lock()
	f.reports = f.guard.reports
	f.guard.shard.Unlock()
	r := &reread{flight: f, patient: patient, then: then}
	r.call.Receiver = r
	f.link.Read(&r.call, f.key.Name(), f.want)
}

func (r *reread) Stalled() {
	if !r.patient {
		r.Received(nil, errStalled)
	}
}

func (r *reread) Received(replies []resp.Value, err error) {
	then := r.then
	if r.then = nil; then == nil {
		return
	}
	if found, up := r.flight.parse(&r.call, replies, err); up && found.Refusal == nil {
		then(&r.call, &found)
	} else {
		then(&r.call, nil)
	}
}
