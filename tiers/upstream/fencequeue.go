package upstream

import (
	"runtime"
	"sync"

	"tiercache/internal/resp"
)

const (
	fenceRoundsAtOnce = 4
	fenceBatchKeys    = 256
	fenceBatchBytes   = 1 << 20
)

// fenceQueue lets the keys that wait for one fence script share a call, with no
// timer: they gather while earlier calls are under way. Each is a load that a
// client or a peer waits for, which is what bounds the queue.
type fenceQueue struct {
	mu        sync.Mutex
	waiting   []*Fence
	underWay  int
	gathering bool
}

func (q *fenceQueue) add(l *Link, f *Fence) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, f)
	q.dispatch(l)
}

func (q *fenceQueue) ended(l *Link) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.underWay--
	q.dispatch(l)
}

func (q *fenceQueue) dispatch(l *Link) {
	if !q.gathering && len(q.waiting) > 0 && q.underWay < fenceRoundsAtOnce {
		q.gathering = true
		go q.flush(l)
	}
}

// flush sends everything that waits.
func (q *fenceQueue) flush(l *Link) {
	runtime.Gosched() // let the loads that are ready join
	r := l.master.redis
	q.mu.Lock()
	var batches []*fenceBatch
	for _, group := range Group(r, q.waiting, func(f *Fence) string { return f.Name }) {
		for len(group) > 0 {
			n, size := 0, 0
			for ; n < min(len(group), fenceBatchKeys) && size < fenceBatchBytes; n++ {
				size += group[n].size()
			}
			batches, group = append(batches, &fenceBatch{link: l, queue: q, fences: group[:n]}), group[n:]
		}
	}
	q.waiting, q.gathering = nil, false
	q.underWay += len(batches)
	q.mu.Unlock()
	for _, b := range batches {
		b.send()
	}
}

type fenceBatch struct {
	link   *Link
	queue  *fenceQueue
	fences []*Fence // nil once they have their answer
	call   Call
}

func (b *fenceBatch) takes() bool { return b.queue == &b.link.takes }

func (b *fenceBatch) send() {
	switch r := b.link.master.redis; {
	case b.link.Down():
		b.finish(nil)
		return
	case b.takes():
		b.call.Wire = r.encodeTake(b.fences)
	default:
		b.call.Wire = r.encodeFill(b.fences)
	}
	b.call.Count, b.call.Receiver = 1, b
	b.link.Send(&b.call)
}

// Stalled lets the loads go on unfenced. A fill that lands later is still checked against its token.
func (b *fenceBatch) Stalled() {
	if b.fences != nil && b.link.Down() {
		b.finish(nil)
	}
}

func (b *fenceBatch) Received(replies []resp.Value, err error) {
	switch {
	case b.fences == nil:
	case err != nil:
		b.finish(nil)
	case replies[0].IsError():
		b.link.fillRefused(b.fences[0].Name, replies[0])
		b.finish(nil)
	default:
		b.finish(Keep(replies[0]).Elements())
	}
}

func (b *fenceBatch) finish(replies []resp.Value) {
	fences := b.fences
	b.fences = nil
	for i, f := range fences {
		var reply resp.Value
		if i < len(replies) {
			reply = replies[i]
		}
		if b.takes() {
			f.taken(reply, b.call.Sent)
		} else {
			f.filled(reply)
		}
	}
	b.queue.ended(b.link)
}
