package tiers

import (
	"sync/atomic"

	"tiercache/internal/quota"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/value"
)

// Notifier is told when a Read or a Command is done. Notify never blocks.
type Notifier interface{ Notify() }

// Unawaited is the Notifier of a read that is only for its copy.
type Unawaited struct{}

// Notify does nothing.
func (Unawaited) Notify() {}

// Client serves one connection, from one goroutine at a time.
type Client struct {
	local.Reader
	route.Router
	// OnNil is told of each plain key whose value is read as nil. It never blocks, and key may alias a copy.
	OnNil func(key local.Key)

	t         *Tiers
	account   *quota.Account
	caller    *caller
	tally     tally
	nils      nilBudget
	begun     bool
	replyHits uint32
	conns     connections
	// sets[setsDone:] are its unanswered SETs since its last script.
	sets     []*Command
	setsDone int
}

// Permit runs borrow, which takes a connection to Redis, and reports true, if there is a descriptor for that.
type Permit func(borrow func()) bool

// NewClient must be paired with Close. host is the client's address without its port, and account pays for what is under way.
func (t *Tiers) NewClient(host string, account *quota.Account, permit Permit) *Client {
	c := &Client{Reader: t.L1.NewReader(), Router: route.New(connections{permit}), conns: connections{permit}, t: t, account: account, caller: t.callers.join(host)}
	c.OnNil = func(local.Key) {}
	t.counts.register(&c.tally)
	return c
}

// Close keeps the client's counts.
func (c *Client) Close() {
	c.End()
	c.Router.Close()
	c.t.counts.retire(&c.tally)
	c.t.callers.leave(c.caller)
}

// Begin comes before a read. The reads until End are all as of the first.
func (c *Client) Begin() {
	if !c.begun {
		c.t.awaitStep()
		c.Reader.Begin()
		c.begun = true
	}
}

// TryBegin is Begin, unless that would have to wait.
func (c *Client) TryBegin() bool {
	if c.begun = c.t.inStep(); c.begun {
		c.Reader.Begin()
	}
	return c.begun
}

// End comes before anything that may wait, or change what a read finds. It
// starts the loads that the reads so far have asked for, and publishes their counts.
func (c *Client) End() {
	c.begun = false
	c.t.startLoads()
	c.tally.flush()
}

// Get is the quick way to a GET's answer: the encoded value, which is nil for no such key.
func (c *Client) Get(db int, name []byte, hash uint64) (body []byte, ok bool) {
	e, fresh := c.Hit(db, name, hash)
	if e == nil || e.Kind > value.String {
		return nil, false
	}
	c.tally.count(e.Loader, originOf(e, fresh))
	outcome := local.Found
	if e.Kind == value.Absent {
		if outcome = local.Missing; e.Loader == 0 && c.nils.take(c.Now()) {
			c.OnNil(e.Key())
		}
	}
	if weight := c.Draw(); weight > 0 {
		c.Sample(local.Sample{Key: e.Key(), Weight: weight, Outcome: outcome}, len(e.Body()))
	}
	return e.Body(), true
}

// Quick sets the answer if a copy gives it at once. The caller counts it if it uses it.
func (c *Client) Quick(answer *Answer, db int, name []byte, hash uint64, want value.Want) bool {
	e, fresh := c.Hit(db, name, hash)
	if e == nil || !satisfies(e, want) {
		return false
	}
	*answer = answerOf(e, fresh)
	answer.Want = want
	return true
}

// Read is one key's read. With WantTTL it loads nothing.
type Read struct {
	Key  local.Key
	Want value.Want
	// Question, if set, is the command whose reply a peer may have kept.
	Question value.Question
	// Account, if set, pays for a large value, which is Withheld if it cannot.
	Account *quota.Account
	// Whole says that no value is Withheld.
	Whole bool
	// NeedsFill says that a row is wanted in Redis, so it is not given before its fill.
	NeedsFill bool
	// Leasing counts only for a computed key.
	Leasing Leasing
	// Answer is set once Done reports true.
	Answer

	caller   *caller
	done     Notifier
	asked    local.Time
	next     *Read // the flight's next waiter
	finished atomic.Bool
	waits    atomic.Bool
	// sought is whether the peers have been asked for a copy that can stand in for Redis.
	sought bool
	leasing
}

// Done reports whether the Answer is set.
func (r *Read) Done() bool { return r.finished.Load() }

// finish has the account pay for the answer, unless it has as that came from Redis.
func (r *Read) finish(answer Answer, paid bool) {
	switch {
	case paid || r.Whole || Affords(r.Account, &answer):
	case answer.Origin == FromSQL && !answer.InRedis: // to read it again would be another query
		r.Account.Charge(len(answer.Body))
	default:
		answer = Answer{Withheld: NoRoom}
	}
	if r.pattern != nil {
		r.countLease(&answer)
	}
	done := r.done
	r.Answer = answer
	r.Answer.Key, r.Answer.Want = r.Key, r.Want
	r.finished.Store(true)
	done.Notify()
}

// Affords has the account pay for an answer that is to wait for its turn, and reports whether it can.
func Affords(account *quota.Account, a *Answer) bool {
	return len(a.Body) <= quota.Free || account.Admit(len(a.Body))
}

// Read starts r, which takes the whole read path.
func (c *Client) Read(r *Read, done Notifier) {
	r.caller, r.done = c.caller, done
	if r.Leasing != NoLease {
		r.beginLeasing(c.t.bindingOf(r.Key))
	}
	if r.Want == value.WantTTL {
		c.t.awaitFills(r.Key)
	}
	c.t.track(r.Key)
	c.t.read(r)
}

// ReadAll is Read for a goroutine that may wait.
func (c *Client) ReadAll(reads []*Read) {
	var all WaitGroup
	all.Add(len(reads))
	c.Begin()
	for _, r := range reads {
		c.Read(r, &all)
	}
	c.End()
	all.Wait()
}
