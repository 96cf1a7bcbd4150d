package tiers

import (
	"strings"

	"tiercache/tiers/local"
)

// What this node does when Redis tells it something.

type redisEvents struct{ t *Tiers }

func (e redisEvents) Changed(db int, name []byte) {
	t, key := e.t, local.KeyOf(db, name)
	b := t.bindingOf(key)
	if b != nil {
		t.Filters.Add(b.Loader, key.Name())
	}
	s := t.shardOf(key)
	s.Lock()
	// A purge's own deletes must not take away the values that it leaves as the fallback.
	echo := (b == nil || !t.purges.cover(key, b, true) || !isDoubted(t.L1.Peek(key))) && t.L1.Changed(key)
	if g := s.find(key); g != nil && !echo {
		g.reported()
	}
	s.Unlock()
	t.observer.Changed(key.Name())
}

func isDoubted(e *local.Entry) bool { return e != nil && e.Doubted() }

func (e redisEvents) Flushed()   { e.t.outdate(everything) }
func (e redisEvents) Delivered() { e.t.startLoads() }
func (e redisEvents) Down()      { e.t.observer.Flushed() }

func (e redisEvents) Unheard(prefix string) {
	e.t.outdate(local.Rule{Name: "prefix " + prefix, Keys: func(key local.Key) bool {
		return strings.HasPrefix(key.Name(), prefix) && e.t.bindingOf(key) == nil
	}})
}

func (e redisEvents) Up(reconnected bool) {
	e.t.redisReturned.Store(int64(local.Now()))
	e.t.observer.Flushed()
	if reconnected {
		e.t.warmer.RedisReturned()
	}
}
