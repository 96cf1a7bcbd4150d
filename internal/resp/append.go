// Package resp frames the Redis protocol: [Parser] reads requests, [Scanner]
// finds the end of a reply without decoding it, and [Protocol] writes the
// replies whose shape differs between RESP2 and RESP3. Everything else is
// written with redcon's Append functions.
package resp

import (
	"strconv"

	"github.com/tidwall/redcon"
)

// Protocol is a version of RESP.
type Protocol uint8

// The versions that HELLO can choose.
const (
	RESP2 Protocol = 2
	RESP3 Protocol = 3
)

// Replies that are used in many places. Nobody may change them.
var (
	OK       = []byte("+OK\r\n")
	nullBulk = []byte("$-1\r\n")
	null     = []byte("_\r\n")
)

// Null is the reply for a missing value.
func (p Protocol) Null() []byte {
	if p == RESP3 {
		return null
	}
	return nullBulk
}

// AppendMap starts a map of n pairs.
func (p Protocol) AppendMap(b []byte, n int) []byte {
	if p == RESP3 {
		return AppendHeader(b, '%', n)
	}
	return redcon.AppendArray(b, 2*n)
}

// AppendSet starts a set of n elements.
func (p Protocol) AppendSet(b []byte, n int) []byte {
	if p == RESP3 {
		return AppendHeader(b, '~', n)
	}
	return redcon.AppendArray(b, n)
}

// AppendText writes text that is meant for people, as INFO does.
func (p Protocol) AppendText(b []byte, text string) []byte {
	if p == RESP3 {
		b = append(AppendHeader(b, '=', len(text)+len("txt:")), "txt:"...)
		return append(append(b, text...), '\r', '\n')
	}
	return redcon.AppendBulkString(b, text)
}

// AppendHeader writes a type byte and a length.
func AppendHeader(b []byte, kind byte, n int) []byte {
	switch {
	case uint(n) < 10:
		return append(b, kind, '0'+byte(n), '\r', '\n')
	case uint(n) < 100:
		return append(b, kind, '0'+byte(n/10), '0'+byte(n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(b, kind), int64(n), 10), '\r', '\n')
}

// AppendBulk writes a bulk string from either kind of text.
func AppendBulk[T string | []byte](b []byte, text T) []byte {
	return append(append(AppendHeader(b, '$', len(text)), text...), '\r', '\n')
}

// AppendCommand encodes a request.
func AppendCommand[T string | []byte](b []byte, args ...T) []byte {
	b = AppendHeader(b, '*', len(args))
	for _, arg := range args {
		b = AppendBulk(b, arg)
	}
	return b
}

// Error encodes an error reply. Line breaks in text become spaces.
func Error(text string) []byte { return redcon.AppendError(nil, text) }

// Int encodes an integer reply.
func Int(n int64) []byte { return redcon.AppendInt(nil, n) }
