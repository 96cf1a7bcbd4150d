package tiers

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// While a loader's changes are later than watch_max_lag, a read of an older value becomes a recheck: a load
// on spare budget, with that value to fall back on. Redis does not say how old a value is, so the nodes remember.

const (
	// maxVerified bounds that memory. A key that drops out of it is only rechecked sooner.
	maxVerified = 200_000
	// After a recheck that found no room, a loader's readers get old values at once for loaderRest. After
	// one that failed, only its key's do, or a hot key with a bad row would keep the others from their turn.
	loaderRest, keyRest = 100 * time.Millisecond, time.Second
)

// verified is when keys were last found to be what their source gives.
type verified struct {
	byHash func() *otter.Cache[uint64, verification] // made at the first need
}

type verification struct {
	at   local.Time
	held holder
	// restsUntil is set in place of the others, if it failed.
	restsUntil local.Time
}

// holder is how far a verified value has come.
type holder bool

const inMemory, inRedis holder = false, true

func newVerified() verified {
	return verified{sync.OnceValue(func() *otter.Cache[uint64, verification] {
		return otter.Must(&otter.Options[uint64, verification]{MaximumSize: maxVerified})
	})}
}

func (v verified) note(key local.Key, result *loaded) {
	if result.verified != 0 && result.outcome != upstream.Refused {
		v.set(key, verification{at: result.verified, held: result.outcome == upstream.Stored})
	}
}

func (v verified) set(key local.Key, last verification) {
	v.byHash().Set(xxhash.Sum64String(string(key)), last)
}

func (v verified) last(key local.Key) verification {
	last, _ := v.byHash().GetIfPresent(xxhash.Sum64String(string(key)))
	return last
}

// since returns when the value that is held there was verified, or 0 if not within maxAge.
func (v verified) since(key local.Key, maxAge time.Duration, held holder) local.Time {
	last := v.last(key)
	if local.Now() >= last.at.Add(maxAge) || held == inRedis && last.held != inRedis {
		return 0
	}
	return last.at
}

// dated is facts for a new copy, which says whether it is young enough to be a hit while its changes are late.
func (t *Tiers) dated(key local.Key, from holder, facts local.Facts) local.Facts {
	facts.Marks &^= local.Checked
	if maxAge := t.L1.MaxAgeOf(facts.Loader, local.Now()); maxAge > 0 {
		if at := t.verified.since(key, maxAge, from); at != 0 {
			facts.Marks, facts.Born = facts.Marks|local.Checked, min(facts.Born, at)
		}
	}
	return facts
}

// rechecksCopy reports that the flight has become the recheck of a copy which could have answered.
func (f *flight) rechecksCopy(e *local.Entry) bool {
	if f.terms.maxAge == 0 || !f.t.L1.Overdue(e, f.began) || !f.mayRecheck() {
		return false
	}
	old := answerOf(e, false)
	old.InRedis = f.t.L1.Fresh(e, f.began)
	return f.recheck(old)
}

// rechecksFound is that for what Redis holds, if anything.
func (f *flight) rechecksFound(found *upstream.Found) bool {
	return f.mayRecheck() && found != nil && found.Kind != value.Absent && found.Refusal == nil && f.t.verified.since(f.key, f.terms.maxAge, inRedis) == 0 &&
		f.recheck(Answer{Kind: found.Kind, Body: upstream.Keep(found.Body), Expires: found.Expires, FieldsExpire: found.FieldsExpire, InRedis: true, Origin: FromStale})
}

func (f *flight) mayRecheck() bool {
	return f.terms.maxAge > 0 && int64(f.began) >= f.binding.rechecks.restsUntil.Load() && f.began >= f.t.verified.last(f.key).restsUntil
}

func (f *flight) recheck(old Answer) bool {
	f.old, f.terms.background = &old, true
	return true
}

// wantsCopyRead reports, once, that r is to read the copy of a computed key that Redis has just given, since it may be due an early nil.
func (f *flight) wantsCopyRead(r *Read) bool {
	if r.Leasing != MayWait || r.readsCopy || !f.binding.computes() {
		return false
	}
	maxAge := f.t.L1.MaxAgeOf(f.binding.number, f.began)
	r.readsCopy = maxAge > 0 && f.t.verified.since(f.key, maxAge, inRedis) == 0
	return r.readsCopy
}

// dueFor runs on the owner. It has Redis's value replaced, unless that is young enough for the asker.
func (t *Tiers) dueFor(l *load) time.Duration {
	if l.terms.maxAge > 0 {
		if l.row.verified = t.verified.since(l.key, l.terms.maxAge, inRedis); l.row.verified == 0 {
			return upstream.AlwaysDue
		}
	}
	return l.terms.due
}

// finishRecheck takes the result of any load while changes are late. It reports whether it has answered with the old value.
func (f *flight) finishRecheck(result *loaded) bool {
	now := local.Now()
	if result.err == nil {
		f.t.verified.note(f.key, result)
		return false
	}
	if f.old == nil {
		return false
	}
	if resp.Value(result.err).Code() == "OVERLOADED" {
		f.binding.rechecks.restsUntil.Store(int64(now.Add(loaderRest)))
	} else {
		f.t.verified.set(f.key, verification{restsUntil: now.Add(keyRest)})
	}
	if f.binding.ending() && f.old.Kind != value.Absent && now >= f.old.Expires {
		return false
	}
	f.finish(*f.old, nil)
	return true
}

// recheckPace keeps one pattern's rechecks from adding to the troubles of its database.
type recheckPace struct {
	restsUntil atomic.Int64 // a local.Time
	computing  *rate.Limiter
}

// allowsComputing lets the cluster begin max_concurrency computations a second, since the budget cannot see them.
func (p *recheckPace) allowsComputing(t *Tiers, b *binding) bool {
	if share := rate.Limit(b.Database.Conf.MaxConcurrency) / rate.Limit(max(t.budget.Expected(), 1)); share != p.computing.Limit() {
		p.computing.SetLimit(share)
		p.computing.SetBurst(1 + int(share))
	}
	return p.computing.Allow()
}

func (t *Tiers) explainWatch(key local.Key, b *binding) string {
	now := local.Now()
	maxAge := t.L1.MaxAgeOf(b.number, now)
	if maxAge == 0 {
		return "changes are within watch_max_lag"
	}
	cure := "reloaded as it is read, if the budget has room"
	if b.computes() {
		cure = "refreshed early as it is read, at a bounded pace"
	}
	this := "this one is due"
	if at := t.verified.since(key, maxAge, inMemory); at != 0 {
		this = fmt.Sprintf("this one is %v old", rounded(now.Sub(at)))
	}
	return fmt.Sprintf("changes are %v late, so a value older than watch_max_lag (%v) is %s; %s",
		now.Sub(t.L1.WatchOf(b.number).Current).Round(time.Second), maxAge, cure, this)
}
