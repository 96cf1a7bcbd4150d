package tiers

import (
	"tiercache/tiers/local"
)

// What this node does when Redis or another node tells it something.

type redisEvents struct{ t *Tiers }

// Changed only removes a copy. A push is in wire order with the replies, so no flight needs detaching.
func (e redisEvents) Changed(db int, name []byte) {
	t, key := e.t, local.KeyOf(db, name)
	b := t.bindingOf(key)
	if b != nil {
		t.Filters.Add(b.Loader, key.Name())
	}
	s := t.lock(key)
	// A purge's own deletes must not take away the values that it leaves as the fallback.
	if b == nil || !t.purges.cover(key, b, true) || !isDoubted(t.L1.Peek(key)) {
		t.L1.Changed(key)
	}
	s.Unlock()
	t.observer.Changed(key.Name())
}

func isDoubted(e *local.Entry) bool { return e != nil && e.Doubted() }

func (e redisEvents) Flushed() { e.t.outdate(everyKey, nil, false) }
func (e redisEvents) Down()    { e.t.observer.Flushed() }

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
	case noteDrop:
		for d.more() {
			if kind, key := byte(d.number()), d.key(); !d.bad {
				t.dropped(key, kind)
			}
		}
	}
}

func (t *Tiers) dropped(key local.Key, kind byte) {
	// A writer that lacks our loader deleted no fence, so our load could still store the old row.
	if b := t.bindingOf(key); b != nil && kind != dropFenced {
		t.owe(key, b)
	} else {
		t.drop(key, b)
	}
}

// handover tells a node that joins, or that lagged, what Redis is not yet to be trusted for.
func (t *Tiers) handover() []byte {
	note := []byte{noteDrop}
	for _, key := range t.debts.list() {
		note = appendDrop(note, key, dropOwed)
	}
	notes := appendText(nil, note)
	for _, p := range t.purges.pending() {
		notes = appendText(notes, encodePurge(p))
	}
	return notes
}

func (t *Tiers) catchUp(handover []byte, missedNotes bool) {
	for d := (decoder{rest: handover}); d.more(); {
		t.noted(d.text())
	}
	if missedNotes { // no push stands in for the drops of these
		t.outdate(everyKey, func(e *local.Entry) bool { return e.Kind == local.Absent || e.Unconfirmed }, false)
	}
}
