package server

import (
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// getEx is the GETEX of a computed key. Redis runs it, and if that gives no value it goes on as a GET.
type getEx struct {
	s    *session
	sent *forwarded // nil once it has missed
	read *pendingRead
}

func (r *request) isComputedGetEx(s *session) bool {
	return r.spec.Name == "getex" && s.watch == nil && s.tiers.ComputedOf(s.db, view(r.args[1])) != nil
}

// asGet is a GETEX without its options, or nil if they are wrong.
func (r *request) asGet() *request {
	if o, ok := parseSetOptions(r.args[2:], "getex"); !ok || o.readTTL("") != nil {
		return nil
	}
	return &request{command: getCommand, spec: getCommand.own, args: r.args[:2], keys: r.keys}
}

func getExComputed(s *session, r *request) outcome {
	key, get := local.KeyOf(s.db, r.args[1]), r.asGet()
	if get != nil && (s.tiers.Distrusts(key) || s.tiers.Redis.Link(key).Down()) {
		return readCached(s, get)
	}
	f := prepare(s, r, adjustTTL(s, s.db, r))
	if get == nil { // Redis says what is wrong with it
		return forward(f, r)
	}
	f.epoch = f.Master.Epoch()
	if err := s.cache.Do(&s.out, &f.Command); err != nil {
		return unsent(s, err)
	}
	p := newPendingRead(s, readGet)
	p.keys = p.soleKey[:]
	p.add(0, r.args[1])
	p.begin()
	s.out.Add(&getEx{s, f, p}, 1)
	return done
}

func (g *getEx) Ready() bool {
	f := g.sent
	if f != nil && f.Ready() && (f.Failed || f.Reply.IsNull() || upstream.NotServing(f.Reply)) {
		f.finish()
		g.sent = nil
		g.s.cache.Begin()
		g.read.startReads(1, tiers.Ringing{Bell: &g.s.out})
		g.s.cache.End()
	}
	if g.sent != nil {
		return g.sent.Ready()
	}
	return g.read.Ready()
}

func (g *getEx) Render() {
	if g.sent == nil {
		g.read.Render()
		return
	}
	g.sent.Render()
	g.read.finish()
}

func (g *getEx) Waits() bool { return g.sent == nil && g.read.Waits() }
func (g *getEx) SetAside()   { g.read.SetAside() }
func (g *getEx) Hurry()      { g.read.Hurry() }
