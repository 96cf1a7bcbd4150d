package watch

import (
	"cmp"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestRuleMayLeaveOutAParameter(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.loaders = `
  page:
    key: page:<currency:text>:<id:int>
    params: {currency: {regex: "[a-z]+"}}
    query: SELECT name FROM products WHERE id = :id AND :currency <> ''
    watch:
      - {table: products, params: {id: id}}
      - {table: brands, keys: "SELECT id FROM products WHERE brand_id = :id"}
      - {table: rates}
`
		r.Exec("CREATE TABLE rates (id int PRIMARY KEY)")
		r.follow()
		r.expect("INSERT INTO products VALUES (1, 7, 'a')", "page:*:1")
		r.expect("INSERT INTO brands VALUES (7, 'a')", "page:*:1")
		r.expect("INSERT INTO rates VALUES (1)", "page:*:*")
	})
}

func TestKeysQueriesRunInBatches(t *testing.T) {
	const rows = 6000
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.Exec("CREATE INDEX by_brand ON products (brand_id); INSERT INTO products (id, brand_id) SELECT seq, seq FROM " + r.Series(rows))
		r.loaders = strings.Replace(productLoader, "SELECT id FROM products WHERE brand_id = :id",
			`"WITH p AS (SELECT id FROM products WHERE brand_id = :id AND :id > 0) SELECT id FROM p ORDER BY id LIMIT 5;"`, 1)
		n := r.follow()
		r.Exec("INSERT INTO brands (id) SELECT seq FROM " + r.Series(rows))
		r.drain()
		statements := n.stream().plan.targets[1].loader.Load().Database.Stats().Statements
		if keys := r.sink.take(); len(keys) != rows || keys[0] != "product:1" || statements > rows/20 {
			t.Errorf("%d statements found %d keys, from %q on", statements, len(keys), keys[:1])
		}
	})
}

// A derived table, which each row's part of a batch is, cannot end in a comment after its semicolon.
func TestKeysQueryThatCannotBeBatchedRunsAlone(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.Exec("INSERT INTO products (id, brand_id) SELECT seq, seq FROM " + r.Series(40))
		r.loaders = strings.Replace(productLoader, "SELECT id FROM products WHERE brand_id = :id", `"SELECT id FROM products WHERE brand_id = :id; -- why"`, 1)
		r.follow()
		r.Exec("INSERT INTO brands (id) SELECT seq FROM " + r.Series(40))
		r.drain()
		if keys := r.sink.take(); len(keys) != 40 || keys[0] != "product:1" {
			t.Errorf("got %q", keys)
		}
	})
}

func TestKeysQueryWaitsOutALock(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec("INSERT INTO products VALUES (1, 7, 'a')")
	r.timeout, r.settings = "200ms", "watch_max_lag: 1m"
	r.follow()
	unlock := r.openTransaction("LOCK TABLE products")
	r.Exec("INSERT INTO brands VALUES (7, 'a')")
	first := 0
	testbed.Eventually(t, "the query is tried again", func() bool {
		began := r.Int(`SELECT coalesce(max(extract(epoch FROM query_start) * 1e6), 0)::bigint FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event_type = 'Lock'`)
		first = cmp.Or(first, began)
		return began > first || r.sink.has("doubt product")
	})
	unlock()
	r.expect("", "product:1")
}
