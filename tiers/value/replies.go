package value

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"slices"
)

// The bounds of one key's replies. Each addition copies them all.
const (
	MostReplies  = 1024
	RepliesBytes = 256 << 10
	LargestReply = 64 << 10
)

var seed = maphash.MakeSeed()

// Question names a read of a key. None begins another.
type Question []byte

// AppendQuestion takes the command's name in one spelling, and the arguments after its key.
func AppendQuestion(q Question, proto byte, name string, args [][]byte) Question {
	q = binary.AppendUvarint(append(append(q, proto, byte(len(name))), name...), uint64(len(args)))
	for _, arg := range args {
		q = append(binary.AppendUvarint(q, uint64(len(arg))), arg...)
	}
	return q
}

// Replies is what Redis has answered to some reads of one key, byte for byte.
// It is their count, a hash table, and then a record for each: its size, its question and its reply.
type Replies []byte

const (
	wordBytes = 4
	// A slot of the table is part of a question's hash, and above that where its record's question begins. It is 0 if it is free.
	tagBits = 14
	tagMask = 1<<tagBits - 1
)

func word(b []byte, at int) int         { return int(binary.LittleEndian.Uint32(b[at:])) }
func appendWord(b []byte, n int) []byte { return binary.LittleEndian.AppendUint32(b, uint32(n)) }
func hashOf(text []byte) int            { return int(maphash.Bytes(seed, text) >> 33) }

// slotsFor keeps a table at most half full.
func slotsFor(elements int) int { return 2 << bits.Len(uint(elements)) }

// Len counts them.
func (r Replies) Len() int {
	if len(r) == 0 {
		return 0
	}
	return word(r, 0)
}

// parts is not for an empty r.
func (r Replies) parts() (table, records []byte) {
	end := wordBytes + slotsFor(word(r, 0))*wordBytes
	return r[wordBytes:end], r[end:]
}

// place is where in a table the slot of that number is, which may be past its end.
func place(table []byte, slot int) int { return slot * wordBytes & (len(table) - 1) }

// Find returns nil if it has no reply to the question.
func (r Replies) Find(q Question) []byte {
	if len(r) == 0 {
		return nil
	}
	table, records := r.parts()
	tag := hashOf(q) & tagMask
	for i := tag; word(table, place(table, i)) != 0; i++ {
		if slot := word(table, place(table, i)); slot&tagMask == tag {
			at := slot >> tagBits
			if reply, ok := bytes.CutPrefix(records[at:at+word(records, at-wordBytes)], q); ok {
				return reply
			}
		}
	}
	return nil
}

// Prefetch brings what Find will first read into the CPU's cache, for each key's replies and its question. Each
// loop does so little that its memory stalls overlap. space is as long as those. It returns a byte that depends on them.
func Prefetch(replies []Replies, questions []Question, space []int) (touched byte) {
	for i, q := range questions {
		space[i] = hashOf(q) & tagMask
	}
	for i, r := range replies {
		if len(r) > 0 {
			table, records := r.parts()
			space[i] = len(r) - len(records) + word(table, place(table, space[i]))>>tagBits
		}
	}
	for i, r := range replies {
		if len(r) > 0 {
			touched += r[space[i]]
		}
	}
	return touched
}

// Full reports that a reply might not be taken.
func (r Replies) Full() bool { return r.Len() >= MostReplies || len(r) > RepliesBytes-LargestReply }

// With returns a copy that has one more, or nil if there is no room or need for it.
func (r Replies) With(q Question, reply []byte) Replies {
	if r.Full() || len(q)+len(reply) > LargestReply || r.Find(q) != nil {
		return nil
	}
	var old, records []byte
	if len(r) > 0 {
		old, records = r.parts()
	}
	table := make([]byte, slotsFor(r.Len()+1)*wordBytes)
	insert := func(slot int) {
		i := slot & tagMask
		for word(table, place(table, i)) != 0 {
			i++
		}
		binary.LittleEndian.PutUint32(table[place(table, i):], uint32(slot))
	}
	if len(old) == len(table) {
		old = old[copy(table, old):]
	}
	for at := 0; at < len(old); at += wordBytes {
		if slot := word(old, at); slot != 0 {
			insert(slot)
		}
	}
	insert((len(records)+wordBytes)<<tagBits | hashOf(q)&tagMask)
	return slices.Concat(appendWord(nil, r.Len()+1), table, records, appendWord(nil, len(q)+len(reply)), []byte(q), reply)
}
