package main

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // the demo writes its own database

	"tiercache/conf"
	"tiercache/server"
)

const demoShop = `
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

const demoConfig = `
admin: 127.0.0.1:9180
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
`

const demoWelcome = `
A shop of 10,000 products is in %[3]s. Try:

  redis-cli -h %[1]s -p %[2]s GET product:1                  # from SQL the first time, then from memory
  redis-cli -h %[1]s -p %[2]s GET category:7:cheapest        # several rows
  redis-cli -h %[1]s -p %[2]s GET product:999999             # no such row
  redis-cli -h %[1]s -p %[2]s DEL product:1                  # what an application sends after an UPDATE
  redis-cli -h %[1]s -p %[2]s TIERCACHE EXPLAIN product:1
  redis-cli -h %[1]s -p %[2]s INFO tiercache

`

func demo(ctx context.Context, o options) error {
	dir, err := os.MkdirTemp("", "tiercache-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	shop := filepath.Join(dir, "shop.db")
	if err := createShop(ctx, shop); err != nil {
		return fmt.Errorf("creating the shop: %w", err)
	}
	load := func() (*conf.Config, error) {
		return conf.Parse(filepath.Join(dir, "demo.yaml"), []byte(demoConfig), o.overrides)
	}
	return runNode(ctx, load, func(srv *server.Server) {
		host, port, _ := net.SplitHostPort(srv.Addr().String())
		fmt.Printf(demoWelcome, host, port, shop)
	})
}

func createShop(ctx context.Context, path string) error {
	db, err := sql.Open("sqlite3", path)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, demoShop)
	return err
}
