package server

import (
	"time"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The replies that copies give, byte for byte as Redis would.

var (
	readGet      = &cachedRead{want: upstream.WantString, render: renderGet}
	readMGet     = &cachedRead{want: upstream.WantString, render: renderMGet}
	readExists   = &cachedRead{want: upstream.WantTTL, render: renderExists}
	readTTL      = ttlRead(time.Second)
	readPTTL     = ttlRead(time.Millisecond)
	readStrlen   = &cachedRead{want: upstream.WantString, onMiss: forwardOnly, render: renderStrlen}
	readHGet     = hashRead(renderHGet)
	readHMGet    = hashRead(renderHMGet)
	readHGetAll  = hashRead(renderHGetAll)
	readHKeys    = hashRead(renderHalf(0))
	readHVals    = hashRead(renderHalf(1))
	readHLen     = hashRead(func(c *conn, h hash, _ [][]byte) { c.sendInt(int64(h.size())) })
	readHExists  = hashRead(func(c *conn, h hash, args [][]byte) { c.sendBool(h.field(args[0]) != nil) })
	readHStrlen  = hashRead(func(c *conn, h hash, args [][]byte) { c.sendInt(int64(len(h.field(args[0]).Bytes()))) })
	kindsAsTypes = map[local.Kind]string{local.Absent: "none", local.String: "string", local.Hash: "hash"}
)

func (c *conn) sendInt(n int64) { c.out = redcon.AppendInt(c.out, n) }

func (c *conn) sendBool(yes bool) {
	if yes {
		c.sendInt(1)
	} else {
		c.sendInt(0)
	}
}

// sendValue sends an encoded value, or the null for none.
func (c *conn) sendValue(value []byte) {
	if len(value) == 0 {
		value = c.proto.Null()
	}
	c.send(value)
}

// refusalAs is the error for reading an answer as the given kind, if there is one.
func refusalAs(kind local.Kind, a *tiers.Answer) resp.Value {
	switch {
	case a.Origin == tiers.FromFallback && kind == local.String:
		return nil
	case a.Err != nil:
		return a.Err
	case a.Kind != kind && a.Kind != local.Absent:
		return tiers.ErrWrongType
	}
	return nil
}

func isWrongType(reply resp.Value) bool { return reply != nil && reply.Code() == "WRONGTYPE" }

func renderGet(c *conn, answers []tiers.Answer, _ [][]byte) {
	if refusal := refusalAs(local.String, &answers[0]); refusal != nil {
		c.send(refusal)
		return
	}
	c.sendValue(answers[0].Body)
}

func renderStrlen(c *conn, answers []tiers.Answer, _ [][]byte) {
	if refusal := refusalAs(local.String, &answers[0]); refusal != nil {
		c.send(refusal)
		return
	}
	c.sendInt(int64(len(resp.Value(answers[0].Body).Bytes())))
}

func renderMGet(c *conn, answers []tiers.Answer, _ [][]byte) {
	for i := range answers {
		if refusal := refusalAs(local.String, &answers[i]); isWrongType(refusal) {
			answers[i].Body = nil
		} else if refusal != nil {
			c.send(refusal)
			return
		}
	}
	c.out = redcon.AppendArray(c.out, len(answers))
	for i := range answers {
		c.sendValue(answers[i].Body)
	}
}

func renderExists(c *conn, answers []tiers.Answer, _ [][]byte) {
	var count int64
	for i := range answers {
		switch a := &answers[i]; {
		case a.Err != nil && !isWrongType(a.Err):
			c.send(a.Err)
			return
		case a.Err != nil || a.Kind != local.Absent:
			count++
		}
	}
	c.sendInt(count)
}

func ttlRead(unit time.Duration) *cachedRead {
	return &cachedRead{
		want: upstream.WantTTL, noLoad: true, onMiss: forwardOnly, render: renderTTL(unit),
		// The clock does not reach a TTL of many decades.
		usable: func(a *tiers.Answer) bool { return a.Expires == local.Never || a.Expires < local.Never/4 },
	}
}

func renderTTL(unit time.Duration) func(*conn, []tiers.Answer, [][]byte) {
	return func(c *conn, answers []tiers.Answer, _ [][]byte) {
		switch a := &answers[0]; {
		case a.Err != nil:
			c.send(a.Err)
		case a.Kind == local.Absent:
			c.sendInt(-2)
		case a.Expires == local.Never:
			c.sendInt(-1)
		default:
			c.sendInt(int64(max(a.Expires.Sub(local.Now())+unit/2, 0) / unit))
		}
	}
}

// typeOf answers TYPE from a copy if one knows it.
func (c *conn) typeOf(r *request) {
	var answer tiers.Answer
	hit := c.watch == nil && c.quick(&answer, r.args[1], upstream.WantSmallHash) && kindsAsTypes[answer.Kind] != ""
	if !hit && c.tiers.Redis != nil {
		c.forward(r)
		return
	}
	if !hit && len(c.pending) > 0 {
		c.later()
		return
	}
	if !hit {
		answer = c.readAndWait(r, r.keys, readTTL)[0]
	}
	c.out = redcon.AppendString(c.out, kindsAsTypes[answer.Kind])
}

// hash is a copy's flat array of names and values; empty for no such key.
type hash []byte

func hashRead(render func(c *conn, h hash, args [][]byte)) *cachedRead {
	return &cachedRead{
		want: upstream.WantSmallHash, onMiss: forwardAndFill,
		usable: func(a *tiers.Answer) bool { return a.Kind <= local.Hash },
		render: func(c *conn, answers []tiers.Answer, args [][]byte) {
			switch a := &answers[0]; {
			case refusalAs(local.Hash, a) != nil:
				c.send(refusalAs(local.Hash, a))
			case a.Kind == local.Absent:
				render(c, nil, args)
			default:
				render(c, a.Body, args)
			}
		},
	}
}

func (h hash) size() int {
	count, _ := resp.Value(h).Children()
	return count / 2
}

// field returns the encoded value of a field, or nil.
func (h hash) field(name []byte) resp.Value {
	_, rest := resp.Value(h).Children()
	for len(rest) > 0 {
		var field, value resp.Value
		field, rest = resp.CutBulk(rest)
		if value, rest = resp.CutBulk(rest); string(field.Bytes()) == string(name) {
			return value
		}
	}
	return nil
}

func renderHGet(c *conn, h hash, args [][]byte) { c.sendValue(h.field(args[0])) }

func renderHMGet(c *conn, h hash, args [][]byte) {
	c.out = redcon.AppendArray(c.out, len(args))
	for _, name := range args {
		c.sendValue(h.field(name))
	}
}

func renderHGetAll(c *conn, h hash, _ [][]byte) {
	count, pairs := resp.Value(h).Children()
	c.out = c.proto.AppendMap(c.out, count/2)
	c.send(pairs)
}

// renderHalf renders the names, or the values.
func renderHalf(which int) func(*conn, hash, [][]byte) {
	return func(c *conn, h hash, _ [][]byte) {
		count, rest := resp.Value(h).Children()
		c.out = redcon.AppendArray(c.out, count/2)
		for i := range count {
			var part resp.Value
			if part, rest = resp.CutBulk(rest); i%2 == which {
				c.send(part)
			}
		}
	}
}

// sendInRESP2 sends a flat RESP3 reply: one that differs from its RESP2 form only in its nulls, or in being a map.
func (c *conn) sendInRESP2(reply resp.Value) {
	switch reply.Kind() {
	case '_':
		c.send(resp.RESP2.Null())
	case '*', '%':
		count, rest := reply.Children()
		c.out = redcon.AppendArray(c.out, count)
		for range count {
			var child resp.Value
			child, rest, _ = resp.ParseValue(rest)
			c.sendInRESP2(child)
		}
	default:
		c.send(reply)
	}
}
