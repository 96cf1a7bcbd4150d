package loader

import (
	"context"
	"errors"
	"time"
)

// maxRetries bounds the tries that a key gets beyond its first, after an
// interruption, a migration or a lost connection.
const maxRetries = 2

// A trip is one use of a slot: one round trip for some of a loader's requests.
// They are chosen before anything is sent and none joins later, so a load
// never sees a snapshot that is older than its call.
type trip struct {
	loader   *Loader
	requests []*request
	full     bool // it left others waiting

	again    []*request    // to be queued again
	took     time.Duration // without connecting
	orphaned bool          // the connection was lost while a statement may have been running
	session  string        // of that connection
}

func (t *trip) batched() bool { return t.loader.batch != nil && len(t.requests) > 1 }

// statements is what the trip costs against max_qps.
func (t *trip) statements() int {
	if t.batched() {
		return 1
	}
	return len(t.requests)
}

// run answers each request or adds it to again.
func (t *trip) run() {
	d := t.loader.Database
	report, err := d.breaker.Allow()
	if err != nil {
		t.failAll(errBreakerOpen)
		return
	}
	c, err := d.pool.get()
	if err != nil {
		d.observe(err)
		report(err)
		t.failAll(err)
		return
	}

	run, calls, deliver := t.plan()
	// The server's own timeout should come first: it keeps the connection and frees the slot.
	ctx, cancel := context.WithTimeout(context.Background(), d.Conf.Timeout+d.Conf.Timeout/2)
	start, answersBefore := time.Now(), d.answers.Load()
	lost := run(ctx, c.conn, calls)
	t.took = max(1, time.Since(start))
	cancel()

	d.pool.put(c, lost)
	t.orphaned = lost != nil && !errors.Is(lost, errEnded)
	t.session = sessionOf(c.conn)
	switch outage := t.account(calls, lost); {
	case errors.Is(outage, errUnreachable) && c.reused: // the next try, on a new connection, will tell
		report(errInconclusive)
	case errors.Is(outage, errTimeout) && d.answers.Load() != answersBefore: // this query is slow, not the database
		d.observe(outage)
		report(errInconclusive)
	default:
		d.observe(outage)
		report(outage)
	}
	deliver()
}

// A runner does a trip's work on its connection, with the contract of [conn.run].
type runner func(ctx context.Context, c conn, calls []call) (lost error)

func running(s *statement) runner {
	return func(ctx context.Context, c conn, calls []call) error { return c.run(ctx, s, calls) }
}

// plan returns what to run, and the function that then hands out the results.
func (t *trip) plan() (runner, []call, func()) {
	if r := t.requests[0]; r.errand != nil {
		calls := []call{{err: errNotRun}}
		run := func(ctx context.Context, c conn, calls []call) error { return r.errand(ctx, c, &calls[0]) }
		return run, calls, func() { t.answerOrRetry(r, Row{}, calls[0].err) }
	}
	if t.batched() {
		return t.planBatch()
	}
	calls := make([]call, len(t.requests))
	builders := make([]rowBuilder, len(t.requests))
	for i, r := range t.requests {
		builders[i].formatter = &t.loader.formatter
		calls[i] = call{args: r.args, out: &builders[i], err: errNotRun}
	}
	return running(t.loader.query), calls, func() {
		for i, r := range t.requests {
			t.answerOrRetry(r, builders[i].finish(), calls[i].err)
		}
	}
}

// account counts the statements, and charges a lost connection to the calls
// that it left pending. It returns the error that the breaker should see.
func (t *trip) account(calls []call, lost error) (outage error) {
	if isOutage(lost) {
		outage = lost
	}
	sent := 0
	for i := range calls {
		k := &calls[i]
		if k.sent {
			sent++
		}
		if k.pending() && isOutage(lost) {
			k.err = lost
		}
		if isOutage(k.err) {
			outage = k.err
		}
	}
	t.loader.counters.ran(sent, t.took)
	t.loader.Database.statements.Add(uint64(sent))
	return outage
}

// answerOrRetry answers r, unless err calls for another try.
func (t *trip) answerOrRetry(r *request, row Row, err error) {
	switch {
	case errors.Is(err, errUnholdable) && r.useStandIns():
		t.again = append(t.again, r)
	case errors.Is(err, errUnholdable), err == nil && r.standIn && row.Found:
		r.answer(Row{}, errIncomparable)
	case err == nil:
		r.answer(row, nil)
	case errors.Is(err, errNotRun): // it was behind another key's error
		t.again = append(t.again, r)
	case errors.Is(err, errRunAlone) && r.retries < maxRetries:
		r.retries++
		r.alone = true
		t.again = append(t.again, r)
	case errors.Is(err, errUnreachable) && r.retries < maxRetries:
		// The connection may have died long ago, in the pool. A new one gets one try.
		r.retries = maxRetries
		t.again = append(t.again, r)
	default:
		r.answer(Row{}, err)
	}
}

func (t *trip) failAll(err error) {
	for _, r := range t.requests {
		r.answer(Row{}, err)
	}
}
