package tiers

import (
	"slices"
	"sync"
	"time"

	"tiercache/internal/change"
	"tiercache/tiers/local"
)

// After a purge that nobody asked for, each node has its most read keys loaded, ahead of the crowd that is about to miss.

const (
	mostHotKeys = 512
	leastHeat   = 1.0 // reads a second on this node
	// hotAtOnce is few, so that they never fill the queue before the readers of other keys.
	hotAtOnce = 16
	// hotDelay lets a purge's second round pass, and hotPause bounds the cost of a loader that is purged all the time.
	hotDelay, hotPause = 5 * time.Millisecond, time.Second
)

type hotKeys struct {
	wanted  chan struct{}
	loaders sync.Map // the names of those that have been purged
}

// want does nothing for a client's purge, which names no loader.
func (h *hotKeys) want(loader string) {
	if loader != "" {
		h.loaders.Store(loader, true)
		change.Poke(h.wanted)
	}
}

func (t *Tiers) reloadHotKeys() {
	for change.Pause(t.ctx, time.Hour, t.hotKeys.wanted) && change.Pause(t.ctx, hotDelay, nil) {
		purged := map[string]bool{}
		for name := range t.hotKeys.loaders.Range {
			t.hotKeys.loaders.Delete(name)
			purged[name.(string)] = true
		}
		var keys []local.Key
		for _, hot := range t.L1.Hottest(mostHotKeys) {
			if b := t.bindingOf(hot.Key); hot.Rate >= leastHeat && b.queries() && purged[b.Name] {
				keys = append(keys, hot.Key)
			}
		}
		for some := range slices.Chunk(keys, hotAtOnce) {
			if failures := t.preload(some, false); len(failures) == len(some) || t.ctx.Err() != nil {
				break
			}
		}
		if len(keys) > 0 {
			change.Pause(t.ctx, hotPause, nil)
		}
	}
}
