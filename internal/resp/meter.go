package resp

// Meter measures the data in replies: their strings and numbers, without the framing. They may come in any parts.
type Meter struct {
	Bytes int

	kind   byte // of the line under way, or 0
	length int  // that it has declared so far; negative for a null
	skip   int  // bytes still to come of a string and its CRLF
}

// DataSize is what a Meter makes of whole replies.
func DataSize(replies []byte) int {
	var m Meter
	_, _ = m.Write(replies) // it never fails
	return m.Bytes
}

// Write takes the next part.
func (m *Meter) Write(part []byte) (int, error) {
	for rest := part; len(rest) > 0; {
		if n := min(m.skip, len(rest)); n > 0 {
			m.skip, rest = m.skip-n, rest[n:]
		} else {
			m.take(rest[0])
			rest = rest[1:]
		}
	}
	return len(part), nil
}

func (m *Meter) take(c byte) {
	hasBody := m.kind == '$' || m.kind == '=' || m.kind == '!'
	switch {
	case m.kind == 0:
		m.kind, m.length = c, 0
	case c == '\n':
		if m.kind = 0; hasBody && m.length >= 0 {
			m.Bytes, m.skip = m.Bytes+m.length, m.length+len("\r\n")
		}
	case c == '\r':
	case hasBody && c == '-':
		m.length = -1
	case hasBody && m.length >= 0:
		m.length = m.length*10 + int(c-'0')
	case m.kind == '+' || m.kind == ':' || m.kind == ',' || m.kind == '(':
		m.Bytes++
	}
}
