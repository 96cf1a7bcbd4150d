package reply

import (
	"sync/atomic"
	"time"

	"tiercache/internal/change"
)

const (
	// briefWait is how long a client waits for replies before it goes back to reading as well.
	briefWait = 10 * time.Millisecond
	// briefHold takes its place while earlier replies are ready to be written.
	briefHold = 2 * time.Millisecond
)

// Bell wakes a client's goroutine when there is news for it.
type Bell struct {
	signal      chan struct{}
	interrupt   func()
	outstanding atomic.Int32 // Notify calls to come
	listening   atomic.Bool  // the next of them interrupts the wait for input

	// The client's own.
	mayListen bool // spares the hit path a look at listening
	slow      bool // a brief wait was not enough
	timer     *time.Timer
}

// Notify is called as each part of a pending reply is done.
func (b *Bell) Notify() {
	if b.outstanding.Add(-1) == 0 || b.listening.Load() {
		b.Ring()
	}
}

// Ring says that there is news of any other kind.
func (b *Bell) Ring() {
	change.Poke(b.signal)
	if b.listening.Load() && b.listening.Swap(false) {
		b.interrupt()
	}
}

// Rung has a value after each Ring.
func (b *Bell) Rung() <-chan struct{} { return b.signal }

func (b *Bell) stopListening() {
	if b.mayListen {
		b.mayListen = false
		b.listening.Store(false)
	}
}

// Listen asks to be woken by any news, and reports false if there is some already.
func (q *Queue) Listen() bool {
	q.mayListen = true
	q.listening.Store(true)
	return !q.HeadReady() && !q.inbox.waiting.Load()
}

// WaitBriefly reports whether there may be news. Most replies come within it,
// and a channel is much cheaper to wake than a read.
func (q *Queue) WaitBriefly() bool {
	if q.slow || len(q.pending) == 0 { // a gap may be waiting for input
		return false
	}
	limit := briefWait
	if len(q.out.ready) > 0 {
		limit = briefHold
	}
	if q.timer == nil {
		q.timer = time.NewTimer(limit)
	} else {
		q.timer.Reset(limit)
	}
	select {
	case <-q.signal:
		q.timer.Stop()
	case <-q.timer.C:
		q.slow = true
	}
	return true
}
