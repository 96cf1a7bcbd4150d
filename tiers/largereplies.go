package tiers

import (
	"sync/atomic"
	"time"
	"unsafe"

	"tiercache/tiers/local"
)

// largeReplies remembers for a while which requests had replies too large to hold, since
// each such reply costs a shared connection. It goes by hashes, and may forget any.
type largeReplies struct {
	last  atomic.Int64 // the local.Time when the last is forgotten, or 0
	marks [1024]atomic.Uint64
}

const largeReplyMemory = 10 * time.Second

// A mark is the high half of a hash, and then the second at which it is forgotten.
const markTime = 1<<32 - 1

func (l *largeReplies) add(hash uint64) {
	until := local.Now().Add(largeReplyMemory)
	l.marks[hash%uint64(len(l.marks))].Store(hash&^markTime | uint64(until/local.Time(time.Second)))
	l.last.Store(int64(until))
}

func (l *largeReplies) any() bool { return l.last.Load() != 0 }

func (l *largeReplies) has(hash uint64) bool {
	now := local.Now()
	if last := l.last.Load(); int64(now) > last {
		l.last.CompareAndSwap(last, 0)
	}
	mark := l.marks[hash%uint64(len(l.marks))].Load()
	return mark&^markTime == hash&^markTime && uint64(now/local.Time(time.Second)) < mark&markTime
}

// hashOfStart takes as much of a request as holds a script's digest, or a command and most keys.
func (t *Tiers) hashOfStart(c *Command) uint64 {
	return t.L1.Hash(local.Key(unsafe.String(&c.Wire[c.Asked.At], min(len(c.Wire)-c.Asked.At, 64))))
}

// Oversized reports a key whose value was lately too large for a copy.
func (t *Tiers) Oversized(hash uint64) bool { return t.largeReplies.any() && t.largeReplies.has(hash) }
