package tiers

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/change"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

const (
	// maxPurges may be pending as they came. Past it there is at most one more for each loader, of all its keys.
	maxPurges      = 32
	purgeRetry     = 200 * time.Millisecond
	lastPurgeRetry = 5 * time.Second
	// purgeGrace is how long a client waits while Redis is down here, since the node that scans may reach it.
	purgeGrace = 200 * time.Millisecond
)

// pendingPurges are those that Redis is distrusted for, until it has been scanned.
type pendingPurges struct {
	redis *upstream.Redis
	scan  func(context.Context, *purge) (scanned bool)
	ended func(*purge)

	active atomic.Pointer[[]*pendingPurge]
	begun  atomic.Uint64

	mu       sync.Mutex // orders the changes to active
	ctx      context.Context
	cancel   context.CancelFunc
	scanning sync.WaitGroup
}

type pendingPurge struct {
	purge
	tried   chan struct{} // closed once the first scan has ended
	scanned bool          // that scan got through; set before tried is closed
	cancel  context.CancelFunc
}

// stuck reports a purge whose first scan failed.
func (p *pendingPurge) stuck() bool {
	select {
	case <-p.tried:
		return !p.scanned
	default:
		return false
	}
}

func (ps *pendingPurges) pending() []*pendingPurge {
	if active := ps.active.Load(); active != nil {
		return *active
	}
	return nil
}

// cover reports whether a pending purge covers the key; with keepingStale, one that keeps stale values.
func (ps *pendingPurges) cover(key local.Key, b *binding, keepingStale bool) bool {
	for _, p := range ps.pending() {
		if (p.keepStale || !keepingStale) && p.covers(key.Name(), b) {
			return true
		}
	}
	return false
}

// add returns the pending purges that stand for p, which may have keys of the covered loaders.
func (ps *pendingPurges) add(p *purge, covered []*binding) (added []*pendingPurge) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	pending := ps.pending()
	if i := slices.IndexFunc(pending, func(old *pendingPurge) bool { return old.id == p.id }); i >= 0 {
		return []*pendingPurge{pending[i]}
	}
	supersedes := func(old *pendingPurge) bool { return old.sameEffect(p) && old.stuck() }
	if len(pending) < maxPurges || slices.ContainsFunc(pending, supersedes) {
		return []*pendingPurge{ps.start(p, supersedes)}
	}
	for _, b := range covered {
		wide := loaderPurge(b.Name)
		added = append(added, ps.start(wide, func(old *pendingPurge) bool { return old.sameEffect(wide) }))
	}
	return added
}

// start needs mu.
func (ps *pendingPurges) start(like *purge, supersedes func(*pendingPurge) bool) *pendingPurge {
	p := &pendingPurge{purge: *like, tried: make(chan struct{})}
	if ps.ctx.Err() != nil {
		close(p.tried)
		return p
	}
	var active []*pendingPurge
	for _, old := range ps.pending() {
		if supersedes(old) {
			old.cancel()
			p.id = rand.Text() // a scan under the id that it came with may have run before the old purge began
		} else {
			active = append(active, old)
		}
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(ps.ctx)
	active = append(active, p)
	ps.active.Store(&active)
	ps.begun.Add(1)
	ps.scanning.Go(func() { ps.scanUntilDone(ctx, p) })
	return p
}

// scanUntilDone has Redis scanned, however many tries that takes, unless another purge supersedes p.
func (ps *pendingPurges) scanUntilDone(ctx context.Context, p *pendingPurge) {
	defer p.cancel()
	redisChanged := ps.redis.Changed.Next()
	p.scanned = ps.try(ctx, p)
	close(p.tried)
	for scanned, wait := p.scanned, purgeRetry; !scanned && change.Pause(ctx, wait, redisChanged); {
		select {
		case <-redisChanged:
			redisChanged, wait = ps.redis.Changed.Next(), purgeRetry
		default:
			wait = min(2*wait, lastPurgeRetry)
		}
		scanned = ps.try(ctx, p)
	}
}

func (ps *pendingPurges) try(ctx context.Context, p *pendingPurge) (scanned bool) {
	if !ps.scan(ctx, &p.purge) {
		return false
	}
	ps.redis.MarkEverything() // before Redis is trusted again, since a replica may still have the keys
	ps.mu.Lock()
	defer ps.mu.Unlock()
	active := slices.DeleteFunc(slices.Clone(ps.pending()), func(other *pendingPurge) bool { return other == p })
	ps.active.Store(&active)
	ps.ended(&p.purge)
	return true
}

// await reports whether p's first scan got through. It gives up when Redis is down.
func (ps *pendingPurges) await(p *pendingPurge) (scanned bool) {
	var redisChanged <-chan struct{}
	for grace := time.After(purgeGrace); ; {
		select {
		case <-p.tried:
			return p.scanned
		case <-grace:
		case <-redisChanged:
		}
		if redisChanged = ps.redis.Changed.Next(); !ps.redis.AllUp() {
			return false
		}
	}
}

// stop ends the scans, and lets no more begin. It does not wait for them.
func (ps *pendingPurges) stop() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.cancel()
}
