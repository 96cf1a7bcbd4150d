package tiers

import (
	"sync"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

const shardCount = 256

// shard orders the changes to its keys' copies and guards. Hits never take its lock.
type shard struct {
	sync.Mutex
	guards map[local.Key]*guard
	_      [48]byte // a cache line each
}

// guard stands for everything that began on a key since it was last dropped. It
// exists only while some of that is under way.
//
// Why a result is stored only while its guard is attached:
//
//	reader: misses L1, and is sent "old" by Redis
//	writer: puts "new" in Redis through another node, which has this one drop the key
//	reader: puts "old" in L1, where it is served until the push arrives
//
// See TestReplyThatADropOvertookIsNotStored.
type guard struct {
	key      local.Key
	shard    *shard
	holders  int
	detached bool

	flights [upstream.WantRow + 1]*flight // the reads that others may join
	load    *load                         // this node's load, as the key's owner
}

// lock locks the key's shard.
func (t *Tiers) lock(key local.Key) *shard {
	s := &t.shards[t.L1.Hash(key)%shardCount]
	s.Lock()
	return s
}

// hold returns the key's guard, which must be released.
func (s *shard) hold(key local.Key) *guard {
	g := s.guards[key]
	if g == nil {
		if s.guards == nil {
			s.guards = make(map[local.Key]*guard)
		}
		g = &guard{key: key, shard: s}
		s.guards[key] = g
	}
	g.holders++
	return g
}

// release needs the shard's lock.
func (g *guard) release() {
	if g.holders--; g.holders == 0 && !g.detached {
		delete(g.shard.guards, g.key)
	}
}

// detach lets those who already wait have their result, which nobody else joins or stores.
// See TestReadAfterADropJoinsNoOlderFlight and TestPausedLoadIsNeitherJoinedNorKept.
func (s *shard) detach(key local.Key) {
	if g := s.guards[key]; g != nil {
		g.detached = true
		delete(s.guards, key)
	}
}

// drop makes this node forget a key that was written.
func (t *Tiers) drop(key local.Key, b *binding) {
	if b != nil {
		t.Filters.Add(b.Loader, key.Name())
	}
	s := t.lock(key)
	s.detach(key)
	t.L1.Remove(key)
	s.Unlock()
	t.observer.Changed(key.Name())
}

func everyKey(local.Key) bool { return true }

// outdate drops every key that covers reports, though only such of their copies
// as only (if given) reports. With doubt, values stay as a fallback.
func (t *Tiers) outdate(covers func(local.Key) bool, only func(*local.Entry) bool, doubt bool) {
	t.withAllShards(func() { t.outdateLocked(covers, only, doubt) })
	t.observer.Flushed()
}

func (t *Tiers) outdateLocked(covers func(local.Key) bool, only func(*local.Entry) bool, doubt bool) {
	for i := range t.shards {
		for key := range t.shards[i].guards {
			if covers(key) {
				t.shards[i].detach(key)
			}
		}
	}
	t.L1.Outdate(func(e *local.Entry) bool { return (only == nil || only(e)) && covers(e.Key()) }, doubt)
}

func (t *Tiers) withAllShards(f func()) {
	for i := range t.shards {
		t.shards[i].Lock()
	}
	f()
	for i := range t.shards {
		t.shards[i].Unlock()
	}
}
