package loader

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

// ending loads a key, and writes the outcome with its end.
func (f *fixture) ending(key string) string {
	row, err := f.Match(0, key).Load(key, Waiting)
	if row.Ends.IsZero() {
		return show(row, err)
	}
	return show(row, err) + " until " + row.Ends.Format(time.RFC3339Nano)
}

func TestExpiresInEachFormat(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		db.Exec(`CREATE TABLE t (id integer, v varchar(9), e date); INSERT INTO t VALUES
			(1, 'old', '2001-01-01'), (1, 'a', '2101-01-01'), (2, 'old', '2001-01-01'), (3, 'b', NULL),
			(4, 'c', '2103-01-01'), (4, 'd', '2102-01-01'), (4, 'e', NULL), (5, NULL, '2100-01-01'), (5, 'f', NULL)`)
		loader := func(format, columns string) string {
			return spec(format, "<id:int>", "SELECT "+columns+" FROM t WHERE id = :id ORDER BY v", "expires: e, format: "+format,
				fmt.Sprintf(`batch: {by: id, query: "SELECT id, %s FROM t WHERE id IN (:id) ORDER BY v"}`, columns))
		}
		f := start(t, db.URL, "", loader("json", "v, e"), loader("hash", "e, v"), loader("rows", "v, e"),
			loader("value", "e, v"), loader("set", "v, e"), loader("map", "v, e, 7 AS n"))
		const first, second = " until 2101-01-01T00:00:00Z", " until 2102-01-01T00:00:00Z"
		for key, want := range map[string]string{
			"json:1": `{"v":"a","e":"2101-01-01"}` + first, "json:2": "nil", "json:3": `{"v":"b","e":null}`, "json:4": failure(errManyRows),
			"hash:1": "e|2101-01-01|v|a" + first, "hash:2": "nil",
			"rows:1": `[{"v":"a","e":"2101-01-01"}]` + first, "rows:2": "[]",
			"value:1": "a" + first, "value:2": "nil", "value:3": "b",
			"set:2": "nil", "set:4": "c|d|e" + second, "set:5": "f",
			"map:4": "c|7|d|7|e|7" + second,
		} {
			if got := f.ending(key); got != want {
				t.Errorf("%s:\n got %s\nwant %s", key, got, want)
			}
		}
		if got := f.together("map:1", "map:2", "map:3"); !slices.Equal(got, []string{"a|7", "nil", "b|7"}) {
			t.Errorf("in a batch: %q", got)
		}
		if faults, _ := f.faults(); faults != nil {
			t.Errorf("faults: %q", faults)
		}
	})
}

func TestExpiresInEachType(t *testing.T) {
	const at = "1 until 2100-01-01T05:30:00.25Z"
	bad := failure(errBadEnd)
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		cases := map[string]map[string]string{
			"postgres": {
				"timestamptz '2100-01-01 11:00:00.25+05:30'": at, "timestamp '2100-01-01 05:30:00.25'": at,
				"timestamptz 'infinity'": "1", "date 'infinity'": "1", "timestamp '-infinity'": "nil",
				"timestamptz '0001-01-01'": "nil", "timestamptz '2100-01-01 BC'": "nil", "now()": "nil", "localtimestamp": "nil",
				"date '10000-01-01'": "1 until 10000-01-01T00:00:00Z", "interval '1 day'": bad, "time '10:00'": bad, "true": bad,
			},
			"mysql": {"CAST('2100-01-01 05:30:00.25' AS DATETIME(2))": at, "(SELECT e FROM zero)": "nil", "NOW()": "nil", "CURTIME()": bad},
			"sqlite": {
				"'2100-01-01 05:30:00.250'": at, "'2100-01-01T00:30:00.25-05:00'": at, "'2100-01-01T05:30Z'": "1 until 2100-01-01T05:30:00Z",
				"strftime('%s', '2100-01-01')": "1 until 2100-01-01T00:00:00Z", "datetime('now')": "nil", "'2100-02-30'": bad, "''": bad,
			},
		}[db.Engine]
		cases["4102464600.25"], cases["0"], cases["-1"], cases["'soon'"] = at, "nil", "nil", bad
		cases["100000000000"] = failure(errMilliseconds)
		if db.Engine == "mysql" {
			db.Exec("SET sql_mode = ''; CREATE TABLE zero (e datetime); INSERT INTO zero VALUES ('0000-00-00')")
		}
		var loaders, wants []string
		for sql, want := range cases {
			loaders = append(loaders, spec(fmt.Sprint("l", len(wants)), "1", "SELECT 1 AS v, "+sql+" AS e", "format: value, expires: e"))
			wants = append(wants, want)
		}
		f := start(t, db.URL, "", loaders...)
		for i, want := range wants {
			if got := f.ending(fmt.Sprintf("l%d:1", i)); got != want {
				t.Errorf("%s:\n got %s\nwant %s", loaders[i], got, want)
			}
		}
	})
}

// Nodes of different versions share a cluster.
func TestOnlyALoaderWithExpiresHasANewFingerprint(t *testing.T) {
	fingerprint := func(more ...string) uint64 {
		return start(t, "postgres://127.0.0.1/db", "", spec("a", "<id:int>", "SELECT 1", more...)).Named("a").Fingerprint
	}
	const released = 0xa1c27538f6bd8a2d
	if got := fingerprint(); got != released {
		t.Errorf("got %#x", got)
	}
	if e := fingerprint("expires: e"); e == released || e == fingerprint("expires: f") {
		t.Error("expires is not in the fingerprint")
	}
}

func FuzzParseEnd(f *testing.F) {
	for _, seed := range []string{"2024-03-01", "2024-03-01 05:30:00.25+05:30", "0001-01-01T00:00:00Z", "0044-03-15 BC", "1e10", "-infinity"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		end, err := parseEnd(cell{kindText, []byte(text)})
		if err != nil && !errors.Is(err, errBadEnd) && !errors.Is(err, errMilliseconds) || !end.IsZero() && end.Before(longAgo) {
			t.Fatalf("got %v, %v", end, err)
		}
		if want, wantErr := time.Parse(time.RFC3339Nano, text); err == nil && wantErr == nil && want.After(longAgo) && !end.Equal(want) {
			t.Fatalf("got %v, want %v", end, want)
		}
	})
}
