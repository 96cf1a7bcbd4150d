package server

import (
	"crypto/sha256"
	_ "embed" // for the script
	"regexp"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
)

// RedisBloom's commands, on a Redis without that module. Each becomes one run of
// bf.lua, which is atomic and names only the filter's key.

//go:embed bf.lua
var filterSource []byte

// filterScript goes with every command, so that a transaction never meets NOSCRIPT. Its comments need not.
var filterScript = regexp.MustCompile(`(?m)^\s*(--.*\n)?`).ReplaceAll(filterSource, nil)

// itemHashSize is two numbers of 48 bits, which Lua holds exactly. They are part of the stored format.
const itemHashSize = 12

func runFilterScript(r *request, args ...string) [][]byte {
	call := [][]byte{[]byte("EVAL"), filterScript, []byte("1"), r.args[1]}
	if r.is(readOnly) {
		call[0] = []byte("EVAL_RO")
	}
	for _, arg := range args {
		call = append(call, []byte(arg))
	}
	return call
}

// refuseFilter has Redis give the error, so that it takes its place in a transaction too.
func refuseFilter(r *request, text string) [][]byte { return runFilterScript(r, "refuse", text) }

func onItems(action, replies string) func(*request) [][]byte {
	return func(r *request) [][]byte {
		hashes := make([]byte, 0, itemHashSize*len(r.args))
		for _, item := range r.args[2:] {
			sum := sha256.Sum256(item)
			hashes = append(hashes, sum[:itemHashSize]...)
		}
		return append(runFilterScript(r, action, replies), hashes)
	}
}

func reserveFilter(r *request) [][]byte {
	const maxExpansion = 32768
	rate, err := strconv.ParseFloat(view(r.args[2]), 64)
	capacity, isCapacity := integer(r.args[3])
	options := r.args[4:]
	fixed := slices.ContainsFunc(options, func(arg []byte) bool { return isWord(arg, "NONSCALING") })
	at := slices.IndexFunc(options, func(arg []byte) bool { return isWord(arg, "EXPANSION") })
	expansion, isExpansion := int64(2), true
	if at >= 0 && at+1 < len(options) {
		expansion, isExpansion = integer(options[at+1])
	}
	switch {
	case len(options) > 3:
		return refuseFilter(r, resp.Value(wrongArity(r.spec.Name)).String())
	case err != nil:
		return refuseFilter(r, "ERR bad error rate")
	case !(rate > 0 && rate < 1):
		return refuseFilter(r, "ERR (0 < error rate range < 1)")
	case !isCapacity:
		return refuseFilter(r, "ERR bad capacity")
	case capacity <= 0:
		return refuseFilter(r, "ERR (capacity should be larger than 0)")
	case at >= 0 && at+1 == len(options):
		return refuseFilter(r, "ERR no expansion")
	case at >= 0 && fixed:
		return refuseFilter(r, "Nonscaling filters cannot expand")
	case !isExpansion || expansion < 0 || expansion > maxExpansion:
		return refuseFilter(r, "ERR bad expansion")
	case fixed:
		expansion = 0
	}
	return runFilterScript(r, "reserve", strconv.FormatFloat(rate, 'g', -1, 64), string(r.args[3]), strconv.FormatInt(expansion, 10))
}

// filterFacts are BF.INFO's fields, in the order in which the script gives them.
var filterFacts = []struct{ option, label string }{
	{"CAPACITY", "Capacity"}, {"SIZE", "Size"}, {"FILTERS", "Number of filters"}, {"ITEMS", "Number of items inserted"}, {"EXPANSION", "Expansion rate"},
}

func describeFilter(r *request) [][]byte {
	switch len(r.args) {
	case 2:
		return runFilterScript(r, "info")
	case 3:
		for i, fact := range filterFacts {
			if isWord(r.args[2], fact.option) {
				return runFilterScript(r, "info", strconv.Itoa(i))
			}
		}
		return refuseFilter(r, "Invalid information value")
	}
	return refuseFilter(r, resp.Value(wrongArity(r.spec.Name)).String())
}

// shapeFilterInfo labels the script's numbers. One more after them is the index of the only one wanted.
func shapeFilterInfo(s *session, reply resp.Value) resp.Value {
	facts, values := filterFacts, reply.Elements()
	if len(values) < len(facts) {
		return reply
	}
	if expansion := &values[len(facts)-1]; expansion.String() == "0" {
		*expansion = s.proto.Null()
	}
	if len(values) > len(facts) {
		i, _ := values[len(facts)].Int()
		if facts, values = facts[i:i+1], values[i:]; s.proto == resp.RESP2 {
			return append(redcon.AppendArray(nil, 1), values[0]...)
		}
	}
	out := s.proto.AppendMap(nil, len(facts))
	for i, fact := range facts {
		out = append(redcon.AppendString(out, fact.label), values[i]...)
	}
	return out
}
