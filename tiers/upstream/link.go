package upstream

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const (
	firstRedial = 10 * time.Millisecond
	lastRedial  = 200 * time.Millisecond
)

var (
	ping = resp.AppendCommand(nil, "PING")
	// keyedPing is refused with CLUSTERDOWN, which PING is not.
	keyedPing = resp.AppendCommand(nil, "PTTL", ourPrefix+"ping")
)

// Link is the tracked link to one master and database, shared by all clients.
// It speaks RESP3, hears of every change that others make, and reconnects by
// itself. Its heartbeat is what keeps copies fresh.
type Link struct {
	master *Master
	db     int
	source *local.Source

	pipe      atomic.Pointer[pipe]
	downSince atomic.Int64 // a local.Time; 0 while it is up
	untracked atomic.Bool
	// refusedFill is the key of a fill that Redis would not take, until it takes one again.
	refusedFill atomic.Pointer[string]

	takes, fills fenceQueue

	resp2Mu sync.Mutex
	resp2   atomic.Pointer[pipe]

	// The reader's own.
	pinging, probing bool
	wasLost          bool
	lastCause        string
}

// Send queues a call. Between two attempts to connect, it fails at once.
func (l *Link) Send(call *Call) { l.pipe.Load().Send(call) }

// Down reports that nothing which a copy or a loader can answer should wait for Redis.
func (l *Link) Down() bool { return l.DownSince() != 0 }

// DownSince is when the present outage began, or 0.
func (l *Link) DownSince() local.Time { return local.Time(l.downSince.Load()) }

// Fillable reports that Redis is up, and neither full nor read-only.
func (l *Link) Fillable() bool { return !l.Down() && l.refusedFill.Load() == nil }

// Hears reports that Redis pushes every change to the keys that begin with prefix.
func (l *Link) Hears(prefix string) bool {
	r := l.master.redis
	tracked := *r.prefixes.Load()
	return r.cfg.Tracking && !l.untracked.Load() &&
		(len(tracked) == 0 || slices.ContainsFunc(tracked, func(p string) bool { return strings.HasPrefix(prefix, p) }))
}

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
		_ = p.run()
		if p.began != 0 && local.Now().Sub(p.began) > lastRedial {
			pause = 0
		} else {
			pause = min(max(2*pause, firstRedial), lastRedial)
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

func (l *Link) connected(p *pipe) {
	l.source.Connected(p.began)
	l.refusedFill.Store(nil)
	l.heartbeat(p)
}

func (l *Link) lost(p *pipe, cause error) {
	l.setDown(cause)
	l.wasLost = true
	if p.began != 0 {
		l.master.beginEpoch()
		l.master.closeIdle()
	}
}

func (l *Link) setDown(cause error) {
	r := l.master.redis
	l.source.Down(local.Now())
	changed := l.downSince.CompareAndSwap(0, int64(local.Now()))
	if changed {
		l.master.downLinks.Add(1)
	}
	if l.master.retired() || l.master.addr == "" { // the lookup says why no master is known
		return
	}
	// A refusal of our credentials must show even when Redis was down before it.
	_, refused := errors.AsType[handshakeRefused](cause)
	if text := cause.Error(); changed || refused && text != l.lastCause {
		l.lastCause = text
		r.log.Warn("Redis is down", "addr", l.master.addr, "db", l.db, "cause", text)
	}
	if changed {
		r.events.Down()
	}
	r.lookAgain()
}

func (l *Link) setTracked(reply resp.Value) {
	if denied := reply.IsError(); l.untracked.Swap(denied) != denied && denied {
		l.master.redis.log.Error("Redis refuses CLIENT TRACKING, so no copy is fresh: allow it, or set upstream.tracking to false",
			"addr", l.master.addr, "reply", reply.String())
	}
}

func (l *Link) tick(p *pipe, silence time.Duration) {
	if silence >= l.master.redis.cfg.Timeout {
		l.setDown(errStalled)
	}
	if l.Down() {
		p.stall()
	}
	if p.began != 0 && !l.master.retired() {
		l.heartbeat(p)
		l.probe(p)
	}
}

// heartbeat sends a PING. Its answer follows the pushes for every write that was
// acknowledged before it left, so it vouches for the copies until timeout after that.
func (l *Link) heartbeat(p *pipe) {
	if l.pinging {
		return
	}
	l.pinging = true
	call := &Call{Wire: ping, Count: 1, Stay: true}
	keyed := l.needsKeyedPing()
	if keyed {
		call.Wire = keyedPing
	}
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		l.pinging = false
		switch {
		case err != nil:
		case replies[0].IsError() && (!keyed || refusesEveryKey(replies[0])):
			l.setDown(errors.New(replies[0].String()))
		case !keyed && l.needsKeyedPing(): // it went down after this one left
			l.heartbeat(p)
		default:
			l.setUp(call.Sent)
		}
	})
	p.Send(call)
}

func (l *Link) needsKeyedPing() bool { return l.Down() && l.master.redis.Clustered() }

// refusesEveryKey tells an outage from a refusal of keyedPing's own key.
func refusesEveryKey(reply resp.Value) bool {
	return NotServing(reply) && !strings.Contains(reply.String(), "slot not served")
}

func (l *Link) setUp(pinged local.Time) {
	r := l.master.redis
	freshUntil := pinged.Add(r.cfg.Timeout)
	if l.untracked.Load() {
		freshUntil = 0
	}
	l.source.Up(freshUntil)
	if l.downSince.Swap(0) != 0 {
		l.master.downLinks.Add(-1)
		r.log.Info("Redis is up", "addr", l.master.addr, "db", l.db)
		r.events.Up(l.wasLost)
		l.wasLost = false
	}
	r.learn(l)
}

func (l *Link) pushed(push resp.Value) {
	parts, events := push.Elements(), l.master.redis.events
	if len(parts) != 2 || string(parts[0].Bytes()) != "invalidate" {
		return
	}
	if parts[1].IsNull() {
		events.Flushed()
		return
	}
	for _, key := range parts[1].Elements() {
		if name := key.Bytes(); !IsOurs(name) {
			events.Changed(l.db, name)
		}
	}
}

// retrack has the link hear of the present prefixes, with no break for its calls.
// Changes may go unheard until then, so no earlier copy stays fresh.
func (l *Link) retrack() {
	r := l.master.redis
	if !r.cfg.Tracking {
		return
	}
	p, wire := l.pipe.Load(), resp.AppendCommand(resp.AppendCommand(nil, "CLIENT", "TRACKING", "OFF"), r.trackingCommand()...)
	p.Send(&Call{Wire: wire, Count: 2, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if err != nil || NotServing(replies[0]) || NotServing(replies[1]) {
			p.close(errClosed) // the next handshake names the prefixes
			return
		}
		l.setTracked(replies[1])
		now := local.Now()
		l.source.Down(now)
		l.source.Connected(now)
		r.events.Down()
		r.events.Up(false)
		l.heartbeat(p)
	})})
}
