package tiers

import (
	"context"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"tiercache/cluster"
	"tiercache/tiers/local"
)

// Who holds a copy. If each node asked all the others, a key would cost the square of their number. So only
// the key's owner does, once, and tells whoever asks. What it remembers is a hint: values come from the holder.

const (
	// Hints are kept in two generations, each of at most so many and so long.
	hintsPerGeneration = 100_000
	hintGeneration     = 30 * time.Second
	// nobodyFor is how long "no node holds it" is believed.
	nobodyFor = 250 * time.Millisecond
)

type holders struct {
	// searching is taken for a search, so that there is one at a time however many keys nobody holds.
	searching chan struct{}

	hintsMu      sync.Mutex
	young, older map[uint64]hint
	ageing       *time.Timer
}

type hint struct {
	holder string // empty for nobody
	at     local.Time
}

var hintSeed = maphash.MakeSeed()

func (h *holders) noteHolder(w wish, holder string) {
	h.hintsMu.Lock()
	defer h.hintsMu.Unlock()
	if len(h.young) == hintsPerGeneration {
		h.older, h.young = h.young, nil
	}
	if h.young == nil {
		h.young = make(map[uint64]hint)
	}
	if h.young[maphash.Comparable(hintSeed, w)] = (hint{holder, local.Now()}); h.ageing == nil {
		h.ageing = time.AfterFunc(hintGeneration, h.age)
	}
}

func (h *holders) age() {
	h.hintsMu.Lock()
	defer h.hintsMu.Unlock()
	if h.older, h.young = h.young, nil; h.older == nil {
		h.ageing = nil
	} else {
		h.ageing.Reset(hintGeneration)
	}
}

func (h *holders) forgetHolder(w wish) {
	h.hintsMu.Lock()
	defer h.hintsMu.Unlock()
	hash := maphash.Comparable(hintSeed, w)
	delete(h.young, hash)
	delete(h.older, hash)
}

// givenUp is the wish under which this node remembers that it could not have a copy. No node asks for that one.
func (w wish) givenUp() wish {
	w.use = ^w.use
	return w
}

// holderOf is whom this node's own read would ask. The holder is empty for nobody.
func (t *Tiers) holderOf(w wish) (holder string, known bool) {
	if _, known := t.hintFor(w.givenUp()); known {
		return "", true
	}
	return t.hintFor(w)
}

// hintFor is what this node remembers from its present outage.
func (t *Tiers) hintFor(w wish) (holder string, known bool) {
	h, hash := &t.copies.holders, maphash.Comparable(hintSeed, w)
	h.hintsMu.Lock()
	last, known := h.young[hash]
	if !known {
		last, known = h.older[hash]
	}
	h.hintsMu.Unlock()
	return last.holder, known && last.at >= t.link(w.key).DownSince() && (last.holder != "" || local.Now().Sub(last.at) < nobodyFor)
}

// locate has the owners say who holds each copy, and leaves that as hints. It leaves none where
// they cannot tell for now. failed is the nodes that have just not given what a hint had promised.
func (t *Tiers) locate(ctx context.Context, wishes []wish, failed, passOver []string) {
	group := t.sameRedis()
	byOwner := groupBy(wishes, func(w wish) string { owner, _ := group.Owner(string(w.key), passOver...); return owner })
	forEachGroup(byOwner, func(owner string, wishes []wish) {
		if owner == t.Peers.Name() {
			t.searchOnce(ctx, wishes, failed)
			return
		}
		reply, err := t.Peers.AskOwner(ctx, cluster.Copies, owner, appendWishes(appendNames(t.copiesRequest(askLocate), failed), wishes))
		if err != nil && ctx.Err() == nil {
			t.locate(ctx, wishes, failed, append(slices.Clip(passOver), owner))
		}
		d := decode(reply)
		names := d.names()
		for _, w := range wishes {
			if i := d.count(); i > 0 && i <= len(names) {
				t.copies.noteHolder(w, names[i-1])
			}
		}
	})
}

// serveLocate takes locate's failed nodes and wishes. It replies with names, and for each wish the number of one, or 0.
func (t *Tiers) serveLocate(ctx context.Context, d *decoder) ([]byte, error) {
	failed, wishes := d.names(), d.wishes()
	if d.Bad {
		return nil, errMalformed
	}
	var names []string
	var numbers []byte
	for _, found := range t.searchOnce(ctx, wishes, failed) {
		number := 0
		if found.at != 0 {
			if !slices.Contains(names, found.holder) {
				names = append(names, found.holder)
			}
			number = 1 + slices.Index(names, found.holder)
		}
		numbers = binary.AppendUvarint(numbers, uint64(number))
	}
	return append(appendNames(nil, names), numbers...), nil
}

// searchOnce searches for the wishes that have no hint by the time of its turn. It returns a hint for each, or the zero one.
func (t *Tiers) searchOnce(ctx context.Context, wishes []wish, failed []string) []hint {
	hints := make([]hint, len(wishes))
	unknown := func() (indexes []int) {
		for i, w := range wishes {
			if hints[i].at != 0 {
				continue
			}
			if holder, known := t.hintFor(w); known && !slices.Contains(failed, holder) {
				hints[i] = hint{holder, local.Now()}
			} else {
				indexes = append(indexes, i)
			}
		}
		return indexes
	}
	if len(unknown()) == 0 {
		return hints
	}
	select {
	case t.copies.searching <- struct{}{}:
		defer func() { <-t.copies.searching }()
	case <-ctx.Done():
		return hints
	}
	var sought []wish
	var indexes []int
	for _, i := range unknown() {
		if t.Peers.InStep() && t.offer(wishes[i], local.Now()) != nil && !slices.Contains(failed, t.Peers.Name()) {
			hints[i] = hint{t.Peers.Name(), local.Now()}
			t.copies.noteHolder(wishes[i], t.Peers.Name())
		} else {
			sought, indexes = append(sought, wishes[i]), append(indexes, i)
		}
	}
	found, sure := t.search(ctx, sought, failed...)
	for j, holder := range found {
		if holder == "" && t.offer(sought[j], local.Now()) != nil {
			holder = t.Peers.Name()
		}
		if holder != "" || sure {
			hints[indexes[j]] = hint{holder, local.Now()}
			t.copies.noteHolder(sought[j], holder)
		}
	}
	return hints
}

// search asks every peer, and returns a holder for each wish, if there is one: of the failed nodes
// only if there is no other. sure says that no peer may have a copy which it has not told of.
func (t *Tiers) search(ctx context.Context, wishes []wish, failed ...string) (holders []string, sure bool) {
	if len(wishes) == 0 {
		return nil, true
	}
	t.countCopies(CopiesSearched, len(wishes))
	holders, sure = make([]string, len(wishes)), true
	for _, a := range t.Peers.AskEach(ctx, cluster.Copies, t.lenders(), appendWishes(t.copiesRequest(askHolds), wishes)) {
		sure = sure && (a.Err == nil || refusesForGood(a.Err))
		for i, holds := range a.Reply[:min(len(a.Reply), len(wishes))] {
			if holds == 1 && (holders[i] == "" || slices.Contains(failed, holders[i])) {
				holders[i] = a.Node
			}
		}
	}
	return holders, sure
}

// serveHolds takes wishes, and replies with a byte for each: 1 if this node could lend it.
func (t *Tiers) serveHolds(d *decoder) (reply []byte, _ error) {
	wishes, now := d.wishes(), local.Now()
	if d.Bad {
		return nil, errMalformed
	}
	for _, w := range wishes { // two nodes that leave together must not count on each other
		reply = appendBool(reply, t.offer(w, now) != nil && (w.use != toBeLeft || !t.copies.leaving.Load()))
	}
	return reply, nil
}
