package main

import (
	"fmt"
	"strconv"

	"tiercache/internal/testbed"
)

type engine string

const (
	postgres engine = "Postgres"
	mariadb  engine = "MariaDB"
)

// A shop is a database whose table of products has the ids from 1 to rows. The
// rows and drills of a run share one for each engine.
type shop struct {
	*testbed.Database
	engine engine
	// name has the server's version.
	name string
	rows int
}

const (
	productColumns = "SELECT id, name, price FROM products"
	productQuery   = productColumns + " WHERE id = :id"
	// productLookup is in the text of each query that loads a product, and of no other.
	productLookup = "price FROM products"
	productPrefix = "product:"
	// poolSize is the default of max_concurrency, and cache-aside's connections to match.
	poolSize = 20
	// firstAbsentID lies beyond every table.
	firstAbsentID = 1 << 32
)

// shop returns the engine's database, grown to at least rows products.
func (s *scope) shop(e engine, rows int) *shop {
	db := s.databases[e]
	if db == nil {
		db = &shop{engine: e}
		if e == postgres {
			db.Database = testbed.StartPostgres(s.root, testbed.Args("-c", "shared_buffers=256MB"))
		} else {
			db.Database = testbed.StartMariaDB(s.root, testbed.Args("--general-log=0", "--innodb-log-file-size=64M"))
		}
		db.DB.SetMaxIdleConns(100)
		var version string
		s.check(db.DB.QueryRow("SELECT version()").Scan(&version))
		db.name = string(e) + " " + versionNumber.FindString(version)
		db.Exec("CREATE TABLE products (id bigint PRIMARY KEY, name varchar(100) NOT NULL, price integer NOT NULL)")
		s.databases[e] = db
	}
	if rows > db.rows {
		db.insert(db.rows+1, rows)
		db.rows = rows
		if e == postgres {
			db.Exec("VACUUM ANALYZE products") // or autovacuum would, in the middle of a round
		}
	}
	return db
}

func (db *shop) insert(first, last int) {
	ids := fmt.Sprintf("generate_series(%d, %d) AS seq", first, last)
	if db.engine == mariadb {
		ids = fmt.Sprintf("seq_%d_to_%d", first, last)
	}
	db.Exec("INSERT INTO products SELECT seq, concat('product number ', seq), seq % 1000 FROM " + ids)
}

// config is a node's file for a loader of products. Each of the extras is
// "name: value" pairs with a comma before each.
func (db *shop) config(redis *testbed.Redis, query, databaseExtras, loaderExtras string) string {
	return fmt.Sprintf(`upstream: {url: %q}
databases:
  shop: {url: %q, max_concurrency: %d%s}
loaders:
  product: {key: "%s<id:int>", query: %q%s}
`, redis.URL(), db.URL, poolSize, databaseExtras, productPrefix, query, loaderExtras)
}

func productKey(id int) string { return productPrefix + strconv.Itoa(id) }

// productJSON is the right value for a product's key, worked out without the database.
func productJSON(id int) string {
	digits := strconv.Itoa(id)
	return `{"id":` + digits + `,"name":"product number ` + digits + `","price":` + strconv.Itoa(id%1000) + "}"
}

// checkProduct judges a value, which is empty for nil.
func checkProduct(id int, got string) error {
	want := ""
	if id < firstAbsentID {
		want = productJSON(id)
	}
	if got != want {
		return fmt.Errorf("%w: %s is %q, want %q", errWrong, productKey(id), got, want)
	}
	return nil
}
