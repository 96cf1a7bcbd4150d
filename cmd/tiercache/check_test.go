package main

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
)

func checkedLoaders(t *testing.T) *loader.Set {
	t.Helper()
	db := testbed.SQLite(t)
	db.Exec(`CREATE TABLE t (id integer, who text, ends text);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
		INSERT INTO t SELECT 1, printf('%.*c', 1000 - i, 'x'), NULL FROM n;
		INSERT INTO t VALUES (2, 'ann' || char(27), '2100-01-01')`)
	cfg, err := conf.Parse("test.yaml", fmt.Appendf(nil, `
databases:
  db: {url: %q}
loaders:
  board: {key: "board:<id:int>", format: zset, expires: ends, query: "SELECT who, 1.5, ends FROM t WHERE id = :id"}
  safe: {key: "safe:<id:int>", expires: ends, query: "SELECT ends FROM t WHERE id = :id AND ends > date('now')"}
  trap: {key: "trap:<id:int>", query: "SELECT ends FROM t WHERE id = :id AND ends > date('now')"}
`, db.URL), conf.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { set.CloseUnshared(nil) })
	return set
}

func TestCheckWarnsOfAComparisonWithTheClock(t *testing.T) {
	var out strings.Builder
	if n := warn(&out, checkedLoaders(t)); n != 1 || !strings.Contains(out.String(), "loaders.trap.expires") {
		t.Errorf("%d warnings:\n%s", n, &out)
	}
}

func TestCheckShowsACollectionAndItsEnd(t *testing.T) {
	set := checkedLoaders(t)
	for key, parts := range map[string][]string{
		"board:1": {"a zset of 500 members\n", `x"... (500 bytes), score 1.5`, "and 490 more", "ends:   never"},
		"board:2": {"a zset of 1 member\n", `"ann\x1b", score 1.5`, "ends:   2100-01-01T00:00:00Z, in "},
		"board:3": {"an empty zset"},
	} {
		result := tryKey(set, key)
		for _, part := range parts {
			if result.Err != nil || !strings.Contains(result.What, part) || len(result.What) > 2000 {
				t.Errorf("want %q, briefly, in %s (%v)", part, result.What, result.Err)
			}
		}
	}
}
