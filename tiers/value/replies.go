package value

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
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
// It is their count, an index that is sorted by hash, and then each question with its reply.
type Replies []byte

const (
	hashBits   = 31
	wordBytes  = 4
	indexBytes = 3 * wordBytes // a hash, and where its question begins and its reply ends
)

func word(b []byte, at int) int          { return int(binary.LittleEndian.Uint32(b[at:])) }
func appendWord(b []byte, n int) []byte  { return binary.LittleEndian.AppendUint32(b, uint32(n)) }
func hashOf(text []byte) int             { return int(maphash.Bytes(seed, text) >> (64 - hashBits)) }
func (r Replies) index(i, field int) int { return word(r, wordBytes+i*indexBytes+field*wordBytes) }
func (r Replies) texts() []byte          { return r[min(wordBytes+r.Len()*indexBytes, len(r)):] }

// firstWith is the place of a hash in the index. Hashes are spread evenly, so the first guess is within a cache line or two.
func (r Replies) firstWith(hash int) int {
	i := int(int64(hash) * int64(r.Len()) >> hashBits)
	for i > 0 && r.index(i-1, 0) >= hash {
		i--
	}
	for i < r.Len() && r.index(i, 0) < hash {
		i++
	}
	return i
}

// Len counts them.
func (r Replies) Len() int {
	if len(r) == 0 {
		return 0
	}
	return word(r, 0)
}

// Find returns nil if it has no reply to the question.
func (r Replies) Find(q Question) []byte {
	hash := hashOf(q)
	for i := r.firstWith(hash); i < r.Len() && r.index(i, 0) == hash; i++ {
		if reply, ok := bytes.CutPrefix(r.texts()[r.index(i, 1):r.index(i, 2)], q); ok {
			return reply
		}
	}
	return nil
}

// Full reports that a reply might not be taken.
func (r Replies) Full() bool { return r.Len() >= MostReplies || len(r) > RepliesBytes-LargestReply }

// With returns a copy that has one more, or nil if there is no room or need for it.
func (r Replies) With(q Question, reply []byte) Replies {
	if r.Full() || len(q)+len(reply) > LargestReply || r.Find(q) != nil {
		return nil
	}
	hash, texts := hashOf(q), r.texts()
	index := r[min(wordBytes, len(r)) : len(r)-len(texts)]
	at := r.firstWith(hash) * indexBytes
	added := appendWord(appendWord(appendWord(nil, hash), len(texts)), len(texts)+len(q)+len(reply))
	return slices.Concat[Replies](appendWord(nil, r.Len()+1), index[:at], added, index[at:], texts, Replies(q), reply)
}
