package tiers

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/glob"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const (
	maxPurges       = 32  // pending at once; past it they become one purge of everything
	rememberedScans = 256 // so that one scan serves every node that asks for it
	purgeRetry      = 200 * time.Millisecond
	lastPurgeRetry  = 5 * time.Second // while Redis is up and refuses, since each try scans it
)

// purge removes many loader keys from every tier. Each node invalidates its copies
// at once, and distrusts Redis for those keys until it knows that one node has
// scanned them out of it. So it survives an outage, and the node that began it.
type purge struct {
	id        string
	loader    string // empty for every loader
	glob      string
	keepStale bool // changes may only have been missed, so values stay as the fallback

	tried   chan struct{} // closed once the first scan has ended
	scanned bool          // that scan got through; set before tried is closed
	cancel  context.CancelFunc
}

// stuck reports a purge whose first scan failed.
func (p *purge) stuck() bool {
	select {
	case <-p.tried:
		return !p.scanned
	default:
		return false
	}
}

func newPurge(loader, glob string, keepStale bool) *purge {
	return &purge{id: rand.Text(), loader: loader, glob: glob, keepStale: keepStale}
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

type purges struct {
	active atomic.Pointer[[]*purge]
	begun  atomic.Uint64

	mu    sync.Mutex
	scans []*scan
}

// scan is this node's run through Redis for one purge.
type scan struct {
	id   string
	mu   sync.Mutex
	done bool
}

func (ps *purges) pending() []*purge {
	if active := ps.active.Load(); active != nil {
		return *active
	}
	return nil
}

// cover reports whether a pending purge covers the key; with keepingStale, one that keeps stale values.
func (ps *purges) cover(key local.Key, b *binding, keepingStale bool) bool {
	for _, p := range ps.pending() {
		if (p.keepStale || !keepingStale) && p.covers(key.Name(), b) {
			return true
		}
	}
	return false
}

// Purge removes the loader keys that match pattern from every tier of every
// node, and the copies of the plain keys that do. It returns the client's reply.
func (t *Tiers) Purge(pattern string) resp.Value {
	p := t.announcePurge(newPurge("", pattern, false))
	for ticker := time.Tick(purgeRetry); ; {
		select {
		case <-p.tried:
			if p.stuck() {
				return errPurgePending
			}
			return resp.OK
		case <-ticker:
			if !t.RedisUp() {
				return errPurgePending
			}
		}
	}
}

var errPurgePending = resp.Error("UNAVAILABLE Redis takes no deletes now; the copies are gone, and Redis is not used for these keys until it has been purged too")

// announcePurge begins a purge on every node, in two rounds as an invalidation does.
func (t *Tiers) announcePurge(p *purge) (pending *purge) {
	for range 2 {
		pending = t.beginPurge(p)
		if t.Peers.Alone() {
			break
		}
		var round sync.WaitGroup
		round.Add(1)
		t.Peers.Broadcast(cluster.Tiers, encodePurge(p), round.Done)
		round.Wait()
	}
	return pending
}

func (t *Tiers) beginPurge(p *purge) (pending *purge) {
	covered := p.loaders(t.rules.Load())
	for _, b := range covered {
		b.DoubtSpelling() // first, so that no load that outlives the purge goes by an altered column's old one
	}
	pending = t.distrustUntilScanned(p)
	t.outdate(func(key local.Key) bool {
		b := t.bindingOf(key)
		if b == nil { // with no upstream, a plain key's copy is the key
			return p.loader == "" && t.Redis != nil && glob.Match(p.glob, key.Name())
		}
		return p.covers(key.Name(), b)
	}, nil, p.keepStale)
	for _, b := range covered {
		t.Filters.Rebuild(b.Loader)
	}
	return pending
}

// distrustUntilScanned returns this node's pending purge, which may be wider than the one asked for.
func (t *Tiers) distrustUntilScanned(like *purge) *purge {
	ps := &t.purges
	ps.mu.Lock()
	defer ps.mu.Unlock()
	pending := ps.pending()
	if i := slices.IndexFunc(pending, func(p *purge) bool { return p.id == like.id }); i >= 0 {
		return pending[i]
	}
	p, full := &purge{id: like.id, loader: like.loader, glob: like.glob, keepStale: like.keepStale}, len(pending) >= maxPurges
	if full {
		p = newPurge("", "*", false)
	}
	if p.tried = make(chan struct{}); t.Redis == nil || t.ctx.Err() != nil {
		p.scanned = t.Redis == nil
		close(p.tried)
		return p
	}
	var active, replaced []*purge
	for _, old := range pending {
		if full || old.loader == p.loader && old.glob == p.glob && old.stuck() {
			// A scan under the id that it came with may have run before the old purge began.
			replaced, p.id = append(replaced, old), rand.Text()
		} else {
			active = append(active, old)
		}
	}
	active = append(active, p)
	ps.active.Store(&active)
	ps.begun.Add(1)
	for _, old := range replaced {
		old.cancel()
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(t.ctx)
	t.background.Go(func() { t.awaitScan(ctx, p) })
	return p
}

// awaitScan has Redis scanned, however many tries that takes, unless another purge replaces p.
func (t *Tiers) awaitScan(ctx context.Context, p *purge) {
	defer p.cancel()
	scanned := t.askForScan(ctx, p)
	if scanned {
		t.endPurge(p)
	}
	p.scanned = scanned
	close(p.tried)
	for wait := purgeRetry; !scanned && pause(ctx, wait); {
		if scanned = t.askForScan(ctx, p); scanned {
			t.endPurge(p)
		} else if t.RedisUp() {
			wait = min(2*wait, lastPurgeRetry)
		}
	}
}

// askForScan turns to one node, the same for everyone, and to this one if that will not do.
func (t *Tiers) askForScan(ctx context.Context, p *purge) (scanned bool) {
	request := encodeScanRequest(p, p.scope(t.rules.Load()))
	_, err := t.Peers.Ask(ctx, cluster.Purge, p.id, request)
	if _, refused := errors.AsType[cluster.RemoteError](err); refused || errors.Is(err, cluster.ErrSelf) {
		_, err = t.servePurge(ctx, request)
	}
	return err == nil
}

func (t *Tiers) endPurge(p *purge) {
	t.purges.mu.Lock()
	defer t.purges.mu.Unlock()
	active := slices.DeleteFunc(slices.Clone(t.purges.pending()), func(other *purge) bool { return other == p })
	t.purges.active.Store(&active)
	t.Warmer.Purged(p.loader) // only the change stream's purges name a loader
}

func (t *Tiers) servePurge(ctx context.Context, request []byte) ([]byte, error) {
	p, scope, ok := decodeScanRequest(request)
	rules := t.rules.Load()
	if !ok || t.Redis == nil {
		return nil, errors.New("malformed purge")
	}
	if scope != p.scope(rules) { // this node would pass over keys that the asker means
		return nil, errLoaderDiffers
	}
	s := t.purges.scanOf(p.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done {
		return nil, nil
	}
	for _, b := range p.loaders(rules) {
		covers := func(name string) bool { return rules.bindingOf(b.Conf.DB, name) == b && p.covers(name, b) }
		if err := t.Redis.Purge(ctx, b.Conf.DB, b.Glob(), covers); err != nil {
			return nil, err
		}
		t.log.Info("purged from Redis", "loader", b.Name, "keys", p.glob)
	}
	s.done = true
	return nil, nil
}

func (ps *purges) scanOf(id string) *scan {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if i := slices.IndexFunc(ps.scans, func(s *scan) bool { return s.id == id }); i >= 0 {
		return ps.scans[i]
	}
	s := &scan{id: id}
	ps.scans = append(ps.scans[max(len(ps.scans)-rememberedScans, 0):], s)
	return s
}
