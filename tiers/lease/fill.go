package lease

import (
	"slices"
	"time"

	"tiercache/tiers/local"
)

// What becomes of a SET.

// Locks and throttles also miss and then write, and only the time between tells them from a computation. A busy
// application may take some milliseconds over that. So a short time counts only if a second reader came in it:
// without one, an early refresh would spare nobody a wait.
const (
	leastComputation = 5 * time.Millisecond
	sureComputation  = 50 * time.Millisecond
)

// computed reports whether a SET that ends the miss now has the look of a computation.
func (e *entry) computed(now local.Time) bool {
	took := now.Sub(e.began)
	return e.began != 0 && (took >= sureComputation || took >= leastComputation && (e.holders > 1 || e.Hidden != ""))
}

// Verdict is how a SET is to be treated. With the zero value, it is an ordinary write.
type Verdict struct {
	// Open says that the key has unanswered nils, so the SET may be a fill. Then it is stored only under the Guard.
	Open bool
	Guard
	// Void says that it may be older than a delete.
	Void bool
	// Answers says that its address was told nil, and Computed that it does not look like a lock or a throttle.
	Answers, Computed bool
}

// doubts reports that a value may be older than a delete, by a tally that has its SET.
func (b *Book) doubts(e *entry, t tally, value uint64, now local.Time) bool {
	fresh := t.proven() && t.value == value && b.mark(e.key).until <= now
	return e.isVoid(now) && !fresh || b.unheard.until > now
}

// Judge comes before a SET is sent, and changes nothing. value is a hash.
func (b *Book) Judge(key local.Key, host string, value uint64, now local.Time) Verdict {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.find(key, now)
	if e == nil { // a forgotten entry's token is lost, so its SETs cannot be checked
		forgotten := b.mark(key).until > now
		return Verdict{Open: forgotten, Void: forgotten}
	}
	t := e.tally
	if e.index(host) >= 0 {
		t.vote(value)
	}
	v := Verdict{
		Open: true, Guard: e.Guard, Void: b.doubts(e, t, value, now),
		Answers: e.index(host) >= 0 || e.index(Nobody) >= 0, Computed: e.computed(now),
	}
	if e.unfencedUntil > now {
		v.Fence = ""
	}
	if !v.Answers || !v.Computed {
		v.Hidden = ""
	}
	return v
}

// Set is a SET that has been run.
type Set struct {
	Host string
	// Value is a hash of it.
	Value uint64
	TTL   time.Duration
	// Discarded says that its own node found it void.
	Discarded, IfAbsent bool
}

// Answer counts a SET against its address's nils, and reports whether its value may be kept.
// took is the length of the miss that it ends, or 0.
func (b *Book) Answer(key local.Key, set Set, now local.Time) (keep bool, took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e, hash := b.find(key, now), b.hash(key)
	b.countFill(hash, set, now)
	if e == nil {
		keep = !set.Discarded && b.mark(key).voidUntil <= now
		b.remember(hash, set, false, 0, false)
		return keep, 0
	}
	at := e.index(set.Host)
	if at >= 0 {
		e.tally.vote(set.Value)
	}
	if keep = !set.Discarded && !b.doubts(e, e.tally, set.Value, now); keep {
		if at >= 0 && e.holders > 0 && e.began != 0 {
			took = max(now.Sub(e.began), 1)
		}
		b.remember(hash, set, at >= 0, took, e.computed(now))
		e.holders, e.contended, e.Hidden = 0, false, ""
	}
	if at >= 0 && b.mark(key).until <= now { // or it may answer a nil that is not counted
		c := &e.counts[at]
		if c.n, c.floor = c.n-1, min(c.floor, c.n-1); c.n == 0 {
			e.counts = slices.Delete(e.counts, at, at+1)
		}
	}
	if len(e.counts) == 0 {
		b.drop(e)
	}
	return keep, took
}

// past is how a key's last miss ended.
type past struct {
	unfilled  bool
	took, ttl time.Duration
	// values are hashes of its first fill and its last few. Redis may have kept any of them.
	values [4]uint64
}

func (b *Book) remember(hash uint64, set Set, answers bool, took time.Duration, computed bool) {
	switch p, ok := b.pasts.GetEntryQuietly(hash); {
	case took > 0 && computed:
		b.pasts.Set(hash, past{took: took, ttl: set.TTL, values: [...]uint64{set.Value, set.Value, set.Value, set.Value}})
	case !ok:
	case answers && took == 0 && p.Value.took > 0:
		copy(p.Value.values[2:], p.Value.values[1:])
		p.Value.values[1] = set.Value
		b.pasts.Set(hash, p.Value)
	case answers || !set.IfAbsent || p.Value.unfilled:
		b.pasts.Invalidate(hash)
	}
}

// Took is how long the key's value took to compute, and its TTL. They are 0 unless that value
// filled a miss, so a throttle or a lock is never refreshed early.
func (b *Book) Took(key local.Key, value func() uint64) (took, ttl time.Duration) {
	if p, _ := b.pasts.GetIfPresent(b.hash(key)); p.took > 0 && slices.Contains(p.values[:], value()) {
		return p.took, p.ttl
	}
	return 0, 0
}
