package loader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"tiercache/conf"
	"tiercache/loader/connect"
)

const (
	// breakerFailures is how many round trips in a row must fail to open the breaker.
	breakerFailures = 5
	// breakerPause is how long it stays open before the database is tried again.
	breakerPause = time.Second
	// idlePause is the least time between two tries of a database that nothing loads from.
	idlePause = 3 * time.Second
)

// errInconclusive is a failure that says nothing of the database's health.
var errInconclusive = errors.New("inconclusive")

// Database is one SQL database: its connections, its budget and its breaker.
type Database struct {
	Name string
	// Conf keeps the credentials that it began with. The present ones are in logins.
	Conf *conf.Database

	logins  logins
	login   loginState
	log     *slog.Logger
	pool    pool
	budget  *budget
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	scan    chan struct{} // holds a token during a key scan
	killing chan struct{} // holds a token while an orphan is being killed

	ctx  context.Context // ends scans and probes when the database is closed
	stop context.CancelFunc
	busy activity

	monitored sync.Once

	open        atomic.Bool // the breaker is not closed
	unreachable atomic.Bool
	wondered    atomic.Bool // see Wonder
	lastCause   atomic.Pointer[string]
	answers     atomic.Uint64 // round trips that showed the database working
	statements  atomic.Uint64
	refusals    atomic.Uint64
}

func newDatabase(c *conf.Database, l logins, b *budget, log *slog.Logger) *Database {
	var dial dialer
	switch c.Engine {
	case conf.Postgres:
		dial = postgresDialer(l.loads)
	case conf.MySQL:
		dial = mysqlDialer(l.loads)
	default:
		dial = sqliteDialer(string(c.URL))
	}
	d := &Database{
		Name: c.Name, Conf: c, logins: l, log: log.With("database", c.Name), budget: b,
		scan: make(chan struct{}, 1), killing: make(chan struct{}, 1),
	}
	d.pool = pool{dial: d.login.watching(dial, d.log), timeout: c.Timeout}
	if l.loads != nil {
		d.pool.maxAge = l.loads.Session().MaxAge
	}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:       breakerPause,
		ReadyToTrip:   func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= breakerFailures },
		IsExcluded:    func(err error) bool { return errors.Is(err, errInconclusive) },
		OnStateChange: d.breakerChanged,
	})
	return d
}

// pipelines reports whether one round trip can carry several statements.
func (d *Database) pipelines() bool { return d.Conf.Engine == conf.Postgres }

// observe records how a round trip went: nil, a timeout or no connection.
func (d *Database) observe(outage error) {
	if outage == nil {
		d.answers.Add(1)
		if d.unreachable.CompareAndSwap(true, false) {
			d.log.Info("database is reachable again")
		}
		return
	}
	d.lastCause.Store(new(Cause(outage)))
	_, isFault := errors.AsType[*connect.Fault](outage) // which loginState follows
	if errors.Is(outage, errUnreachable) && !isFault && d.unreachable.CompareAndSwap(false, true) {
		d.log.Warn("database cannot be reached", "error", outage)
	}
}

// reachable reports whether the database answers, and gives new connections.
func (d *Database) reachable() bool { return !d.unreachable.Load() && d.login.fault.Load() == nil }

// breakerChanged runs under the breaker's lock.
func (d *Database) breakerChanged(_ string, from, to gobreaker.State) {
	d.open.Store(to != gobreaker.StateClosed)
	switch {
	case from == gobreaker.StateClosed:
		d.log.Warn("circuit breaker opened; refusing loads", "cause", *d.lastCause.Load())
		d.busy.add()
		go d.probe()
	case to == gobreaker.StateClosed:
		d.log.Info("circuit breaker closed")
	}
}

// probe tries the database until the breaker closes, so that no client has to
// wait for the trial, and the first load after an outage succeeds.
func (d *Database) probe() {
	defer d.busy.done()
	d.budget.refuseQueued(d, errBreakerOpen)
	tick := time.NewTicker(breakerPause / 10)
	defer tick.Stop()
	for d.open.Load() {
		select {
		case <-d.ctx.Done():
			return
		case <-tick.C:
		}
		if report, err := d.breaker.Allow(); err == nil {
			err = d.ping(d.ctx)
			if d.ctx.Err() == nil {
				d.observe(err)
			}
			report(err)
		}
	}
}

// Wonder has an idle database tried soon, so that Stats is true of it. Unless somebody asks, it is left to sleep.
func (d *Database) Wonder() { d.wondered.Store(true) }

// monitor tries the database at once, for as long as it cannot be reached, and
// after Wonder, so that logs and Stats say how it is while no client asks.
func (d *Database) monitor() {
	defer d.busy.done()
	var answers uint64
	var heard time.Time
	for first := true; ; first = false {
		if now := d.answers.Load(); now != answers || d.Stats().SlotsInUse > 0 { // the loads will tell
			answers, heard = now, time.Now()
		}
		idle := time.Since(heard) >= idlePause && d.wondered.Swap(false)
		if first || !d.open.Load() && (!d.reachable() || idle && !d.answersOnIdleConn()) {
			if err := d.ping(d.ctx); d.ctx.Err() == nil {
				d.observe(err)
			}
		}
		select {
		case <-d.ctx.Done():
			return
		case <-time.After(breakerPause):
		}
	}
}

// answersOnIdleConn spares a new connection, which beside a full pool would be one more than the budget.
func (d *Database) answersOnIdleConn() bool {
	c, pooled := d.pool.pop()
	if !pooled {
		return false
	}
	err := d.pingOn(d.ctx, c)
	if d.pool.put(c, err); err == nil {
		d.observe(nil)
	}
	return err == nil
}

// ping makes a connection and a round trip: a pooler accepts connections without its database.
func (d *Database) ping(ctx context.Context) error {
	c, err := d.pool.connect(ctx, d.Conf.Timeout)
	if err != nil {
		return err
	}
	defer c.close()
	return d.pingOn(ctx, c)
}

func (d *Database) pingOn(ctx context.Context, c conn) error {
	ctx, cancel := context.WithTimeout(ctx, d.Conf.Timeout)
	defer cancel()
	if err := c.ping(ctx); err != nil {
		return because(errUnreachable, err)
	}
	return nil
}

// submit queues r, or refuses it.
func (d *Database) submit(r *request) {
	if d.open.Load() {
		r.answer(Row{}, errBreakerOpen)
	} else if refused := d.budget.submit(r); refused != nil {
		refused.answer(Row{}, errQueueFull)
	}
}

// close ends scans, waits for loads and closes the connections. A caller that
// still holds an old Set can load afterwards, on a connection that is not kept.
func (d *Database) close() {
	d.stop()
	d.busy.wait()
	d.pool.close()
}

// activity is a WaitGroup that may be added to during a wait.
type activity struct {
	mu      sync.Mutex
	n       int
	waiters []chan struct{}
}

func (a *activity) add() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.n++
}

func (a *activity) done() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.n--; a.n == 0 {
		for _, idle := range a.waiters {
			close(idle)
		}
		a.waiters = nil
	}
}

func (a *activity) wait() {
	idle := make(chan struct{})
	a.mu.Lock()
	a.n++
	a.waiters = append(a.waiters, idle)
	a.mu.Unlock()
	a.done()
	<-idle
}
