package server

import (
	"maps"
	"slices"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// Cluster clients find a command's keys by COMMAND, and redis-py does not start without it. So the node answers when Redis cannot.

var commandListRow = &command{
	name: "command", flags: nodeRunsInMulti, answer: listCommands, inMulti: listCommands,
	own: &upstream.Spec{Name: "command", Arity: 1},
}

// listsCommandsItself reports a COMMAND that commandListRow serves.
func listsCommandsItself(s *session, args [][]byte) bool {
	if !s.clusterPort || len(args) > 1 || !isWord(args[0], "COMMAND") {
		return false
	}
	catalog := s.tiers.Redis.Catalog()
	return catalog == nil || catalog.Empty() || s.tiers.Redis.AnyMaster().Link(s.db).Down()
}

func listCommands(s *session, _ *request) []byte {
	if catalog := s.tiers.Redis.Catalog(); catalog != nil && !catalog.Empty() {
		return appendSpecs(nil, s.proto, catalog.All())
	}
	return appendSpecs(nil, s.proto, upstream.Standard().All())
}

// appendSpecs leaves out the categories, tips and key specifications.
func appendSpecs(out []byte, proto resp.Protocol, specs map[string]*upstream.Spec) []byte {
	out = redcon.AppendArray(out, len(specs))
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := specs[name]
		out = redcon.AppendInt(resp.AppendBulk(redcon.AppendArray(out, 10), spec.Name), int64(spec.Arity))
		flags := flagsOf(spec)
		out = proto.AppendSet(out, len(flags))
		for _, flag := range flags {
			out = redcon.AppendString(out, flag)
		}
		for _, n := range keyRange(spec) {
			out = redcon.AppendInt(out, int64(n))
		}
		out = appendSpecs(proto.AppendSet(proto.AppendSet(proto.AppendSet(out, 0), 0), 0), proto, spec.Subcommands)
	}
	return out
}

func isMovable(k upstream.KeySpec) bool { return k.Keyword != "" || k.Counted || k.Limit > 1 }

func flagsOf(spec *upstream.Spec) (flags []string) {
	for flag, has := range map[string]bool{
		"readonly": spec.ReadOnly, "write": spec.Write, "blocking": spec.Blocking, "movablekeys": slices.ContainsFunc(spec.Keys, isMovable),
	} {
		if has {
			flags = append(flags, flag)
		}
	}
	slices.Sort(flags)
	return flags
}

// keyRange is the first key, the last and the step, of the keys that have fixed places.
func keyRange(spec *upstream.Spec) (span [3]int) {
	for _, k := range spec.Keys {
		if isMovable(k) {
			break
		}
		if span[0] == 0 {
			span[0], span[2] = k.Index, k.Step
		}
		if span[1] = k.Last; k.Last >= 0 {
			span[1] += k.Index
		}
	}
	return span
}
