package loader

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

const scores = `CREATE TABLE scores (n integer, board integer, who text, points double precision);
	INSERT INTO scores VALUES (1, 1, 'bob', 3), (2, 1, 'ann', 2.5), (3, 1, 'bob', -1), (4, 1, NULL, 9), (5, 1, 'cy', NULL),
		(6, 1, '', 2.5), (7, 1, 'Zed', 2.5), (8, 2, 'dee', 1000000), (9, 3, NULL, NULL)`

func TestCollections(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(scores)
		for _, c := range []struct{ format, columns, first, second string }{
			{"set", "who", "bob|ann|cy||Zed", "dee"},
			{"list", "who", "bob|ann|bob|cy||Zed", "dee"},
			{"zset", "who, points", "bob|-1||2.5|Zed|2.5|ann|2.5", "dee|1e+06"},
			{"map", "who, n", "bob|3|ann|2|cy|5||6|Zed|7", "dee|8"},
		} {
			query, format := "SELECT "+c.columns+" FROM scores WHERE board = :id ORDER BY n", "format: "+c.format
			f := start(t, db.URL, "", spec("one", "<id:int>", query, format), spec("many", "<id:int>", query, format,
				fmt.Sprintf(`batch: {by: board, query: "SELECT board, %s FROM scores WHERE board IN (:id) ORDER BY n"}`, c.columns)))
			want := []string{c.first, c.second, "nil", "nil", c.first}
			for _, name := range []string{"one:", "many:"} {
				f.want(name+"1", c.first)
				if got := f.together(name+"1", name+"2", name+"3", name+"4", name+"1"); !slices.Equal(got, want) {
					t.Errorf("%s, %s\n got %q\nwant %q", c.format, name, got, want)
				}
			}
			if faults, _ := f.faults(); faults != nil || strings.Contains(f.logged(), "failed") {
				t.Errorf("%s: faults %q, log: %s", c.format, faults, f.logged())
			}
		}
	})
}

func TestColumnsThatDoNotSuit(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		f := start(t, db.URL, "",
			spec("a", "1", "SELECT 1 AS x, 2 AS y", "format: set"),
			spec("b", "1", "SELECT 1 AS x", "format: zset"),
			spec("c", "1", "SELECT 1 AS x, NULL AS e", "format: map, expires: e"),
			spec("d", "1", "SELECT NULL AS e", "format: value, expires: e"),
			spec("e", "1", "SELECT 1 AS x", "expires: e"),
			spec("f", "1", "SELECT NULL AS e, NULL AS e", "format: list, expires: e"),
			spec("g", "<id:int>", "SELECT 1 AS x, NULL AS e", "expires: e", `batch: {by: x, query: "SELECT 1 AS x WHERE 1 IN (:id)"}`),
			spec("h", "<id:int>", "SELECT 2 AS x", "format: set", `batch: {by: x, query: "SELECT 2 AS x, 1 AS x WHERE 1 IN (:id)"}`),
			spec("ok", "1", "SELECT 1 AS x, 2 AS x", "format: map"))
		for _, name := range []string{"a", "b", "c", "d"} {
			f.want(name+":1", failure(errColumnCount))
		}
		f.want("e:1", failure(errNoExpires))
		f.want("f:1", failure(errDuplicateColumn))
		f.want("ok:1", "1|2")
		if faults, passed := f.faults(); len(faults) != 8 || passed != 4 {
			t.Errorf("%d passed, and these did not: %q", passed, faults)
		}
	})
}

func TestScores(t *testing.T) {
	t.Parallel()
	f := start(t, testbed.Postgres(t).URL, "",
		spec("text", "<s:text>", "SELECT 'm', :s::text", "format: zset"),
		spec("float", "<s:text>", "SELECT 'm', :s::text::float8", "format: zset"),
		spec("time", "<s:text>", "SELECT 'm', :s::text::timestamptz", "format: zset"))
	for key, want := range map[string]string{
		"text:4.50": "4.5", "float:-0": "0", "float:Infinity": "inf", "float:-Infinity": "-inf", "float:1e-7": "1e-07",
		"time:2024-03-01 05:30:00.123456+05:30": "1.709251200123456e+09", "time:1969-12-31 23:59:58.5": "-1.5", "time:infinity": "inf",
	} {
		f.want(key, "m|"+want)
	}
	for _, key := range []string{"float:NaN", "text:ten", "text:1e999", "text: 1"} {
		f.want(key, failure(errBadScore))
	}
}

func TestACollectionHasALimit(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec("CREATE TABLE d (n integer); INSERT INTO d VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);" +
			"CREATE TABLE h (n integer); INSERT INTO h SELECT 10 * a.n + b.n FROM d a, d b;" +
			"CREATE TABLE owners (id integer PRIMARY KEY); INSERT INTO owners VALUES (1), (2), (3)")
		// The owner 2 has ten billion rows.
		const endless = "SELECT %s 'x' AS item FROM owners WHERE id <> 2 AND id IN (:id) UNION ALL " +
			"SELECT %s 'x' FROM h a, h b, h c, h d, h e WHERE 2 IN (:id)"
		single := fmt.Sprintf(endless, "", "")
		f := start(t, db.URL, "",
			spec("set", "<n:int>", "SELECT 10000 * a.n + 100 * b.n + c.n FROM d a, h b, h c LIMIT :n", "format: set"),
			spec("one", "<id:int>", single, "format: list"),
			spec("many", "<id:int>", single, "format: list", fmt.Sprintf("batch: {by: id, query: %q}", fmt.Sprintf(endless, "id,", "2,"))))
		if row, err := f.Named("set").Load(fmt.Sprint("set:", conf.MaxElements), Waiting); len(row.Fields) != conf.MaxElements {
			t.Errorf("at the limit: %d members, %v", len(row.Fields), err)
		}
		f.want(fmt.Sprint("set:", conf.MaxElements+1), failure(errManyElements))
		for _, name := range []string{"one:", "many:"} {
			f.want(name+"1", "x")
			began := time.Now()
			got := f.together(name+"1", name+"2", name+"3")
			if took := time.Since(began); !slices.Equal(got, []string{"x", failure(errManyElements), "x"}) || took > 10*time.Second {
				t.Errorf("%s got %q after %v; log: %s", name, got, took, f.logged())
			}
		}
		if db.Engine == "postgres" {
			testbed.Eventually(t, "the abandoned statements end", func() bool {
				return db.Int("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'") == 1
			})
		}
	})
}

func TestOnlyWhatACollectionKeepsCountsTowardsItsSize(t *testing.T) {
	c, big := newCollection(conf.FormatMap), cell{kindBytes, make([]byte, maxResult/2)}
	for i, field := range []string{"a", "a", "a", "b"} {
		if err := c.add([]cell{{kindText, []byte(field)}, big}); overLimit(err) != (field == "b") {
			t.Errorf("row %d: %v", i, err)
		}
	}
}
