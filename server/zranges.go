package server

import (
	"bytes"
	"regexp"
	"strconv"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers/value"
)

// The replies that a loader's sorted set gives from its rows.

var (
	rowsZCard            = fromRows(conf.FormatZSet, anyArgs, renderLen)
	rowsZScore           = fromRows(conf.FormatZSet, anyArgs, renderZScore)
	rowsZMScore          = fromRows(conf.FormatZSet, anyArgs, renderEach(renderZScore))
	rowsZRank            = rankRead(false)
	rowsZRevRank         = rankRead(true)
	rowsZCount           = rangeRead(zrange{byScore: true, counts: true})
	rowsZRange           = rangeRead(zrange{open: true})
	rowsZRevRange        = rangeRead(zrange{reversed: true})
	rowsZRangeByScore    = rangeRead(zrange{byScore: true})
	rowsZRevRangeByScore = rangeRead(zrange{byScore: true, reversed: true})
)

var doubleMark = []byte(",")

func sendScore(s *session, score resp.Value) {
	if s.proto == resp.RESP2 {
		s.out.Send(score)
		return
	}
	s.out.Send(doubleMark)
	s.out.SendPart(score[bytes.IndexByte(score, '\n')+1:])
}

func renderZScore(s *session, c value.Collection, args [][]byte) {
	if at := c.Index(args[0]); at < 0 {
		sendValue(s, nil)
	} else {
		sendScore(s, c.Value(at))
	}
}

// rankRead leaves WITHSCORE to Redis, since not every version has it.
func rankRead(reversed bool) *rowsRead {
	return fromRows(conf.FormatZSet, func(args [][]byte) bool { return len(args) == 1 }, func(s *session, c value.Collection, args [][]byte) {
		switch at := c.Index(args[0]); {
		case at < 0:
			sendValue(s, nil)
		case reversed:
			sendInt(s, int64(c.Len()-1-at))
		default:
			sendInt(s, int64(at))
		}
	})
}

// zrange is a range by index or by score.
type zrange struct {
	open, counts                           bool // it is ZRANGE, which takes BYSCORE and REV; or ZCOUNT
	byScore, reversed, withScores, limited bool
	offset, count                          int64
}

func rangeRead(form zrange) *rowsRead {
	return fromRows(conf.FormatZSet, func(args [][]byte) bool { _, ok := form.with(args); return ok }, func(s *session, c value.Collection, args [][]byte) {
		z, _ := form.with(args)
		from, to := z.span(c, args[0], args[1])
		if z.counts {
			sendInt(s, int64(to-from))
		} else {
			z.send(s, c, from, to)
		}
	})
}

// with reads the arguments. It reports false for those that are wrong, or unusual.
func (z zrange) with(args [][]byte) (_ zrange, ok bool) {
	for i := 2; i < len(args); i++ {
		switch {
		case isWord(args[i], "WITHSCORES"):
			z.withScores = true
		case isWord(args[i], "LIMIT") && i+2 < len(args) && integers(args[i+1:i+3]):
			z.offset, _ = integer(args[i+1])
			z.count, _ = integer(args[i+2])
			z.limited, i = true, i+2
		case isWord(args[i], "BYSCORE") && z.open && !z.byScore:
			z.byScore = true
		case isWord(args[i], "REV") && z.open && !z.reversed:
			z.reversed = true
		default:
			return z, false
		}
	}
	if !z.byScore {
		return z, !z.limited && integers(args[:2])
	}
	_, _, firstOK := scoreBound(args[0])
	_, _, lastOK := scoreBound(args[1])
	return z, firstOK && lastOK && z.offset >= 0
}

// plainScore is the spellings that Go and every Redis read alike.
var plainScore = regexp.MustCompile(`^[-+]?(?i:inf(inity)?|\d+(\.\d*)?(e[-+]?\d+)?)$`)

func scoreBound(arg []byte) (score float64, exclusive, ok bool) {
	arg, exclusive = bytes.CutPrefix(arg, []byte("("))
	score, err := strconv.ParseFloat(view(arg), 64)
	return score, exclusive, err == nil && plainScore.Match(arg)
}

// span is the range's places, counted in its own direction.
func (z zrange) span(c value.Collection, first, last []byte) (from, to int) {
	if !z.byScore {
		return indexRange(first, last, c.Len())
	}
	if z.reversed {
		first, last = last, first
	}
	least, above, _ := scoreBound(first)
	most, below, _ := scoreBound(last)
	from = c.Below(least, above)
	if to = max(c.Below(most, !below), from); z.reversed {
		from, to = c.Len()-to, c.Len()-from
	}
	if from += int(min(z.offset, int64(to-from))); z.limited && z.count >= 0 {
		to = from + int(min(z.count, int64(to-from)))
	}
	return from, to
}

func (z zrange) send(s *session, c value.Collection, from, to int) {
	pairs := z.withScores && s.proto == resp.RESP3
	if z.withScores && !pairs {
		s.out.Header('*', 2*(to-from))
	} else {
		s.out.Header('*', to-from)
	}
	if z.withScores && !pairs && !z.reversed {
		s.out.Send(c.Span(from, to))
		return
	}
	for place := from; place < to; place++ {
		at := place
		if z.reversed {
			at = c.Len() - 1 - place
		}
		if pairs {
			s.out.Header('*', 2)
		}
		if s.out.Send(c.Member(at)); z.withScores {
			sendScore(s, c.Value(at))
		}
	}
}
