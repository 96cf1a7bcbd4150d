package tiers

import (
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// worth is what a copy is good for. Each is also good for what comes before it.
type worth uint8

const (
	worthless      worth = iota
	lastResort           // in place of a load's error
	whileReloading       // past its TTL, while a load replaces it
	standIn              // in place of a Redis that is down, slow or not to be trusted
	fresh                // without asking Redis
)

// worthOf is the one place that says what a copy, which may be nil, is good for. b is nil for a plain key.
// The hit path takes a shortcut, and never serves more: see TestHitsServeNoMoreThanACopyIsWorth.
func (t *Tiers) worthOf(e *local.Entry, b *binding, now local.Time) worth {
	if e == nil {
		return worthless
	}
	if t.L1.Fresh(e, now) {
		return fresh
	}
	if e.Is(local.Borrowed) && t.L1.MissedChanges(e) {
		return worthless
	}
	if b == nil {
		if t.L1.Outlives(e, now) {
			return standIn
		}
		return worthless
	}
	live, isRow := now < e.Expires, e.Kind != value.Absent
	// A row from Redis may have been deleted there while nothing was heard.
	suspect := e.Doubted() || isRow && !e.Unheld() && t.L1.MissedChanges(e)
	switch {
	case b.computes() && e.Unheld() && t.L1.MissedChanges(e) && !t.servesFromMemory(e, now):
		return worthless
	case live && !suspect:
		return standIn
	case b.computes(), b.ending() && now >= max(e.Expires, notedEnd(e)):
		return worthless
	case isRow && !suspect && now < e.Expires.Add(b.Conf.StaleWhileRevalidate):
		return whileReloading
	case live && !e.Doubted(), isRow && b.Conf.StaleIfError > 0 && now < e.Expires.Add(b.Conf.StaleIfError):
		return lastResort
	}
	return worthless
}

// copyOf returns the key's copy if it is worth at least so much, or nil.
func (t *Tiers) copyOf(key local.Key, b *binding, least worth) *local.Entry {
	if e := t.L1.Peek(key); t.worthOf(e, b, local.Now()) >= least {
		return e
	}
	return nil
}

// copy is the key's copy as it is now, so that no invalidated one is served, and what it is good for to this read.
func (f *flight) copy(now local.Time) (*local.Entry, worth) {
	e := f.t.L1.Peek(f.key)
	// A read that loads nothing is about the key in Redis, which ends with its TTL.
	if e == nil || !satisfies(e, f.want) || !f.loads && (now >= e.Expires || e.Doubted()) {
		return e, worthless
	}
	return e, f.t.worthOf(e, f.binding, now)
}

func (f *flight) trustsRedis() bool { return f.t.trusts(f.link, f.key, f.binding) }

// CanReadInOutage reports whether a read of the key has somewhere to turn while Redis is down.
func (t *Tiers) CanReadInOutage(key local.Key, want value.Want) bool {
	s := t.shardOf(key)
	s.Lock()
	defer s.Unlock()
	f := t.planFlight(key, want)
	_, worth := f.copy(f.began)
	return f.loads || worth > worthless
}

// trusts reports whether Redis is up, and holds nothing of a loader key that should have been deleted.
func (t *Tiers) trusts(link *upstream.Link, key local.Key, b *binding) bool {
	return !link.Down() && !t.awaitsDelete(key, b)
}

func (t *Tiers) awaitsDelete(key local.Key, b *binding) bool {
	return b != nil && (t.pendingDeletes.has(key) || t.purges.cover(key, b, false))
}
