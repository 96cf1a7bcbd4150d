package value

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"tiercache/internal/resp"
)

func TestRepliesGiveBackWhatTheyWereGiven(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var replies Replies
	want := map[string][]byte{}
	for range 3 * MostReplies {
		q := AppendQuestion(nil, byte(2+random.IntN(2)), "zscore", bytes.Fields(fmt.Appendf(nil, "%d %.*s", random.IntN(999), random.IntN(2), "1")))
		if got := replies.Find(q); !bytes.Equal(got, want[string(q)]) {
			t.Fatalf("%q: got %q, want %q", q, got, want[string(q)])
		}
		reply := resp.Int(random.Int64())
		if more := replies.With(q, reply); more != nil {
			replies, want[string(q)] = more, reply
		}
	}
	if replies.Len() != MostReplies || len(want) != MostReplies {
		t.Fatalf("it holds %d of %d", replies.Len(), len(want))
	}
}

func TestRepliesAreBoundedInBytes(t *testing.T) {
	var replies Replies
	if replies.With(Question("q"), make([]byte, LargestReply)) != nil {
		t.Fatal("a large reply was kept")
	}
	for i := 0; !replies.Full(); i++ {
		replies = replies.With(Question(fmt.Sprintf("%03d", i)), make([]byte, LargestReply-4000))
	}
	if len(replies) > RepliesBytes || replies.Len() != 4 {
		t.Fatalf("%d replies take %d bytes", replies.Len(), len(replies))
	}
}

// Another node's body may be anything.
func FuzzIndexed(f *testing.F) {
	f.Add(byte(ZSet), resp.AppendCommand(nil, "a", "1", "", "2", "line\r\n", "inf"))
	f.Add(byte(Set), resp.AppendCommand(nil, "a", "b", "a"))
	f.Add(byte(List), []byte("*0\r\n"))
	f.Add(byte(Hash), []byte("*2\r\n:1\r\n$-1\r\n"))
	f.Fuzz(func(t *testing.T, number byte, flat []byte) {
		kind := Kind(number) % Kinds
		c := Collection(Indexed(kind, flat))
		if c == nil || !kind.HasElements() || !c.indexed() {
			return
		}
		parts := resp.Value(flat).Elements()
		if !bytes.Equal(Flat(kind, c), flat) || KindOf(resp.Value(c)) != kind || c.Len()*kind.width() != len(parts) {
			t.Fatalf("%q became %q", flat, c)
		}
		for i := range c.Len() {
			member := parts[i*kind.width()]
			if !bytes.Equal(c.Member(i), member) || kind != List && !bytes.Equal(c.Member(c.Index(member.Bytes())).Bytes(), member.Bytes()) {
				t.Fatalf("%q has lost element %d", flat, i)
			}
		}
	})
}

func TestSpellScore(t *testing.T) {
	for score, want := range map[float64][2]string{
		0.1: {"0.10000000000000001", "0.1"}, 1e6: {"1000000", "1000000"}, 1e17: {"1e+17", "100000000000000000"}, 1e21: {"1e+21", "1e+21"},
		1e-5: {"1.0000000000000001e-05", "0.00001"}, 1.25e-7: {"1.2499999999999999e-07", "1.25e-7"}, math.Inf(-1): {"-inf", "-inf"},
	} {
		if got := [2]string{SpellScore(score, false), SpellScore(score, true)}; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
