// Package demo is the shop behind `tiercache demo`, and its customers.
package demo

import (
	"context"
	"database/sql"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // the demo writes its own database
)

const products, categories = 10_000, 100 // as in schema

const schema = `
PRAGMA journal_mode = WAL;
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, category INTEGER NOT NULL, price_cents INTEGER NOT NULL);
CREATE INDEX products_by_category ON products (category, price_cents);
WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 10000)
INSERT INTO products
SELECT id,
       json_extract('["Blue","Oak","Steel","Linen","Amber","Slate","Copper"]', '$[' || (id % 7) || ']') || ' ' ||
       json_extract('["kettle","mug","lamp","stool","vase","clock","tray","bowl","shelf","rug"]', '$[' || (id % 10) || ']'),
       id % 100 + 1, 199 + id * 37 % 90 * 100
FROM ids;`

// Config is a configuration for the shop, if it is read as a file in the shop's directory.
const Config = `
databases:
  shop:
    url: sqlite:shop.db
loaders:
  product:
    key: product:<id:int>
    query: SELECT id, name, category, price_cents FROM products WHERE id = :id
    ttl: 1m
    bloom: {keys: SELECT id FROM products}
  cheapest:
    key: category:<id:int>:cheapest
    query: SELECT id, name, price_cents FROM products WHERE category = :id ORDER BY price_cents, id LIMIT 3
    format: rows
    ttl: 1m
computed:
  pages:
    key: page:<name:text>
    holders: 1
    lease: 1m # long enough for a person to type the SET
    wait: 1m
`

// CreateShop writes the database in dir, and returns its path.
func CreateShop(ctx context.Context, dir string) (string, error) {
	path := filepath.Join(dir, "shop.db")
	db, err := sql.Open("sqlite3", path)
	if err != nil {
		return "", err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, schema)
	return path, err
}
