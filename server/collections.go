package server

import (
	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/value"
)

// The replies that a loader's set or list gives from its rows, byte for byte as Redis would. zranges.go has a sorted set's.

// rowsRead says which keys and arguments a command's cachedRead is for. Redis answers the rest.
type rowsRead struct {
	*cachedRead
	format conf.Format
	takes  func(args [][]byte) bool // those after the key
}

type renderRows func(s *session, c value.Collection, args [][]byte)

func fromRows(format conf.Format, takes func([][]byte) bool, render renderRows) *rowsRead {
	return &rowsRead{format: format, takes: takes, cachedRead: &cachedRead{want: value.WantRow, render: renderAs(tiers.KindOf(format), render)}}
}

// answeredFromRows reports a command that its key's loader has the rows for.
func answeredFromRows(s *session, cmd *command, args [][]byte) bool {
	if cmd.rows == nil {
		return false
	}
	l := s.tiers.LoaderOf(s.currentDB(), view(args[1]))
	return l != nil && l.Conf.Format == cmd.rows.format && cmd.rows.takes(args[2:])
}

func anyArgs([][]byte) bool { return true }

func integers(args [][]byte) bool {
	for _, arg := range args {
		if _, ok := integer(arg); !ok {
			return false
		}
	}
	return true
}

var (
	rowsSCard      = fromRows(conf.FormatSet, anyArgs, renderLen)
	rowsSIsMember  = fromRows(conf.FormatSet, anyArgs, renderIsMember)
	rowsSMIsMember = fromRows(conf.FormatSet, anyArgs, renderEach(renderIsMember))
	rowsSMembers   = fromRows(conf.FormatSet, anyArgs, renderMembers)
	rowsLLen       = fromRows(conf.FormatList, anyArgs, renderLen)
	rowsLIndex     = fromRows(conf.FormatList, integers, renderLIndex)
	rowsLRange     = fromRows(conf.FormatList, integers, renderLRange)
)

func renderLen(s *session, c value.Collection, _ [][]byte) { sendInt(s, int64(c.Len())) }

func renderIsMember(s *session, c value.Collection, args [][]byte) {
	sendBool(s, c.Index(args[0]) >= 0)
}

func renderEach(render renderRows) renderRows {
	return func(s *session, c value.Collection, args [][]byte) {
		s.out.Header('*', len(args))
		for i := range args {
			render(s, c, args[i:i+1])
		}
	}
}

func renderMembers(s *session, c value.Collection, _ [][]byte) {
	if s.proto == resp.RESP3 {
		s.out.Header('~', c.Len())
	} else {
		s.out.Header('*', c.Len())
	}
	s.out.Send(c.Span(0, c.Len()))
}

func renderLIndex(s *session, c value.Collection, args [][]byte) {
	at, _ := integer(args[0])
	if at < 0 {
		at += int64(c.Len())
	}
	if at < 0 || at >= int64(c.Len()) {
		sendValue(s, nil)
	} else {
		sendValue(s, c.Member(int(at)))
	}
}

func renderLRange(s *session, c value.Collection, args [][]byte) {
	from, to := indexRange(args[0], args[1], c.Len())
	s.out.Header('*', to-from)
	s.out.Send(c.Span(from, to))
}

// indexRange reads a first and a last index, either of which may count from the end.
func indexRange(first, last []byte, size int) (from, to int) {
	place := func(arg []byte) int64 {
		at, _ := integer(arg)
		if at < 0 {
			return at + int64(size)
		}
		return min(at, int64(size))
	}
	from = int(max(place(first), 0))
	return from, int(max(min(place(last)+1, int64(size)), int64(from)))
}
