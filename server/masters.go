package server

import (
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// How one client's command becomes several on Redis Cluster.

// gathered is a command that went out in parts.
type gathered struct {
	parts []*forwarded
	merge merge
	args  [][]byte
	// mergesErrors says that a part's error need not be the reply.
	mergesErrors bool
	done         int
}

func (g *gathered) ready() bool {
	for g.done < len(g.parts) && g.parts[g.done].ready() {
		g.done++
	}
	return g.done == len(g.parts)
}

func (g *gathered) render(c *conn) {
	replies := make([]resp.Value, len(g.parts))
	for i, part := range g.parts {
		replies[i] = part.finish(c)
	}
	failed := slices.IndexFunc(replies, resp.Value.IsError)
	switch {
	case g.mergesErrors:
		c.send(g.merge(replies, g.args))
	case failed < 0 && c.proto == resp.RESP2:
		c.sendInRESP2(g.merge(replies, g.args))
	case failed < 0:
		c.send(g.merge(replies, g.args))
	case g.parts[failed].unserved() && slices.ContainsFunc(g.parts, (*forwarded).mayHaveApplied): // an error would say that none of it ran
		c.disconnect()
	case g.parts[failed].Failed && c.disconnects(replies[failed]):
	default:
		c.send(replies[failed])
	}
}

// unserved reports a write that failed for want of a master to take it.
func (f *forwarded) unserved() bool {
	return !f.ReadOnly && (f.Failed || f.Redirected || upstream.NotServing(f.Reply))
}

func (f *forwarded) mayHaveApplied() bool {
	return !f.Reply.IsError() || string(f.Reply) == string(tiers.ErrUncertain)
}

// keepOrder follows the sending of a command that was routed no earlier than the
// given generation. It closes two ways in which later commands could overtake it:
// by going straight to a new master while it is redirected there, and by running
// while Redis Cluster tells it to try again, which only several keys can cause.
// See TestPipelineKeepsItsOrderWhileItsSlotMoves.
func (c *conn) keepOrder(generation uint64, severalKeys bool) {
	c.generation = min(c.generation, generation)
	c.stalled = c.stalled || severalKeys && c.tiers.Redis.Clustered()
}

// spansMasters takes a command that does not go to one slot, and reports whether it was one.
func (c *conn) spansMasters(r *request) bool {
	isScan := r.spec.Name == "scan"
	switch refusal := c.keylessRefusal(r); {
	case refusal != nil:
		c.send(refusal)
	case len(r.keys) == 0 && r.merge == nil && !isScan, len(r.keys) > 0 && r.inOneSlot():
		return false
	case len(r.keys) == 0 && len(c.pending) > 0: // it could overtake a command that is being redirected
		c.later()
	case isScan:
		c.scanMasters(r)
	case r.merge == nil:
		c.send(errCrossSlot)
	case len(r.keys) == 0:
		c.sendToEveryMaster(r)
	default:
		c.splitBySlot(r)
	}
	return true
}

func (c *conn) sendToEveryMaster(r *request) {
	var parts []*forwarded
	for _, master := range c.tiers.Redis.Masters() {
		parts = append(parts, c.part(r, master))
	}
	if c.enter(trackedLane) {
		c.gather(&gathered{parts: parts, merge: r.merge, args: cloneArgs(r.args)})
	}
	c.stalled = true
}

func (c *conn) splitBySlot(r *request) {
	step := r.spec.Keys[0].Step
	if (len(r.args)-1)%step != 0 {
		c.send(wrongArity(r.spec.Name))
		return
	}
	if loaderKeys, _ := c.loaderKeys(c.db, r); len(loaderKeys) > 0 && r.loads() {
		if _, refusal := c.load(r, loaderKeys); refusal != nil {
			c.send(refusal)
			return
		}
	}
	groups := upstream.Group(c.tiers.Redis, r.keys, func(at int) string { return view(r.args[at]) })
	defer c.keepOrder(c.tiers.Redis.Generation(), len(groups) < len(r.keys))
	parts := make([]*forwarded, len(groups))
	for i, group := range groups {
		part := &request{command: r.command, spec: r.spec, args: r.args[:1:1]}
		for _, at := range group {
			part.keys, part.args = append(part.keys, len(part.args)), append(part.args, r.args[at:at+step]...)
		}
		parts[i] = c.part(part, c.masterOf(part))
	}
	if c.enter(trackedLane) {
		c.gather(&gathered{parts: parts, merge: r.merge})
	}
}

func (c *conn) part(r *request, master *upstream.Master) *forwarded {
	f := c.prepare(r, r.args)
	f.Via = master.Link(0)
	return f
}

func (c *conn) gather(g *gathered) {
	c.enqueue(g, len(g.parts))
	for _, part := range g.parts {
		c.launch(part)
	}
}

func (r *request) inOneSlot() bool {
	if len(r.keys) < 2 {
		return true
	}
	slot := upstream.Slot(view(r.args[r.keys[0]]))
	return !slices.ContainsFunc(r.keys[1:], func(at int) bool { return upstream.Slot(view(r.args[at])) != slot })
}

// mastersInCursor is the room that a SCAN cursor's low bits keep for the master's index.
const mastersInCursor = 1024

// scanMasters scans one master after another.
func (c *conn) scanMasters(r *request) {
	cursor, err := strconv.ParseUint(view(r.args[1]), 10, 64)
	masters := c.tiers.Redis.Masters()
	index := cursor % mastersInCursor
	if err != nil || index >= uint64(len(masters)) {
		c.fail("ERR invalid cursor")
		return
	}
	args := slices.Clone(r.args)
	args[1] = strconv.AppendUint(nil, cursor/mastersInCursor, 10)
	f := c.prepare(r, args)
	f.amend = func(_ *conn, reply resp.Value) resp.Value {
		page := reply.Elements()
		if len(page) != 2 {
			return reply
		}
		next, _ := strconv.ParseUint(page[0].String(), 10, 64)
		if next == 0 {
			index = (index + 1) % uint64(len(masters))
		}
		out := resp.AppendBulk(redcon.AppendArray(nil, 2), strconv.FormatUint(next*mastersInCursor+index, 10))
		return append(out, page[1]...)
	}
	if c.chooseLink(f, masters[index], true) {
		c.sendOne(f)
	}
}
