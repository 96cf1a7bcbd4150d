package server

import (
	"bytes"
	"slices"
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers/slots"
	"tiercache/tiers/upstream"
)

// A cluster client sends some commands to every master, and joins the replies. Every
// node stands before the whole of Redis, so each gives only the channels and events of its slots. For keys, see clusterlister.go.

func inSlots(own slots.Set, name []byte) bool { return own.Has(upstream.Slot(view(name))) }

// shareOfNames is for a list of channels.
func shareOfNames(s *session, _ string, reply resp.Value) resp.Value {
	if reply.IsError() {
		return reply
	}
	own := s.layout().Own
	return arrayOf(slices.DeleteFunc(reply.Elements(), func(name resp.Value) bool { return !inSlots(own, name.Bytes()) }))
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
