package value

import "encoding/binary"

// How kept replies pass between nodes, whose hash tables differ.

// All yields each question and its reply, the oldest first.
func (r Replies) All(yield func(q Question, reply []byte) bool) {
	if len(r) == 0 {
		return
	}
	for _, records := r.parts(); len(records) > 0; {
		record := records[wordBytes:][:word(records, 0)]
		records = records[wordBytes+len(record):]
		if _, size := ParseQuestion(record); !yield(record[:size], record[size:]) {
			return
		}
	}
}

// Parsed is what AppendQuestion was given.
type Parsed struct {
	Proto byte
	Name  string
	Args  [][]byte
}

// ParseQuestion decodes the question at the start of b, and returns its size, which is 0 if there is none.
func ParseQuestion(b []byte) (p Parsed, size int) {
	if len(b) < 2 || len(b) < 2+int(b[1]) {
		return Parsed{}, 0
	}
	size = 2 + int(b[1])
	p.Proto, p.Name = b[0], string(b[2:size])
	count, width := binary.Uvarint(b[size:])
	if width <= 0 {
		return Parsed{}, 0
	}
	for size += width; count > 0; count-- {
		length, width := binary.Uvarint(b[size:])
		if width <= 0 || length > uint64(len(b)-size-width) {
			return Parsed{}, 0
		}
		p.Args = append(p.Args, b[size+width:][:length])
		size += width + int(length)
	}
	return p, size
}
