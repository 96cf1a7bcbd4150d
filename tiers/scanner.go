package tiers

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"tiercache/cluster"
	"tiercache/tiers/upstream"
)

const rememberedScans = 256 // so that one scan serves every node that asks for it

var errLoaderDiffers = errors.New("this node's loader for the key differs")

// scanner deletes a purge's keys from Redis, once for the cluster.
type scanner struct {
	peers *cluster.Cluster
	redis *upstream.Redis
	rules *atomic.Pointer[rules]
	log   *slog.Logger

	mu    sync.Mutex
	scans []*scan
}

// scan is this node's run through Redis for one purge.
type scan struct {
	id   string
	mu   sync.Mutex
	done bool
}

// ask turns to one node, the same for everyone, and to this one if that will not do.
func (sc *scanner) ask(ctx context.Context, p *purge) (scanned bool) {
	request := encodeScanRequest(p, p.scope(sc.rules.Load()))
	_, err := sc.peers.Ask(ctx, cluster.Purge, p.id, request)
	if _, refused := errors.AsType[cluster.RemoteError](err); refused || errors.Is(err, cluster.ErrSelf) {
		_, err = sc.serve(ctx, request)
	}
	return err == nil
}

func (sc *scanner) serve(ctx context.Context, request []byte) ([]byte, error) {
	p, scope, ok := decodeScanRequest(request)
	rules := sc.rules.Load()
	if !ok {
		return nil, errors.New("malformed purge")
	}
	if scope != p.scope(rules) { // this node would pass over keys that the asker means
		return nil, errLoaderDiffers
	}
	s := sc.scanOf(p.id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done {
		return nil, nil
	}
	for _, b := range p.loaders(rules) {
		covers := func(name string) bool { return rules.bindingOf(b.Conf.DB, name) == b && p.covers(name, b) }
		if err := sc.redis.Purge(ctx, b.Conf.DB, b.Glob(), covers); err != nil {
			return nil, err
		}
		sc.log.Info("purged from Redis", "loader", b.Name, "keys", p.glob)
	}
	s.done = true
	return nil, nil
}

func (sc *scanner) scanOf(id string) *scan {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if i := slices.IndexFunc(sc.scans, func(s *scan) bool { return s.id == id }); i >= 0 {
		return sc.scans[i]
	}
	s := &scan{id: id}
	sc.scans = append(sc.scans[max(len(sc.scans)-rememberedScans, 0):], s)
	return s
}
