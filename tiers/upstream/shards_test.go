package upstream

import (
	"slices"
	"testing"

	"tiercache/conf"
)

func TestFenceOnAShardNamesItsKeyAndIsDeletedBeforeShardsAreKnownOf(t *testing.T) {
	unexplored, sharded := &Redis{cfg: new(conf.Upstream)}, &Redis{cfg: new(conf.Upstream)}
	sharded.shards.shape.Store(new(Sharded))
	for _, name := range []string{"a", "{a}", "a{b}c{d}", "a{}b", "a}b", "a{b", "a}{b", "{}{a}"} {
		fence := sharded.FenceOf(name)
		if Slot(fence) != Slot(name) || unexplored.keyOf(fence) != name {
			t.Errorf("the fence of %s is %s", name, fence)
		}
		if deleted := unexplored.AppendFences(nil, name); !slices.Contains(deleted, fence) || !slices.Contains(deleted, "tiercache:fence:"+name) {
			t.Errorf("a write of %s deletes only %v", name, deleted)
		}
	}
}
