package loader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"tiercache/internal/check"
	"tiercache/internal/testbed"
)

func TestFormats(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(products)
		f := start(t, db.URL, "",
			spec("json", "<id:int>", "SELECT name, id FROM products WHERE id = :id;"),
			spec("rows", "<b:int>", "SELECT id FROM products WHERE brand = :b ORDER BY id DESC", "format: rows"),
			spec("value", "<id:int>", "SELECT name FROM products WHERE id = :id", "format: value"),
			spec("hash", "<id:int>", "SELECT name, brand FROM products WHERE id = :id", "format: hash"),
			spec("name", "<n:text>", "SELECT id FROM products WHERE name = :n", `params: {n: {regex: "(?s).+"}}`),
			spec("many", "<b:int>", "SELECT id FROM products WHERE brand = :b"),
			spec("twice", "<id:int>", "SELECT id, id FROM products WHERE id = :id"),
			spec("wide", "<id:int>", "SELECT id, name FROM products WHERE id = :id", "format: value"),
			spec("broken", "<id:int>", "SELECT secret FROM nowhere"),
			spec("writes", "<id:int>", "DELETE FROM products WHERE id = :id RETURNING id"))
		for _, c := range [][2]string{
			{"json:1", `{"name":"mug","id":1}`}, {"json:3", `{"name":null,"id":3}`}, {"json:9", "nil"}, {"json:99999999999", "nil"},
			{"rows:7", `[{"id":2},{"id":1}]`}, {"rows:9", "[]"}, {"rows:99999999999", "[]"},
			{"value:1", "mug"}, {"value:3", "nil"}, {"value:4", ""},
			{"hash:1", "name|mug|brand|7"}, {"hash:3", "brand|8"}, {"hash:4", "name|"}, {"hash:9", "nil"},
			{"name:mug", `{"id":1}`}, {"name:x' OR '1'='1", "nil"}, {"name:mug\x00", "nil"}, {"name:\xff", "nil"},
			{"many:7", failure(errManyRows)}, {"many:8", `{"id":3}`}, {"twice:1", failure(errDuplicateColumn)}, {"wide:1", failure(errManyColumns)},
			{"broken:1", failure(errFailed)}, {"writes:1", failure(errFailed)}, {"value:1", "mug"},
		} {
			f.want(c[0], c[1])
		}
		if s := f.Named("name").Stats(); s.Keys != 4 || s.Found != 1 || s.Absent != 3 || s.Statements != 4 || s.RoundTrips != 4 || s.QueryTime <= 0 {
			t.Errorf("stats: %+v", s)
		}
		for range 2 * breakerFailures {
			f.want("broken:1", failure(errFailed))
		}
		if n := strings.Count(f.logged(), "loader=broken"); n != 1 || !strings.Contains(f.logged(), "nowhere") {
			t.Errorf("want one line with the error's text, got:\n%s", f.logged())
		}
	})
}

// typeCases are a column's type, a literal and its JSON.
var typeCases = map[string][][3]string{
	"postgres": {
		{"bigint", "9223372036854775807", "9223372036854775807"},
		{"numeric", "12345678901234567890.1230", "12345678901234567890.1230"},
		{"numeric", "'NaN'", `"NaN"`}, {"float8", "'-Infinity'", `"-Infinity"`}, {"float8", "0.30000000000000004", "0.30000000000000004"},
		{"bool", "true", "true"}, {"text", `E'a"\\\n\x01<é'`, `"a\"\\\n\u0001<é"`}, {"bytea", `'\x00ff'`, `"AP8="`},
		{"json", `'{"b": 1.10, "a": [1, " "]}'`, `{"b":1.10,"a":[1," "]}`}, {"jsonb", `'[null, {}]'`, `[null,{}]`},
		{"timestamptz", "'2024-03-01 05:30:00.25+05:30'", `"2024-03-01T00:00:00.25Z"`}, {"timestamptz", "'infinity'", `"infinity"`},
		{"timestamp", "'2024-03-01 05:30:00'", `"2024-03-01T05:30:00"`}, {"date", "'2024-03-01'", `"2024-03-01"`},
		{"uuid", "'" + someUUID + "'", `"` + someUUID + `"`}, {"mood", "'ok'", `"ok"`}, {"mood[]", "'{ok,sad}'", `["ok","sad"]`},
		{"int[]", "'[0:1][1:2]={{1,NULL},{3,4}}'", "[[1,null],[3,4]]"}, {"int[]", "'{}'", "[]"}, {"price[]", "'{1.50}'", "[1.50]"},
		{"text[]", `ARRAY['', 'NULL', 'a,"b}\', NULL]`, `["","NULL","a,\"b}\\",null]`}, {"bytea[]", `ARRAY['\x01'::bytea]`, `["AQ=="]`},
		{"jsonb[]", `ARRAY['{"a": "b"}'::jsonb]`, `[{"a":"b"}]`}, {"timestamptz[]", "'{2024-03-01 00:00Z}'", `["2024-03-01T00:00:00Z"]`},
	},
	"mysql": {
		{"bigint unsigned", "18446744073709551615", "18446744073709551615"}, {"decimal(8,2) zerofill", "0.5", "0.50"},
		{"decimal(30,4)", "-12345678901234567890.123", "-12345678901234567890.1230"}, {"float", "0.1", "0.1"}, {"double", "1e300", "1e+300"},
		{"tinyint(1)", "2", "2"}, {"bit(1)", "1", "1"}, {"bit(12)", "258", "258"}, {"enum('a','b')", "'b'", `"b"`}, {"year", "2024", "2024"},
		{"json", `'{"a": [1, 2]}'`, `{"a":[1,2]}`}, {"longtext", `'{"a": 1}'`, `"{\"a\": 1}"`}, {"varchar(9)", "'é😀'", `"é😀"`},
		{"blob", "x'00ff'", `"AP8="`}, {"date", "'0000-00-00'", "null"}, {"date", "'0001-01-01'", `"0001-01-01"`}, {"time", "'-25:00:01'", `"-25:00:01"`},
		{"datetime", "'0000-00-00 00:00:00'", "null"}, {"datetime", "'0001-01-01 00:00:00'", `"0001-01-01T00:00:00"`},
		{"timestamp(3) NULL", "'2024-03-01 05:30:00.25'", `"2024-03-01T00:00:00.25Z"`},
	},
	"sqlite": {
		{"integer", "9223372036854775807", "9223372036854775807"}, {"real", "0.1", "0.1"}, {"real", "9e999", `"Infinity"`},
		{"boolean", "1", "true"}, {"text", "CAST(x'61ff' AS text)", "\"a\uFFFD\""}, {"blob", "x'00ff'", `"AP8="`}, {"integer", "'abc'", `"abc"`},
		{"json", `'{"a": [1, 2]}'`, `{"a":[1,2]}`}, {"json", "'{oops'", `"{oops"`},
		{"datetime", "'2024-03-01 05:30:00'", `"2024-03-01T05:30:00"`}, {"timestamp", "'2024-03-01 05:30:00+05:30'", `"2024-03-01T00:00:00Z"`},
	},
}

func TestTypesGiveTheSameBytesAloneAndBatched(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		switch db.Engine {
		case "postgres":
			db.Exec("CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN price AS numeric")
			for _, setting := range []string{"timezone = 'Asia/Kolkata'", "datestyle = German", "bytea_output = escape", "extra_float_digits = -3"} {
				db.Exec("ALTER DATABASE " + db.Name + " SET " + setting)
			}
		case "mysql":
			db = testbed.StartMySQL(t, testbed.Args("--default-time-zone=+05:30", "--sql-mode="))
		}
		var columns, values, fields string
		for i, c := range typeCases[db.Engine] {
			columns += fmt.Sprintf(", c%d %s", i, c[0])
			values += ", " + c[1]
			fields += fmt.Sprintf(`,"c%d":%s`, i, c[2])
		}
		db.Exec(fmt.Sprintf("CREATE TABLE t (id integer%s); INSERT INTO t VALUES (1%s), (2%[2]s)", columns, values))
		f := start(t, db.URL, "", spec("t", "<id:int>", "SELECT * FROM t WHERE id = :id", `batch: {query: "SELECT * FROM t WHERE id IN (:id)", by: id}`))
		want := []string{`{"id":1` + fields + "}", `{"id":2` + fields + "}", "nil"}
		f.want("t:1", want[0])
		if got := f.together("t:1", "t:2", "t:3"); !slices.Equal(got, want) {
			t.Errorf("batched:\n got %s\nwant %s", got, want)
		}
		if n := f.stats().Statements; n != 2 {
			t.Errorf("%d statements, want one alone and one batched", n)
		}
	})
}

func TestBatchQuery(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(products)
		batch := func(by, query string) string { return fmt.Sprintf("batch: {by: %s, query: %q}", by, query) }
		f := start(t, db.URL, "",
			spec("name", "<id:int>", "SELECT name FROM products WHERE id = :id", "format: value", batch("id", "SELECT id, name FROM products WHERE id IN (:id)")),
			spec("rows", "<b:int>", "SELECT id FROM products WHERE brand = :b ORDER BY id", "format: rows", batch("brand", "SELECT id, brand FROM products WHERE brand IN (:b) ORDER BY id")),
			spec("one", "<b:int>", "SELECT id FROM products WHERE brand = :b", batch("brand", "SELECT id, brand FROM products WHERE brand IN (:b)")),
			spec("odd", "<id:int>", "SELECT name FROM products WHERE id = :id", batch("id", "SELECT id, brand FROM products WHERE id IN (:id)")))
		for _, c := range []struct {
			keys, want string
			statements uint64
		}{
			{"name:1 name:9 name:2 name:1 name:3", "mug nil cup mug nil", 1},
			{"name:1 name:2 name:99999999999", "mug cup nil", map[bool]uint64{true: 2, false: 1}[db.Engine == "postgres"]},
			{"rows:7 rows:9 rows:7 rows:8", `[{"id":1},{"id":2}] [] [{"id":1},{"id":2}] [{"id":3}]`, 1},
			{"one:8 one:7", `{"id":3} ` + failure(errManyRows), 1},
			{"odd:1 odd:2", `{"name":"mug"} {"name":"cup"}`, 3},
		} {
			keys := strings.Fields(c.keys)
			f.get(keys[0])
			before := f.stats().Statements
			if got := strings.Join(f.together(keys...), " "); got != c.want || f.stats().Statements-before != c.statements {
				t.Errorf("%s: got %s in %d statements, want %s in %d", c.keys, got, f.stats().Statements-before, c.want, c.statements)
			}
		}
	})
}

func TestConcurrentLoadsGetTheirOwnRows(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		const keys = 1000
		f := start(t, db.URL, "max_concurrency: 2", spec("n", "<n:int>", "SELECT :n + 0", "format: value"))
		var wg sync.WaitGroup
		for i := range keys {
			wg.Go(func() { f.want(fmt.Sprint("n:", i), fmt.Sprint(i)) })
		}
		wg.Wait()
		if s := f.Named("n").Stats(); s.Statements != keys || db.Engine == "postgres" && s.RoundTrips > keys/4 {
			t.Errorf("%d statements in %d round trips", s.Statements, s.RoundTrips)
		}
	})
}

func TestLoadsSeeCommitsAndMigrations(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(products)
		f := start(t, db.URL, "max_concurrency: 1", spec("p", "<id:int>", "SELECT * FROM products WHERE id = :id"))
		f.want("p:1", `{"id":1,"name":"mug","brand":7}`)
		db.Exec("UPDATE products SET name = 'jug'")
		f.want("p:1", `{"id":1,"name":"jug","brand":7}`)
		db.Exec("ALTER TABLE products DROP COLUMN brand; ALTER TABLE products ADD COLUMN size varchar(5) DEFAULT 'L'")
		f.want("p:1", `{"id":1,"name":"jug","size":"L"}`)
	})
}

func TestTheServerEndsASlowQuery(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		slow := map[string]string{
			"postgres": "SELECT pg_sleep(60)", "mysql": "SELECT SLEEP(60)",
			"sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
		}[db.Engine]
		f := start(t, db.URL, "timeout: 1s", spec("slow", "1", slow))
		f.want("slow:1", failure(errTimeout))
		f.waitFor(0, 0)
		if running := map[string]string{
			"postgres": "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
			"mysql":    "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'",
		}[db.Engine]; running != "" && db.Int(running) != 0 {
			t.Error("the slot is free, but the statement still runs")
		}
	})
}

func TestAResultHasABound(t *testing.T) {
	t.Parallel()
	f := start(t, testbed.Postgres(t).URL, "", spec("big", "<n:int>", "SELECT repeat('x', :n)", "format: value"))
	f.want(fmt.Sprint("big:", maxResult+1), failure(errTooLarge))
	f.want("big:2", "xx")
}

func TestKeysFromQueries(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(products)
		l := start(t, db.URL, "", spec("p", "<brand:int>:<id:int>", "SELECT 1", "params: {id: {min: 2}}")).Named("p")
		var keys []string
		collect := func(key string) error { keys = append(keys, key); return nil }
		expect := func(err error, want string) {
			t.Helper()
			if got := strings.Join(keys, " "); err != nil || got != want {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
			keys = nil
		}
		expect(l.ScanKeys(t.Context(), "SELECT id, name, brand FROM products ORDER BY id", collect), "p:7:2 p:8:3")
		expect(l.ScanKeys(t.Context(), "SELECT 5 AS a, 6 AS b", collect), "p:5:6")
		if l.ScanKeys(t.Context(), "SELECT id FROM products", collect) == nil {
			t.Error("a missing column went unnoticed")
		}

		// Too long to finish, so these return only if the scan streams and stops.
		var crossJoins string
		for i := range 20 {
			crossJoins += fmt.Sprint(", products p", i)
		}
		endless := map[string]string{
			"postgres": "SELECT 1 AS a, generate_series(2, 100000000000) AS b",
			"mysql":    "SELECT /*+ NO_BNL() */ 1 AS a, 2 AS b FROM products a" + crossJoins,
			"sqlite":   "WITH RECURSIVE n(b) AS (SELECT 2 UNION ALL SELECT b + 1 FROM n) SELECT 1 AS a, b FROM n",
		}[db.Engine]
		enough := errors.New("enough")
		if err := l.ScanKeys(t.Context(), endless, func(string) error { return enough }); !errors.Is(err, enough) {
			t.Errorf("stopped by its caller: %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if err := l.ScanKeys(ctx, endless, func(string) error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
			t.Errorf("cancelled: %v", err)
		}
	})
}

func (f *fixture) faults() (faults []string, passed int) {
	f.Check(f.t.Context(), func(r check.Result) {
		if r.Err == nil {
			passed++
			return
		}
		faults = append(faults, r.What)
		if r.Remedy == "" || strings.Contains(r.Err.Error(), testbed.DatabasePassword) {
			f.t.Errorf("%s: error %q, remedy %q", r.What, r.Err, r.Remedy)
		}
	})
	return faults, passed
}

func TestCheckFindsEachFault(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(products)
		const byID = "SELECT name FROM products WHERE id = :id"
		f := start(t, db.URL, "",
			spec("a", "<id:int>", byID, `batch: {by: id, query: "SELECT id, name FROM products WHERE id IN (:id)"}`, "bloom: {keys: SELECT id FROM products}"),
			spec("b", "<id:int>", byID, `batch: {by: id, query: "SELECT name FROM products WHERE id IN (:id)"}`, `warm: {keys: "SELECT name, brand FROM products"}`),
			spec("c", "<id:int>", "SELECT nothing_ FROM products"),
			spec("d", "<id:int>", "SELECT id, name FROM products", "format: value"),
			spec("e", "<id:int>", "DELETE FROM products WHERE id = :id RETURNING id"))
		want := []string{"loader b: prepare batch.query", "loader b: prepare warm.keys", "loader c: prepare query", "loader d: prepare query", "loader e: prepare query"}
		if faults, passed := f.faults(); !slices.Equal(faults, want) || passed != 5 {
			t.Errorf("%d passed, and these did not: %q", passed, faults)
		}
		if n := db.Int("SELECT count(*) FROM products"); n != 4 {
			t.Errorf("%d rows are left", n)
		}
		missing := start(t, strings.ReplaceAll(db.URL, db.Name, db.Name+"x"), "", spec("a", "<id:int>", byID))
		if faults, passed := missing.faults(); len(faults) != 1 || passed != 0 {
			t.Errorf("with no database, %d passed, and these did not: %q", passed, faults)
		}
	})
}

func TestMariaDBJSONNestsForAReadOnlyUser(t *testing.T) {
	t.Parallel()
	db := testbed.MariaDB(t)
	db.Exec(fmt.Sprintf(`CREATE TABLE t (doc json); INSERT INTO t VALUES ('[1]');
		CREATE VIEW v AS SELECT doc FROM t; REVOKE ALL ON *.* FROM %[1]s@'127.0.0.1';
		GRANT SELECT ON t TO %[1]s@'127.0.0.1'; GRANT SELECT ON v TO %[1]s@'127.0.0.1'`, db.Name))
	f := start(t, db.URL, "", spec("t", "1", "SELECT x.doc AS list FROM t x"), spec("v", "1", "SELECT doc FROM v"))
	f.want("t:1", `{"list":[1]}`)
	f.want("v:1", `{"doc":"[1]"}`) // a view has no checks to read
}
