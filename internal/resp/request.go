package resp

import (
	"bytes"
	"encoding/binary"
	"math"
)

// maxLine bounds an inline request and a length line, as in Redis.
const maxLine = 64 << 10

// ProtocolError is input after which the stream cannot be followed.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Parser reads a client's requests. It resumes where it stopped, so a request
// that arrives in many pieces is read in linear time.
type Parser struct {
	// Args is the last complete request. It aliases the buffer, and is empty
	// for a blank line or an empty array, which get no reply.
	Args [][]byte

	checked int // bytes of the unfinished request known to be whole arguments
	left    int // arguments still to come after them
	need    int
}

// Need is a lower bound on the unfinished request's length.
func (p *Parser) Need() int { return p.need }

// Abandon forgets the unfinished request, which a Relay has taken over.
func (p *Parser) Abandon() { p.checked, p.left = 0, 0 }

// Idle reports that no request is half read.
func (p *Parser) Idle() bool { return p.checked == 0 }

// Next parses the request at the start of buf and returns its length, or 0 if
// more is needed. A request that declares more than limit bytes is refused
// before they arrive.
func (p *Parser) Next(buf []byte, limit int) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	p.Args, p.need = p.Args[:0], 0
	if buf[0] != '*' {
		return p.inline(buf, min(limit, maxLine))
	}
	pos, left := p.checked, p.left
	resumed := pos > 0
	if !resumed {
		count, next, ok := length(buf, 1)
		if !ok || count > math.MaxInt32 || count > limit/len("$0\r\n\r\n") {
			return 0, ProtocolError("invalid multibulk length")
		}
		if next == 0 {
			return 0, nil
		}
		pos, left = next, count
	}
	for ; left > 0; left-- {
		if pos == len(buf) {
			break
		}
		if buf[pos] != '$' {
			return 0, errNoBulk(buf[pos])
		}
		size, start, ok := length(buf, pos+1)
		if !ok || size < 0 || size > limit-start {
			return 0, errBulkLength
		}
		end := start + size
		if start == 0 || end+2 > len(buf) {
			p.need = end
			break
		}
		if buf[end] != '\r' || buf[end+1] != '\n' {
			return 0, errNoCRLF
		}
		if !resumed {
			p.Args = append(p.Args, buf[start:end:end])
		}
		pos = end + 2
	}
	if left > 0 {
		p.checked, p.left = pos, left
		return 0, nil
	}
	p.checked, p.left = 0, 0
	if resumed { // the buffer may have moved, so the arguments are collected only now
		return p.Next(buf, limit)
	}
	return pos, nil
}

// length reads the number and CRLF at buf[pos:]. next is 0 if they are incomplete.
func length(buf []byte, pos int) (n, next int, ok bool) {
	sign := 1
	if pos < len(buf) && buf[pos] == '-' {
		sign = -1
		pos++
	}
	for i := pos; i < len(buf); i++ {
		switch c := buf[i]; {
		case c-'0' <= 9 && i-pos < 18:
			n = n*10 + int(c-'0')
		case c != '\r' || i == pos:
			return 0, 0, false
		case i+1 == len(buf):
			return 0, 0, true
		default:
			return sign * n, i + 2, buf[i+1] == '\n'
		}
	}
	return 0, 0, true
}

// NextGet is a shortcut for the commonest request. If buf starts with a whole
// GET of a key under 1,000 bytes it returns the key and the request's length;
// otherwise 0, and [Parser.Next] decides.
func NextGet(buf []byte) (key []byte, n int) {
	const (
		head      = 0x0a0d33240a0d322a // "*2\r\n$3\r\n"
		name      = 0x240a0d746567     // "get\r\n$"
		lowerCase = 0x202020
	)
	if len(buf) < 19 || binary.LittleEndian.Uint64(buf) != head ||
		binary.LittleEndian.Uint64(buf[8:])&(1<<48-1)|lowerCase != name {
		return nil, 0
	}
	size, pos := 0, 14
	for ; pos < 17 && buf[pos]-'0' <= 9; pos++ {
		size = size*10 + int(buf[pos]-'0')
	}
	end := pos + 2 + size
	if pos == 14 || end+2 > len(buf) || string(buf[pos:pos+2]) != "\r\n" || string(buf[end:end+2]) != "\r\n" {
		return nil, 0
	}
	return buf[pos+2 : end], end + 2
}

// inline parses a line of words, as typed into nc or sent by a health check.
func (p *Parser) inline(buf []byte, limit int) (int, error) {
	end := bytes.IndexByte(buf[p.checked:], '\n')
	if end < 0 && len(buf) <= limit {
		p.checked = len(buf)
		return 0, nil
	}
	if end < 0 || p.checked+end > limit {
		return 0, ProtocolError("too big inline request")
	}
	end, p.checked = p.checked+end, 0
	for line := buf[:end]; ; {
		if line = bytes.TrimLeft(line, spaces); len(line) == 0 {
			return end + 1, nil
		}
		word, rest, ok := cutWord(line)
		if !ok {
			return 0, ProtocolError("unbalanced quotes in request")
		}
		p.Args, line = append(p.Args, word), rest
	}
}
