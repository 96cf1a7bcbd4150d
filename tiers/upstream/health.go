package upstream

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"tiercache/internal/change"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Whether a link is up.

// deafBeats is how many heartbeats Redis may answer while its feed is away, which is two timeouts.
const deafBeats = 10

var (
	ping = resp.AppendCommand(nil, "PING")
	// keyedPing meets what PING does not: CLUSTERDOWN, and whatever MISCONF hides.
	keyedPing = resp.AppendCommand(nil, "PTTL", ourPrefix+"ping")
	hello     = resp.AppendCommand(nil, "HELLO")
)

// Down reports that nothing which a copy or a loader can answer should wait for Redis.
func (l *Link) Down() bool { return l.DownSince() != 0 }

// DownSince is when the present outage began, or 0.
func (l *Link) DownSince() local.Time { return local.Time(l.downSince.Load()) }

// Connected reports that Redis may yet answer, even if it counts as down.
func (l *Link) Connected() bool {
	p := l.copies.pipe.Load()
	return p.id.Load() != 0 && !p.closed()
}

// AwaitVerdict returns once Redis has answered a new PING, the link is down, or ctx is done.
func (l *Link) AwaitVerdict(ctx context.Context) {
	for !l.Down() {
		a := begin(l, Call{Wire: ping, Count: 1}, giveUp) // a refusal such as BUSY takes the link down before it is received
		select {
		case <-a.done:
		case <-ctx.Done():
			return
		}
		if a.err == nil || !change.Pause(ctx, time.Millisecond, nil) {
			return
		}
	}
}

func (l *Link) tick(p *pipe, silence time.Duration) error {
	timeout := l.master.redis.cfg.Timeout
	if silence >= timeout {
		l.setDown(errStalled)
	}
	if l.Down() {
		p.stall(local.Never)
	} else {
		p.stall(local.Now().Add(-timeout))
	}
	if p.began != 0 && !l.master.retired() {
		l.heartbeat()
		l.probe()
		l.lookForSwaps(p)
	}
	return nil
}

// heardRefusal follows a reply that says that Redis is down. A script may have made it up, so then a heartbeat decides.
func (l *Link) heardRefusal(call *Call, reply resp.Value) {
	if _, isScript := scriptKeys(call.Wire); !isScript && !call.Stay {
		l.setDown(errors.New(reply.String()))
	} else if !l.Down() && !call.Stay {
		l.suspected.Store(true)
		l.heartbeat()
	}
}

func (l *Link) heartbeat() {
	if l.pinging.Swap(true) {
		return
	}
	call, keyed, asksRole := &Call{Wire: ping, Count: 1, Stay: true}, l.suspected.Swap(false) || l.Down(), l.followsRole()
	if keyed {
		call.Wire, call.Count = slices.Concat(call.Wire, keyedPing), call.Count+1
	}
	if asksRole {
		call.Wire, call.Count = slices.Concat(call.Wire, hello), call.Count+1
	}
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		if l.pinging.Store(false); err != nil {
			return
		}
		refusal := slices.IndexFunc(replies, refusesEveryKey)
		switch {
		case refusal >= 0:
			l.setDown(errors.New(replies[refusal].String()))
		case !keyed && (l.Down() || l.suspected.Load()): // since this one left
			l.heartbeat()
		default:
			undecided := l.distance.add(local.Now().Sub(call.Sent))
			if l.setUp(call.Sent); undecided {
				l.heartbeat()
			}
		}
		if asksRole {
			l.master.heardRole(replies[len(replies)-1])
		}
	})
	l.Send(call)
}

// refusesEveryKey tells an outage from a refusal of keyedPing's own key.
func refusesEveryKey(reply resp.Value) bool {
	return NotServing(reply) && !strings.Contains(reply.String(), "slot not served")
}

func (l *Link) setDown(cause error) {
	r := l.master.redis
	l.source.Down(local.Now())
	l.deaf.Store(0)
	changed := l.downSince.CompareAndSwap(0, int64(local.Now()))
	if changed {
		r.cache.Backdate(l.Source(), l.HeardUntil())
		l.master.downLinks.Add(1)
		r.Changed.Notify()
	}
	if l.master.retired() || l.master.addr == "" { // the lookup says why no master is known
		return
	}
	// A refused handshake must show even when Redis was down before it. A refused login has a line of its own.
	_, refused := errors.AsType[handshakeRefused](cause)
	text := cause.Error()
	if isLoginRefused(cause) {
		text = "the login was refused"
	}
	if l.lastCause.Swap(text) != text && refused || changed {
		log := r.log
		if remedy := remedyForConnecting(cause, atRedis, ""); remedy != "" {
			log = log.With("remedy", remedy)
		}
		log.Warn(r.title()+" is down", "addr", l.master.addr, "db", l.db, "cause", text)
	}
	if changed {
		r.events.Down()
	}
	r.lookAgain()
}

func (l *Link) setUp(pinged local.Time) {
	r := l.master.redis
	raise(&l.master.hearing.own, pinged.Add(r.cfg.Timeout))
	l.source.Up()
	switch {
	case !r.cfg.Tracking:
		l.source.Resume(l.began)
		l.source.Vouch(pinged.Add(r.cfg.Timeout))
	case l.listens():
		l.deaf.Store(0)
	default:
		l.pair()
		if l.deaf.Add(1) > deafBeats { // others are writing, and the node hears nothing of it
			l.source.Resume(local.Now())
			r.events.Down()
		}
	}
	if l.downSince.Swap(0) != 0 {
		l.master.downLinks.Add(-1)
		if l.db == 0 {
			l.master.feed.masterIsUp()
		}
		r.log.Info(r.title()+" is up", "addr", l.master.addr, "db", l.db)
		r.events.Up(l.wasLost)
		l.wasLost = false
		r.Changed.Notify()
	}
	l.explore()
	r.learn(l)
}
