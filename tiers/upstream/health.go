package upstream

import (
	"errors"
	"slices"
	"strings"
	"time"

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
	p := l.pipe.Load()
	return p.id.Load() != 0 && !p.closed()
}

// tick excuses the silence that an upload may explain, unless the feed has no answer either.
func (l *Link) tick(p *pipe, silence, upload time.Duration) {
	timeout := l.master.redis.cfg.Timeout
	if silence-upload >= timeout || silence >= timeout && !l.master.feed.answers() {
		l.setDown(errStalled)
	}
	if l.Down() {
		p.stall(local.Never)
	} else {
		p.stall(local.Now().Add(-timeout))
	}
	if p.began != 0 && !l.master.retired() {
		l.heartbeat(p)
		l.probe(p)
		l.lookForSwaps(p)
	}
}

// heardRefusal follows a reply that says that Redis is down. A script may have made it up, so then a heartbeat decides.
func (l *Link) heardRefusal(p *pipe, call *Call, reply resp.Value) {
	if _, isScript := scriptKeys(call.Wire); !isScript && !call.Stay {
		l.setDown(errors.New(reply.String()))
	} else if !l.Down() && !call.Stay {
		l.suspected = true
		l.heartbeat(p)
	}
}

func (l *Link) heartbeat(p *pipe) {
	if l.pinging {
		return
	}
	call, keyed, asksRole := &Call{Wire: ping, Count: 1, Stay: true}, l.Down() || l.suspected, l.followsRole()
	l.pinging, l.suspected = true, false
	if keyed {
		call.Wire, call.Count = slices.Concat(call.Wire, keyedPing), call.Count+1
	}
	if asksRole {
		call.Wire, call.Count = slices.Concat(call.Wire, hello), call.Count+1
	}
	call.Receiver = ReceiverFunc(func(replies []resp.Value, err error) {
		if l.pinging = false; err != nil {
			return
		}
		refusal := slices.IndexFunc(replies, refusesEveryKey)
		switch {
		case refusal >= 0:
			l.setDown(errors.New(replies[refusal].String()))
		case !keyed && (l.Down() || l.suspected): // since this one left
			l.heartbeat(p)
		default:
			l.setUp(p, call.Sent)
		}
		if asksRole {
			l.master.heardRole(replies[len(replies)-1])
		}
	})
	p.Send(call)
}

// refusesEveryKey tells an outage from a refusal of keyedPing's own key.
func refusesEveryKey(reply resp.Value) bool {
	return NotServing(reply) && !strings.Contains(reply.String(), "slot not served")
}

func (l *Link) setDown(cause error) {
	r := l.master.redis
	l.source.Down(local.Now())
	l.deaf = 0
	changed := l.downSince.CompareAndSwap(0, int64(local.Now()))
	if changed {
		l.master.downLinks.Add(1)
		r.Changed.Notify()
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

func (l *Link) setUp(p *pipe, pinged local.Time) {
	r := l.master.redis
	l.source.Up()
	switch {
	case !r.cfg.Tracking:
		l.source.Resume(p.began)
		l.source.Vouch(pinged.Add(r.cfg.Timeout))
	case l.listens():
		l.deaf = 0
	default:
		l.pair()
		if l.deaf++; l.deaf > deafBeats { // others are writing, and the node hears nothing of it
			l.source.Resume(local.Now())
			r.events.Down()
		}
	}
	if l.downSince.Swap(0) != 0 {
		l.master.downLinks.Add(-1)
		if l.db == 0 {
			l.master.feed.masterIsUp()
		}
		r.log.Info("Redis is up", "addr", l.master.addr, "db", l.db)
		r.events.Up(l.wasLost)
		l.wasLost = false
		r.Changed.Notify()
	}
	r.learn(l)
}
