package server

import (
	"fmt"
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/value"
)

// sortOptions visits each BY, GET and STORE of a SORT, with the position of its argument.
func sortOptions(args [][]byte, visit func(option []byte, at int)) {
	for i := 2; i+1 < len(args); i++ {
		if isWord(args[i], "BY") || isWord(args[i], "GET") || isWord(args[i], "STORE") {
			visit(args[i], i+1)
			i++
		}
	}
}

// sortKeys finds SORT's key and those after STORE.
func sortKeys(positions []int, args [][]byte) []int {
	positions = append(positions, 1)
	sortOptions(args, func(option []byte, at int) {
		if isWord(option, "STORE") {
			positions = append(positions, at)
		}
	})
	return positions
}

// sortRefusal refuses a BY or GET that may name loader keys. Only Redis knows which, as it
// runs the command, so they cannot be loaded first, and it would take a row that it lacks for nil.
func sortRefusal(s *session, db int, r *request) (refusal []byte) {
	sortOptions(r.args, func(option []byte, at int) {
		prefix, suffix, hasStar := strings.Cut(view(r.args[at]), "*")
		if !hasStar || isWord(option, "STORE") || refusal != nil {
			return
		}
		beforeField, field, _ := strings.Cut(suffix, "->")
		if field != "" {
			suffix = beforeField
		}
		for _, l := range s.tiers.Loaders().All() {
			// A key of another type is nil whether it is loaded or not.
			if kind := tiers.KindOf(l.Conf.Format); l.Conf.DB == db && (kind == value.Hash && field != "" || kind == value.String && field == "") && l.MayMatch(prefix, suffix) {
				refusal = resp.Error(fmt.Sprintf("ERR %s %s '%s' may read keys of loader %s, and cannot load them. Read them with MGET or HGET instead",
					strings.ToUpper(r.spec.Name), strings.ToUpper(string(option)), clip(r.args[at], 128), l.Name))
			}
		}
	})
	return refusal
}
