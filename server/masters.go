package server

import (
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// How one client's command becomes several on Redis Cluster.

// gathered is a command that goes out in parts.
type gathered struct {
	s     *session
	parts []*forwarded
	merge merge
	args  [][]byte
	// mergesErrors says that a part's error need not be the reply.
	mergesErrors bool
	done         int
}

func (g *gathered) add(r *request, place upstream.Place) *forwarded {
	f := prepare(g.s, r, r.args)
	f.Place, f.Own, f.Whole, f.AfterLoads = place, nil, true, true
	if f.Kind == route.Exclusive { // the parts are under way together
		f.Kind = route.Write
	}
	g.parts = append(g.parts, f)
	return f
}

// send is as for one command.
func (g *gathered) send(last bool) outcome {
	commands := make([]*tiers.Command, len(g.parts))
	for i, part := range g.parts {
		commands[i], last = &part.Command, last || part.last
	}
	if err := do(g.s, commands...); err != nil {
		return unsent(g.s, err)
	}
	if g.s.out.Add(g, len(g.parts)); last {
		g.s.out.Suspend()
	}
	return done
}

func (g *gathered) Ready() bool {
	for g.done < len(g.parts) && g.parts[g.done].Ready() {
		g.done++
	}
	return g.done == len(g.parts)
}

func (g *gathered) Render() {
	s, replies := g.s, make([]resp.Value, len(g.parts))
	for i, part := range g.parts {
		if replies[i] = part.Reply; part.amend != nil {
			replies[i] = part.amend(s, part.Reply)
		}
		part.countReads(part.Reply)
		defer part.finish()
	}
	switch failed := slices.IndexFunc(replies, resp.Value.IsError); {
	case g.mergesErrors || failed < 0:
		s.out.Send(g.merge(replies, g.args))
	case g.parts[failed].unserved() && slices.ContainsFunc(g.parts, (*forwarded).mayHaveApplied): // an error would say that none of it ran
		s.out.Disconnect()
	case g.parts[failed].Failed && disconnects(s, replies[failed]):
	default:
		s.out.Send(replies[failed])
	}
}

// unserved reports a write that failed for want of a master to take it.
func (f *forwarded) unserved() bool {
	return !f.ReadOnly && (f.Failed || f.Redirected || upstream.NotServing(f.Reply))
}

func (f *forwarded) mayHaveApplied() bool {
	return !f.Reply.IsError() || string(f.Reply) == string(tiers.ErrUncertain)
}

// spansMasters reports a command that does not simply go to one slot of a Redis Cluster.
func (r *request) spansMasters(s *session) bool {
	if len(r.keys) == 0 {
		return r.merge != nil || r.spec.Name == "scan" || keylessRefusal(s, r) != nil
	}
	return !r.inOneSlot() || keylessRefusal(s, r) != nil
}

func sendToMasters(s *session, r *request, loaderKeys []int) outcome {
	switch refusal := keylessRefusal(s, r); {
	case refusal != nil:
		return s.reply(refusal)
	case len(r.keys) == 0 && !s.out.Empty(): // it could overtake a command that is being redirected
		return wait
	case r.spec.Name == "scan":
		return scanMasters(s, r)
	case r.merge == nil:
		return s.reply(errCrossSlot)
	case len(r.keys) > 0:
		return splitBySlot(s, r, loaderKeys)
	}
	g := &gathered{s: s, merge: r.merge, args: cloneArgs(r.args)}
	for _, place := range s.tiers.Redis.Everywhere() {
		g.add(r, place)
	}
	return g.send(true)
}

func splitBySlot(s *session, r *request, loaderKeys []int) outcome {
	step := r.spec.Keys[0].Step
	if (len(r.args)-1)%step != 0 {
		return s.reply(wrongArity(r.spec.Name))
	}
	if len(loaderKeys) > 0 && r.loads() {
		if _, refusal := load(s, s.db, r, loaderKeys); refusal != nil {
			return s.reply(refusal)
		}
	}
	g := &gathered{s: s, merge: r.merge}
	for _, group := range upstream.Group(s.tiers.Redis, r.keys, func(at int) string { return view(r.args[at]) }) {
		part := &request{command: r.command, spec: r.spec, args: r.args[:1:1]}
		for _, at := range group {
			part.keys, part.args = append(part.keys, len(part.args)), append(part.args, r.args[at:at+step]...)
		}
		g.add(part, s.tiers.Redis.PlaceOf(view(part.args[1]))).AfterLoads = len(loaderKeys) > 0
	}
	return g.send(len(g.parts) < len(r.keys)) // see forward
}

func (r *request) inOneSlot() bool {
	if len(r.keys) < 2 {
		return true
	}
	slot := upstream.Slot(view(r.args[r.keys[0]]))
	return !slices.ContainsFunc(r.keys[1:], func(at int) bool { return upstream.Slot(view(r.args[at])) != slot })
}
