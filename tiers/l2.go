package tiers

import (
	"context"
	"errors"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// l2 is what lies behind the copies, as far as Redis and no upstream differ.
type l2 interface {
	start()
	// drain comes before the node leaves the cluster.
	drain()
	// lookUp has a flight ask for its key.
	lookUp(f *flight)
	has(b *binding, keys []local.Key) ([]bool, error)
	// delete is a client's DEL of keys in one database, for the node's own use.
	delete(keys []local.Key, repeated bool)
	// purge begins to remove p's keys, and returns what can be waited for.
	purge(p *purge, covered []*binding) []*pendingPurge
	// list gives each the names of b's keys that are in Redis or being loaded for it, and perhaps others.
	list(ctx context.Context, b *binding, each func(name string)) error
	// keep and kept are watch.Sink's.
	keep(name string, note []byte) bool
	kept(ctx context.Context, name string) []byte
	// holdsPlainKeys reports that a plain key outlives its copy.
	holdsPlainKeys() bool
	// hears and hearsPrefixes are Track and TrackPrefixes.
	hears(db int, name string) bool
	hearsPrefixes(prefixes []string) (stop func(), ok bool)
	explain(key local.Key, b *binding) string
}

type redisL2 struct{ *Tiers }

func (t redisL2) start() {
	t.Redis.ShareMaster(func(news []byte) { t.Peers.Broadcast(cluster.Tiers, encodeMaster(news), nil) })
	t.pinPrefixes(t.rules.Load())
	t.Redis.Start()
	t.background.Go(func() { t.pendingDeletes.run(t.ctx, t.Redis, t.log) })
}

func (t redisL2) drain()             { t.repeats.finish() }
func (redisL2) holdsPlainKeys() bool { return true }

func (t redisL2) purge(p *purge, covered []*binding) []*pendingPurge { return t.purges.add(p, covered) }

func (t redisL2) list(ctx context.Context, b *binding, each func(name string)) error {
	return t.Redis.List(ctx, b.Conf.DB, b.Glob(), each)
}

func (t redisL2) keep(name string, note []byte) bool {
	return t.pendingDeletes.count.Load() == 0 && len(t.purges.pending()) == 0 && t.Redis.KeepNote(name, note)
}

func (t redisL2) kept(ctx context.Context, name string) []byte {
	note, err := t.Redis.Note(name)
	for err != nil && change.Pause(ctx, purgeRetry, t.Redis.Changed.Next()) { // the node may have just started
		note, err = t.Redis.Note(name)
	}
	return note
}

func (t redisL2) lookUp(f *flight) {
	switch {
	case !f.loads && t.awaitsDelete(f.key, f.binding):
		f.finish(noSuchKey, nil)
	case f.binding != nil && !f.trustsRedis() && !t.replicaServes(f.key):
		f.fromRedis(nil)
	default:
		f.link.Read(f.reader(), &f.call, f.key.Name(), f.want)
	}
}

var errStalled = errors.New("no answer from Redis in time")

func (t redisL2) has(_ *binding, keys []local.Key) ([]bool, error) {
	lookups := make(map[local.Key]*upstream.Lookup, len(keys))
	for link, group := range groupBy(keys, t.link) {
		batch := make([]*upstream.Lookup, len(group))
		for i, key := range group {
			batch[i] = &upstream.Lookup{Name: key.Name(), Want: value.WantTTL}
			lookups[key] = batch[i]
		}
		if !link.Down() {
			link.ReadAll(batch, true)
		}
	}
	has := make([]bool, len(keys))
	for i, key := range keys {
		found := lookups[key].Found
		if found == nil {
			return nil, errStalled
		}
		has[i] = found.Kind != value.Absent
	}
	return has, nil
}

// noL2 is a node with no upstream, where a plain key's copy is the key. Its writes are in standalone.go.
type noL2 struct{ *Tiers }

func (noL2) start()                                   {}
func (noL2) drain()                                   {}
func (noL2) purge(*purge, []*binding) []*pendingPurge { return nil }
func (noL2) holdsPlainKeys() bool                     { return false }
func (noL2) hears(int, string) bool                   { return true }
func (noL2) hearsPrefixes([]string) (func(), bool)    { return func() {}, true }
func (noL2) explain(local.Key, *binding) string       { return "there is no upstream" }

func (noL2) list(context.Context, *binding, func(string)) error { return nil }
func (noL2) keep(string, []byte) bool                           { return true }
func (noL2) kept(context.Context, string) []byte                { return nil }

func (noL2) lookUp(f *flight) {
	if f.loads {
		f.fromRedis(nil)
	} else {
		f.finish(noSuchKey, nil)
	}
}

func (t noL2) has(b *binding, keys []local.Key) ([]bool, error) {
	has := make([]bool, len(keys))
	for i, key := range keys {
		has[i] = t.copyOf(key, b, fresh) != nil
	}
	return has, nil
}

func (t noL2) delete(keys []local.Key, repeated bool) {
	for _, key := range keys {
		b := t.bindingOf(key)
		t.leases.Void(key)
		t.invalidate(key, b)
		t.wrote(key, b, !repeated)
	}
}
