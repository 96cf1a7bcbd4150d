package server

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// How one client's command becomes several on Redis Cluster.

// merge joins the replies of a command's parts, none of which is an error.
type merge func(replies []resp.Value) resp.Value

func mergeSame(replies []resp.Value) resp.Value { return replies[0] }

func mergeSum(replies []resp.Value) resp.Value {
	var sum int64
	for _, reply := range replies {
		n, _ := reply.Int()
		sum += n
	}
	return resp.Int(sum)
}

func mergeLists(replies []resp.Value) resp.Value {
	var all []byte
	total := 0
	for _, reply := range replies {
		count, children := reply.Children()
		all, total = append(all, children...), total+count
	}
	return append(redcon.AppendArray(nil, total), all...)
}

// mergeEvery is 1 wherever every reply is.
func mergeEvery(replies []resp.Value) resp.Value {
	flags := replies[0].Elements()
	for _, reply := range replies[1:] {
		for i, flag := range reply.Elements() {
			if n, _ := flag.Int(); n == 0 && i < len(flags) {
				flags[i] = flag
			}
		}
	}
	out := redcon.AppendArray(nil, len(flags))
	for _, flag := range flags {
		out = append(out, flag...)
	}
	return out
}

func mergeAny(replies []resp.Value) resp.Value {
	if found := slices.DeleteFunc(slices.Clone(replies), resp.Value.IsNull); len(found) > 0 {
		return found[rand.IntN(len(found))]
	}
	return replies[0]
}

// gathered is a command that went out in parts.
type gathered struct {
	parts []*forwarded
	merge merge
	done  int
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
	case failed < 0 && c.proto == resp.RESP2:
		c.sendInRESP2(g.merge(replies))
	case failed < 0:
		c.send(g.merge(replies))
	case g.parts[failed].Failed && !g.parts[failed].ReadOnly && len(g.parts) > 1:
		c.fail("UNAVAILABLE a Redis master cannot be reached; the command may have been applied in part")
	default:
		c.send(replies[failed])
	}
}

// spansMasters takes a command that does not go to one slot, and reports whether it was one.
func (c *conn) spansMasters(r *request) bool {
	if r.spec.Name == "scan" {
		c.scanMasters(r)
		return true
	}
	if len(r.keys) == 0 && r.merge == nil || len(r.keys) > 0 && r.inOneSlot() {
		return false
	}
	if r.merge == nil {
		c.send(errCrossSlot)
		return true
	}
	if !c.enter(trackedLane) {
		return true
	}
	g := &gathered{merge: r.merge}
	add := func(part *request, master *upstream.Master) {
		f := c.prepare(part, part.args)
		f.Via = master.Link(0)
		g.parts = append(g.parts, f)
	}
	if len(r.keys) == 0 {
		for _, master := range c.tiers.Redis.Masters() {
			add(r, master)
		}
	} else {
		step := r.spec.Keys[0].Step
		if (len(r.args)-1)%step != 0 {
			c.send(wrongArity(r.spec.Name))
			return true
		}
		for _, group := range upstream.Group(c.tiers.Redis, r.keys, func(at int) string { return view(r.args[at]) }) {
			part := &request{command: r.command, spec: r.spec, args: r.args[:1:1]}
			for _, at := range group {
				part.keys, part.args = append(part.keys, len(part.args)), append(part.args, r.args[at:at+step]...)
			}
			add(part, c.masterOf(part))
		}
	}
	c.enqueue(g, len(g.parts))
	for _, part := range g.parts {
		c.launch(part)
	}
	return true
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
