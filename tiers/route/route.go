// Package route is one client's way to Redis: which connection each command
// takes, and which earlier ones it must wait for, so that a pipeline takes effect in order.
//
// Reads go on connections that carry nothing else, and may pass each other, as hits do.
// Everything else goes in line, on one connection to each master: a write joins the line
// once the earlier reads are answered, and while there is a line, reads join it too.
package route

import (
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Kind is what a command needs of its connection.
type Kind uint8

// The kinds.
const (
	Read      Kind = iota // it may be sent again
	Write                 // it gets one reply, soon, and leaves the connection as it was
	Exclusive             // it has a connection to itself, and nothing else is under way
	Blocking              // the same, and it may wait for ever
)

// Need describes a command.
type Need struct {
	upstream.Place
	DB    int
	Proto resp.Protocol
	Kind  Kind
	// Large says that it, or its reply, would hold up the other clients of a shared connection.
	Large bool
	// AfterLoads says that it may touch a loader key, and so waits for the reads of those too.
	AfterLoads bool
	// Own, if set, is the connection that it must take: the one that holds its client's WATCH.
	// An Exclusive command gives it back.
	Own Loan
	// Since is the earliest that a connection borrowed for it may have been made.
	Since local.Time
	// As, if set, is the user of Redis that must run it, so it has a connection that is logged in as that.
	As upstream.Login
}

// AsUser reports that As is set.
func (n *Need) AsUser() bool { return n.As.User != "" }

// Loan is a borrowed connection.
type Loan interface {
	upstream.Sender
	Return()
	Close()
}

// Connections is where a Router gets them.
type Connections interface {
	Shared(n *Need, writes bool) upstream.Sender
	// Borrow returns nil if there is no descriptor to spare.
	Borrow(n *Need) Loan
}

// Router serves one client, from one goroutine at a time.
type Router struct {
	Order
	conns Connections

	// The line: its length, and the connections that it is on.
	inLine     int
	generation uint64
	shared     []sharedLine
	private    privateLine

	exclusive []Loan
	// interleaves says that a write has had to wait for a read behind a write.
	interleaves bool
}

type sharedLine struct {
	master *upstream.Master
	via    upstream.Sender
}

type privateLine struct {
	master   *upstream.Master
	as       upstream.Login
	loan     Loan
	borrowed bool // by the router, which gives it back
	spoiled  bool
}

// New makes a Router, which must be closed.
func New(conns Connections) Router { return Router{conns: conns} }

// Ticket is a command's place, until it is given to Release.
type Ticket struct {
	Via  upstream.Sender
	kind Kind // Write for any command in line
}

// OutOfLine reports a read that follows none of its client's, and that every later write waits for.
func (t Ticket) OutOfLine() bool { return t.kind == Read }

// InLine reports that a forwarded read would follow earlier commands.
func (r *Router) InLine() bool { return r.inLine > 0 }

// ReadsInLine reports that a miss had better be forwarded too. As a flight it
// would keep the next write waiting, and this client is known to alternate the two.
func (r *Router) ReadsInLine() bool { return r.inLine > 0 && r.interleaves }

// MayPass reports whether the command can be sent now. If not, it can once the earlier ones are done.
func (r *Router) MayPass(n *Need) bool {
	switch {
	case len(r.exclusive) > 0, n.AfterLoads && r.loads > 0:
		return false
	case n.Kind >= Exclusive:
		return r.inLine+r.reads+r.loads == 0
	case n.Kind == Write && r.reads > 0:
		r.interleaves = r.interleaves || r.inLine > 0
		return false
	case r.inLine == 0:
		return true
	case n.Generation != r.generation: // it could go straight to a master that an earlier one is being redirected to
		return false
	case n.As != r.private.as:
		return false
	case r.private.loan == nil:
		return n.Own == nil && !n.Large
	case r.private.borrowed:
		return n.Own == nil && n.Master == r.private.master
	}
	return n.Own == r.private.loan
}

// Take gives a command that may pass its connection. It reports false if there is no descriptor for it.
func (r *Router) Take(n *Need) (Ticket, bool) {
	if n.Kind >= Exclusive {
		loan := r.loanFor(n)
		if loan != nil {
			r.exclusive = append(r.exclusive, loan)
		}
		return Ticket{loan, n.Kind}, loan != nil
	}
	if r.inLine == 0 {
		switch r.generation = n.Generation; {
		case n.Own != nil || n.Large || n.AsUser():
			if r.private = (privateLine{master: n.Master, as: n.As, loan: r.loanFor(n), borrowed: n.Own == nil}); r.private.loan == nil {
				r.private = privateLine{}
				return Ticket{}, false
			}
		case n.Kind == Read:
			r.reads++
			return Ticket{r.conns.Shared(n, false), Read}, true
		}
	}
	r.inLine++
	return Ticket{r.lineTo(n), Write}, true
}

func (r *Router) loanFor(n *Need) Loan {
	if n.Own != nil {
		return n.Own
	}
	return r.conns.Borrow(n)
}

// lineTo keeps to the connection that the line began on, since a newer one would overtake it.
func (r *Router) lineTo(n *Need) upstream.Sender {
	if r.private.loan != nil {
		return r.private.loan
	}
	at := slices.IndexFunc(r.shared, func(l sharedLine) bool { return l.master == n.Master })
	if at < 0 {
		at, r.shared = len(r.shared), append(r.shared, sharedLine{n.Master, r.conns.Shared(n, true)})
	}
	return r.shared[at].via
}

// Release follows a command's reply. With spoiled, a borrowed connection is not used again.
func (r *Router) Release(t Ticket, spoiled bool) {
	switch t.kind {
	case Read:
		r.reads--
	case Write:
		r.private.spoiled = r.private.spoiled || spoiled
		if r.inLine--; r.inLine == 0 {
			r.endLine()
		}
	default:
		at := slices.IndexFunc(r.exclusive, func(l Loan) bool { return l == t.Via })
		giveBack(r.exclusive[at], spoiled)
		r.exclusive = slices.Delete(r.exclusive, at, at+1)
	}
}

func (r *Router) endLine() {
	if r.private.borrowed && r.private.loan != nil {
		giveBack(r.private.loan, r.private.spoiled)
	}
	clear(r.shared)
	r.shared, r.private = r.shared[:0], privateLine{}
}

func giveBack(loan Loan, spoiled bool) {
	if spoiled {
		loan.Close()
	} else {
		loan.Return()
	}
}

// Close ends the borrowed connections at once, or Redis would hand a blocked one the next job.
func (r *Router) Close() {
	for _, loan := range r.exclusive {
		loan.Close()
	}
	r.private.spoiled = true
	r.endLine()
}
