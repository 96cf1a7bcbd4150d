package server

import (
	"slices"

	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// request is a command that is known to exist, with the right number of arguments.
type request struct {
	*command
	// spec is the table's own, or else Redis's.
	spec *upstream.Spec
	args [][]byte // alias the input buffer
	keys []int    // positions in args
}

func (r *request) afterKeys() [][]byte { return r.args[r.keys[len(r.keys)-1]+1:] }

func (r *request) onlyReads() bool { return r.spec.ReadOnly || r.is(readOnly) }

// kind is what the command needs of its connection.
func (r *request) kind() route.Kind {
	switch {
	case r.blocks():
		return route.Blocking
	case !r.sharesConnection():
		return route.Exclusive
	case r.onlyReads() && !r.is(writesAnyway):
		return route.Read
	}
	return route.Write
}

func (r *request) blocks() bool {
	if r.is(blocksIfAsked) {
		return slices.ContainsFunc(r.args, func(arg []byte) bool { return isWord(arg, "BLOCK") })
	}
	return r.spec.Blocking
}

// sharesConnection reports a command that is sure to get one reply, soon, and to leave the connection as it was.
func (r *request) sharesConnection() bool {
	return len(r.spec.Keys) > 0 && !r.is(unshared) || r.is(shared)
}

// changes is what the command may do to keys. It appends those that it names to writes.
func (r *request) changes(s *session, db int, writes []local.Key) tiers.Changes {
	flush := r.is(flushes) || s.srv.swaps.runBy(r)
	// A write with no keys, such as a module's, may change any.
	undeclared := r.effect == tiers.Anything && !r.spec.ReadOnly || r.spec.Write && len(r.spec.Keys) == 0
	return tiers.Changes{
		ReadOnly: r.onlyReads(), ListsKeys: r.spec.Name == "keys" || r.spec.Name == "scan",
		Writes: r.appendWrites(writes, db), Effect: r.effect, Flush: flush, Undeclared: undeclared && !flush, Hands: r.hands(s),
	}
}

// writes reports a command that a later WAIT speaks for.
func (r *request) writes() bool {
	return !r.spec.ReadOnly && !r.is(namesChannels) && (len(r.spec.Keys) > 0 || r.spec.Write || r.is(flushes))
}

// appendWrites appends the keys that the command may change: all of them, unless Redis flags it read-only.
func (r *request) appendWrites(writes []local.Key, db int) []local.Key {
	if r.spec.ReadOnly && !r.is(writesAnyway) || r.is(namesChannels) {
		return writes
	}
	for _, at := range r.keys {
		writes = append(writes, local.KeyOf(db, r.args[at]))
	}
	if r.alsoWrites != nil {
		if other, name, ok := r.alsoWrites(r.args); ok && other >= 0 && other <= local.MaxDB {
			writes = append(writes, local.KeyOf(int(other), name))
		}
	}
	return writes
}
