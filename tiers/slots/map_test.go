package slots

import (
	"fmt"
	"slices"
	"testing"
)

func addresses(network, count int) (addrs []string) {
	for i := range count {
		addrs = append(addrs, fmt.Sprintf("10.0.%d.%d:7380", network, i))
	}
	return addrs
}

func TestSlotsAreSharedEvenlyInFewRanges(t *testing.T) {
	for _, count := range []int{1, 2, 3, 7, 20, 100, blocks + 5} {
		addrs := addresses(0, count)
		m := Share(addrs)
		var all Set
		var ranges int
		for _, h := range m.Holders {
			if fair := Count / len(m.Holders); h.Slots.Len() <= fair-blockSize || h.Slots.Len() >= fair+blockSize {
				t.Errorf("one of %d nodes has %d slots", count, h.Slots.Len())
			}
			for _, r := range h.Slots.Ranges() {
				if ranges++; m.HolderOf(r.First) != h || m.HolderOf(r.Last) != h {
					t.Errorf("%v is listed for %s, which does not hold it", r, h.Addr)
				}
			}
			if ParseSet(h.Slots.String()) != h.Slots {
				t.Errorf("%s is read as another set", h.Slots)
			}
			all = all.Union(h.Slots)
		}
		if all.Len() != Count || ranges > blocks {
			t.Errorf("%d nodes have %d slots in %d ranges", count, all.Len(), ranges)
		}
		slices.Reverse(addrs)
		if !slices.Equal(Share(append(addrs, addrs[0])).Holders, m.Holders) {
			t.Errorf("the map of %d nodes depends on how they are listed", count)
		}
	}
}

func TestFewSlotsMoveBetweenTheNodesThatStay(t *testing.T) {
	const networks = 100
	for _, count := range []int{2, 3, 5, 10} {
		needless := 0
		for network := range networks {
			addrs := addresses(network, count+1)
			before, after := Share(addrs[:count]), Share(addrs)
			for slot := 0; slot < Count; slot += blockSize {
				if to := after.HolderOf(slot).Addr; to != before.HolderOf(slot).Addr && to != addrs[count] {
					needless++
				}
			}
		}
		percent := 100 * float64(needless) / (networks * blocks)
		if t.Logf("from %d nodes to %d: %.1f%%", count, count+1, percent); percent > 8 {
			t.Fail()
		}
	}
}

// Nodes of two versions must come to the same map.
func TestMapNeverChanges(t *testing.T) {
	if got := Share(addresses(0, 3)).Holders[0].Slots.String(); got != "2005279458cb22f06181830c44254308" {
		t.Errorf("the first node has %s", got)
	}
}
