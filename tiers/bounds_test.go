package tiers

import (
	"fmt"
	"slices"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/tiers/local"
)

// inOutage is a node that has lost Redis, with copies of the rows of two loaders.
func inOutage(t *testing.T) (*rig, *node) {
	r := newRig(t, 1)
	n := r.nodes[0]
	cfg := *n.Config()
	other := *cfg.Loaders["product"]
	other.Name, other.Key = "other", "other:<id:int>"
	cfg.Loaders = map[string]*conf.Loader{"product": cfg.Loaders["product"], "other": &other}
	n.reload(&cfg)
	n.get(product).is("10")
	n.get("other:1").is("10")
	n.loseRedis()
	return r, n
}

func (n *node) distrusts(name string) bool {
	key := local.KeyOf(0, name)
	return n.pendingDeletes.has(key) || n.purges.cover(key, n.bindingOf(key), false)
}

func (n *node) hasCopy(name string) bool { return n.L1.Peek(local.KeyOf(0, name)) != nil }

func TestDeletesPastTheirBoundBecomeAPurgeOfTheirLoader(t *testing.T) {
	_, n := inOutage(t)
	add := func(id int) { n.pendingDeletes.add(local.KeyOf(0, fmt.Sprint("product:", 2+id))) }
	for id := range maxPendingDeletes {
		add(id)
	}
	add(0)
	if stats := n.Stats(); stats.OwedDeletes != maxPendingDeletes || stats.PendingPurges != 0 {
		t.Fatalf("at the bound, %d deletes and %d purges are pending", stats.OwedDeletes, stats.PendingPurges)
	}
	add(maxPendingDeletes)
	if stats := n.Stats(); stats.OwedDeletes != 1 || stats.PendingPurges != 1 {
		t.Fatalf("past the bound, %d deletes and %d purges are pending", stats.OwedDeletes, stats.PendingPurges)
	}
	if !n.distrusts("product:2") || n.distrusts("other:1") || !n.hasCopy(product) {
		t.Error("the purge must cover the deleted keys, and leave the other loader and the copies")
	}
}

func TestPurgesPastTheirBoundLeaveOtherLoadersAndTheFallbacks(t *testing.T) {
	r, n := inOutage(t)
	purge := func(id int) { n.beginPurge(newPurge("", fmt.Sprint("product:", 2+id), false)) }
	for id := range maxPurges {
		purge(id)
	}
	if pending := len(n.purges.pending()); pending != maxPurges || n.distrusts(product) {
		t.Fatalf("at the bound, %d purges are pending, or one was widened", pending)
	}
	for id := maxPurges; id < 2*maxPurges; id++ {
		purge(id)
		if pending := len(n.purges.pending()); pending != maxPurges+1 || !n.distrusts(fmt.Sprint("product:", 2+id)) {
			t.Fatalf("past the bound, %d purges are pending, or the last was lost", pending)
		}
	}
	if n.distrusts("other:1") {
		t.Error("a loader that no purge named is purged")
	}
	n.catchUp(n.Tiers.handover(), false) // as a node that lagged is given them
	if !n.hasCopy(product) || !n.hasCopy("other:1") {
		t.Error("a row that no purge named is no longer a fallback")
	}

	n.proxy.Heal()
	r.await("the purges end", func() bool { return len(n.purges.pending()) == 0 })
	if r.redis.Do("EXISTS", "other:1").String() != "1" {
		t.Error("Redis has lost the other loader's row")
	}
}

func TestStuckPurgeGivesWayOnlyToOneWithTheSameEffect(t *testing.T) {
	_, n := inOutage(t)
	for _, keepStale := range []bool{false, true, true} {
		testbed.Eventually(t, "the first scan fails", n.beginPurge(newPurge("product", "*", keepStale))[0].stuck)
	}
	var keepStale []bool
	for _, p := range n.purges.pending() {
		keepStale = append(keepStale, p.keepStale)
	}
	if want := []bool{false, true}; !slices.Equal(keepStale, want) {
		t.Errorf("the pending purges keep stale values: %v, want %v", keepStale, want)
	}
}

func TestFloodOfFlushesLeavesOtherDatabases(t *testing.T) {
	n := &node{t: t}
	n.build([]byte("l1: {max_age: 1h}"))
	n.L1.Close() // no sweep keeps up
	n.observer = n
	n.Update(local.KeyOf(0, "k"), func(Stored) (Stored, bool) { return Stored{Value: []byte("$1\r\nv\r\n"), Expires: local.Never}, true })
	for i := range 400 {
		n.Flush(max(1, i-200)) // one database, and then many
	}
	if !n.hasCopy("k") {
		t.Error("database 0 has lost its key")
	}
}
