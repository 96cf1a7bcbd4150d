package reply

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tiercache/internal/quota"
)

// rig is a queue, and what its client has been sent.
type rig struct {
	Queue
	sent       strings.Builder
	pool       *quota.Pool
	interrupts int
}

func newRig() *rig {
	r := &rig{pool: quota.NewPool(1 << 30)}
	r.Init(&r.sent, r.pool.NewAccount(), r.pool.NewAccount(), func() { r.interrupts++ })
	r.Attend(false)
	return r
}

// late is a reply that the test makes ready.
type late struct {
	ready  bool
	render func()
}

func (l *late) Ready() bool { return l.ready }
func (l *late) Render()     { l.render() }

func (r *rig) later(text string) *late {
	l := &late{render: func() { r.Send([]byte(text)) }}
	r.Add(l, 1)
	return l
}

func (r *rig) finish(replies ...*late) {
	for _, l := range replies {
		l.ready = true
		r.Notify()
	}
	r.Collect()
	r.Flush()
}

func (r *rig) wantSent(t *testing.T, want string) {
	t.Helper()
	if got := r.sent.String(); got != want {
		t.Fatalf("the client has %d bytes, %.40q; want %d, %.40q", len(got), got, len(want), want)
	}
}

func TestRepliesLeaveInOrderWheneverTheyAreReady(t *testing.T) {
	for seed := range uint64(8) {
		r, random := newRig(), rand.New(rand.NewPCG(seed, 0))
		var want strings.Builder
		var waiting []*late
		for i := range 100 {
			text := fmt.Sprint(i, strings.Repeat(".", []int{1, 1, 1, Large - 3, Large, fullOutput}[random.IntN(6)]))
			switch want.WriteString(text); {
			case random.IntN(2) == 0:
				waiting = append(waiting, r.later(text))
			case len(r.Lend())+len(text) < Large:
				r.TakeBack(append(r.Lend(), text...))
			default:
				r.Send([]byte(text))
			}
			if at := random.IntN(2*len(waiting) + 1); at < len(waiting) {
				r.finish(waiting[at])
				waiting = append(waiting[:at], waiting[at+1:]...)
			}
		}
		r.finish(waiting...)
		if r.wantSent(t, want.String()); !r.FreeBuffers() || r.pool.Used() != 0 {
			t.Fatalf("seed %d leaves something behind", seed)
		}
	}
}

// fill adds text, and then small replies until the queue admits no more, finishes them, and returns how many it took.
func (r *rig) fill(text string) int {
	var replies []*late
	for r.Admits() {
		replies, text = append(replies, r.later(text)), "."
	}
	r.finish(replies...)
	r.sent.Reset()
	return len(replies)
}

func TestTheWindowGrowsToItsBoundAndShrinksForLargeReplies(t *testing.T) {
	r := newRig()
	var got []int
	for _, size := range []int{1, 1, 1, 1, 1, 1, 16 << 10, 1 << 20, windowBytes, 1, 1} {
		got = append(got, r.fill(strings.Repeat(".", size)))
	}
	if want := "[64 128 256 512 1024 1024 1024 255 3 2 4]"; fmt.Sprint(got) != want {
		t.Errorf("the windows were %v, want %s", got, want)
	}
}

func TestNothingRunsPastWhatMayWaitBehindASlowReply(t *testing.T) {
	for name, c := range map[string]struct {
		most int
		add  func(r *rig, bytes int)
	}{
		"output": {fullOutput, func(r *rig, bytes int) {
			for range bytes {
				r.Send([]byte("."))
			}
		}},
		"large replies": {quota.Share/2 - 1, func(r *rig, bytes int) { r.account.Charge(bytes) }},
	} {
		r := newRig()
		slow := r.later("")
		if c.add(r, c.most); !r.Admits() {
			t.Errorf("%s: stalled within the bound", name)
		}
		if c.add(r, 1); r.Admits() {
			t.Errorf("%s: not stalled past the bound", name)
		}
		if r.finish(slow); !r.Admits() {
			t.Errorf("%s: still stalled", name)
		}
	}
}

func TestAPollerNeverWaitsForTheClient(t *testing.T) {
	r, text := newRig(), strings.Repeat(".", Large)
	r.Attend(true)
	r.Send([]byte("abc"))
	r.Send([]byte(text))
	r.FlushNow(func([]byte) int { return 1 })
	if r.wantSent(t, ""); r.FreeBuffers() || r.pool.Used() != Large {
		t.Fatal("the rest is not kept and paid for")
	}
	r.Attend(false)
	r.finish()
	r.wantSent(t, "bc"+text)
}

type rest struct {
	text      string
	err       error
	discarded bool
}

func (r *rest) WriteTo(w io.Writer) (int64, error) {
	n, _ := io.WriteString(w, r.text)
	return int64(n), r.err
}

func (r *rest) Discard() { r.discarded = true }

func TestNothingFollowsAStreamThatBreaks(t *testing.T) {
	r := newRig()
	rests := []*rest{{text: "1"}, {text: "2", err: errors.New("lost")}, {text: "3"}}
	for _, one := range rests {
		r.Add(&late{true, func() { r.Send([]byte("<")); r.Stream(one) }}, 0)
		r.Send([]byte(">"))
	}
	r.finish()
	if r.wantSent(t, "<1><2"); !rests[2].discarded || r.Admits() {
		t.Error("the queue goes on")
	}
}

func TestPushesFollowTheRepliesUnderWayUnlessThoseBlock(t *testing.T) {
	for overtakable, want := range map[bool]string{false: "reply push ", true: "push reply "} {
		r := newRig()
		slow := r.later("reply ")
		r.Block(overtakable)
		r.Push([]byte("push "))
		r.DeliverPushes()
		r.finish(slow)
		r.wantSent(t, want)
	}
}

func TestPushesAreBoundedForTheClientAndForTheNode(t *testing.T) {
	r := newRig()
	if !r.Push(make([]byte, MaxInbox)) || !r.Push([]byte(".")) || r.Push([]byte(".")) {
		t.Error("the client's bound is not just past MaxInbox")
	}
	if r.DeliverPushes(); r.pool.Used() != 0 {
		t.Error("delivered pushes are still paid for")
	}
	if r.pool.NewAccount().Charge(1 << 30); !r.Push(make([]byte, quota.Floor)) || r.Push([]byte(".")) {
		t.Error("the bound on a full node is not the floor")
	}
}

func TestOnlyAListeningClientIsInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(), time.Now()
		first, second := r.later("1"), r.later("2")
		if !r.WaitBriefly() || r.WaitBriefly() || time.Since(began) != briefWait {
			t.Fatalf("it waited for %v", time.Since(began))
		}
		if r.finish(first); r.interrupts != 0 || len(r.Rung()) != 0 || !r.Listen() {
			t.Fatal("it was woken while a reply was outstanding")
		}
		second.ready = true
		if r.Notify(); r.interrupts != 1 || r.Listen() {
			t.Errorf("%d interruptions", r.interrupts)
		}
	})
}
