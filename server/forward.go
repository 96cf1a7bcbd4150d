package server

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// run sends a command to Redis. Its reply comes back byte for byte, unless its row amends it.
func (redisBackend) run(s *session, r *request) outcome {
	if r.remote != nil {
		return r.remote(s, r)
	}
	positions, refusal := loaderKeys(s, s.db, r)
	toLoad := r.toLoad(positions)
	switch loads := len(toLoad) > 0; {
	case refusal != nil:
		return s.reply(refusal)
	case r.isComputedGetEx(s):
		return getExComputed(s, r)
	case readsReplaced(s, s.db, r):
		return s.reply(errReplaced)
	case loads && !s.out.Empty():
		return wait
	case s.tiers.Redis.Clustered() && r.spansMasters(s):
		return sendToMasters(s, r, positions)
	case setsAcrossShards(s, r):
		return splitBySlot(s, r, positions)
	case loads:
		return loadThenForward(s, r, toLoad)
	case r.is(movesLater):
		s.cache.MovesInto(local.KeyOf(s.db, r.args[2]))
	}
	f := prepare(s, r, adjustTTL(s, s.db, r))
	f.AfterLoads = len(positions) > 0 || len(r.keys) == 0 || r.effect == tiers.Anything
	return forward(f, r)
}

// forward sends a command that goes to one master.
func forward(f *forwarded, r *request) outcome {
	s := f.s
	if r.is(failsFast) && f.Master.Link(s.db).Down() {
		return s.reply(tiers.ErrNotApplied)
	}
	// Redis Cluster may tell a command with several keys to try again, and later ones would overtake it.
	// See TestPipelineKeepsItsOrderWhileItsSlotMoves.
	return send(f, (len(r.keys) > 1 || f.AsUser()) && s.tiers.Redis.Clustered())
}

// send gives a command its place among the replies. With last, nothing more runs until it is answered.
func send(f *forwarded, last bool) outcome {
	s := f.s
	f.epoch = f.Master.Epoch()
	if err := do(s, &f.Command); err != nil {
		return unsent(s, err)
	}
	f.await()
	if last || f.last {
		s.out.Suspend()
	}
	return done
}

// do sends a command, or all the parts of one.
func do(s *session, parts ...*tiers.Command) error {
	if slices.ContainsFunc(parts, s.leases.overtakesRead) {
		return tiers.ErrOutOfTurn
	}
	if err := s.cache.Do(&s.out, parts...); err != nil {
		return err
	}
	for _, part := range parts {
		s.leases.sent(part, s.commandNumber())
	}
	return nil
}

// sendReserved is send for a command that has its connection already.
func sendReserved(f *forwarded) outcome {
	f.epoch = f.Master.Epoch()
	f.s.cache.Send(&f.Command, &f.s.out)
	f.await()
	return done
}

// unsent takes the error of Do. A client that finds no descriptor is refused
// as a new one would be: libraries know that error, and connect again.
func unsent(s *session, err error) outcome {
	if errors.Is(err, tiers.ErrOutOfTurn) {
		return wait
	}
	s.out.Close()
	return s.reply(errTooManyClients)
}

// forwarded is a command on its way to Redis.
type forwarded struct {
	tiers.Command
	s          *session
	firstWrite [1]local.Key
	reads      []forwardedRead
	firstRead  [1]forwardedRead
	spoils     bool // it leaves state on its connection
	last       bool // nothing more runs until it is answered
	// logged says that a later WAIT speaks for it. Then epoch is the master's as it was sent.
	logged bool
	epoch  uint64
	// amend, if set, replaces the reply. Unless the command is Whole, it may get only the start.
	amend func(s *session, reply resp.Value) resp.Value
}

var forwardedPool = sync.Pool{New: func() any { return new(forwarded) }}

// newForwarded says what the command needs of its connection.
func newForwarded(s *session, r *request) *forwarded {
	f := forwardedPool.Get().(*forwarded)
	f.s, f.amend, f.Whole, f.logged = s, r.amend, r.amend != nil, r.writes()
	f.DB, f.Proto, f.Kind, f.As = s.db, s.proto, r.kind(), loginFor(s, r)
	f.reads = r.appendReads(f.firstRead[:0], s.db, -1)
	if f.Nearby = nearbyKeys(s, r); len(r.keys) == 0 {
		f.goTo(s.tiers.Redis.Anywhere())
	} else {
		f.goTo(s.tiers.Redis.PlaceOf(view(r.args[r.keys[0]])))
	}
	return f
}

// goTo keeps the command on its client's WATCH connection, if that leads there.
func (f *forwarded) goTo(place upstream.Place) {
	f.Place, f.Own = place, nil
	if w := f.s.watch; w != nil && f.Kind < route.Exclusive && !f.AsUser() && (w.conn.Master() == place.Master || !f.s.tiers.Redis.Clustered()) {
		f.Own = w.conn
	}
}

// prepare also encodes the command, given its arguments as adjusted, and notes what it writes.
func prepare(s *session, r *request, args [][]byte) *forwarded {
	f := newForwarded(s, r)
	var plan computedPlan
	f.Wire, f.Count, f.Changes = r.encode(f.Wire, plan.add(s, s.db, r, args)), 1, r.changes(s, s.db, f.firstWrite[:0])
	if plan.applyTo(f, 0); r.stores != nil && len(plan.changes) == 0 {
		r.stores(f, args)
	}
	if f.Hands != nil && r.isFill(s.db, plan.changes) {
		f.Hands = nil
	}
	return f
}

// await has the reply queue wait for a command that has been sent.
func (f *forwarded) await() {
	s := f.s
	s.out.Add(f, 1)
	switch f.Kind {
	case route.Exclusive:
		s.out.Suspend()
	case route.Blocking:
		s.out.Block(true)
		s.blocked.Store(&blocking{f.Via.(upstream.Private), f})
	}
}

// Ready reports that Redis has answered, and that every node has invalidated the keys.
func (f *forwarded) Ready() bool { return f.Done() }

// Render sends the reply, and lets go of the command.
func (f *forwarded) Render() {
	s, reply := f.s, f.Reply
	if f.Kind == route.Blocking {
		s.blocked.Store(nil)
	}
	if f.amend != nil {
		reply = f.amend(s, reply)
	}
	if f.countReads(reply); reply.Code() == "READONLY" {
		s.tiers.Redis.SeekMaster(f.Sent())
	}
	switch {
	case f.Failed && disconnects(s, reply):
	case reply.Code() == "UNBLOCKED" && strings.Contains(reply.String(), "instance state changed"):
		s.out.Disconnect() // as a demoted Redis does next, and workers exit on the error
	default:
		s.out.Send(reply)
	}
	if !sendRest(s, f.soleRead(), reply, f.Rest) {
		f.spoils = true
	}
	f.finish()
}

// finish frees the command's place and recycles it.
func (f *forwarded) finish() {
	s, wire := f.s, f.Wire
	if f.logged && !f.Failed && (f.Flush || f.Undeclared || !f.Reply.IsError()) && !s.tiers.Redis.Clustered() { // a script may write before its error
		s.writeLog.note(f)
	}
	s.cache.Finish(&f.Command, f.spoils || f.Failed)
	if *f = (forwarded{}); cap(wire) <= upstream.ShortWire {
		f.Wire = wire[:0]
	}
	forwardedPool.Put(f)
}

// encode appends what Redis is sent for the command, given its arguments as adjusted.
func (r *request) encode(wire []byte, args [][]byte) []byte {
	if r.script != nil {
		args = r.script(r)
	}
	return encode(wire, args)
}

func encode(wire []byte, args [][]byte) []byte {
	size := 16
	for _, arg := range args {
		size += len(arg) + 16
	}
	return resp.AppendCommand(slices.Grow(wire, size), args...)
}

// hidePassword keeps the node's own credentials out of CONFIG GET.
func hidePassword(s *session, reply resp.Value) resp.Value {
	passwords, pairs := append(s.tiers.Redis.Passwords(), s.tiers.Config().Upstream.Password), reply.Elements()
	if passwords = slices.DeleteFunc(passwords, func(p conf.Secret) bool { return p == "" }); len(passwords) == 0 || len(pairs) == 0 {
		return reply
	}
	out := s.proto.AppendMap(nil, len(pairs)/2)
	for i, part := range pairs {
		if i%2 == 1 && slices.Contains(passwords, conf.Secret(part.String())) {
			part = resp.AppendBulk(nil, "***")
		}
		out = append(out, part...)
	}
	return out
}

func relearn(s *session, reply resp.Value) resp.Value {
	s.tiers.Redis.Relearn()
	return reply
}
