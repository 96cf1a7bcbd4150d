package server

import (
	"time"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// The replies that copies give, byte for byte as Redis would.

var (
	readGet     = &cachedRead{want: value.WantString, passesValues: true, render: renderGet}
	readMGet    = &cachedRead{want: value.WantString, passesValues: true, render: renderMGet}
	readExists  = &cachedRead{want: value.WantTTL, render: renderExists}
	readTTL     = ttlRead(time.Second)
	readPTTL    = ttlRead(time.Millisecond)
	readStrlen  = &cachedRead{want: value.WantString, onMiss: forwardOnly, render: renderStrlen}
	readHGet    = hashRead(renderHGet)
	readHMGet   = hashRead(renderHMGet)
	readHGetAll = hashRead(renderHGetAll)
	readHKeys   = hashRead(renderHalf(0))
	readHVals   = hashRead(renderHalf(1))
	readHLen    = hashRead(func(s *session, h value.Fields, _ [][]byte) { count, _ := h.Pairs(); sendInt(s, int64(count)) })
	readHExists = hashRead(func(s *session, h value.Fields, args [][]byte) { sendBool(s, h.Get(args[0]) != nil) })
	readHStrlen = hashRead(func(s *session, h value.Fields, args [][]byte) { sendInt(s, int64(len(h.Get(args[0]).Bytes()))) })
)

func sendInt(s *session, n int64) { s.out.Header(':', int(n)) }

func sendBool(s *session, yes bool) {
	if yes {
		sendInt(s, 1)
	} else {
		sendInt(s, 0)
	}
}

// sendValue sends an encoded value, or the null for none.
func sendValue(s *session, value []byte) {
	if len(value) == 0 {
		value = s.proto.Null()
	}
	s.out.Send(value)
}

// refusalAs is the error for reading an answer as the given kind, if there is one.
func refusalAs(kind value.Kind, a *tiers.Answer) resp.Value {
	switch {
	case a.Origin == tiers.FromFallback && kind == value.String:
		return nil
	case a.Err != nil:
		return a.Err
	case a.Kind != kind && a.Kind != value.Absent:
		return tiers.ErrWrongType
	}
	return nil
}

func isWrongType(reply resp.Value) bool { return reply != nil && reply.Code() == "WRONGTYPE" }

func renderGet(s *session, answers []tiers.Answer, _ [][]byte) {
	if refusal := refusalAs(value.String, &answers[0]); refusal != nil {
		s.out.Send(refusal)
		return
	}
	sendValue(s, answers[0].Body)
}

func renderStrlen(s *session, answers []tiers.Answer, _ [][]byte) {
	if refusal := refusalAs(value.String, &answers[0]); refusal != nil {
		s.out.Send(refusal)
		return
	}
	sendInt(s, int64(len(resp.Value(answers[0].Body).Bytes())))
}

func renderMGet(s *session, answers []tiers.Answer, _ [][]byte) {
	for i := range answers {
		if answers[i].Err != nil && failsValues(&answers[i]) {
			s.out.Send(answers[i].Err)
			return
		}
	}
	s.out.Header('*', len(answers))
	for i := range answers {
		sendElement(s, &answers[i])
	}
}

// sendElement sends a key's part of an MGET, where a key of another type is nil.
func sendElement(s *session, a *tiers.Answer) {
	body := a.Body
	if len(body) == 0 || refusalAs(value.String, a) != nil {
		body = s.proto.Null()
	}
	s.out.Send(body)
}

func renderExists(s *session, answers []tiers.Answer, _ [][]byte) {
	var count int64
	for i := range answers {
		switch a := &answers[i]; {
		case a.Err != nil && !isWrongType(a.Err):
			s.out.Send(a.Err)
			return
		case a.Err != nil || a.Kind != value.Absent:
			count++
		}
	}
	sendInt(s, count)
}

func ttlRead(unit time.Duration) *cachedRead {
	return &cachedRead{
		want: value.WantTTL, noLoad: true, onMiss: forwardOnly, render: renderTTL(unit),
		// The clock does not reach a TTL of many decades.
		usable: func(a *tiers.Answer) bool { return a.Expires == local.Never || a.Expires < local.Never/4 },
	}
}

func renderTTL(unit time.Duration) func(*session, []tiers.Answer, [][]byte) {
	return func(s *session, answers []tiers.Answer, _ [][]byte) {
		switch a := &answers[0]; {
		case a.Err != nil:
			s.out.Send(a.Err)
		case a.Kind == value.Absent:
			sendInt(s, -2)
		case a.Expires == local.Never:
			sendInt(s, -1)
		default:
			sendInt(s, int64(max(a.Expires.Sub(local.Now())+unit/2, 0)/unit))
		}
	}
}

// typeOf answers TYPE from a copy if one knows it.
func typeOf(s *session, r *request) outcome {
	answer := &s.sole[0]
	if s.watch != nil || !answerFromCopy(s, answer, r.args[1], value.WantSmallHash) || answer.Kind.TypeName() == "" {
		return s.srv.backend.run(s, r)
	}
	s.cache.Count(answer)
	return s.reply(redcon.AppendString(nil, answer.Kind.TypeName()))
}

func aloneType(s *session, r *request) resp.Value {
	return redcon.AppendString(nil, readAndWait(s, s.db, r, r.keys, readTTL)[0].Kind.TypeName())
}

func hashRead(render func(s *session, h value.Fields, args [][]byte)) *cachedRead {
	return &cachedRead{
		want: value.WantSmallHash, onMiss: forwardAndFill,
		usable: func(a *tiers.Answer) bool { return !a.Kind.OnlyTTL() },
		render: renderAs(value.Hash, render),
	}
}

// renderAs gives render the body of a key of one type, or nil if there is no such key.
func renderAs[Body ~[]byte](kind value.Kind, render func(*session, Body, [][]byte)) func(*session, []tiers.Answer, [][]byte) {
	return func(s *session, answers []tiers.Answer, args [][]byte) {
		switch a := &answers[0]; {
		case refusalAs(kind, a) != nil:
			s.out.Send(refusalAs(kind, a))
		case a.Kind == value.Absent: // after a reload, its body may be another format's word for that
			render(s, nil, args)
		default:
			render(s, a.Body, args)
		}
	}
}

func renderHGet(s *session, h value.Fields, args [][]byte) { sendValue(s, h.Get(args[0])) }

func renderHMGet(s *session, h value.Fields, args [][]byte) {
	s.out.Header('*', len(args))
	for _, name := range args {
		sendValue(s, h.Get(name))
	}
}

func renderHGetAll(s *session, h value.Fields, _ [][]byte) {
	count, pairs := h.Pairs()
	if s.proto == resp.RESP3 {
		s.out.Header('%', count)
	} else {
		s.out.Header('*', 2*count)
	}
	s.out.Send(pairs)
}

// renderHalf renders the names, or the values.
func renderHalf(which int) func(*session, value.Fields, [][]byte) {
	return func(s *session, h value.Fields, _ [][]byte) {
		count, _ := h.Pairs()
		s.out.Header('*', count)
		for name, content := range h.All {
			s.out.Send([]resp.Value{name, content}[which])
		}
	}
}
