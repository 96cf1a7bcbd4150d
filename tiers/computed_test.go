package tiers

import (
	"testing"

	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// page is the computed key of the tests.
const page = "page:1"

// getLeasing is get for a reader that computes on nil.
func (n *node) getLeasing(name string) *Read {
	client, r := n.NewClient("test", nil, nil), &Read{Key: local.KeyOf(0, name), Want: value.WantString, Leasing: MayWait}
	client.Begin()
	client.Read(r, nobody{})
	client.End()
	return r
}

func TestNilWaitsUntilEveryNodeHasCountedIt(t *testing.T) {
	r := newRig(t, 2)
	a, b := r.nodes[0], r.nodes[1]
	b.notes.shut()
	read := a.getLeasing(page)
	r.await("the nil reaches the other node", b.notes.reached.Load)
	if a.hasTakenEarlierWrites(); read.Done() {
		t.Fatal("a reader was told nil while a node could still take its SET for an ordinary write")
	}
	b.notes.open()
	r.await("the reader is told", read.Done)
	if v := b.leases.Judge(read.Key, "test", 0, local.Now()); read.Origin != FromLease || !v.Answers || v.Fence == "" {
		t.Fatalf("the answer came from %v, and the other node judges its SET %+v", read.Origin, v)
	}
}
