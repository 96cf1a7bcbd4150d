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

// A lane is one loader's place in the budget, under the budget's lock.
type lane struct {
	loader *Loader
	queues [Background + 1]queue
	inUse  int // slots

	size     int           // the most keys in one round trip
	perKey   time.Duration // in the latest round trip
	lastTrip time.Time
}

func (l *lane) empty() bool { return l.queues[Waiting].len+l.queues[Background].len == 0 }

// batchSize returns how many of the queued keys the next round trip takes.
func (l *lane) batchSize(queued, slots, allowance int, now time.Time) int {
	switch {
	case l.loader.formatter.latest.Load() == nil: // no key has shown that the query works, nor its columns
		return 1
	case l.loader.batch != nil:
		return min(l.size, queued)
	case !l.loader.Database.pipelines():
		return 1
	}
	if now.Sub(l.lastTrip) > idleAfter && l.inUse == 0 {
		l.size = 1
	}
	// A pipeline's statements run one after another, and each counts against max_qps.
	timeout := l.loader.Database.Conf.Timeout
	n := min(l.size, queued, allowance, max(1, int(timeout/4/max(1, l.perKey))))
	if l.perKey > slowKey {
		n = min(n, (queued+slots-1)/slots)
	}
	return n
}

// adapt doubles the batch while it is full and quick, and halves it when it is slow.
func (l *lane) adapt(t *trip) {
	if t.took == 0 || t.requests[0].errand != nil {
		return
	}
	l.lastTrip = time.Now()
	l.perKey = t.took / time.Duration(max(1, len(t.requests)-len(t.again)))
	switch quarter := l.loader.Database.Conf.Timeout / 4; {
	case t.took >= 2*quarter:
		l.size = 1
	case t.took >= quarter:
		l.size = max(1, l.size/2)
	case t.full && len(t.requests) >= l.size && len(t.again) == 0:
		l.size = min(maxBatch, l.size*2)
	}
}
