package local

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/value"
)

func TestBiggestMeasuresData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 16<<20)
		expect := func(want ...string) {
			t.Helper()
			var got []string
			for _, big := range f.Biggest(len(want)) {
				got = append(got, fmt.Sprint(big.Key.Name(), " ", big.Bytes, " ", big.AtLeast))
			}
			if !slices.Equal(got, want) {
				t.Errorf("the biggest are %q, want %q", got, want)
			}
		}
		for i := range 300 {
			f.put(fmt.Sprint("s", i), value.StringBody(make([]byte, i)))
			f.Passed(KeyOf(0, fmt.Sprint("p", i)), i/2)
		}
		ofKind := func(kind value.Kind) func(*Facts) { return func(f *Facts) { f.Kind = kind } }
		f.put("list", value.Indexed(value.List, resp.AppendCommand(nil, slices.Repeat([]string{"ab"}, 200)...)), ofKind(value.List))
		f.put("hash", nil, ofKind(value.Large))
		f.put("gone", nil, absent)
		replies := value.Replies(nil).
			With(value.AppendQuestion(nil, 2, "lrange", [][]byte{[]byte("0"), []byte("9")}), resp.AppendCommand(nil, strings.Repeat("x", 500), "y")).
			With(value.AppendQuestion(nil, 2, "llen", nil), resp.Int(2))
		f.PutNoted(KeyOf(0, "kept"), nil, replies, Facts{Expires: Never, Kind: value.Exists}, Never)
		for i, name := range []string{"hash", "uncopied", "deleted", "gone", "s7"} {
			f.Passed(KeyOf(0, name), 1000+i)
			f.Passed(KeyOf(0, name), 1)
		}
		f.Deleted(0, "deleted")
		expect("uncopied 1001 true", "hash 1000 true", "kept 501 true", "list 400 false", "s299 299 false", "s298 298 false")
		time.Sleep(passedMemory)
		expect("kept 501 true", "list 400 false")
	})
}
