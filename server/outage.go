package server

import (
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/server/netio"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// What a client meets while Redis is down: only what it would meet on Redis, and so knows how to survive.
//
// Most libraries fail a command at once when Redis is gone, and get LOADING. Some
// queue their commands until they have reconnected, so that the application never
// notices a restart. Their connection to the node stays up, so the node does the waiting.

const (
	// longestHold is Lettuce's own timeout for a command.
	longestHold = time.Minute
	// longestScriptHold is about how long BullMQ keeps a job that it is adding.
	longestScriptHold = 5 * time.Minute
	// nodeRedisHold is node-redis's own timeout for a queued command, from its version 6 on.
	nodeRedisHold = 5 * time.Second
	// lettuceHold is how long Lettuce waits before it is handed its commands back.
	lettuceHold = time.Second
	// blockingHold keeps a worker from spinning, since its reconnecting always succeeds.
	blockingHold = time.Second
	// mostPeeked bounds the requests that are looked at behind a held one.
	mostPeeked = 1024
)

// patience is how a client's commands wait for a Redis that is down.
type patience struct {
	queues bool // its library would queue them
	// library, in lower case, and its major version are from CLIENT SETINFO.
	library string
	version int

	greeted   bool       // it has sent something besides its handshake
	heldSince local.Time // of the command at hand; 0 if it is not held
	// spentOn is the start of the outage in which its commands stopped waiting, while that lasts.
	spentOn local.Time
}

// recognize learns from a client's handshake whether it queues.
func (p *patience) recognize(r *request) {
	switch name := r.spec.Name; {
	case name == "client|setinfo" && isWord(r.args[2], "LIB-NAME"):
		p.library = strings.ToLower(string(r.args[3]))
		p.queues, p.greeted = p.uses("lettuce") || p.uses("ioredis") || p.uses("iovalkey") || p.uses("node-redis"), true
	case name == "client|setinfo" && isWord(r.args[2], "LIB-VER"):
		major, _, _ := strings.Cut(string(r.args[3]), ".")
		p.version, _ = strconv.Atoi(major)
	case p.greeted || name == "hello" || name == "auth" || name == "select" || strings.HasPrefix(name, "client|"):
	default: // an ioredis that gives no name still begins by asking whether Redis is loading, and unlike most in lower case
		p.queues, p.greeted = string(r.args[0]) == "info" && len(r.args) == 1, true
	}
}

// uses allows for a framework that adds its own name to the library's.
func (p *patience) uses(library string) bool { return strings.Contains(p.library, library) }

// limits is how far into an outage a client that queues has its commands held, and for
// how long a script is held even before reads. That is for BullMQ, which adds jobs by script.
func (p *patience) limits() (command, script time.Duration) {
	switch {
	case p.uses("lettuce"):
		return longestHold, 0
	case p.uses("node-redis") && p.version >= 6:
		return nodeRedisHold, 0
	}
	return longestHold, longestScriptHold
}

// waitsForRedis reports that the command at hand has to wait because of Redis, and will be tried again.
func waitsForRedis(s *session, r *request) bool {
	switch {
	// A read behind a write that may touch its key goes to Redis. Once that write has failed, a copy can answer.
	case (r.read != nil || r.is(keepsReply)) && s.cache.Writing() && !s.tiers.Redis.AllUp():
		return true
	case !s.patience.queues && !r.blocks():
		return false
	}
	return waitsForLink(s, awaitedLink(s, r), r)
}

// waitsForLink is waitsForRedis for a command that needs the given link, which is down, or none. r is nil if the command is unknown.
func waitsForLink(s *session, link *upstream.Link, r *request) bool {
	p := &s.patience
	waits := link != nil && !s.sock.Ended() && mayWait(s, link.DownSince(), r)
	if handsBack(s, link == nil, waits) {
		s.out.Disconnect()
		return true
	}
	if !waits {
		p.heldSince = 0
		return false
	}
	if p.heldSince == 0 {
		p.heldSince = local.Now()
	}
	s.out.Add(beginPause(s, link), 1)
	s.out.Block(false)
	return true
}

// nextReview is when time alone may end the hold of the command at hand.
func (p *patience) nextReview(downSince local.Time, deadAfter time.Duration) local.Time {
	longest, longestScript := p.limits()
	now := local.Now()
	times := []local.Time{p.heldSince.Add(blockingHold), p.heldSince.Add(lettuceHold), downSince.Add(deadAfter), downSince.Add(longest), downSince.Add(longestScript)}
	// The last is for a time that has passed since the hold was decided.
	return slices.Min(append(slices.DeleteFunc(times, func(t local.Time) bool { return t < now.Add(-time.Millisecond) }), now.Add(deadAfter)))
}

// handsBack reports that a held command is to end the connection, in place of running or waiting on.
// Lettuce then sends again what has not timed out, so no write is applied after the application gave it up.
// It would not send again the start of a transaction. See TestLettuceIsLeftToSendAHeldWriteAgain.
func handsBack(s *session, redisIsBack, waits bool) bool {
	p := &s.patience
	return p.heldSince != 0 && p.uses("lettuce") && s.out.Empty() && s.transaction == nil && s.watch == nil &&
		(redisIsBack || waits && local.Now().Sub(p.heldSince) >= lettuceHold)
}

func mayWait(s *session, downSince local.Time, r *request) bool {
	p, now := &s.patience, local.Now()
	outage := now.Sub(downSince)
	longest, longestScript := p.limits()
	switch {
	case downSince == 0: // it has just come up
		return true
	case !p.queues:
		return p.heldSince == 0 || now.Sub(p.heldSince) < blockingHold
	case r != nil && r.effect == tiers.Anything && outage < longestScript:
		return true
	// Replies go in order, so past a restart's length the reads that the node can answer come first.
	case p.spentOn == downSince || outage >= longest || outage >= s.tiers.Config().Upstream.DeadAfter && answerableWaits(s):
		p.spentOn = downSince
		return false
	}
	return true
}

// awaitedLink is a link that is down, and without which the command must fail.
func awaitedLink(s *session, r *request) *upstream.Link {
	switch name := r.spec.Name; {
	case s.tiers.Redis.AllUp():
		s.patience.spentOn = 0
		return nil
	case memoryTakes(s, r), s.transaction == nil && replicaAnswers(s, r), s.watch == nil && hasStandIn(s, r.command, r.args):
		return nil
	case name == "exec" && s.transaction != nil:
		for i := range s.transaction.queued {
			if link := awaitedLink(s, &s.transaction.queued[i].request); link != nil {
				return link
			}
		}
		return nil
	case r.isOwn() && name != "watch" && name != "type":
		return nil
	case len(r.keys) == 0 && r.sharesConnection():
		return downLink(s.tiers.Redis.AnyMaster().Link(s.db))
	}
	for _, at := range r.keys {
		key := local.KeyOf(s.db, r.args[at])
		answerable := r.read != nil && s.tiers.CanReadInOutage(key, r.read.want) || r.is(loadsFirst) && s.tiers.Loaders().Match(s.db, key.Name()) != nil
		if link := downLink(s.tiers.Redis.Link(key)); link != nil && !answerable && !peerAnswers(s, r, at) {
			return link
		}
	}
	return nil
}

// memoryTakes reports a write, or the EXEC of writes, that computed keys let do without Redis.
func memoryTakes(s *session, r *request) bool {
	var plan computedPlan
	if t := s.transaction; t == nil || r.spec.Name != "exec" {
		plan.add(s, s.db, r, r.args)
	} else {
		for i := range t.queued {
			plan.add(s, t.queued[i].db, &t.queued[i].request, t.queued[i].args)
		}
	}
	return plan.absorbed(s)
}

func downLink(link *upstream.Link) *upstream.Link {
	if link.Down() {
		return link
	}
	return nil
}

// answerableWaits looks behind the command at hand for a read that the node can answer, or a computed key's write.
func answerableWaits(s *session) bool {
	for cmd, args := range commandsBehind(s) {
		if s.tiers.ComputedOf(s.db, view(args[1])) != nil || hasStandIn(s, cmd, args) || cmd.read != nil && s.tiers.CanReadInOutage(local.KeyOf(s.db, args[1]), cmd.read.want) {
			return true
		}
	}
	return peerAnswersBehind(s)
}

// commandsBehind yields the rows and arguments of those that have arrived behind the command at hand, and have a key.
func commandsBehind(s *session) iter.Seq2[*command, [][]byte] {
	return func(yield func(*command, [][]byte) bool) {
		var parser resp.Parser
		for i, input := 0, s.sock.Unread(); i < mostPeeked; i++ {
			n, _ := parser.Next(input, len(input))
			if n == 0 {
				return
			}
			input = input[n:]
			if args := parser.Args; i > 0 && len(args) > 1 {
				cmd := commands[string(lower(nil, args[0]))]
				if cmd != nil && cmd.rows != nil && cmd.own.Accepts(len(args)) && answeredFromRows(s, cmd, args) {
					cmd = cmd.twin
				}
				if cmd != nil && !yield(cmd, args) {
					return
				}
			}
		}
	}
}

// pause is a place in the queue that gives no reply. It is over once there is any reason to look at a held command again.
type pause struct {
	sock    *netio.Socket
	arrived int
	over    atomic.Bool
	left    chan struct{}
}

func beginPause(s *session, link *upstream.Link) *pause {
	p := &pause{sock: s.sock, arrived: len(s.sock.Unread()), left: make(chan struct{})}
	changed, downSince := s.tiers.Redis.Changed.Next(), link.DownSince()
	review := s.patience.nextReview(downSince, s.tiers.Config().Upstream.DeadAfter)
	go func() {
		if downSince != 0 {
			select {
			case <-changed:
			case <-time.After(review.Sub(local.Now())):
			case <-p.left:
			}
		}
		p.over.Store(true)
		s.out.Notify()
	}()
	return p
}

func (p *pause) Ready() bool {
	return p.over.Load() || len(p.sock.Unread()) != p.arrived || p.sock.Ended()
}
func (p *pause) Render() { close(p.left) }

// disconnects ends the connection in place of a failure's reply, where that is what Redis would have
// done: no error says "perhaps", and a client that queues sends again what a lost connection left unanswered.
func disconnects(s *session, failure resp.Value) bool {
	if string(failure) == string(tiers.ErrUncertain) || s.patience.queues && s.patience.spentOn == 0 && failure.Code() == "LOADING" {
		s.out.Disconnect()
	}
	return s.out.Cut()
}
