package resp

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
)

// Scanner finds where a reply ends, in RESP2 or RESP3, without decoding it. It
// resumes where it stopped, so a large reply is scanned once.
type Scanner struct {
	pos  int // bytes of the unfinished reply already scanned
	left int // values still to come after them
	need int
}

// Next returns the length of the reply at the start of buf, or 0 if more is needed.
func (s *Scanner) Next(buf []byte) (int, error) {
	if s.pos == 0 {
		s.left = 1
	}
	for s.left > 0 {
		end, children, err := element(buf, s.pos)
		if err != nil {
			return 0, err
		}
		if s.need = end; end == 0 || end > len(buf) {
			return 0, nil
		}
		s.pos, s.left = end, s.left-1+children
	}
	n := s.pos
	*s = Scanner{}
	return n, nil
}

// Need is a lower bound on the unfinished reply's length, to size a buffer by.
func (s *Scanner) Need() int { return s.need }

// Cutter finds where replies end as a Scanner does, but needs no byte twice, so they can be passed on as they arrive.
type Cutter struct {
	// Left is the number of values still to begin.
	Left int
	body int // bytes still to come of the last one begun
}

// Next returns how much of buf belongs to the replies, and whether that ends them. The next call gets what follows.
func (c *Cutter) Next(buf []byte) (n int, ended bool, err error) {
	for {
		arrived := min(c.body, len(buf)-n)
		if n, c.body = n+arrived, c.body-arrived; c.body > 0 || c.Left == 0 {
			return n, c.body == 0, nil
		}
		end, children, err := element(buf, n)
		if end == 0 {
			return n, false, err
		}
		c.body, c.Left = end-n, c.Left-1+children
	}
}

// element measures the value at buf[pos:], leaving out its children. end is 0
// if its first line is incomplete, and past the buffer if its body is.
func element(buf []byte, pos int) (end, children int, err error) {
	if pos == len(buf) {
		return 0, 0, nil
	}
	kind := buf[pos]
	switch kind {
	case '+', '-', ':', '_', '#', ',', '(':
		i := bytes.IndexByte(buf[pos:], '\n')
		if i < 0 {
			return 0, 0, nil
		}
		if buf[pos+i-1] != '\r' {
			return 0, 0, ProtocolError("a reply's line ends without CRLF")
		}
		return pos + i + 1, 0, nil
	case '$', '=', '!', '*', '~', '>', '%', '|':
	default:
		return 0, 0, ProtocolError(fmt.Sprintf("unknown reply type %q", kind))
	}
	n, next, ok := length(buf, pos+1)
	switch {
	case !ok || n < -1 || n == -1 && kind != '$' && kind != '*' || n > math.MaxUint32:
		return 0, 0, ProtocolError("invalid length in a reply")
	case next == 0 || n == -1:
		return next, 0, nil
	case kind == '$' || kind == '=' || kind == '!':
		return next + n + 2, 0, nil
	case kind == '%':
		return next, 2 * n, nil
	case kind == '|': // attributes, then the value that they describe
		return next, 2*n + 1, nil
	}
	return next, n, nil
}

// Value is one whole encoded reply, decoded as far as it is asked to be.
type Value []byte

// ParseValue returns the reply at the start of buf, and what follows it.
func ParseValue(buf []byte) (v Value, rest []byte, err error) {
	var s Scanner
	n, err := s.Next(buf)
	if n == 0 && err == nil {
		err = ProtocolError("incomplete reply")
	}
	return Value(buf[:n]), buf[n:], err
}

// Kind is the type byte, or 0 for no value.
func (v Value) Kind() byte {
	if len(v) == 0 {
		return 0
	}
	return v[0]
}

// IsNull reports any protocol's null.
func (v Value) IsNull() bool {
	return v.Kind() == '_' || (v.Kind() == '$' || v.Kind() == '*') && v[1] == '-'
}

// IsError reports an error reply.
func (v Value) IsError() bool { return v.Kind() == '-' || v.Kind() == '!' }

// Code is an error's first word, such as MOVED; it is empty for other replies.
func (v Value) Code() string {
	if !v.IsError() {
		return ""
	}
	word, _, _ := bytes.Cut(v.Bytes(), []byte(" "))
	return string(word)
}

// Bytes is the content of a string, number or error.
func (v Value) Bytes() []byte {
	if len(v) == 0 || v.IsNull() {
		return nil
	}
	line := bytes.IndexByte(v, '\n') + 1
	switch v[0] {
	case '$', '!':
		return v[line : len(v)-2]
	case '=':
		return v[min(line+len("txt:"), len(v)-2) : len(v)-2]
	}
	return v[1 : line-2]
}

func (v Value) String() string { return string(v.Bytes()) }

// Int is the value as a number; ok is false if it is none.
func (v Value) Int() (n int64, ok bool) {
	n, err := strconv.ParseInt(string(v.Bytes()), 10, 64)
	return n, err == nil
}

// Children returns how many children an aggregate has, and their encoding.
func (v Value) Children() (count int, encoded []byte) {
	pos, count, _ := element(v, 0)
	if count == 0 {
		return 0, nil
	}
	return count, v[pos:]
}

// CutBulk splits a bulk string, which must be whole, off the start of encoded.
func CutBulk(encoded []byte) (bulk Value, rest []byte) {
	size, start, _ := length(encoded, 1)
	return encoded[:start+size+2], encoded[start+size+2:]
}

// Elements lists an aggregate's children; a map's keys and values alternate.
func (v Value) Elements() []Value {
	count, rest := v.Children()
	elements := make([]Value, count)
	for i := range elements {
		elements[i], rest, _ = ParseValue(rest)
	}
	return elements
}

// Field looks a name up in a map, or in an array that stands for one.
func (v Value) Field(name string) Value {
	elements := v.Elements()
	for i := 0; i+1 < len(elements); i += 2 {
		if string(elements[i].Bytes()) == name {
			return elements[i+1]
		}
	}
	return nil
}
