package tiers

import (
	"strings"

	"tiercache/tiers/local"
)

// What this node does when Redis or another node tells it something.

type redisEvents struct{ t *Tiers }

func (e redisEvents) Changed(db int, name []byte) {
	t, key := e.t, local.KeyOf(db, name)
	b := t.bindingOf(key)
	if b != nil {
		t.Filters.Add(b.Loader, key.Name())
	}
	s := t.lock(key)
	// A purge's own deletes must not take away the values that it leaves as the fallback.
	echo := (b == nil || !t.purges.cover(key, b, true) || !isDoubted(t.L1.Peek(key))) && t.L1.Changed(key)
	if g := s.find(key); g != nil && !echo {
		g.reported()
	}
	s.Unlock()
	t.observer.Changed(key.Name())
}

func isDoubted(e *local.Entry) bool { return e != nil && e.Doubted() }

func (e redisEvents) Flushed() { e.t.outdate(everyKey, nil, false) }
func (e redisEvents) Down()    { e.t.observer.Flushed() }

func (e redisEvents) Unheard(prefix string) {
	e.t.outdate(func(key local.Key) bool { return strings.HasPrefix(key.Name(), prefix) && e.t.bindingOf(key) == nil }, nil, false)
}

func (e redisEvents) Up(reconnected bool) {
	e.t.observer.Flushed()
	if reconnected {
		e.t.Warmer.RedisReturned()
	}
}

// noted applies another node's note.
func (t *Tiers) noted(note []byte) {
	d := decoder{rest: note}
	switch byte(d.number()) {
	case noteFlush:
		t.outdate(everyKey, nil, false)
	case notePurge:
		if p, ok := decodePurge(note); ok {
			t.beginPurge(p)
		}
	case noteMaster:
		if t.Redis != nil {
			t.Redis.HearMaster(d.rest)
		}
	case noteInvalidate:
		decodeInvalidations(d.rest, t.invalidatedByPeer)
	}
}

func (t *Tiers) invalidatedByPeer(key local.Key, kind byte) {
	// A writer that lacks our loader deleted no fence, so our load could still store the old row.
	if b := t.bindingOf(key); b != nil && kind != fenceDeleted {
		t.owe(key, b)
	} else {
		t.invalidate(key, b)
	}
}

// handover tells a node that joins, or that lagged, what Redis is not yet to be trusted for.
func (t *Tiers) handover() (notes []byte) {
	if t.Redis == nil {
		return nil
	}
	if news := t.Redis.MasterNews(); news != nil { // first, or the deletes could go to the old master
		notes = appendText(notes, encodeMaster(news))
	}
	note := []byte{noteInvalidate}
	for _, key := range t.debts.list() {
		note = appendInvalidation(note, key, deleteOwed)
	}
	notes = appendText(notes, note)
	for _, p := range t.purges.pending() {
		notes = appendText(notes, encodePurge(p))
	}
	return notes
}

func (t *Tiers) catchUp(handover []byte, missedNotes bool) {
	for d := (decoder{rest: handover}); d.more(); {
		t.noted(d.text())
	}
	if !missedNotes {
		return
	}
	// No push stands in for the invalidations of these. See TestMissedInvalidationsLeaveNoOldAnswer.
	t.outdate(everyKey, func(e *local.Entry) bool { return e.Kind == local.Absent || e.Loader != 0 && e.Unconfirmed }, false)
	// Nor of a row that has expired from Redis, or whose link was down. It stays as a
	// fallback if the peer died without a word, and so may have skipped none; or if it is
	// within its TTL while Redis is down, since that outage's deletes were just handed over.
	unvouched := func(e *local.Entry) bool { return e.Loader != 0 && !t.L1.Unbroken(e) }
	if handover != nil {
		t.outdate(everyKey, func(e *local.Entry) bool {
			if e.Loader == 0 { // see TestPlainKeyDeletedDuringAPartitionStaysGone
				return !t.L1.Heard(e)
			}
			return unvouched(e) && (e.Expires <= local.Now() || !t.link(e.Key()).Down())
		}, false)
	}
	t.outdate(everyKey, unvouched, true)
}
