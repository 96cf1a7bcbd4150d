package value

import (
	"encoding/binary"
	"iter"
	"slices"
)

// WithAll is With for many replies, and copies the others only once. It returns r if it takes none.
func (r Replies) WithAll(more iter.Seq2[Question, []byte]) Replies {
	var slots []int
	var records []byte
	add := func(q Question, reply []byte) {
		slots = append(slots, (len(records)+wordBytes)<<tagBits|hashOf(q)&tagMask)
		records = append(append(appendWord(records, len(q)+len(reply)), q...), reply...)
	}
	for q, reply := range r.All {
		add(q, reply)
	}
	for q, reply := range more {
		size := (1+slotsFor(len(slots)))*wordBytes + len(records)
		if len(slots) < MostReplies && size <= RepliesBytes-LargestReply && len(q)+len(reply) <= LargestReply && r.Find(q) == nil {
			add(q, reply)
		}
	}
	if len(slots) == r.Len() {
		return r
	}
	table := make([]byte, slotsFor(len(slots))*wordBytes)
	for _, slot := range slots {
		i := slot & tagMask
		for word(table, place(table, i)) != 0 {
			i++
		}
		binary.LittleEndian.PutUint32(table[place(table, i):], uint32(slot))
	}
	return slices.Concat(appendWord(nil, len(slots)), table, records)
}
