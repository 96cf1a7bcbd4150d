package tiers

import (
	"sync"

	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// shardCount is large enough that a shard seldom has two guards, so a list beats a map.
const shardCount = 8192

// shard orders the changes to its keys' copies and guards. Hits never take its lock.
type shard struct {
	sync.Mutex
	guards *guard // those that are attached
}

// guard stands for everything that began on a key since it was last invalidated. It
// exists only while some of that is under way.
//
// Why a result is stored only while its guard is attached:
//
//	reader: misses L1, and is sent "old" by Redis
//	writer: puts "new" in Redis through another node, which has this one invalidate the key
//	reader: puts "old" in L1, where it is served until the report arrives
//
// See TestReplyThatAnInvalidationOvertookIsNotStored.
type guard struct {
	key      local.Key
	shard    *shard
	next     *guard
	holders  int
	detached bool
	reports  uint32 // of changes, from Redis

	flights [value.Wants]*flight // the reads that others may join
	load    *load                // this node's load, as the key's owner
	early   *earlyAnswer         // given out by a flight whose fill is under way
	waiting *waiting             // for a computed key's fill
}

func (t *Tiers) shardOf(key local.Key) *shard { return &t.shards[t.L1.Hash(key)%shardCount] }

// place is the pointer to the key's guard, or else the nil that ends the list.
func (s *shard) place(key local.Key) **guard {
	at := &s.guards
	for *at != nil && (*at).key != key {
		at = &(*at).next
	}
	return at
}

// find returns the key's guard, or nil.
func (s *shard) find(key local.Key) *guard { return *s.place(key) }

// hold returns the key's guard, which must be released.
func (s *shard) hold(key local.Key) *guard {
	at := s.place(key)
	if *at == nil {
		*at = &guard{key: key, shard: s}
	}
	(*at).holders++
	return *at
}

// release needs the shard's lock.
func (g *guard) release() {
	if g.holders--; g.holders == 0 && !g.detached {
		g.shard.detach(g.key)
	}
}

// detach lets those who already wait have their result, which nobody else joins or stores.
// See TestReadAfterAnInvalidationJoinsNoOlderFlight and TestPausedLoadIsNeitherJoinedNorKept.
func (s *shard) detach(key local.Key) {
	at := s.place(key)
	if g := *at; g != nil {
		*at, g.next, g.detached = g.next, nil, true
		g.waiting.end()
	}
}

// reported takes Redis's word that the key has changed. It comes on a connection of its own, so
// a read under way may be older: that is neither stored nor joined. A load goes on, since
// its fence guards it, and the report may be of the very expiry that began it.
// See TestReplyThatAReportOvertookIsNotStored.
func (g *guard) reported() {
	g.reports++
	clear(g.flights[:])
	g.waiting.end()
}

// invalidate makes this node forget a key that was written.
func (t *Tiers) invalidate(key local.Key, b *binding) {
	if b != nil {
		t.Filters.Add(b.Loader, key.Name())
	}
	s := t.shardOf(key)
	s.Lock()
	s.detach(key)
	t.L1.Remove(key)
	s.Unlock()
	t.observer.Changed(key.Name())
}

// everything is the rule of a flush.
var everything = local.Rule{Name: "everything"}

// outdate invalidates every key that the rule covers, though only such of their copies as it does.
func (t *Tiers) outdate(rule local.Rule) {
	t.withAllShards(func() { t.outdateLocked(rule) })
	t.observer.Flushed()
}

func (t *Tiers) outdateLocked(rule local.Rule) {
	t.leases.VoidAll(rule.CoversKey)
	for i := range t.shards {
		for g := t.shards[i].guards; g != nil; {
			next := g.next
			if rule.CoversKey(g.key) {
				t.shards[i].detach(g.key)
			}
			g = next
		}
	}
	t.L1.Outdate(rule)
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
