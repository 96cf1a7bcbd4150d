package tiers

import (
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Notifier is told when a Read or a Command is done. Notify never blocks.
type Notifier interface{ Notify() }

// Unawaited is the Notifier of a read that is only for its copy.
type Unawaited struct{}

// Notify does nothing.
func (Unawaited) Notify() {}

// Client serves the reads of one connection, from one goroutine at a time.
type Client struct {
	local.Reader
	t      *Tiers
	caller *caller
	tally  tally
}

// NewClient must be paired with Close. host is the client's address without its port.
func (t *Tiers) NewClient(host string) *Client {
	c := &Client{Reader: t.L1.NewReader(), t: t, caller: t.callers.join(host)}
	t.counts.register(&c.tally)
	return c
}

// Close keeps the client's counts.
func (c *Client) Close() {
	c.End()
	c.t.counts.retire(&c.tally)
	c.t.callers.leave(c.caller)
}

// Begin comes before the reads of the requests that have arrived so far.
func (c *Client) Begin() {
	c.t.awaitStep()
	c.Reader.Begin()
}

// TryBegin is Begin, unless that would have to wait.
func (c *Client) TryBegin() bool {
	inStep := c.t.inStep()
	if inStep {
		c.Reader.Begin()
	}
	return inStep
}

// End publishes the counts of the answers so far.
func (c *Client) End() { c.tally.flush() }

// Get is the quick way to a GET's answer: the encoded value, which is nil for no such key.
func (c *Client) Get(db int, name []byte, hash uint64) (value []byte, ok bool) {
	e, fresh := c.Hit(db, name, hash)
	if e == nil || e.Kind > local.String {
		return nil, false
	}
	c.tally.count(e.Loader, originOf(e, fresh))
	return e.Body(), true
}

// Quick sets the answer if a copy gives it at once. The caller counts it if it uses it.
func (c *Client) Quick(answer *Answer, db int, name []byte, hash uint64, want upstream.Want) bool {
	e, fresh := c.Hit(db, name, hash)
	if e == nil || !satisfies(e, want) {
		return false
	}
	*answer = answerOf(e, fresh)
	return true
}

// Count records an answer that went to the client.
func (c *Client) Count(a *Answer) { c.tally.count(a.loader, a.Origin) }

// Read is one key's read.
type Read struct {
	// Answer is set once Done reports true.
	Answer
	client   *Client
	done     Notifier
	asked    local.Time
	next     *Read // the flight's next waiter
	finished atomic.Bool
}

// Done reports whether the Answer is set.
func (r *Read) Done() bool { return r.finished.Load() }

func (r *Read) finish(answer Answer) {
	done := r.done
	r.Answer = answer
	r.finished.Store(true)
	done.Notify()
}

// Read starts r, which takes the whole read path. With WantTTL it loads nothing.
// A read that joined another may yet go to Redis itself, so later writes must wait for it.
func (c *Client) Read(key local.Key, want upstream.Want, r *Read, done Notifier) (joined bool) {
	r.client, r.done = c, done
	c.Missed(key)
	c.t.track(key)
	return c.t.read(key, want, r)
}

// caller is the connections from one address, which share limits.client_load_rate.
type caller struct {
	host        string
	connections int
	loads       atomic.Pointer[rate.Limiter]
}

// maxIdleCallers bounds the addresses that are remembered with no connection,
// which keeps a client from renewing its allowance by reconnecting.
const maxIdleCallers = 10_000

type callers struct {
	mu     sync.Mutex
	byHost map[string]*caller
	idle   int
}

func (cs *callers) join(host string) *caller {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byHost[host]
	switch {
	case c == nil:
		if cs.byHost == nil {
			cs.byHost = make(map[string]*caller)
		}
		c = &caller{host: host}
		cs.byHost[host] = c
	case c.connections == 0:
		cs.idle--
	}
	c.connections++
	return c
}

func (cs *callers) leave(c *caller) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.connections--; c.connections > 0 {
		return
	}
	if cs.idle++; cs.idle > maxIdleCallers {
		for host, other := range cs.byHost {
			if other.connections == 0 {
				delete(cs.byHost, host)
			}
		}
		cs.idle = 0
	}
}

func (c *caller) mayLoad(perSecond int) bool {
	loads := c.loads.Load()
	if loads == nil || loads.Burst() != perSecond {
		c.loads.CompareAndSwap(loads, rate.NewLimiter(rate.Limit(perSecond), perSecond))
		loads = c.loads.Load()
	}
	return loads.Allow()
}
