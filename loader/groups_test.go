package loader

import (
	"slices"
	"testing"

	"tiercache/internal/glob"
)

func FuzzGroups(f *testing.F) {
	f.Add("p:7:a*b:c:d", uint64(5))
	f.Add("\x80\xff\x01", uint64(0))
	p, _ := parsePattern("p:<id:int>:<a:text>:<b:text>")
	l := &Loader{pattern: p}
	f.Fuzz(func(t *testing.T, key string, given uint64) {
		Unpack(key)
		g, rest, ok := l.Split(key, ParamSet(given)&l.AllParams())
		if !ok {
			return
		}
		if joined := l.Join(g, rest); joined != key || !glob.Match(l.GlobOf(g), key) || !slices.Contains(l.WideGroups(key), g.Widest()) {
			t.Errorf("joined as %q, in %q and %+v", joined, l.GlobOf(g), g.Widest())
		}
	})
}
