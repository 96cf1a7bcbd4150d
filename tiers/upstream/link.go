package upstream

import (
	"errors"
	"sync"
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

// Link is the connection to one master and database that all clients share. It speaks
// RESP3 and reconnects by itself. Its replies make copies, which the master's feed keeps fresh.
type Link struct {
	master *Master
	db     int
	source *local.Source

	pipe      atomic.Pointer[pipe]
	downSince atomic.Int64 // a local.Time; 0 while it is up
	// refusedFill is the key of a fill that Redis would not take, until it takes one again.
	refusedFill atomic.Pointer[string]

	takes, fills fenceQueue

	resp2Mu sync.Mutex
	resp2   atomic.Pointer[pipe]

	// The feed's connections, under its lock: see pair.
	askedAbout, pairedWith *pipe

	// The reader's own.
	pinging, probing   bool
	suspected, wasLost bool
	deaf               int // heartbeats answered while no feed spoke for it
	lastCause          string
	swaps              swaps
}

// Send queues a call. Between two attempts to connect, it fails at once.
func (l *Link) Send(call *Call) { l.pipe.Load().Send(call) }

func (l *Link) sendUnawaited(args ...string) {
	l.Send(&Call{Wire: resp.AppendCommand(nil, args...), Count: 1, Stay: true, Receiver: ReceiverFunc(func([]resp.Value, error) {})})
}

// Fillable reports that Redis is up, and neither full nor read-only.
func (l *Link) Fillable() bool { return !l.Down() && l.refusedFill.Load() == nil }

// Source goes into the facts of the copies of this link's keys.
func (l *Link) Source() local.SourceID { return l.source.ID() }

// Master is the server at the other end.
func (l *Link) Master() *Master { return l.master }

// RESP2 is a second shared connection, for replies that must reach a RESP2 client byte for byte.
func (l *Link) RESP2() Sender {
	if p := l.resp2.Load(); p != nil && !p.closed() {
		return p
	}
	l.resp2Mu.Lock()
	defer l.resp2Mu.Unlock()
	p := l.resp2.Load()
	if p == nil || p.closed() {
		p = l.master.newPipe(l.db, resp.RESP2)
		l.master.start(p)
		l.resp2.Store(p)
	}
	return p
}

func (l *Link) renew() *pipe {
	p := l.master.newPipe(l.db, resp.RESP3)
	p.link = l
	l.pipe.Store(p)
	return p
}

// run keeps the link connected until its master is retired.
func (l *Link) run(p *pipe) {
	defer func() { l.source.Retire(local.Now()) }()
	for pause := time.Duration(0); ; p = l.renew() {
		cause := p.run()
		if pause = nextPause(pause, p); errors.Is(cause, syscall.ECONNREFUSED) {
			pause = min(pause, refusedRedial)
		}
		select {
		case <-l.master.ctx.Done():
		case <-time.After(pause):
		}
		if l.master.retired() {
			return
		}
	}
}

// nextPause is the wait before the dial that follows a connection's end.
func nextPause(last time.Duration, ended *pipe) time.Duration {
	if ended.began != 0 && local.Now().Sub(ended.began) > lastRedial {
		return 0
	}
	return min(max(2*last, firstRedial), lastRedial)
}

func (l *Link) connected(p *pipe) {
	l.source.Reconfirm(p.began)
	l.refusedFill.Store(nil)
	l.swaps = swaps{}
	l.heartbeat(p)
	l.pair()
	l.lookForSwaps(p)
}

func (l *Link) lost(p *pipe, cause error) {
	m := l.master
	l.setDown(cause)
	l.unpair()
	if l.wasLost = true; p.began == 0 {
		return
	}
	m.beginEpoch()
	m.closeIdle()
	if l.db == 0 { // the next dial may reach another server
		m.feed.close(cause)
	}
	if errors.Is(cause, errSilent) { // they may be making allowance for a large request
		m.closeBorrowed(cause, func(p *pipe) bool { return !p.patient })
	}
}
