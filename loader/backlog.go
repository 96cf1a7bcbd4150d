package loader

import "time"

const (
	maxBatch = 256
	// idleAfter is the pause after which a pipeline starts small again, since
	// the next keys need not be as quick as the last.
	idleAfter = 100 * time.Millisecond
	// slowKey is the time per key above which another slot gains more than a shared round trip.
	slowKey = 5 * time.Millisecond
)

// A queue is a list from which a request that times out can remove itself.
type queue struct {
	first, last *request
	len         int
}

func (q *queue) push(r *request, atFront bool) {
	switch {
	case q.len == 0:
		q.first, q.last = r, r
	case atFront:
		r.next, q.first.prev, q.first = q.first, r, r
	default:
		r.prev, q.last.next, q.last = q.last, r, r
	}
	r.queued = true
	q.len++
}

func (q *queue) remove(r *request) {
	if r.prev == nil {
		q.first = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		q.last = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.prev, r.next, r.queued = nil, nil, false
	q.len--
}

// A backlog is one loader's place in the budget, under the budget's lock.
type backlog struct {
	loader *Loader
	queues [Background + 1]queue
	inUse  int // slots

	size     int           // the most keys in one round trip
	perKey   time.Duration // in the latest round trip
	lastTrip time.Time
}

func (bl *backlog) empty() bool { return bl.queues[Waiting].len+bl.queues[Background].len == 0 }

// batchSize returns how many of the queued keys the next round trip takes.
func (bl *backlog) batchSize(queued, slots, allowance int, now time.Time) int {
	switch {
	case bl.loader.formatter.latest.Load() == nil: // no key has shown that the query works, nor its columns
		return 1
	case bl.loader.batch != nil:
		return min(bl.size, queued)
	case !bl.loader.Database.pipelines():
		return 1
	}
	if now.Sub(bl.lastTrip) > idleAfter && bl.inUse == 0 {
		bl.size = 1
	}
	// A pipeline's statements run one after another, and each counts against max_qps.
	timeout := bl.loader.Database.Conf.Timeout
	n := min(bl.size, queued, allowance, max(1, int(timeout/4/max(1, bl.perKey))))
	if bl.perKey > slowKey {
		n = min(n, (queued+slots-1)/slots)
	}
	return n
}

// adapt doubles the batch while it is full and quick, and halves it when it is slow.
func (bl *backlog) adapt(t *trip) {
	if t.took == 0 || t.requests[0].errand != nil {
		return
	}
	bl.lastTrip = time.Now()
	bl.perKey = t.took / time.Duration(max(1, len(t.requests)-len(t.again)))
	switch quarter := bl.loader.Database.Conf.Timeout / 4; {
	case t.took >= 2*quarter:
		bl.size = 1
	case t.took >= quarter:
		bl.size = max(1, bl.size/2)
	case t.full && len(t.requests) >= bl.size && len(t.again) == 0:
		bl.size = min(maxBatch, bl.size*2)
	}
}
