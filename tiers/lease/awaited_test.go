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
	for _, second := range []time.Duration{60, 110} {
		if !b.AwaitsFill(key, at(second)) {
			t.Errorf("a holder's SET after %d seconds is taken for a write", second)
		}
		b.Answer(key, fill, at(second))
	}
	if b.AwaitsFill(key, at(111)) || b.FillLacksTTL(key, at(111)) {
		t.Error("a write that follows both fills is taken for a third")
	}

	b = told(1000)
	if b.Answer(key, fill, at(1)); b.AwaitsFill(key, at(8)) {
		t.Error("lost nils hide writes long after the key was filled")
	}
	if told(1).AwaitsFill(key, start.Add(latestFill)) {
		t.Error("a lost nil is awaited for ever")
	}

	b = told(1)
	if b.Answer(key, Set{}, at(1)); !b.FillLacksTTL(key, at(2)) || b.FillLacksTTL(key, at(7)) {
		t.Error("an EXPIRE completes a fill with no TTL, for one lease")
	}
}
