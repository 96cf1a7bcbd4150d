package loader

import "testing"

func FuzzGroupNames(f *testing.F) {
	f.Add(Group{5, Pack("7", "a*b")}.Name(), "p:7:a*b:c:d", uint64(5))
	f.Add(Group{9, Pack("7", "x")}.Name(), "p:7:a:b", uint64(0))
	f.Add("\x80\xff\x01", "", uint64(0))
	p, _ := parsePattern("p:<id:int>:<a:text>:<b:text>")
	l := &Loader{pattern: p}
	f.Fuzz(func(t *testing.T, name, key string, given uint64) {
		if g, ok := l.GroupNamed(name); ok && (g.Given > l.AllParams() || g.Name() != name) {
			t.Errorf("%q is taken for %+v", name, g)
		}
		if g, _, ok := l.Split(key, ParamSet(given)&l.AllParams()); ok {
			if again, ok := l.GroupNamed(g.Name()); !ok || again != g {
				t.Errorf("%+v came back as %+v", g, again)
			}
		}
	})
}
