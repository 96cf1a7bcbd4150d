package loader

import (
	"context"
	"sync/atomic"
	"time"
)

// A request is one caller's wait for a slot and then for its answer. It has no
// goroutine: whoever ends the wait hands the answer on.
type request struct {
	backlog   *backlog
	priority  Priority
	spare     bool // see Spare
	uncounted bool // see Consult
	args      []arg
	firstArg  [1]arg
	// errand, unless nil, runs in place of the loader's query, with the contract of [conn.run].
	errand func(ctx context.Context, c conn, k *call) (lost error)
	to     Receiver

	// These belong to the budget's lock, or to the trip that has the request.
	prev, next *request
	queued     bool
	started    bool
	alone      bool // it shares no round trip
	standIn    bool // args has one; see useStandIns
	retries    int

	// These belong to the budget's lock alone.
	abandoned bool
	late      bool // the first timeout has passed

	timer    *time.Timer // set as the budget takes the request
	answered atomic.Bool
}

func (r *request) database() *Database { return r.backlog.loader.Database }

// answer does nothing after its first call. The budget must not be locked, since the Receiver may start another load.
func (r *request) answer(row Row, err error) {
	if r.answered.Swap(true) {
		return
	}
	if r.errand == nil && (err != nil || !r.uncounted) {
		row, err = r.backlog.loader.record(row, err)
	}
	r.to.Loaded(row, err)
	if r.timer != nil {
		r.timer.Stop()
		r.database().busy.done()
	}
}

// sparePatience lets a spare load wait for a slot that is about to be free.
const sparePatience = 50 * time.Millisecond

// patience is how long r may wait for a slot.
func (r *request) patience() time.Duration {
	if r.spare {
		return min(sparePatience, r.database().Conf.Timeout)
	}
	return r.database().Conf.Timeout
}

// timedOut allows one timeout for a slot, and one more for the statement.
func (r *request) timedOut() {
	b := r.database().budget
	b.mu.Lock()
	err := errTimeout
	switch {
	case !r.started && r.spare:
		err = errNoSpare
	case !r.started:
		err = errQueueTimeout
	case !r.late:
		r.late = true
		r.timer.Reset(2*r.database().Conf.Timeout - r.patience())
		b.mu.Unlock()
		return
	}
	b.abandon(r)
	b.mu.Unlock()
	r.answer(Row{}, err)
}

// cancel ends the wait with err, unless it is over.
func (r *request) cancel(err error) {
	b := r.database().budget
	b.mu.Lock()
	b.abandon(r)
	b.mu.Unlock()
	r.answer(Row{}, err)
}

// An outcome is a Receiver that can be waited for.
type outcome struct {
	done chan struct{}
	row  Row
	err  error
}

func newOutcome() *outcome { return &outcome{done: make(chan struct{})} }

func (o *outcome) Loaded(row Row, err error) {
	o.row, o.err = row, err
	close(o.done)
}

func (o *outcome) wait() (Row, error) {
	<-o.done
	return o.row, o.err
}
