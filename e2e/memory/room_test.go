package memory_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// newFullRig leaves each key of the working set with one of three nodes, whose L1 it fills to about the given percentage, and kills Redis.
func newFullRig(t *testing.T, percent int) *rig {
	const memoryPerKey = 320
	r := newRig(t, 3, fmt.Sprint("memory: ", *keyCount/3*memoryPerKey*100/percent), "")
	r.spread()
	r.killRedis()
	return r
}

func TestRollLosesNothingThatFitsInTheOtherNodes(t *testing.T) {
	r := newFullRig(t, 60)
	for _, n := range r.nodes {
		r.restart(n)
	}
	r.read(r.nodes[0], 0, 1)
}

func TestHandOverEvictsNothingAndSaysWhatItLeft(t *testing.T) {
	r := newFullRig(t, 80)
	leaver := r.nodes[0]
	leaver.Stop()
	r.nodes = r.nodes[1:]
	held := r.sum("l1_keys")
	want := fmt.Sprintf(`left=%d cause="no other node has room"`, *keyCount-held)
	if held == *keyCount || r.sum("l1_evictions") > 0 || !strings.Contains(leaver.Log(), want) {
		t.Errorf("the others hold %d keys and have evicted %d, and the log should have %s:\n%s", held, r.sum("l1_evictions"), want, leaver.Log())
	}
}

func TestBorrowingEvictsNothing(t *testing.T) {
	r := newFullRig(t, 80)
	testbed.Eventually(t, "a borrowed copy is kept", func() bool {
		r.read(r.nodes[0], 0, 1)
		return r.sum("copies_adopted") > 0
	})
	if r.read(r.nodes[0], 0, 1); r.sum("l1_evictions") > 0 {
		t.Errorf("%d copies were evicted", r.sum("l1_evictions"))
	}
}
