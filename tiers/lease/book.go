// Package lease keeps count of the readers that were told nil for a computed key, and have not yet set it.
//
// Every node has the same [Book], so a SET can be judged wherever it arrives, and no node's
// death loses a count. The key's owner decides who is told nil (grant.go). The package does no I/O.
package lease

import (
	"container/list"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"tiercache/tiers/local"
)

const (
	// maxBytes bounds the entries. Past it the oldest is forgotten, and leaves a mark in one of the buckets.
	maxBytes = 32 << 20
	buckets  = 1 << 18
	// maxPasts bounds the keys of which something is remembered after their nils.
	maxPasts = 100_000
)

// Book is the unanswered nils. Any goroutine may use it.
type Book struct {
	seed  maphash.Seed
	pasts *otter.Cache[uint64, past]
	// awaited is nil until AwaitFills. Its values change only under mu.
	awaited atomic.Pointer[otter.Cache[uint64, awaitedFills]]

	mu        sync.Mutex
	entries   map[local.Key]*entry
	order     list.List // of entries, by their last nil
	bytes     int
	maxBytes  int
	forgotten []span // by hash; nil until an entry has been forgotten
	unheard   span   // of nils that this node may never have been told of
	spent     []local.Key
}

// NewBook makes an empty one.
func NewBook() *Book {
	return &Book{
		seed: maphash.MakeSeed(), entries: make(map[local.Key]*entry), maxBytes: maxBytes,
		pasts: otter.Must(&otter.Options[uint64, past]{MaximumSize: maxPasts}),
	}
}

func (b *Book) hash(key local.Key) uint64 { return maphash.String(b.seed, string(key)) }

// find returns nil if the key has no unanswered nil.
func (b *Book) find(key local.Key, now local.Time) *entry {
	e := b.entries[key]
	if e == nil {
		return nil
	}
	for i := range e.counts {
		e.counts[i].writeOff(now)
	}
	if e.counts = slices.DeleteFunc(e.counts, func(c count) bool { return c.until <= now }); len(e.counts) > 0 {
		return e
	}
	if e.holders > 0 && e.unfilled != nil {
		e.unfilled.Add(1)
	}
	if e.holders > 0 && e.contended && e.began != 0 {
		b.pasts.Set(b.hash(key), past{unfilled: true})
	}
	b.drop(e)
	return nil
}

// open is find, or else a new entry. That joins the book when it is given nils.
func (b *Book) open(key local.Key, now local.Time) *entry {
	if e := b.find(key, now); e != nil {
		return e
	}
	e := &entry{key: key}
	if mark := b.mark(key); mark.until > now {
		e.counts = []count{{span: mark}}
	}
	if p, _ := b.pasts.GetIfPresent(b.hash(key)); p.unfilled {
		e.miss = miss{holders: 1, began: now, contended: true}
	}
	return e
}

// keep follows the addition of nils.
func (b *Book) keep(e *entry, now local.Time) {
	if e.place == nil {
		b.entries[e.key], e.place = e, b.order.PushBack(e)
	}
	b.order.MoveToBack(e.place)
	b.bytes += e.weigh()
	b.sweep(now)
}

func (b *Book) drop(e *entry) {
	delete(b.entries, e.key)
	b.order.Remove(e.place)
	b.bytes -= e.bytes
}

func (b *Book) sweep(now local.Time) {
	for b.order.Len() > 0 {
		switch oldest := b.find(b.order.Front().Value.(*entry).key, now); {
		case oldest == nil:
		case b.bytes > b.maxBytes:
			b.forget(oldest)
		default:
			return
		}
	}
}

// forget gives up an entry's counts, but not its promise: its bucket stays marked for as long as its nils last.
func (b *Book) forget(e *entry) {
	if b.forgotten == nil {
		b.forgotten = make([]span, buckets)
	}
	for _, c := range e.counts {
		b.forgotten[b.hash(e.key)%buckets].extend(c.span)
	}
	if e.unfilled != nil && len(b.spent) < maxPasts {
		b.spent = append(b.spent, e.key)
	}
	b.drop(e)
}

// mark stands for the nils of a key that no entry counts.
func (b *Book) mark(key local.Key) span {
	mark := b.unheard
	if b.forgotten != nil {
		mark.extend(b.forgotten[b.hash(key)%buckets])
	}
	return mark
}

// Unheard says that any key may have had a nil, and a delete, of which no node will tell this one. No SET is kept until then.
func (b *Book) Unheard(until local.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unheard.extend(span{until, until})
}

// Spent takes the keys that were granted here and have been forgotten. Their fences guard nothing.
func (b *Book) Spent() (keys []local.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	keys, b.spent = b.spent, nil
	return keys
}

// Record takes in the nils that another node has granted, or has handed over.
func (b *Book) Record(nils *Nils, now local.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.open(nils.Key, now)
	for i := range nils.Counts { // it must be over here before the owner grants the next nil
		nils.Counts[i].Quiet -= nils.Counts[i].Quiet / 8
	}
	e.add(nils, now)
	b.await(nils, now)
	b.keep(e, now)
}

// Void follows a delete: whatever the key's readers are computing may be older than it.
func (b *Book) Void(key local.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[key]; e != nil {
		e.void()
	}
	if b.forgotten != nil {
		b.forgotten[b.hash(key)%buckets].void()
	}
}

// VoidAll is Void for the keys that covers reports.
func (b *Book) VoidAll(covers func(local.Key) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, e := range b.entries {
		if covers(key) {
			e.void()
		}
	}
	for i := range b.forgotten {
		b.forgotten[i].void()
	}
}

// All lists the unanswered nils, for a node that may not have heard of them.
// It may then count some twice, which only keeps a deleted key unfilled for longer.
func (b *Book) All(now local.Time) []*Nils {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sweep(now)
	all := make([]*Nils, 0, len(b.entries))
	for _, e := range b.entries {
		all = append(all, e.nils(now))
	}
	return all
}

// Open counts the keys with unanswered nils.
func (b *Book) Open(now local.Time) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sweep(now)
	return len(b.entries)
}

// State is what the book says of one key.
type State struct {
	Unanswered int
	// Void says that SETs are discarded, and Passing that readers do not wait.
	Void, Passing bool
}

// State changes nothing.
func (b *Book) State(key local.Key, now local.Time) (s State) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.open(key, now)
	for _, c := range e.counts {
		s.Unanswered += c.n
	}
	s.Void, s.Passing = e.isVoid(now), e.passes(now)
	return s
}
