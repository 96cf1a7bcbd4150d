package value

import (
	"encoding/binary"

	"tiercache/internal/resp"
)

// Size is the bytes of data in a body, without its framing or its index. It reads every element's length.
func Size(kind Kind, body []byte) int { return resp.DataSize(Flat(kind, body)) }

// Largest is the bytes of data in the reply that has most.
func (r Replies) Largest() (size int) {
	if len(r) == 0 {
		return 0
	}
	for _, records := r.parts(); len(records) > 0; {
		end := wordBytes + word(records, 0)
		size, records = max(size, resp.DataSize(afterQuestion(records[wordBytes:end]))), records[end:]
	}
	return size
}

// afterQuestion passes over what AppendQuestion wrote.
func afterQuestion(record []byte) []byte {
	record = record[2+int(record[1]):]
	args, n := binary.Uvarint(record)
	for record = record[n:]; args > 0; args-- {
		size, n := binary.Uvarint(record)
		record = record[n+int(size):]
	}
	return record
}
