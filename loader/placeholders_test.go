package loader

import (
	"slices"
	"strings"
	"testing"

	"tiercache/conf"
)

func TestPlaceholdersAreFoundOnlyInCode(t *testing.T) {
	for _, c := range []struct {
		engine      conf.Engine
		query, want string
	}{
		{conf.Postgres, `:b = :a AND :b::int > x::a`, `$1 = $2 AND $1::int > x::a`},
		{conf.Postgres, `':a''\' ":a" E'\':a' date'\' = :a`, `':a''\' ":a" E'\':a' date'\' = $1`},
		{conf.Postgres, "-- :a\n/* /* :a */ :a */ :a", "-- :a\n/* /* :a */ :a */ $1"},
		{conf.Postgres, `$$ :a $$ $x$ $$ :a $x$ a$b$ :a`, `$$ :a $$ $x$ $$ :a $x$ a$b$ $1`},
		{conf.Postgres, `v[1:n] v[i:n] j ? 'k' # :a f(x := :b)`, `v[1:n] v[i:n] j ? 'k' # $1 f(x := $2)`},
		{conf.MySQL, "'\\':a' \"\\\":a\" `:a` # :a\n:a", "'\\':a' \"\\\":a\" `:a` # :a\n?"},
		{conf.MySQL, "1--:a -- :a\n/* /* :a */ :a @v:=:b '?'", "1--? -- :a\n/* /* :a */ ? @v:=? '?'"},
		{conf.SQLite, "[:a] `:a` '\\' = :a --:a", "[:a] `:a` '\\' = ? --:a"},
		{conf.Postgres, `JSON_OBJECT('v':v, 'w' :w, lower(k):x, "K":y, 'a': :a) v[w[1]:n] DISTINCT ON (v) :b`, `JSON_OBJECT('v':v, 'w' :w, lower(k):x, "K":y, 'a': $1) v[w[1]:n] DISTINCT ON (v) $2`},
	} {
		tmpl, err := parseTemplate(c.engine, c.query)
		if got := tmpl.bind([]string{"a", "b"}, 1).sql; err != nil || got != c.want {
			t.Errorf("%s: %s\n got %s (%v)\nwant %s", c.engine, c.query, got, err, c.want)
		}
	}
	if got := Placeholders(conf.MySQL, ":b, :a, :b, ':c'"); !slices.Equal(got, []string{"b", "a"}) {
		t.Errorf("Placeholders gives %q", got)
	}
}

// FuzzPlaceholders checks that nothing but placeholders is taken from a query,
// and that none is found once the query is put in a string.
func FuzzPlaceholders(f *testing.F) {
	f.Add("SELECT :a::int, $x$:b$x$, E'\\'' /* :c */ -- :d\n, `:e`, [:f]")
	f.Fuzz(func(t *testing.T, query string) {
		for _, engine := range []conf.Engine{conf.Postgres, conf.MySQL, conf.SQLite} {
			quoted := "'" + strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(query) + "' = :end"
			if got := Placeholders(engine, quoted); !slices.Equal(got, []string{"end"}) {
				t.Fatalf("%s: %q has %q", engine, quoted, got)
			}
			tmpl, err := parseTemplate(engine, query)
			if err != nil {
				continue
			}
			again := tmpl.parts[0]
			for i, name := range tmpl.names {
				again += ":" + name + tmpl.parts[i+1]
			}
			if again != query {
				t.Fatalf("%s: %q became %q", engine, query, again)
			}
		}
	})
}
