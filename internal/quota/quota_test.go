package quota

import "testing"

func TestEachBoundHoldsAtItsEdge(t *testing.T) {
	const size, reserve = 4 * Share, Share
	admit, insist := (*Account).Admit, (*Account).Insist
	for name, c := range map[string]struct {
		others, held, most int
		take               func(*Account, int) bool
	}{
		"the share":                {0, 1, Share - 1, admit},
		"one thing over the share": {0, 0, size, admit},
		"the pool":                 {size - Share/2, 0, Share / 2, admit},
		"the floor":                {size, 1, Floor - 1, admit},
		"the reserve":              {size, Share / 2, reserve - Share/2, insist},
	} {
		pool := NewPool(size)
		pool.SetReserve(reserve)
		pool.NewAccount().Charge(c.others)
		a := pool.NewAccount()
		a.Charge(c.held)
		if c.take(a, c.most+1) || !c.take(a, c.most) {
			t.Errorf("%s: the edge is not at %d", name, c.most)
		}
		if a.Close(); a.Admit(1) || pool.Used() != int64(c.others) {
			t.Errorf("%s: a closed account leaves %d in use", name, pool.Used())
		}
	}
}

func TestAccountIsFullAtHalfItsRoom(t *testing.T) {
	for others, room := range map[int]int{0: Share/2 - 1, 4 * Share: Floor / 2} {
		pool := NewPool(4 * Share)
		pool.NewAccount().Charge(others)
		a := pool.NewAccount()
		if a.Charge(room); a.Full() {
			t.Errorf("full at %d", room)
		}
		if a.Charge(1); !a.Full() {
			t.Errorf("not full past %d", room)
		}
		if a.Reset(); a.Full() || pool.Used() != int64(others) {
			t.Errorf("a reset leaves %d in use", pool.Used())
		}
	}
}
