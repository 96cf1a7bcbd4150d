package watch

import (
	"fmt"
	"testing"

	"tiercache/internal/testbed"
)

func TestPostgresColumnsBecomeTheKeysThatFindThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec(`CREATE EXTENSION citext; CREATE DOMAIN code AS char(5);
		CREATE TABLE t (email citext, active bool, token bytea, code code, price numeric(6,2), name text, span interval)`)
	for _, column := range []string{"email", "active", "token", "code", "price", "name", "span"} {
		r.loaders += fmt.Sprintf("  %s: {key: '%[1]s:<k:text>', query: 'SELECT 1 FROM t WHERE %[1]s = :k', watch: [{table: t, params: {k: %[1]s}}]}\n", column)
	}
	r.follow()
	r.expect("INSERT INTO t VALUES ('Bob@x', true, 'abc', 'ab', 1.5, 'Ann', NULL)",
		"email:bob@x", "active:true", "token:abc", "code:ab", "price:1.5", "name:Ann")
	r.expect("INSERT INTO t (span) VALUES ('1 day')", "span:1 day", "doubt span")

	r.Exec("ALTER TABLE t ALTER name TYPE citext")
	r.await("doubt name")
	r.Exec("INSERT INTO t (name) VALUES ('Dan')")
	r.await("purge name") // keys in the old spelling would stay
	r.Exec("INSERT INTO t (name) VALUES ('Eve')")
	r.await("name:eve")
}

func TestComputedKeysAreSpeltAsTheirColumns(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.loaders = `computed:
  pages:
    key: views/<name:text>
    watch:
      - {table: products, params: {name: name}}
      - {table: brands, keys: SELECT name FROM products WHERE brand_id = :id}
  cards: {key: "card:<id:int>", watch: [{table: products, params: {id: id}}]}
  logos: {key: "logo:<name:text>", watch: [{table: brands, keys: "SELECT lower(:name)"}]}
  unwatched: {key: "other:<id:int>"}
`
		if r.Engine == "postgres" {
			r.Exec("ALTER TABLE products REPLICA IDENTITY FULL")
		}
		r.follow()
		r.expect("INSERT INTO products VALUES (1, 7, 'Café: A/b ')", "views/Café: A/b ", "card:1")
		r.expect("INSERT INTO brands VALUES (7, 'Acme')", "views/Café: A/b ", "logo:acme")
		r.expect("UPDATE products SET name = 'mug'", "views/Café: A/b ", "views/mug", "card:1")
	})
}
