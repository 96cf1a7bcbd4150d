package loader

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/match"
)

const (
	noFile   = "sqlite:/nonexistent/shop.db"
	someUUID = "0a1b2c3d-0000-4000-8000-00000000000f"
)

func TestOnlyCanonicalKeysMatch(t *testing.T) {
	f := start(t, noFile, "",
		spec("p", "<id:int>", "SELECT 1", "params: {id: {min: -5, max: 9000000000}}"),
		spec("n", "<id:int>", "SELECT 1"),
		spec("u", "<id:uuid>-<n:int>:x", "SELECT 1"),
		spec("t", "<a:text>:<b:text>", "SELECT 1", "params: {a: {max_len: 2}}"),
		spec("r", "<a:text>", "SELECT 1", `params: {a: {regex: "a|b+"}}`),
		spec("fixed", "top", "SELECT 1"),
		spec("d", "<id:int>", "SELECT 1", "db: 1"))
	for _, key := range []string{
		"p:7", "p:0", "p:-5", "p:9000000000", "n:9223372036854775807", "n:-9223372036854775808",
		"u:" + someUUID + "--3:x", "t:éé:b:c", "r:bb", "fixed:top",
	} {
		if l := f.Match(0, key); l == nil || !strings.HasPrefix(key, l.Name+":") || f.WhyPlain(0, key) != "" {
			t.Errorf("%q has the loader %v", key, l)
		}
	}
	for key, why := range map[string]string{
		"": "no loader", "other": "no loader", "fixed:top2": "no loader", "t:a": "no loader", "d:1": "Redis database 1",
		"p:007": "plain spelling", "p:+7": "plain spelling", "p:-0": "plain spelling", "p:": "plain spelling", "p:7 8": "plain spelling",
		"n:9223372036854775808": "64-bit", "n:-9223372036854775809": "64-bit", "p:-6": "below its min", "p:9000000001": "above its max",
		"u:" + strings.ToUpper(someUUID) + "-1:x": "lower-case uuid", "t:abc:d": "max_len", "t::b": "empty", "r:ab": "regex", "r:a\n": "regex",
	} {
		if l, got := f.Match(0, key), f.WhyPlain(0, key); l != nil || !strings.Contains(got, why) {
			t.Errorf("%q: loader %v, reason %q; want none because of %q", key, l, got, why)
		}
	}
	if n := testing.AllocsPerRun(100, func() { f.Match(0, "p:7"); f.Match(0, "p:x"); f.Match(0, "t:a:b") }); n != 0 {
		t.Errorf("Match allocates %v times", n)
	}
}

func TestKeyFromColumns(t *testing.T) {
	f := start(t, noFile, "", spec("k", "<s:text>:<id:int>:<u:uuid>", "SELECT :id, :s, :id", "params: {id: {min: 1}}"))
	l, want := f.Named("k"), "k:a:7:"+someUUID
	for _, c := range [][3]string{{"a", "7", want}, {"a", "007", want}, {"a", "7.00", want}, {"a", "7.5"}, {"a", "0"}, {"a:1", "7"}, {"", "7"}} {
		if key, ok := l.LastSpelling().Key([]string{c[0], c[1], strings.ToUpper(someUUID)}); key != c[2] || ok != (key != "") {
			t.Errorf("%q gives %q, %v", c, key, ok)
		}
	}
	if sql, params := l.Describe(want); sql != "SELECT ?, ?, ?" || strings.Join(params, " ") != "7 a 7" {
		t.Errorf("Describe gives %q, %q", sql, params)
	}
	if l.Prefix() != "k:" || l.Glob() != "k:*:*:*" {
		t.Errorf("prefix %q, glob %q", l.Prefix(), l.Glob())
	}
}

func TestOverlappingPatternsAreRefused(t *testing.T) {
	for _, c := range []struct {
		a, b    string
		overlap bool
	}{
		{`"p:<id:int>"`, `"p:<n:int>"`, true},
		{`"p:<id:int>"`, `"p:<s:text>"`, true},
		{`"p:<id:int>"`, `"p:1<n:int>"`, true},
		{`"p:<id:int>"`, `"p:42"`, true},
		{`"p:<s:text>"`, `"p:<id:int>:reviews"`, true},
		{`"p:<s:text>:x"`, `"p:a:<s:text>"`, true},
		{`"p:<s:text>", params: {s: {regex: "(?i)TOP"}}`, `"p:top"`, true},
		{`"p:<s:text>", params: {s: {regex: "[a-z0-9]+"}}`, `"p:<id:int>"`, true},
		{`"p:<s:text>", params: {s: {regex: "[a-z]+"}}`, `"p:<id:int>"`, false},
		{`"p:<id:int>"`, `"p:<id:uuid>"`, false},
		{`"p:<id:int>"`, `"p:<id:int>:reviews"`, false},
		{`"p:<id:int>"`, `"p:top"`, false},
		{`"p:<id:int>"`, `"p:<id:int>", db: 1`, false},
		{`"p:<s:text>:a:<n:int>"`, `"p:<s:text>:b:<t:text>"`, false},
		{`"p:<id:int>", params: {id: {max: 9}}`, `"p:<id:int>", params: {id: {min: 10}}`, false},
	} {
		_, err := New(config(t, noFile, "", "a: {query: SELECT 1, key: "+c.a+"}", "b: {query: SELECT 1, key: "+c.b+"}"), slog.Default())
		if (err != nil) != c.overlap || err != nil && !strings.Contains(err.Error(), "test.yaml:5: loaders.b.key: it overlaps") {
			t.Errorf("%s and %s: %v", c.a, c.b, err)
		}
	}
}

func TestPatternsThatDifferInALiteralNeedNoAutomaton(t *testing.T) {
	for _, shape := range []string{"app:e%d:<id:int>:<s:text>", "t:<t:int>:e%d:<s:text>", "t:<s:text>:e%d"} {
		a, _ := parsePattern(fmt.Sprintf(shape, 1))
		b, _ := parsePattern(fmt.Sprintf(shape, 12))
		if n := testing.AllocsPerRun(1, func() { overlap(a, b) }); n != 0 {
			t.Errorf("%s: %v allocations", shape, n)
		}
	}
}

func TestBadLoadersNameTheirField(t *testing.T) {
	const postgres, mysql = "postgres://app@127.0.0.1/shop", "mysql://app@127.0.0.1/shop"
	for _, c := range [][3]string{
		{postgres, spec("a", "<id:float>", "SELECT 1"), "a.key: cannot read"},
		{postgres, spec("a", "<x:int><y:int>", "SELECT 1"), "a.key: put a separator"},
		{postgres, spec("a", "<x:int>:<x:int>", "SELECT 1"), "appears twice"},
		{postgres, spec("tiercache", "<id:int>", "SELECT 1"), "reserved"},
		{postgres, `a: {key: "<kind:text>:<id:int>", query: SELECT 1}`, "reserved"},
		{mysql, spec("a", "<slug:text>", "SELECT :slug"), "a.key: a text parameter on MySQL needs a regex"},
		{postgres, spec("a", "<id:int>", "SELECT :name"), "a.query: it uses :name"},
		{postgres, spec("a", "<id:int>", "SELECT $1"), "a.query: write parameters as :name"},
		{postgres, spec("a", "<id:int>", "SELECT 'a"), "does not end"},
		{postgres, spec("a", "<id:int>", "SELECT 1", "params: {n: {min: 1}}"), "a.params.n: the key"},
		{postgres, spec("a", "<s:text>", "SELECT 1", "params: {s: {min: 1}}"), "for int parameters"},
		{postgres, spec("a", "<s:text>", "SELECT 1", `params: {s: {regex: "a)|(b"}}`), "a.params.s.regex"},
		{postgres, spec("a", "<id:int>", "SELECT 1", `settings: {app.x: ":t"}`), "a.settings.app.x: the key"},
		{postgres, spec("a", "<id:int>", "SELECT 1", `settings: {statement_timeout: "0"}`), "cannot change"},
		{postgres, spec("a", "<s:text>", "SELECT 1", `batch: {query: "SELECT :s", by: s}`), "an int or a uuid"},
		{postgres, spec("a", "<id:int>", "SELECT 1", `batch: {query: "SELECT 1", by: id}`), "must use the parameter"},
		{postgres, spec("a", "<id:int>", "SELECT 1", `warm: {keys: "SELECT :id"}`), "a.warm.keys"},
		{postgres, spec("a", "<id:int>", "SELECT 1", `watch: [{table: t, params: {n: n}}]`), "a.watch[0].params"},
		{"postgres://app:hunter2@127.0.0.1/shop?sslmode=maybe", spec("a", "x", "SELECT 1"), "databases.db.url"},
		{"postgres://app:hunter2/@127.0.0.1/shop", spec("a", "x", "SELECT 1"), "databases.db.url"},
		{"mysql://app:hunter2/@127.0.0.1/shop", spec("a", "x", "SELECT 1"), "databases.db.url"},
	} {
		_, err := New(config(t, c[0], "", c[1]), slog.Default())
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", c[1], err, c[2])
		}
	}
}

// FuzzPattern checks that a matching key has one spelling, lies within the
// glob, and is seen by the search for overlaps.
func FuzzPattern(f *testing.F) {
	f.Add("p:<id:int>", "p:-7")
	f.Add("a*<s:text>::<id:int>.<u:uuid>", "a*x::1."+someUUID)
	f.Add("<a:text>é<b:text>]", "xéyé]")
	f.Fuzz(func(t *testing.T, text, key string) {
		if n, ok := canonicalInt(key); ok != (strconv.FormatInt(n, 10) == key) {
			t.Fatalf("canonicalInt(%q) = %d, %v", key, n, ok)
		}
		p, err := parsePattern(text)
		if err != nil || len(text)+len(key) > 200 {
			return
		}
		args := make([]arg, len(p.params))
		if why, _ := p.split(key, args); why != matches {
			return
		}
		var texts []string
		for _, a := range args {
			texts = append(texts, a.text)
		}
		if again, ok := newSpelling(p, make([]comparison, len(p.params))).Key(texts); !ok || again != key {
			t.Fatalf("%q splits into %q, which join as %q", key, texts, again)
		}
		if (arg{text: key}).notText() {
			return
		}
		if !strings.Contains(text, `\`) && !match.Match(key, p.glob()) {
			t.Fatalf("the glob %q misses %q", p.glob(), key)
		}
		if _, found := overlap(p, &pattern{prefix: key}); !found {
			t.Fatalf("no overlap of %q with its key %q", text, key)
		}
	})
}
