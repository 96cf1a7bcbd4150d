package tiers

import (
	"slices"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Which keys Redis is asked to report on.

// track comes before a command that may leave a copy of the key. It may wait, so it is for a client's goroutine.
func (t *Tiers) track(key local.Key) {
	if t.Caches(key.Name()) || t.bindingOf(key) != nil {
		t.link(key).Track(key.Name())
	}
}

// pinPrefixes covers the loaders' keys before any is read, since a Bloom filter must hear of new ones.
func (t *Tiers) pinPrefixes(r *rules) {
	unpinOld := t.unpin
	if t.unpin = t.Redis.Pin(r.prefixes, len(r.cfg.L1.Prefixes) > 0); unpinOld != nil {
		unpinOld()
	}
}

// mayTrack reports whether the settings let Redis report on the keys that begin with prefix.
func (t *Tiers) mayTrack(prefix string) bool {
	r := t.rules.Load()
	return len(r.cfg.L1.Prefixes) == 0 || beginsWithAny(prefix, r.prefixes)
}

// Track has the Observer hear of the next change to a key, and reports whether it will. It keeps no reference to name.
func (t *Tiers) Track(db int, name string) bool { return t.l2.hears(db, name) }

func (t redisL2) hears(db int, name string) bool {
	if !t.mayTrack(name) {
		return false
	}
	link := t.Redis.Master(name).Link(db)
	link.Track(name)
	hearing := link.Hears(name, local.Now())
	return hearing == upstream.Complete || hearing != upstream.Untracked && link.Down() // its return flushes
}

// TrackPrefixes has the Observer hear of every change under the prefixes until stop is called, unless it reports false.
func (t *Tiers) TrackPrefixes(prefixes []string) (stop func(), ok bool) {
	return t.l2.hearsPrefixes(prefixes)
}

func (t redisL2) hearsPrefixes(prefixes []string) (stop func(), ok bool) {
	untracked := t.Redis.AnyMaster().Link(0).Hears("", 0) == upstream.Untracked
	if untracked || slices.ContainsFunc(prefixes, func(prefix string) bool { return !t.mayTrack(prefix) }) {
		return nil, false
	}
	return t.Redis.Pin(prefixes, false), true
}
