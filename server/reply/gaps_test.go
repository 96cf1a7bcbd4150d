package reply

import (
	"strings"
	"testing"

	"tiercache/internal/quota"
)

// waiter is a reply that waits for another client, until it is hurried.
type waiter struct {
	late
	r *rig
}

func (w *waiter) Waits() bool { return true }
func (w *waiter) SetAside()   {}
func (w *waiter) Hurry()      { w.ready = true; w.r.Ring() }

func (r *rig) waiting(text string) *waiter {
	w := &waiter{late{render: func() { r.Send([]byte(text)) }}, r}
	r.Add(w, 0)
	return w
}

func TestRepliesKeepTheirOrderAroundGaps(t *testing.T) {
	r := newRig()
	r.Send([]byte("a"))
	b := r.waiting("b")
	c := r.later("c")
	d := r.waiting("d")
	r.Send([]byte("e"))
	r.Suspend()
	if r.finish(c); !r.Admits() || r.Empty() || r.FreeBuffers() {
		t.Fatal("a gap must let commands run, and keep the client busy")
	}
	r.wantSent(t, "a")
	r.Send([]byte("f"))
	r.Suspend()
	if r.finish(&d.late); !r.BehindGaps() {
		t.Fatal("a command that waits for a gap would be tried again and again")
	}
	r.wantSent(t, "a")
	r.finish(&b.late)
	if r.wantSent(t, "abcdef"); !r.Empty() || !r.Admits() || r.pool.Used() != 0 {
		t.Fatalf("something is left: %d bytes are held", r.pool.Used())
	}
}

func TestOutputBehindAGapIsBounded(t *testing.T) {
	r := newRig()
	r.waiting("a")
	r.finish()
	large := strings.Repeat("x", quota.Share/4)
	for range 5 {
		if r.Send([]byte(large)); r.pool.Used() > quota.Share {
			t.Fatalf("%d bytes are held", r.pool.Used())
		}
	}
	r.wantSent(t, "a"+strings.Repeat(large, 5))
}
