package upstream

import (
	"runtime"
	"sync"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const (
	fenceRoundsAtOnce = 4
	fenceBatchKeys    = 256
	fenceBatchBytes   = 1 << 20
)

// fenceQueue lets the keys that wait for one fence script share a call, with no
// timer: they gather while earlier calls are under way. Each job has a load
// blocked on it, which is what bounds the queue.
type fenceQueue struct {
	mu        sync.Mutex
	waiting   []*fenceJob
	underWay  int
	gathering bool
}

type fenceJob struct {
	name  string
	args  []byte // encoded
	count int

	done  sync.WaitGroup
	sent  local.Time
	reply resp.Value // nil if the script did not run
}

func (q *fenceQueue) run(l *Link, job *fenceJob) resp.Value {
	job.done.Add(1)
	q.mu.Lock()
	q.waiting = append(q.waiting, job)
	leads := !q.gathering && q.underWay < fenceRoundsAtOnce
	q.gathering = q.gathering || leads
	q.mu.Unlock()
	if leads {
		runtime.Gosched() // let the loads that woke with this one join it
		q.flush(l, 0)
	}
	job.done.Wait()
	return job.reply
}

// flush sends everything that waits, after the given number of calls have ended.
func (q *fenceQueue) flush(l *Link, ended int) {
	q.mu.Lock()
	q.underWay -= ended
	if ended > 0 && q.gathering {
		q.mu.Unlock()
		return
	}
	jobs := q.waiting
	q.waiting, q.gathering = nil, false
	var batches []*fenceBatch
	for _, group := range Group(l.master.redis, jobs, func(job *fenceJob) string { return job.name }) {
		for len(group) > 0 {
			n, size := 0, 0
			for ; n < min(len(group), fenceBatchKeys) && size < fenceBatchBytes; n++ {
				size += len(group[n].args)
			}
			batches, group = append(batches, &fenceBatch{link: l, queue: q, jobs: group[:n]}), group[n:]
		}
	}
	q.underWay += len(batches)
	q.mu.Unlock()
	for _, b := range batches {
		if l.Down() {
			b.finish(nil)
			continue
		}
		b.call = Call{Wire: l.encodeFenceScript(q, b.jobs), Count: 1, Receiver: b}
		l.Send(&b.call)
	}
}

type fenceBatch struct {
	link  *Link
	queue *fenceQueue
	jobs  []*fenceJob // nil once they have their answer
	call  Call
}

// Stalled lets the loads go on unfenced. A fill that lands later is still checked against its token.
func (b *fenceBatch) Stalled() { b.finish(nil) }

func (b *fenceBatch) Received(replies []resp.Value, err error) {
	switch {
	case b.jobs == nil:
	case err != nil:
		b.finish(nil)
	case replies[0].IsError():
		b.link.fillRefused(b.jobs[0].name, replies[0])
		b.finish(nil)
	default:
		b.finish(Keep(replies[0]).Elements())
	}
}

func (b *fenceBatch) finish(replies []resp.Value) {
	for i, job := range b.jobs {
		if i < len(replies) {
			job.reply, job.sent = replies[i], b.call.Sent
		}
		job.done.Done()
	}
	b.jobs = nil
	b.queue.flush(b.link, 1)
}
