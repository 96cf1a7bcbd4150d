package loader

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	maxQueue = 100_000
	// burstWindow is how much of an unused max_qps may be spent at once.
	burstWindow = 20 * time.Millisecond
)

// A budget queues one database's loads and hands out its slots. It outlives a
// Database whose settings a reload replaced, and takes the limits from each
// loader's own Database, so that old and new loads are counted together.
type budget struct {
	mu       sync.Mutex
	members  int
	loaders  int // that use the database
	inUse    int // slots
	held     int // of them, for statements whose connection was lost
	queued   int
	backlogs []*backlog // those with queued requests, least recently served first
	starting bool       // a worker is about to take a trip

	limiter *rate.Limiter
	pacing  bool // a timer will dispatch once the limiter has a token
}

func newBudget(members int) *budget {
	return &budget{members: members, limiter: rate.NewLimiter(1, 1)}
}

// slots is this node's share of max_concurrency.
func (b *budget) slots(d *Database) int { return max(1, d.Conf.MaxConcurrency/b.members) }

// qps is this node's share of max_qps, or 0 for no limit.
func (b *budget) qps(d *Database) float64 { return float64(d.Conf.MaxQPS) / float64(b.members) }

func (b *budget) setMembers(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members = n
	b.dispatch()
}

func (b *budget) countLoaders(change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.loaders += change
}

// submit queues a request. If the queue is full it returns the one, r or another, that has no place.
func (b *budget) submit(r *request) (refused *request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queued >= maxQueue {
		if refused = b.leastClaim(r); refused == r {
			return r
		}
		b.dequeue(refused)
	}
	d := r.database()
	d.busy.add()
	r.timer = time.AfterFunc(r.patience(), r.timedOut)
	b.enqueue(r, false)
	b.dispatch()
	return refused
}

// leastClaim is the newest request that has less claim to the queue than r: a
// background one, or one of a loader that has more waiting. Otherwise it is r.
func (b *budget) leastClaim(r *request) *request {
	least, longest := r, r.backlog.queues[r.priority].len+1
	for _, bl := range b.backlogs {
		if r.priority == Waiting && bl.queues[Background].len > 0 {
			return bl.queues[Background].last
		}
		if q := &bl.queues[r.priority]; q.len > longest {
			least, longest = q.last, q.len
		}
	}
	return least
}

func (b *budget) enqueue(r *request, atFront bool) {
	if r.backlog.empty() {
		b.backlogs = append(b.backlogs, r.backlog)
	}
	r.backlog.queues[r.priority].push(r, atFront)
	b.queued++
}

func (b *budget) dequeue(r *request) {
	r.backlog.queues[r.priority].remove(r)
	b.queued--
	if r.backlog.empty() {
		b.removeBacklog(r.backlog)
	}
}

func (b *budget) removeBacklog(bl *backlog) {
	i := slices.Index(b.backlogs, bl)
	b.backlogs = slices.Delete(b.backlogs, i, i+1)
}

// abandon sees that r is not tried again.
func (b *budget) abandon(r *request) {
	if r.abandoned = true; r.queued {
		b.dequeue(r)
	}
}

// refuseQueued answers all of a database's queued requests with err.
func (b *budget) refuseQueued(d *Database, err error) {
	var refused []*request
	b.mu.Lock()
	for _, bl := range slices.Clone(b.backlogs) {
		for p := range bl.queues {
			for q := &bl.queues[p]; bl.loader.Database == d && q.len > 0; {
				refused = append(refused, q.first)
				b.dequeue(q.first)
			}
		}
	}
	b.mu.Unlock()
	for _, r := range refused {
		r.answer(Row{}, err)
	}
}

// next chooses the backlog to serve: clients before background work, then the
// loader with the fewest slots, then the one served longest ago.
func (b *budget) next() (*backlog, Priority) {
	for _, p := range [...]Priority{Waiting, Background} {
		var best *backlog
		for _, bl := range b.backlogs {
			if bl.queues[p].len > 0 && b.hasSlot(bl, p) && (best == nil || bl.inUse < best.inUse) {
				best = bl
			}
		}
		if best != nil {
			return best, p
		}
	}
	return nil, Waiting
}

// hasSlot keeps the last slot from background work, and from a loader that
// already has one: a slot cannot be taken back from a slow statement.
func (b *budget) hasSlot(bl *backlog, p Priority) bool {
	slots := b.slots(bl.loader.Database)
	spare := p == Background && slots > 1 || bl.inUse > 0 && b.loaders > 1 && slots > 2
	if spare {
		slots--
	}
	return b.inUse < slots
}

// allowance returns how many statements max_qps permits now. If none, it
// arranges a dispatch for when it will.
func (b *budget) allowance(d *Database, now time.Time) int {
	qps := b.qps(d)
	if qps == 0 {
		return maxBatch
	}
	if b.limiter.Limit() != rate.Limit(qps) {
		b.limiter.SetLimitAt(now, rate.Limit(qps))
		b.limiter.SetBurstAt(now, 1+int(qps*burstWindow.Seconds()))
	}
	tokens := b.limiter.TokensAt(now)
	if tokens < 1 && !b.pacing {
		b.pacing = true
		wait := time.Duration((1-tokens)/qps*float64(time.Second)) + time.Microsecond
		time.AfterFunc(min(wait, time.Second), func() { // the limit may rise meanwhile
			b.mu.Lock()
			defer b.mu.Unlock()
			b.pacing = false
			b.dispatch()
		})
	}
	return int(tokens)
}

// dispatch starts a worker if there is work and room. Workers start one at a
// time, each starting the next, so that a burst of keys is seen as one.
func (b *budget) dispatch() {
	if b.starting {
		return
	}
	if bl, _ := b.next(); bl != nil && b.allowance(bl.loader.Database, time.Now()) > 0 {
		b.starting = true
		go b.work()
	}
}

// work makes trips until there is no more work or no more room. The Database
// of a trip waits for it when closing.
func (b *budget) work() {
	runtime.Gosched() // callers that are ready to run get to queue their keys first
	b.mu.Lock()
	defer b.mu.Unlock()
	b.starting = false
	for t := b.take(); t != nil; t = b.take() {
		b.dispatch()
		b.mu.Unlock()
		t.run()
		b.mu.Lock()
		b.finish(t)
	}
}

// take gives a slot to the next requests, or returns nil.
func (b *budget) take() *trip {
	bl, p := b.next()
	if bl == nil {
		return nil
	}
	d, now := bl.loader.Database, time.Now()
	allowance := b.allowance(d, now)
	if allowance < 1 {
		return nil
	}
	q := &bl.queues[p]
	n := bl.batchSize(q.len, b.slots(d), allowance, now)
	t := &trip{loader: bl.loader, requests: make([]*request, 0, n)}
	for len(t.requests) < n && (len(t.requests) == 0 || !q.first.alone && !t.requests[0].alone) {
		r := q.first
		b.dequeue(r)
		r.started = true
		t.requests = append(t.requests, r)
	}
	t.full = q.len > 0
	if !bl.empty() {
		b.removeBacklog(bl)
		b.backlogs = append(b.backlogs, bl)
	}
	if b.qps(d) > 0 {
		b.limiter.ReserveN(now, t.statements())
	}
	b.inUse++
	bl.inUse++
	d.busy.add()
	return t
}

// finish queues again what the trip left undone, and frees its slot.
func (b *budget) finish(t *trip) {
	bl, d := &t.loader.backlog, t.loader.Database
	bl.adapt(t)
	for _, r := range slices.Backward(t.again) {
		if !r.abandoned {
			b.enqueue(r, true)
		}
	}
	release := func() {
		b.inUse--
		bl.inUse--
	}
	if t.orphaned {
		b.held++
		go func() {
			d.awaitOrphan(t.session)
			b.mu.Lock()
			defer b.mu.Unlock()
			b.held--
			release()
			b.dispatch()
		}()
	} else {
		release()
	}
	d.busy.done()
}
