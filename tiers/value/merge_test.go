package value

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
)

func TestWithAllKeepsWhatWithWould(t *testing.T) {
	for _, size := range []int{1, 1000, LargestReply} {
		question := func(i int) Question { return AppendQuestion(nil, 2, "lindex", [][]byte{[]byte(strconv.Itoa(i))}) }
		reply := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, size) }
		own := Replies(nil).With(question(3), []byte("own"))
		want, before := own, slices.Clone(own)
		got := own.WithAll(func(yield func(Question, []byte) bool) {
			for i := 0; i < min(MostReplies+9, 2*RepliesBytes/size) && yield(question(i), reply(i)); i++ {
				if more := want.With(question(i), reply(i)); more != nil {
					want = more
				}
			}
		})
		if got.Len() != want.Len() || len(got) != len(want) || !bytes.Equal(own, before) {
			t.Fatalf("replies of %d bytes: %d in %d bytes, want %d in %d", size, got.Len(), len(got), want.Len(), len(want))
		}
		for q, reply := range want.All {
			if !bytes.Equal(got.Find(q), reply) {
				t.Fatalf("replies of %d bytes: that to %q differs", size, q)
			}
		}
	}
}
