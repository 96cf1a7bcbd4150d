package server

import (
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
)

// Which replies hand their client a job or a lock. Before a replica they wait as a script's does: see tiers/barrier.go.

// handing judges a whole reply. An error hands over nothing.
type handing = func(reply resp.Value) bool

// hands is nil for a command that never does, and on a node with no replica.
func (r *request) hands(s *session) handing {
	if !s.tiers.Redis.HasReplica() {
		return nil
	}
	return handingOf(r.spec.Name, r.args)
}

func handingOf(name string, args [][]byte) handing {
	switch name {
	case "lpop", "rpop", "lmpop", "lmove", "rpoplpush", "blpop", "brpop", "blmpop", "blmove", "brpoplpush",
		"spop", "zpopmin", "zpopmax", "zmpop", "bzpopmin", "bzpopmax", "bzmpop", "xclaim", "getdel":
		return isSomething
	case "setnx", "msetnx", "hsetnx", "smove":
		return isOne
	case "xread", "xreadgroup":
		return hasEntries
	case "xautoclaim":
		return hasSecond
	case "set":
		has := func(option string) bool {
			return slices.ContainsFunc(args[min(3, len(args)):], func(arg []byte) bool { return isWord(arg, option) })
		}
		switch {
		case !has("NX"):
		case has("GET"): // there was no old value
			return resp.Value.IsNull
		default:
			return isSomething
		}
	}
	return nil
}

func isSomething(reply resp.Value) bool {
	if kind := reply.Kind(); kind == '*' || kind == '~' {
		count, _ := reply.Children()
		return count > 0
	}
	return !reply.IsNull() && !reply.IsError()
}

func isOne(reply resp.Value) bool { return string(reply) == ":1\r\n" }

// hasSecond takes a cursor or a stream's name, followed by entries.
func hasSecond(reply resp.Value) bool {
	parts := reply.Elements()
	return len(parts) > 1 && isSomething(parts[1])
}

// hasEntries takes pairs of a stream and its entries, or in RESP3 a map of them.
func hasEntries(reply resp.Value) bool {
	if reply.Kind() != '%' {
		return slices.ContainsFunc(reply.Elements(), hasSecond)
	}
	return slices.ContainsFunc(reply.Elements(), func(part resp.Value) bool { return part.Kind() == '*' && isSomething(part) })
}

// isFill reports a SET NX that answers a computed key's nil, and so takes no lock.
func (r *request) isFill(db int, changes []tiers.ComputedChange) bool {
	return (r.spec.Name == "set" || r.spec.Name == "setnx") && slices.ContainsFunc(changes, func(c tiers.ComputedChange) bool {
		return c.Act == tiers.ActSetIfAbsent && c.Verdict.Answers && c.Key == local.KeyOf(db, r.args[1])
	})
}

// hands judges EXEC's reply, in which each queued command has its place.
func (t *transaction) hands(s *session, changes []tiers.ComputedChange) handing {
	var each []handing
	for i := range t.queued {
		q := &t.queued[i]
		if hands := q.hands(s); hands != nil && !q.isFill(q.db, changes) {
			each = append(append(each, make([]handing, i-len(each))...), hands)
		}
	}
	if each == nil {
		return nil
	}
	return func(reply resp.Value) bool {
		for i, result := range reply.Elements() {
			if i < len(each) && each[i] != nil && each[i](result) {
				return true
			}
		}
		return false
	}
}
