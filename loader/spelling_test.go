package loader

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// A spellingCase is a column with one value. The query finds it by each of keys, and the first is its one key.
type spellingCase struct {
	column, value string
	keys          []string
	// By default the parameter is text that admits anything, and the condition is c = :k.
	kind, regex, where string
}

var spellingCases = map[string][]spellingCase{
	"postgres": {
		{column: "text", value: "'Ab '", keys: []string{"Ab "}},
		{column: "text", value: "'Ab'", keys: []string{"ab", "AB"}, where: "lower(c) = lower(:k)"},
		{column: "char(8)", value: "'Ab'", keys: []string{"Ab", "Ab  "}},
		{column: "code", value: "'ab'", keys: []string{"ab", "ab "}},
		{column: "citext", value: "'Bob@x'", keys: []string{"bob@x", "Bob@x", "BOB@X"}},
		{column: "citext", value: "'É'", keys: []string{"É"}}, // in the C locale
		{column: "citext", value: "'Bob'", keys: []string{"Bob"}, where: "c::text = :k"},
		{column: "citext", value: "'ab-CD'", keys: []string{"AB-cd"}, regex: "[A-Z]+-[a-z]+"},
		{column: "bool", value: "true", keys: []string{"true", "1", "YES"}},
		{column: "bool", value: "false", keys: []string{"0"}, kind: "int"},
		{column: "bytea", value: `'\x5c783631'`, keys: []string{`\x61`}},
		{column: "numeric(6,2)", value: "1.5", keys: []string{"1.5", "1.50", "01.5"}},
		{column: "numeric", value: "1.5", keys: []string{"1.50"}, regex: `\d\.\d\d`},
		{column: "float8", value: "1e15", keys: []string{"1000000000000000"}, kind: "int"},
		{column: "float4", value: "0.1", keys: []string{"0.1", "0.100000001"}},
		{column: "char(4)", value: "'7'", keys: []string{"7"}, kind: "int"},
		{column: "timestamptz", value: "'2024-03-01 05:30+05:30'", keys: []string{"2024-03-01T00:00:00Z", "2024-03-01", "2024-03-01T01:00:00+01:00"}},
		{column: "timestamp", value: "'2024-03-01 05:30:00.25'", keys: []string{"2024-03-01T05:30:00.25", "2024-03-01 05:30:00.250"}},
		{column: "inet", value: "'::A'", keys: []string{"::a", "0::000A/128"}},
	},
	"mysql": {
		{column: "varchar(9) COLLATE utf8mb4_general_ci", value: "'Café '", keys: []string{"cafe", "CAFÉ  "}},
		{column: "varchar(9) COLLATE utf8mb4_general_ci", value: "'Maß'", keys: []string{"mas"}, regex: "[a-z]+"},
		{column: "varchar(9) COLLATE utf8mb4_general_ci", value: "'😀'", keys: []string{"\uFFFD", "😁"}},
		{column: "varchar(9) COLLATE utf8mb4_unicode_ci", value: "'Ma\u200bß'", keys: []string{"MASS"}, regex: "[A-Z]+"},
		{column: "varchar(9) COLLATE utf8mb4_unicode_ci", value: "'Σοφός'", keys: []string{"σοφοσ", "σοφός"}},
		{column: "varchar(9) COLLATE latin1_swedish_ci", value: "'Tür'", keys: []string{"tyr", "tür"}},
		{column: "varchar(9) COLLATE utf8mb4_bin", value: "'Ab '", keys: []string{"Ab", "Ab  "}},
		{column: "varchar(9) COLLATE utf8mb4_general_ci", value: "'Ab'", keys: []string{"Ab"}, where: "c = BINARY :k"},
		{column: "varchar(9)", value: "'007up'", keys: []string{"7"}, kind: "int"},
		{column: "varbinary(9)", value: "'Ab '", keys: []string{"Ab "}},
		{column: "binary(16)", value: "unhex('" + strings.ReplaceAll(someUUID, "-", "") + "')", keys: []string{someUUID}, kind: "uuid", where: "c = unhex(replace(:k, '-', ''))"},
		{column: "decimal(6,2)", value: "1.5", keys: []string{"1.5", "1.50", "15e-1"}},
		{column: "int", value: "42", keys: []string{"00042"}, regex: `\d{5}`},
		{column: "date", value: "'2024-03-01'", keys: []string{"2024-03-01", "20240301"}},
		{column: "date", value: "'2024-03-01'", keys: []string{"20240301"}, kind: "int"},
		{column: "datetime", value: "'2024-03-01 05:30:00'", keys: []string{"2024-03-01T05:30:00", "2024-03-01 05:30:00"}},
	},
	"sqlite": {
		{column: "text", value: "'Ab '", keys: []string{"Ab "}},
		{column: "text COLLATE NOCASE", value: "'AbÉ'", keys: []string{"abÉ", "ABÉ"}},
		{column: "text", value: "'Ab'", keys: []string{"ab", "AB"}, where: "c = :k COLLATE NOCASE"},
		{column: "text COLLATE RTRIM", value: "'Ab '", keys: []string{"Ab", "Ab  "}},
		{column: "integer", value: "7", keys: []string{"7", "007", "7.0"}},
		{column: "real", value: "1e18", keys: []string{"1000000000000000000"}, kind: "int"},
		{column: "boolean", value: "1", keys: []string{"1"}, kind: "int"},
		{column: "datetime", value: "'2024-03-01 05:30:00'", keys: []string{"2024-03-01 05:30:00"}},
	},
}

func TestARowHasOneKeyWhichTheQueryFinds(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		if db.Engine == "postgres" {
			db.Exec("CREATE EXTENSION citext; CREATE DOMAIN code AS char(5)")
		}
		cases := spellingCases[db.Engine]
		if db.Engine == "mysql" {
			accents := map[bool]string{false: "utf8mb4_uca1400_as_ci", true: "utf8mb4_0900_as_ci"}[testbed.OracleMySQL()]
			cases = append(cases, spellingCase{column: "varchar(9) COLLATE " + accents, value: "'ÜÉø7'", keys: []string{"üéø7", "Üe\u0301Ø7"}})
		}
		var loaders []string
		for i, c := range cases {
			db.Exec(fmt.Sprintf("CREATE TABLE t%d (c %s); INSERT INTO t%[1]d VALUES (%[3]s)", i, c.column, c.value))
			params, more := "<k:text>", fmt.Sprintf("format: value, params: {k: {regex: %q}}", cmp.Or(c.regex, ".+"))
			if c.kind != "" {
				params, more = "<k:"+c.kind+">", "format: value"
			}
			query := fmt.Sprintf("SELECT 'found' FROM t%d WHERE %s", i, cmp.Or(c.where, "c = :k"))
			loaders = append(loaders, spec(fmt.Sprint("b", i), params, query, more, fmt.Sprintf("bloom: {keys: 'SELECT c FROM t%d;'}", i)))
			if db.Engine != "sqlite" {
				loaders = append(loaders, spec(fmt.Sprint("w", i), params, query, more, fmt.Sprintf("watch: [{table: t%d, params: {k: c}}]", i)))
			}
		}
		f := start(t, db.URL, "", loaders...)
		for i, c := range cases {
			l, prefix := f.Named(fmt.Sprint("b", i)), fmt.Sprintf("b%d:", i)
			var scanned []string
			err := l.ScanKeys(t.Context(), l.Conf.Bloom.Keys, func(key string) error { scanned = append(scanned, key); return nil })
			if !slices.Equal(scanned, []string{prefix + c.keys[0]}) || l.LastSpelling().Unknown != nil {
				t.Errorf("%+v: the scan gives %q, %v, %v", c, scanned, err, l.LastSpelling().Unknown)
			}
			for j, key := range c.keys {
				f.want(prefix+key, "found")
				if got, _ := l.LastSpelling().Canonical(prefix + key); got != prefix+c.keys[0] {
					t.Errorf("%+v: %q is taken for %q", c, key, got)
				}
				if db.Engine != "sqlite" {
					f.want(fmt.Sprintf("w%d:%s", i, key), map[bool]string{true: "found", false: failure(errMisspelt)}[j == 0])
				}
			}
		}
	})
}

func TestCheckNamesAColumnWithNoKnownSpelling(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec(`CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE t (span interval, name text COLLATE loose); INSERT INTO t VALUES ('1 day', 'Bob')`)
	f := start(t, db.URL, "",
		spec("name", "<k:text>", "SELECT 1 FROM t WHERE name = :k", "format: value", "watch: [{table: t, params: {k: name}}]"),
		spec("span", "<k:text>", "SELECT 1 FROM t WHERE span = :k", "bloom: {keys: SELECT span FROM t}"))
	want := []string{"loader name: a row's columns give its one key", "loader span: a row's columns give its one key"}
	if faults, _ := f.faults(); !slices.Equal(faults, want) {
		t.Errorf("got %q", faults)
	}
	f.want("name:BOB", "1")
}

func TestALoadWaitsForASpellingInDoubt(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	db.Exec("CREATE TABLE t (c varchar(9) COLLATE utf8mb4_bin); INSERT INTO t VALUES ('Bob')")
	f := start(t, db.URL, "", spec("s", "<k:text>", "SELECT 1 FROM t WHERE c = :k",
		"format: value, params: {k: {regex: .+}}, watch: [{table: t, params: {k: c}}]"))
	f.want("s:Bob", "1")
	db.Exec("ALTER TABLE t MODIFY c varchar(9) COLLATE utf8mb4_general_ci")
	f.Named("s").DoubtSpelling()
	f.want("s:Bob", failure(errMisspelt))
	f.want("s:bob", "1")
}

func TestAPatternUnderLikeHasNoKnownRow(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec("CREATE TABLE t (c varchar(9)); INSERT INTO t VALUES ('axb')")
		like := map[bool]string{false: "LIKE", true: "ILIKE"}[db.Engine == "postgres"]
		for where, patterns := range map[string][]string{
			"c " + like + " :k":                  {"a_b", "a%"},
			"lower(c) LIKE lower(:k) ESCAPE '!'": {"a_b", "a!xb"},
		} {
			query, more := "SELECT 1 FROM t WHERE "+where, "format: value, params: {k: {regex: .+}}"
			loaders := []string{spec("b", "<k:text>", query, more, "bloom: {keys: SELECT c FROM t}")}
			if db.Engine != "sqlite" {
				loaders = append(loaders, spec("w", "<k:text>", query, more, "watch: [{table: t, params: {k: c}}]"))
			}
			f := start(t, db.URL, "", loaders...)
			spelling, err := f.Named("b").Spelling(t.Context())
			if got, _ := spelling.Canonical("b:AXB"); got != "b:axb" {
				t.Errorf("%s: AXB is taken for %q, %v", where, got, err)
			}
			for _, pattern := range patterns {
				f.want("b:"+pattern, "1")
				if got, known := spelling.Canonical("b:" + pattern); known {
					t.Errorf("%s: %s is taken for %q", where, pattern, got)
				}
				if db.Engine != "sqlite" {
					f.want("w:"+pattern, failure(errMisspelt))
					f.want("w:axb", "1")
				}
			}
		}
	})
}
