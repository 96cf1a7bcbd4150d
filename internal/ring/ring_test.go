package ring

import (
	"slices"
	"sync"
	"testing"
)

func TestAFullRingDropsTheNewest(t *testing.T) {
	r := New[int](8)
	for lap := range 3 {
		for i := range 10 {
			r.Put(i)
		}
		<-r.Filling
		var got []int
		if r.Drain(func(i int) { got = append(got, i) }); !slices.Equal(got, []int{0, 1, 2, 3, 4, 5, 6, 7}) {
			t.Fatalf("lap %d gave %v", lap, got)
		}
	}
}

func TestEachSendersItemsComeOnceAndInOrder(t *testing.T) {
	const senders, each = 4, 1000
	r := New[[2]int](senders * each)
	var sending sync.WaitGroup
	for sender := range senders {
		sending.Go(func() {
			for i := range each {
				r.Put([2]int{sender, i})
			}
		})
	}
	var next [senders]int
	take := func(item [2]int) {
		if item[1] != next[item[0]] {
			t.Fatalf("got %v, want item %d", item, next[item[0]])
		}
		next[item[0]]++
	}
	<-r.Filling
	r.Drain(take)
	sending.Wait()
	if r.Drain(take); next != [senders]int{each, each, each, each} {
		t.Errorf("got %v items", next)
	}
}
