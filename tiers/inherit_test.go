package tiers

import (
	"testing"

	"tiercache/tiers/local"
)

// A node that starts inherits what Redis is owed, and hands it back when it takes its peers on.
func TestHandoverSparesWhatWasLoadedSinceItsDeletes(t *testing.T) {
	for name, remove := range map[string]func(*node){
		"DEL":   func(n *node) { n.del(product).is("LOADING") },
		"PURGE": func(n *node) { n.Purge("product:*") },
	} {
		t.Run(name, func(t *testing.T) {
			n, key := newRig(t, 1).nodes[0], local.KeyOf(0, product)
			n.loseRedis()
			remove(n)
			n.get(product).is("10")
			if n.catchUp(n.Tiers.handover(), false); !n.HasCopy(key) {
				t.Error("a delete that the node has had took the newer row away")
			}
			if n.catchUp(n.Tiers.handover(), true); n.HasCopy(key) {
				t.Error("the row stayed, though the node may have missed a second delete")
			}
		})
	}
}
