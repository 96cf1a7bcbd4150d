package loader

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

const (
	unusedMySQL = "mysql://app@127.0.0.1/shop"
	pages       = `pages: {key: "views/<rest:text>"}`
)

func TestFrameworksKeysMatchComputedPatterns(t *testing.T) {
	f := start(t, unusedMySQL, "", withComputed(
		"rails:\n    key: views/<rest:text>",
		"spring:\n    key: products::<id:text>",
		"django:\n    key: :1:page:<rest:text>",
		"laravel:\n    key: laravel_database_laravel_cache:<rest:text>"))
	for name, prefix := range map[string]string{
		"rails": "views/", "spring": "products::", "django": ":1:page:", "laravel": "laravel_database_laravel_cache:",
	} {
		l := f.Named(name)
		if l.Prefix() != prefix || l.Glob() != prefix+"*" || l.Database != nil {
			t.Errorf("%s: prefix %q, glob %q, database %v", name, l.Prefix(), l.Glob(), l.Database)
		}
		for _, rest := range []string{"7", "a/b:c::d", "SimpleKey [1, 2]", "\xac\xed\x00\x05\n", strings.Repeat("long", 1<<14)} {
			if f.Match(0, prefix+rest) != l {
				t.Errorf("%s does not match %.40q", name, prefix+rest)
			}
		}
	}
	for want, why := range map[string]string{
		"of the computed pattern rails, but rest is empty": f.WhyPlain(0, "views/"),
		"but that is for Redis database 0":                 f.WhyPlain(1, "views/a"),
		"no computed one":                                  f.WhyPlain(0, "session:1"),
	} {
		if !strings.Contains(why, want) {
			t.Errorf("got %q, want %q", why, want)
		}
	}
}

func TestBadComputedPatternsNameTheirField(t *testing.T) {
	for pattern, want := range map[string]string{
		`a: {key: "p:<rest:text>"}`:                           "7: computed.a.key: it overlaps p:<id:int> of the loader p",
		`z: {key: "views/<id:int>"}`:                          "7: computed.z.key: it overlaps views/<rest:text> of the computed pattern pages",
		`a: {key: "t<rest:text>"}`:                            "7: computed.a.key: it can match",
		`a: {key: "a:<rest>"}`:                                "7: computed.a.key: cannot read",
		`a: {key: a, params: {n: {min: 1}}}`:                  "7: computed.a.params.n: the key",
		`a: {key: a, watch: [{table: t, params: {n: n}}]}`:    "7: computed.a.watch[0].params: the key a has no parameter",
		`a: {key: a, watch: [{table: t, keys: "SELECT 'a"}]}`: "7: computed.a.watch[0].keys",
	} {
		_, err := New(config(t, unusedMySQL, "", spec("p", "<id:int>", "SELECT 1")+withComputed(pages, pattern)), slog.Default())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pattern, err, want)
		}
	}
}

func TestSetListsEachKindByName(t *testing.T) {
	f := start(t, noFile, "", spec("b", "1", "SELECT 1")+withComputed("c: {key: c}", "a: {key: a}"))
	for want, list := range map[string][]*Loader{"b": f.All(), "ac": f.Computed(), "abc": f.Patterns()} {
		if !slices.EqualFunc(list, strings.Split(want, ""), func(l *Loader, name string) bool { return l.Name == name && f.Named(name) == l }) {
			t.Errorf("got %v, want %s", list, want)
		}
	}
}

func TestReloadKeepsAComputedPatternUnlessItChanges(t *testing.T) {
	f := start(t, unusedMySQL, "", withComputed(pages))
	old := f.Named("pages")
	for settings, sameKeys := range map[string]bool{
		"": true, "holders: 3": true, "watch: [{table: t, params: {rest: slug}}]": true,
		"db: 1": false, "params: {rest: {max_len: 9}}": false,
	} {
		next, err := f.Reload(config(t, unusedMySQL, "", withComputed(strings.Replace(pages, "}", ", "+settings+"}", 1))))
		if err != nil {
			t.Fatal(err)
		}
		if l := next.Named("pages"); (l == old) != (settings == "") || (l.Fingerprint == old.Fingerprint) != sameKeys {
			t.Errorf("%q: kept is %v, and the fingerprints are %x and %x", settings, l == old, old.Fingerprint, l.Fingerprint)
		}
		next.CloseUnshared(f.Set)
	}
}

func TestCheckVetsAComputedPatternsKeysQueries(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec(products)
	f := start(t, db.URL, "", withComputed(pages, `cards: {key: "card:<name:text>", watch: [
		{table: products, keys: "SELECT name FROM products WHERE brand = :brand"}, {table: products, keys: "SELECT id, brand FROM products"}]}`))
	if faults, passed := f.faults(); !slices.Equal(faults, []string{"computed pattern cards: prepare watch[1].keys"}) || passed != 2 {
		t.Errorf("%d passed, and these did not: %q", passed, faults)
	}
}
