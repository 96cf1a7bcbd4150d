package tiers

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tiercache/internal/change"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// A loader's audit_rate. Each node goes round the keys in Redis that it owns, and round its copies that Redis does not stand for.

const (
	auditTick = 100 * time.Millisecond
	// shortestPass keeps a few keys from being compared over and over.
	shortestPass = time.Second
	// copiesPerPage is as many as one SCAN looks at.
	copiesPerPage = 1000
	// An audit logs this many wrong keys at once, and then one a second.
	wrongKeysLogged = 10
)

// Audit is what this node's audit of one loader has found. The nodes' counts add up.
type Audit struct {
	// Right, Wrong and Skipped count the sampled keys. A skipped one could not be compared.
	Right, Wrong, Skipped uint64
	// AgeSum and MaxAge are of the least time for which each wrong value had been cached.
	AgeSum, MaxAge time.Duration
}

type audits struct {
	mu      sync.Mutex
	running map[*binding]context.CancelFunc
	counts  map[string]Audit // by the loader's name, so that they outlast a reload
}

// StartAudits runs those of the present loaders, and ends any others. It follows the start, and each reload.
func (t *Tiers) StartAudits() {
	a, rules := &t.audits, t.rules.Load()
	a.mu.Lock()
	defer a.mu.Unlock()
	running, counts := make(map[*binding]context.CancelFunc), make(map[string]Audit)
	for _, b := range rules.bindings {
		if b.Conf.AuditRate == 0 {
			continue
		}
		if counts[b.Name], running[b] = a.counts[b.Name], a.running[b]; running[b] == nil {
			ctx, stop := context.WithCancel(t.comparing)
			running[b] = stop
			t.background.Go(func() { t.audit(ctx, b) })
		}
	}
	for b, stop := range a.running {
		if running[b] == nil {
			stop()
		}
	}
	a.running, a.counts = running, counts
}

func (a *audits) count(v Verification) {
	a.mu.Lock()
	defer a.mu.Unlock()
	counts, audited := a.counts[v.Loader]
	if !audited {
		return
	}
	switch v.Verdict() {
	case Same:
		counts.Right++
	case Differs:
		counts.Wrong++
		counts.AgeSum, counts.MaxAge = counts.AgeSum+v.Age(), max(counts.MaxAge, v.Age())
	default:
		counts.Skipped++
	}
	a.counts[v.Loader] = counts
}

func (t *Tiers) audit(ctx context.Context, b *binding) {
	logging := rate.NewLimiter(1, wrongKeysLogged)
	c := t.newComparison(b, loader.Spare, func(ended []Verification) {
		t.repair(ended)
		for _, v := range ended {
			if v.Verdict() == Differs && logging.Allow() {
				t.log.Warn("the audit found a key that differs from SQL, and deleted it",
					"loader", b.Name, "key", v.Key.Name(), "in", placesOf(v.With(Differs)), "age", rounded(v.Age()))
			}
			t.audits.count(v)
		}
	})
	defer c.wait()
	first, second := &round{pages: t.ownedInRedis(ctx, b)}, &round{pages: t.onlyInMemory(b)}
	defer first.end()
	defer second.end()

	var credit float64 // in keys
	for last := local.Now(); change.Pause(ctx, last.Add(auditTick).Sub(local.Now()), nil); {
		now, share := local.Now(), float64(b.Conf.AuditRate)/float64(t.Sharers(b.source.group()))
		credit += share * min(now.Sub(last), time.Second).Seconds()
		due := int(credit)
		if credit, last = credit-float64(due), now; due == 0 {
			continue
		}
		first.refill(due, b.Conf.TTL/2)
		second.refill(due, b.Conf.TTL/2)
		// Each has half, and what the other leaves. An odd one goes to each in turn.
		keys := first.take(max((due+1)/2, due-len(second.keys)))
		keys = append(keys, second.take(due-len(keys))...)
		first, second = second, first
		slices.Sort(keys)
		c.start(ctx, slices.Compact(keys))
	}
}

// round goes through pages of keys again and again.
type round struct {
	pages iter.Seq[[]local.Key]
	next  func() ([]local.Key, bool) // nil before the first pass
	stop  func()
	began local.Time

	keys []local.Key // read, and not yet taken
	read local.Time
}

// refill reads at most one page, which bounds what the search for a few keys among many costs Redis or this node.
// It drops the keys that were read more than maxAge ago, since many will have expired.
func (r *round) refill(wanted int, maxAge time.Duration) {
	now := local.Now()
	if now.Sub(r.read) > maxAge {
		r.keys = nil
	}
	if len(r.keys) >= wanted {
		return
	}
	var page []local.Key
	var more bool
	if r.next != nil {
		page, more = r.next()
	}
	if !more && len(r.keys) == 0 && now.Sub(r.began) >= shortestPass {
		r.next, r.stop = iter.Pull(r.pages)
		page, _ = r.next()
		r.began = now
	}
	r.keys, r.read = append(r.keys, page...), now
}

func (r *round) take(most int) (keys []local.Key) {
	n := min(most, len(r.keys))
	keys, r.keys = r.keys[:n:n], r.keys[n:]
	return keys
}

func (r *round) end() {
	if r.stop != nil {
		r.stop()
	}
}

func (t *Tiers) ownedInRedis(ctx context.Context, b *binding) iter.Seq[[]local.Key] {
	warning := rate.Sometimes{Interval: time.Minute}
	return func(yield func([]local.Key) bool) {
		err := t.walkRedis(ctx, b, "*", func(keys []local.Key) bool {
			return yield(slices.DeleteFunc(keys, func(key local.Key) bool { return t.owner(key, b, nil) != t.Peers.Name() }))
		})
		if err != nil && !errors.Is(err, context.Canceled) && t.RedisUp() { // in an outage, onlyInMemory has every copy
			warning.Do(func() {
				t.log.Warn("the audit cannot list the keys in Redis, and so leaves them out", "loader", b.Name, "cause", err)
			})
		}
	}
}

// onlyInMemory has the remembered absent rows, and the copies that Redis is not known to hold.
func (t *Tiers) onlyInMemory(b *binding) iter.Seq[[]local.Key] {
	return func(yield func([]local.Key) bool) {
		var keys []local.Key
		walked := 0
		for _, copies := range []iter.Seq[*local.Entry]{t.L1.Absent(), t.L1.Values()} {
			for e := range copies {
				if e.Loader == b.number && (e.Kind == value.Absent || !t.L1.Unbroken(e)) && t.worthOf(e, b, local.Now()) >= standIn {
					keys = append(keys, local.KeyOf(e.Key().DB(), e.Key().Name())) // a copy, which holds no entry in memory
				}
				if walked++; walked%copiesPerPage == 0 {
					if !yield(keys) {
						return
					}
					keys = nil
				}
			}
		}
		yield(keys)
	}
}
