package tiers

import (
	"strconv"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Writes on a node with no upstream, where a plain key's copy is the key.

// Stored is a key, with its value encoded as in a copy. Value is nil if there is no such key.
type Stored struct {
	Value   resp.Value
	Expires local.Time
	// Discarded says that there is none because a SET was not kept, which is no delete.
	Discarded bool
}

var (
	errTooLarge = resp.Error("ERR the value is too large for l1.memory, and there is no upstream to hold it")
	errNotKept  = resp.Error("ERR l1.prefixes or l1.exclude keeps this key out of memory, and there is no upstream to hold it")
	// ErrWrongType is Redis's reply to a command on a key of another type.
	ErrWrongType = resp.Error("WRONGTYPE Operation against a key holding the wrong kind of value")
)

// Update replaces a key with what change makes of it, if that reports a change.
// It returns an error reply if the result cannot be kept.
func (t *Tiers) Update(key local.Key, change func(Stored) (Stored, bool)) resp.Value {
	b := t.bindingOf(key)
	s := t.shardOf(key)
	s.Lock()
	now := local.Now()
	facts := local.Facts{Born: now, Source: t.link(key).Source(), Unconfirmed: true}
	var old Stored
	if e := t.copyOf(key, b, fresh); e != nil && e.Kind != value.Absent {
		old = Stored{Value: e.Body(), Expires: e.Expires}
	}
	next, changed := change(old)
	var refusal resp.Value
	switch {
	case !changed:
	case next.Value == nil || next.Expires <= now:
		if !next.Discarded {
			t.leases.Void(key)
		}
		s.detach(key)
		t.L1.Remove(key)
	case !t.L1.Fits(key, len(next.Value)):
		refusal = errTooLarge
	case b == nil && !t.Caches(key.Name()):
		refusal = errNotKept
	default:
		facts.Expires, facts.Kind = next.Expires, value.KindOf(next.Value) // a loader's collection may be given a TTL
		refreshAt := local.Never
		if b.queries() {
			facts.Loader, facts.Expires = b.number, b.limit(next.Expires, now)
		} else if b != nil {
			facts.Loader, refreshAt = b.number, b.source.refreshAt(t, key, next.Value, next.Expires)
		}
		s.detach(key)
		b.index(key, local.Never, always)
		t.L1.Put(key, next.Value, t.dated(key, inMemory, facts), refreshAt)
	}
	s.Unlock()
	if changed && refusal == nil {
		t.wrote(key, b, next.Value == nil && !next.Discarded)
	}
	return refusal
}

// limit gives the loader's TTL to a key that has none.
func (b *binding) limit(expires, now local.Time) local.Time {
	if expires == local.Never {
		return now.Add(b.Conf.Jitter.Shorten(b.Conf.TTL))
	}
	return expires
}

func (t *Tiers) wrote(key local.Key, b *binding, repeat bool) {
	if b != nil {
		t.Filters.Add(b.Loader, key.Name())
		if repeat && b.Conf.Settle > 0 {
			t.repeats.add(key, b.Loader)
		}
	}
	t.observer.Changed(key.Name())
}

// Flush deletes every key of a database, or of all of them if db is negative.
func (t *Tiers) Flush(db int) {
	t.outdate(local.Rule{Name: "database " + strconv.Itoa(db), Keys: func(key local.Key) bool { return db < 0 || key.DB() == db }})
}

// Size counts a database's keys.
func (t *Tiers) Size(db int) (keys int64) {
	now := local.Now()
	for e := range t.L1.Values() {
		if e.Key().DB() == db && t.worthOf(e, nil, now) == fresh {
			keys++
		}
	}
	return keys
}
