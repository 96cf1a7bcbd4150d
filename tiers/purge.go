package tiers

import (
	"crypto/rand"
	"fmt"
	"sync"

	"tiercache/cluster"
	"tiercache/internal/glob"
	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers/local"
)

// purge removes many loader keys from every tier. Each node invalidates its copies
// at once, and distrusts Redis for those keys until it knows that one node has
// scanned them out of it. So it survives an outage, and the node that began it.
type purge struct {
	id        string
	loader    string // empty for every loader
	glob      string
	keepStale bool // changes may only have been missed, so values stay as the fallback
	onlyRedis bool // the copies have had every invalidation
}

func newPurge(loader, glob string, keepStale bool) *purge {
	return &purge{id: rand.Text(), loader: loader, glob: glob, keepStale: keepStale}
}

// loaderPurge stands for deletes of a loader's keys. It covers more than they did, so values stay as the fallback.
func loaderPurge(loader string) *purge { return newPurge(loader, "*", true) }

func (p *purge) sameEffect(other *purge) bool {
	return p.loader == other.loader && p.glob == other.glob && p.keepStale == other.keepStale
}

func (p *purge) coversLoader(b *binding) bool {
	return b != nil && (p.loader == "" || p.loader == b.Name)
}

func (p *purge) covers(name string, b *binding) bool {
	return p.coversLoader(b) && glob.Match(p.glob, name)
}

// loaders lists those that may have keys which p covers.
func (p *purge) loaders(r *rules) (covered []*binding) {
	for _, b := range r.bindings {
		if p.coversLoader(b) && glob.MayShare(p.glob, b.Prefix()) {
			covered = append(covered, b)
		}
	}
	return covered
}

// scope is equal on two nodes whose scans for p would delete the same keys.
func (p *purge) scope(r *rules) (scope uint64) {
	for _, b := range p.loaders(r) {
		scope += b.Fingerprint
	}
	return scope
}

// Purge removes the loader keys that match pattern from every tier of every
// node, and the copies of the plain keys that do. It returns the client's reply.
func (t *Tiers) Purge(pattern string) resp.Value {
	asked := newPurge("", pattern, false)
	for _, b := range asked.loaders(t.rules.Load()) {
		t.Regions.Send(purgeAbroad(b.Loader, pattern, false))
	}
	for _, p := range t.announcePurge(asked) {
		if !t.purges.await(p) {
			return errPurgePending
		}
	}
	return resp.OK
}

var errPurgePending = resp.Error("UNAVAILABLE Redis takes no deletes now; the copies are gone, and Redis is not used for these keys until it has been purged too")

// purgeAndRepeat purges some of a loader's keys, and again after its settle.
func (t *Tiers) purgeAndRepeat(l *loader.Loader, glob string, keepStale bool) {
	t.announcePurge(newPurge(l.Name, glob, keepStale))
	if l.Conf.Settle > 0 {
		t.repeats.addPurge(l, glob)
	}
}

// announcePurge begins a purge on every node, in two rounds as an invalidation does.
func (t *Tiers) announcePurge(p *purge) (pending []*pendingPurge) {
	for range 2 {
		var round sync.WaitGroup
		var alone bool
		t.lastRound(func() {
			pending = t.beginPurge(p)
			if alone = t.Peers.Alone(); !alone {
				round.Add(1)
				t.Peers.Broadcast(cluster.Tiers, encodePurge(p), round.Done)
			}
		})
		if round.Wait(); alone {
			break
		}
	}
	return pending
}

func (t *Tiers) beginPurge(p *purge) (pending []*pendingPurge) {
	covered := p.loaders(t.rules.Load())
	for _, b := range covered {
		b.DoubtSpelling() // first, so that no load that outlives the purge goes by an altered column's old one
	}
	if pending = t.l2.purge(p, covered); p.onlyRedis {
		return pending
	}
	t.outdate(local.Rule{Name: fmt.Sprintf("purge %q %q", p.loader, p.glob), Doubt: p.keepStale, Keys: func(key local.Key) bool {
		b := t.bindingOf(key)
		if b == nil {
			return p.loader == "" && t.l2.holdsPlainKeys() && glob.Match(p.glob, key.Name())
		}
		return p.covers(key.Name(), b)
	}})
	for _, b := range covered {
		t.Filters.Rebuild(b.Loader)
	}
	t.hotKeys.want(p.loader)
	return pending
}

// purged follows the scan of Redis.
func (t *Tiers) purged(p *purge) {
	t.warmer.Purged(p.loader)
	t.hotKeys.want(p.loader)
}
