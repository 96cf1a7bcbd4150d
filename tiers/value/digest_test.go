package value

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/resp"
)

func digestOfWords(kind Kind, words string) Digest {
	return DigestOf(kind, Indexed(kind, resp.AppendCommand(nil, strings.Fields(words)...)))
}

func TestDigestsAreEqualForWhatRedisTakesAsOneValue(t *testing.T) {
	var forwards, backwards string // enough fields for an index
	for i := range mostScanned {
		forwards, backwards = forwards+fmt.Sprintf(" f%d %d", i, i), fmt.Sprintf("f%d %d ", i, i)+backwards
	}
	for _, c := range []struct {
		kind Kind
		a, b string
		same bool
	}{
		{Set, "a b c", "c a b", true},
		{Set, "ab c", "a bc", false},
		{List, "a b", "a b", true},
		{List, "a b", "b a", false},
		{Hash, "a 1 b 2", "b 2 a 1", true},
		{Hash, "a 1 b 2", "a 2 b 1", false},
		{Hash, "a 1", "a 1.0", false},
		{Hash, forwards, backwards, true},
		{ZSet, "a 0.1 b inf c -0", "c 0 a 0.10000000000000001 b inf", true},
		{ZSet, "a 1 b 2", "a 1 b 3", false},
	} {
		if same := digestOfWords(c.kind, c.a) == digestOfWords(c.kind, c.b); same != c.same {
			t.Errorf("%v: %q and %q: same is %v", c.kind, c.a, c.b, same)
		}
	}
}

// Nodes of two versions compare them.
func TestDigestsNeverChange(t *testing.T) {
	got := fmt.Sprintf("%x %x %x %x %x", DigestOf(String, StringBody([]byte("a"))).Sum,
		digestOfWords(Hash, "a 1").Sum, digestOfWords(Set, "a b").Sum, digestOfWords(ZSet, "a 1").Sum, digestOfWords(List, "a b").Sum)
	if want := "d24ec4f1a98c6e5b b788745327d0d99f 1a1b303edad72bc7 62f5d333f951045a f8345175da3c926"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
