package upstream

import (
	"slices"
	"sync"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Which reads go to the replica, and what becomes of them if either server fails.

// HasReplica reports that upstream.replica is set.
func (r *Redis) HasReplica() bool { return r.replica != nil }

// ReplicaServes reports that a read of the keys would go to the replica.
func (l *Link) ReplicaServes(keys []Bucket) bool {
	rp := l.master.redis.replica
	return rp != nil && rp.serves(rp.standing.Load(), l, keys)
}

func (rp *replica) serves(s *standing, l *Link, keys []Bucket) bool {
	// A node that cannot be told of a script is waited for this long, as for its copies.
	oldest, wanted := rp.redis.cfg.Timeout, s.inUse
	if l.Down() {
		oldest, wanted = time.Duration(rp.longestAlone.Load()), true
	}
	return wanted && s.sound && local.Now().Sub(s.caughtUp) < oldest && !rp.marked(s, keys) && !rp.server.Link(l.db).Down()
}

func (rp *replica) marked(s *standing, keys []Bucket) bool {
	return rp.markers.everything.since(s.caughtUp) || slices.ContainsFunc(keys, func(b Bucket) bool { return rp.markers.keys[b].since(s.caughtUp) })
}

// Nearby is the link for one call that only reads the keys, and goes to the replica if it can.
// A guard must be held by the time of Send, or an invalidation could come between the markers and the read.
func (l *Link) Nearby(keys []Bucket) Sender {
	return &nearbyRead{link: l, keys: keys, way: func(at *Link) Sender { return at }}
}

// NearbyShared is Nearby for a forwarded command.
func (l *Link) NearbyShared(keys []Bucket, proto resp.Protocol) Sender {
	return &nearbyRead{link: l, keys: keys, way: func(at *Link) Sender { return at.Shared(proto, false) }}
}

// nearbyRead tries each server at most once, and gives its caller the first answer.
type nearbyRead struct {
	link *Link
	keys []Bucket
	way  func(at *Link) Sender

	// mu also keeps the caller's Stalled and Received apart, though two readers may run them.
	mu                  sync.Mutex
	call                *Call // nil once it is answered
	atMaster, atReplica attempt
}

type attempt struct {
	Call
	read        *nearbyRead
	standing    *standing // nil at the master
	sent, ended bool
}

func (n *nearbyRead) Send(call *Call) {
	rp := n.link.master.redis.replica
	n.call, call.Sent = call, local.Now()
	if next := n.tryReplica(); next != nil {
		next.send()
		return
	}
	// The replica's report of the write will remove the copy that this makes. If the master
	// dies by then, only its position can end the marker. See TestKeyThatWasReadOnceOutlivesTheMaster.
	if asked := local.Time(rp.asked.Load()); n.link.ReportsLate() && len(n.keys) == 1 && rp.markers.keys[n.keys[0]].since(asked) {
		rp.askMaster(urgentPause)
	}
	n.tryMaster().send()
}

func (n *nearbyRead) tryReplica() *attempt {
	rp := n.link.master.redis.replica
	if s := rp.standing.Load(); !n.atReplica.sent && rp.serves(s, n.link, n.keys) {
		return n.prepare(&n.atReplica, s)
	}
	return nil
}

func (n *nearbyRead) tryMaster() *attempt {
	if n.atMaster.sent {
		return nil
	}
	return n.prepare(&n.atMaster, nil)
}

func (n *nearbyRead) prepare(a *attempt, s *standing) *attempt {
	c := n.call
	// Its caller may reuse the wire while the other attempt is still unsent.
	a.Call = Call{Wire: slices.Clone(c.Wire), Count: c.Count, Receiver: a, Stay: c.Stay, Largest: c.Largest, Account: c.Account, Streams: c.Streams}
	a.read, a.standing, a.sent = n, s, true
	return a
}

func (a *attempt) send() {
	at := a.read.link
	if a.standing != nil {
		at = at.master.redis.replica.server.Link(at.db)
	}
	a.read.way(at).Send(&a.Call)
}

// other is the attempt at the other server, if that is to be sent now. It needs the lock.
func (a *attempt) other() *attempt {
	if a.standing != nil {
		return a.read.tryMaster()
	}
	return a.read.tryReplica()
}

// Stalled turns to the other server first, and only then lets the caller turn elsewhere.
func (a *attempt) Stalled() {
	n := a.read
	n.mu.Lock()
	var next *attempt
	if n.call != nil {
		caller, turns := n.call.Receiver.(StallReceiver)
		if next = a.other(); next == nil && turns && (a.standing == nil || n.atMaster.ended) {
			caller.Stalled()
		}
		a.Account = nil // its late reply may be no client's
	}
	n.mu.Unlock()
	if next != nil {
		next.send()
	}
}

func (a *attempt) Received(replies []resp.Value, err error) {
	n := a.read
	if a.standing != nil && err == nil && !a.believed() {
		replies, err = nil, &Failure{Cause: errMoved}
	}
	n.mu.Lock()
	a.ended = true
	call, next := n.call, (*attempt)(nil)
	if call != nil && a.failed(replies, err) {
		if next = a.other(); n.atMaster.sent && !n.atMaster.ended || n.atReplica.sent && !n.atReplica.ended {
			call = nil
		}
	}
	if call != nil {
		n.call = nil
	}
	n.mu.Unlock()
	if a.Rest != nil && (call == nil || err != nil) {
		a.Rest.Discard()
		a.Rest = nil
	}
	switch {
	case next != nil:
		next.send()
	case call != nil:
		// A replica that is passed over reports nothing, so it leaves no copy.
		call.Detoured = a.Detoured || a.standing != nil && !a.standing.inUse
		if call.Sent, call.Dialled, call.Rest = a.Sent, a.Dialled, a.Rest; a.standing != nil && err == nil {
			call.AtReplica = true
			n.link.master.redis.replica.reads.Add(1)
		}
		call.Receiver.Received(replies, err)
	}
}

// believed reports that the reply is from the server whose position was known, and that nothing has put that in doubt.
func (a *attempt) believed() bool {
	if a.by.runID() != a.standing.server { // it has restarted, or its address leads to several
		a.by.close(errElsewhere)
		return false
	}
	return a.read.link.master.redis.replica.standing.Load().era == a.standing.era
}

// failed reports an outcome that the other server may better. The replica may lack a module or a permission too.
func (a *attempt) failed(replies []resp.Value, err error) bool {
	if err != nil {
		_, lost := err.(*Failure) //nolint:errorlint // a pipe does not wrap it
		return lost
	}
	return slices.ContainsFunc(replies, func(reply resp.Value) bool {
		return NotServing(reply) || a.standing != nil && reply.IsError() && reply.Code() != "WRONGTYPE" && !a.read.link.Down()
	})
}
