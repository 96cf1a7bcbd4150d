package lease

import (
	"testing"
	"time"

	"tiercache/tiers/local"
)

func TestLateFillIsAwaited(t *testing.T) {
	key, start := local.KeyOf(0, "page:1"), local.Now()
	at := func(seconds int) local.Time { return start.Add(time.Duration(seconds) * time.Second) }
	told := func(nils int) *Book {
		b := NewBook()
		b.AwaitFills()
		b.Record(&Nils{Key: key, Counts: []Count{{Host: "web", N: nils, Life: 5 * time.Second}}}, start)
		return b
	}
	fill := Set{Host: "worker", TTL: time.Hour}

	b := told(2)
	if !b.AwaitsFill(key, at(4)) || b.AwaitsFill(key, at(60)) {
		t.Error("a key's first SET is a fill only within its lease")
	}
	if b.Answer(key, fill, at(60)); !b.AwaitsFill(key, at(110)) {
		t.Error("a second slow holder's SET is taken for a write")
	}
	if b.Answer(key, fill, at(110)); b.AwaitsFill(key, at(111)) || b.FillLacksTTL(key, at(111)) {
		t.Error("a write that follows both fills is taken for a third")
	}
	b.Record(&Nils{Key: key, Counts: []Count{{Host: "web", N: 1, Life: 5 * time.Second}}}, at(120))
	if !b.AwaitsFill(key, at(180)) {
		t.Error("the late fill of the next miss is taken for a write, so two regions never settle")
	}
	if b.AwaitsFill(key, at(120).Add(latestFill)) {
		t.Error("a lost nil is awaited for ever")
	}

	b = told(1000)
	if b.Answer(key, fill, at(1)); b.AwaitsFill(key, at(8)) {
		t.Error("lost nils hide writes long after the key was filled")
	}

	b = told(1)
	if b.Answer(key, Set{}, at(1)); !b.FillLacksTTL(key, at(2)) || b.FillLacksTTL(key, at(7)) {
		t.Error("an EXPIRE completes a fill with no TTL, for one lease")
	}
}
