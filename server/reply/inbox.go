package reply

import (
	"sync"
	"sync/atomic"

	"tiercache/internal/quota"
)

// MaxInbox lies between Redis's soft and hard limits for a subscriber that does not keep up.
const MaxInbox = 16 << 20

// inbox holds what is sent to a client unasked: messages and invalidations.
type inbox struct {
	waiting atomic.Bool
	mu      sync.Mutex
	pushes  [][]byte // in chunks, since one buffer would be copied as it grows
	size    int
	paid    int
	payer   *quota.Account
}

// Push never blocks. It reports false if too much waits for the client, or for all clients.
func (q *Queue) Push(message []byte) bool {
	if !q.inbox.add(message) {
		return false
	}
	q.Ring()
	return true
}

func (in *inbox) add(message []byte) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.size > MaxInbox {
		return false
	}
	if due := in.size + len(message) - in.paid; due > quota.Floor {
		if !in.payer.Insist(due) {
			return false
		}
		in.paid += due
	}
	if n := len(in.pushes); n == 0 || len(in.pushes[n-1]) >= Large {
		in.pushes = append(in.pushes, nil)
	}
	last := &in.pushes[len(in.pushes)-1]
	*last = append(*last, message...)
	in.size += len(message)
	in.waiting.Store(true)
	return true
}

func (in *inbox) take() (pushes [][]byte, paid int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	pushes, paid = in.pushes, in.paid
	in.pushes, in.size, in.paid = nil, 0, 0
	in.waiting.Store(false)
	return pushes, paid
}

// DeliverPushes puts them behind the replies under way, since an invalidation
// must not overtake the reply that holds the old value.
func (q *Queue) DeliverPushes() {
	if q.state.pushesWait = q.state.pushesWait && !q.Empty(); !q.inbox.waiting.Load() {
		return
	}
	q.state.pushesWait = !q.Empty()
	pushes, paid := q.inbox.take()
	for _, chunk := range pushes {
		if q.state.overtakable {
			q.out.ready = append(q.out.ready, chunk...)
		} else {
			q.send(chunk)
		}
	}
	q.inbox.payer.Release(paid)
}
