package upstream

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const (
	firstRedial = 10 * time.Millisecond
	lastRedial  = 200 * time.Millisecond
	// refusedRedial is short, since a refusal costs nothing, and clients would be back as soon as Redis is.
	refusedRedial = 25 * time.Millisecond
)

// Link is the connections to one master and database that all clients share. The first,
// whose replies make copies, also says whether the link is up, and reconnects by itself.
//
// Forwarded reads and writes each have others, made as they are needed. So a write
// that Redis has paused holds up no other client's read, and a read can be sent again.
type Link struct {
	master *Master
	db     int
	source *local.Source

	copies shared
	others [4]shared // see Shared

	downSince atomic.Int64 // a local.Time; 0 while it is up
	// refusedFill is the key of a fill that Redis would not take, until it takes one again.
	refusedFill atomic.Pointer[string]
	// oversized is the least size of a fill for which Redis has closed the connection, or 0.
	oversized atomic.Int64

	// The feed's connections, under its lock: see pair.
	askedAbout, pairedWith *pipe

	pinging, probing, suspected atomic.Bool
	deaf                        atomic.Int32 // heartbeats answered while no feed spoke for it
	lastCause                   atomic.Value
	distance                    distance

	// These are the first connection's reader's own.
	began   local.Time // after the last loss
	wasLost bool
	swaps   swaps
}

func (m *Master) newLink(db int) *Link {
	l := &Link{master: m, db: db, source: m.redis.cache.NewSource()}
	l.copies.link, l.copies.proto = l, resp.RESP3
	for i := range l.others {
		l.others[i].link, l.others[i].proto, l.others[i].writes = l, resp.RESP2+resp.Protocol(i/2), i%2 == 1
	}
	return l
}

// Send queues a call that only reads, on the first connection. Between two attempts to connect, it fails at once.
func (l *Link) Send(call *Call) { l.copies.pipe.Load().Send(call) }

// Shared is the connection for forwarded commands. Those that write stay in order for as long as they are given to the same Sender.
func (l *Link) Shared(proto resp.Protocol, writes bool) Sender {
	return l.other(proto, writes).current()
}

// Writes is the connection for the node's own writes.
func (l *Link) Writes() Sender { return l.Shared(resp.RESP3, true) }

func (l *Link) other(proto resp.Protocol, writes bool) *shared {
	i := 2 * int(proto-resp.RESP2)
	if writes {
		i++
	}
	return &l.others[i]
}

func (l *Link) eachOther(f func(*pipe)) {
	for i := range l.others {
		if p := l.others[i].pipe.Load(); p != nil {
			f(p)
		}
	}
}

func sendUnawaited(via Sender, args ...string) {
	via.Send(&Call{Wire: resp.AppendCommand(nil, args...), Count: 1, Stay: true, Receiver: ReceiverFunc(func([]resp.Value, error) {})})
}

// Fillable reports that Redis is up, and neither full, read-only nor holding writes back, and that fences hold.
func (l *Link) Fillable() bool {
	writes := l.other(resp.RESP3, true).pipe.Load()
	return !l.Down() && l.refusedFill.Load() == nil && (writes == nil || !writes.stalled.Load()) && !l.master.redis.fencesDisputed()
}

// Takes reports whether Redis may take a value of this size.
func (l *Link) Takes(size int) bool {
	least := l.oversized.Load()
	return least == 0 || int64(size) < least
}

// Source goes into the facts of the copies of this link's keys.
func (l *Link) Source() local.SourceID { return l.source.ID() }

// Master is the server at the other end.
func (l *Link) Master() *Master { return l.master }

func (l *Link) renew() *pipe {
	p := l.copies.newPipe()
	p.keeper = l
	l.copies.pipe.Store(p)
	return p
}

// run keeps the link connected until its master is retired, or another pipe carries on for p.
func (l *Link) run(p *pipe) {
	for pause := time.Duration(0); ; l.outlastOthers(p) {
		cause := p.run()
		if p.keeper == nil {
			return
		}
		if pause = nextPause(pause, p); errors.Is(cause, syscall.ECONNREFUSED) {
			pause = min(pause, refusedRedial)
		}
		select {
		case <-l.master.ctx.Done():
		case <-time.After(pause):
		}
		if l.master.retired() {
			l.source.Retire(local.Now())
			return
		}
		p = l.renew()
	}
}

// outlastOthers keeps the first connection of database 0 the master's oldest, which [Master.Witness] relies on.
func (l *Link) outlastOthers(first *pipe) {
	if m := l.master; l.db == 0 {
		m.witnessSince.Store(int64(first.made))
		m.closeIdle()
		for _, each := range *m.links.Load() {
			each.eachOther((*pipe).leave)
		}
	}
}

// carryOn replaces the first connection, which has missed nothing, so the copies stay fresh.
// It returns the start of the new one's reader.
func (l *Link) carryOn(old *pipe) (start func()) {
	old.keeper = nil
	next := l.renew()
	l.master.redis.learned.CompareAndSwap(old, next)
	if l.master.redis.hasOneAddress() {
		l.checkSameServer(next)
	}
	return func() { l.master.redis.spawn(func() { l.run(next) }) }
}

// nextPause is the wait before the dial that follows a connection's end.
func nextPause(last time.Duration, ended *pipe) time.Duration {
	if ended.began != 0 && local.Now().Sub(ended.began) > lastRedial {
		return 0
	}
	return min(max(2*last, firstRedial), lastRedial)
}

func (l *Link) connected(p *pipe) {
	if l.began != 0 {
		return
	}
	l.began = p.began
	l.source.Reconfirm(p.began)
	l.refusedFill.Store(nil)
	l.oversized.Store(0)
	l.swaps = swaps{}
	l.heartbeat()
	l.pair()
	l.lookForSwaps(p)
}

func (l *Link) lost(_ *pipe, cause error) {
	m := l.master
	if l.db == 0 && l.began != 0 {
		m.feed.doubt() // first, since an outage lets stale copies be served
	}
	l.setDown(cause)
	l.unpair()
	if l.wasLost = true; l.began == 0 {
		return
	}
	l.began = 0
	m.beginEpoch()
	m.closeIdle()
	if l.db == 0 && m.reporter() == m { // the next dial may reach another server
		m.feed.close(cause)
	}
	if errors.Is(cause, errSilent) { // they may be making allowance for a large request
		m.closeBorrowed(cause, func(p *pipe) bool { return !p.patient })
		l.eachOther(func(p *pipe) { p.close(cause) })
	}
	l.eachOther((*pipe).leave)
}
