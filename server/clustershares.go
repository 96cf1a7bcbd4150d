package server

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers/slots"
	"tiercache/tiers/upstream"
)

// A cluster client sends some commands to every master, and joins the replies. Every
// node stands before the whole of Redis, so each gives only the part that goes with its slots.

func inSlots(own slots.Set, name []byte) bool { return own.Has(upstream.Slot(view(name))) }

func namesIn(own slots.Set, list resp.Value) resp.Value {
	if list.IsError() {
		return list
	}
	return arrayOf(slices.DeleteFunc(list.Elements(), func(name resp.Value) bool { return !inSlots(own, name.Bytes()) }))
}

// shareOfNames is for a list of keys or channels.
func shareOfNames(s *session, _ string, reply resp.Value) resp.Value {
	return namesIn(s.layout().Own, reply)
}

// scanPosition is where a connection's latest SCAN has got to, and the slots with which it began.
type scanPosition struct {
	cursor string
	slots  slots.Set
}

// shareOfScan keeps to the same slots for a whole scan, since the client will not scan a node that has come meanwhile.
func shareOfScan(s *session, cursor string, reply resp.Value) resp.Value {
	page := reply.Elements()
	if len(page) != 2 {
		return reply
	}
	if cursor == "0" || cursor != s.scan.cursor {
		s.scan.slots = s.layout().LastHeld() // the client may have scanned a leaving node's heirs already
	}
	s.scan.cursor, page[1] = page[0].String(), namesIn(s.scan.slots, page[1])
	return arrayOf(page)
}

// shareOfCount is a portion, since only a scan could tell how many keys are in some slots.
func shareOfCount(s *session, _ string, reply resp.Value) resp.Value {
	if total, ok := reply.Int(); ok {
		return resp.Int(s.portion(total))
	}
	return reply
}

func (c *client) portion(total int64) int64 {
	l := c.layout()
	return l.Portion(l.Addr, total)
}

// shareOfKeyspace is for a line of INFO such as "keys=3,expires=1,avg_ttl=9".
func shareOfKeyspace(s *session, line string) string {
	items := strings.Split(line, ",")
	for i, item := range items {
		name, value, _ := strings.Cut(item, "=")
		if total, err := strconv.ParseInt(value, 10, 64); err == nil && name != "avg_ttl" {
			items[i] = name + "=" + strconv.FormatInt(s.portion(total), 10)
		}
	}
	return strings.Join(items, ",")
}

// shareOfSubscribers counts all of a channel's at the node of its slot.
func shareOfSubscribers(s *session, _ string, reply resp.Value) resp.Value {
	if reply.IsError() {
		return reply
	}
	pairs, own := reply.Elements(), s.layout().Own
	for i := 1; i < len(pairs); i += 2 {
		if !inSlots(own, pairs[i-1].Bytes()) {
			pairs[i] = resp.Int(0)
		}
	}
	return arrayOf(pairs)
}

// loadedByAnother takes FUNCTION LOAD for done if Redis has that very code.
func loadedByAnother(s *session, code string, reply resp.Value) resp.Value {
	name, exists := strings.CutSuffix(strings.TrimPrefix(reply.String(), "ERR Library '"), "' already exists")
	if !exists || !reply.IsError() || len(s.layout().Holders) == 1 {
		return reply
	}
	libraries, _ := upstream.Do(s.tiers.Redis.AnyMaster().Link(0), "FUNCTION", "LIST", "LIBRARYNAME", name, "WITHCODE")
	if slices.ContainsFunc(libraries.Elements(), func(l resp.Value) bool { return l.Field("library_code").String() == code }) {
		return resp.AppendBulk(nil, name)
	}
	return reply
}

// deletedByAnother is the same for FUNCTION DELETE.
func deletedByAnother(s *session, _ string, reply resp.Value) resp.Value {
	if reply.IsError() && reply.String() == "ERR Library not found" && len(s.layout().Holders) > 1 {
		return resp.OK
	}
	return reply
}

// shareOfEvents says which pushes a new subscription gets. It keeps the keyspace events of the slots
// that the node has now, since the client may never subscribe at a node that takes them over.
func (c *client) shareOfEvents() (gets func(push resp.Value) bool) {
	if !c.clusterPort {
		return func(resp.Value) bool { return true }
	}
	first := c.layout().Own
	return func(push resp.Value) bool {
		parts := push.Elements()
		channel, name := parts[len(parts)-2].Bytes(), parts[len(parts)-1].Bytes()
		if kind := view(parts[0].Bytes()); kind != "message" && kind != "pmessage" || !isEventChannel(view(channel)) {
			return true
		}
		if !bytes.HasPrefix(channel, []byte("__keyevent@")) {
			_, name, _ = bytes.Cut(channel, []byte("__:"))
		}
		return inSlots(first.Union(c.layout().Own), name)
	}
}
