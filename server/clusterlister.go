package server

import (
	"slices"
	"strings"

	"tiercache/tiers/peers"
	"tiercache/tiers/upstream"
)

// A cluster client lists or counts the keys by asking every master that it knows, and it may not know of one that
// has just come back. So the keys are not shared out by slot: the node that has served longest gives all, and the others none.

var emptyEnd = []byte("*2\r\n$1\r\n0\r\n*0\r\n")

// unlessAnotherLists answers with nothing on a node that is not to list the pattern's keys.
func unlessAnotherLists(nothing []byte, lists func(s *session, args [][]byte) bool) rowChange {
	return func(s *session, row *command, args [][]byte) {
		if !lists(s, args) {
			answeredBy(always(nothing))(s, row, args)
		}
	}
}

func countsKeys(s *session, _ [][]byte) bool { return s.layout().Lists }

func listsKeys(s *session, args [][]byte) bool { return listsMatches(s, args[1], s.layout().Lists) }

func scansKeys(s *session, args [][]byte) bool {
	if string(args[1]) != "0" { // only a node that has begun gives out a cursor
		return true
	}
	var pattern []byte
	for pair := range slices.Chunk(args[2:], 2) {
		if len(pair) == 2 && isWord(pair[0], "MATCH") {
			pattern = pair[1]
		}
	}
	l := s.layout()
	return listsMatches(s, pattern, l.Lists || l.ListedLast) // the client may have scanned a leaving node's heir already
}

// listsMatches leaves a pattern with a hash tag to that slot's holder, since Jedis asks no other node.
func listsMatches(s *session, pattern []byte, listsAll bool) bool {
	if tag := upstream.HashTag(view(pattern)); tag == "" || strings.ContainsAny(tag, `*?[\`) {
		return listsAll
	}
	l, slot := s.layout(), upstream.Slot(view(pattern))
	return l.Own.Has(slot) || slices.ContainsFunc(l.Past, func(then peers.Tenure) bool { return then.Own.Has(slot) && then.Edition >= s.steering.told })
}
