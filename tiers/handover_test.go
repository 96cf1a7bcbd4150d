package tiers

import (
	"fmt"
	"testing"

	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

func TestPeersThatAreStartingDoNotSpeakForTheOthers(t *testing.T) {
	r := newRig(t, 3+peersAskedForHotKeys)
	for _, n := range r.nodes {
		r.await("the nodes know each other", func() bool { return len(n.lenders()) == len(r.nodes)-1 })
	}
	put := func(n *node, i int) {
		key := local.KeyOf(0, fmt.Sprint("plain:", i))
		n.L1.Put(key, []byte("$0\r\n\r\n"), local.Facts{Born: local.Now(), Expires: local.Never, Source: n.link(key).Source(), Kind: value.String}, local.Never)
	}
	asker, warm := r.nodes[0], r.nodes[1]
	put(warm, 1)
	put(warm, 2)
	for _, n := range r.nodes[2:] {
		n.copies.arriving.Store(true)
		put(n, 1)
	}
	r.await("the warm peer is known to have the asker's Redis", func() bool { return warm.sharesCopiesWith(asker.Peers.Name(), 0) })
	for range 20 { // the peers are asked in a random order
		if keys := asker.askForHotKeys(t.Context()); len(keys) != 2 {
			t.Fatalf("it was told of %d keys, want 2", len(keys))
		}
	}
}
