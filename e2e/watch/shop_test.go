// Package watch_test follows real databases with three real nodes. No client ever sends a DEL.
package watch_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// Nothing expires during a test, so only watch can make a change seen.
const config = `
upstream: {url: %q, timeout: 2s}
l1: {max_age: 1h}
databases:
  shop: {url: %q, watch_url: %q, timeout: 10s}
loaders:
  product:
    key: product:<id:int>
    query: SELECT concat(p.name, '/', b.name) FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.id = :id
    format: value
    ttl: 1h
    negative_ttl: 1h
    watch:
      - {table: products, params: {id: id}}
      - {table: brands, keys: SELECT id FROM products WHERE brand_id = :id}
  brand:
    key: brand:<id:int>
    query: SELECT * FROM brands WHERE id = :id
    ttl: 1h
    watch:
      - {table: brands, params: {id: id}}
computed:
  page:
    key: page:<id:int>
    lease: 1m
    watch: [{table: articles, params: {id: id}}]
  replicated:
    key: replicated:<id:int>
    settle: %v
    watch: [{table: articles, params: {id: id}}]
`

// products is how many ids the tests read, whether or not they have a row.
const products = 20

type shop struct {
	t      *testing.T
	db     *testbed.Database
	stream *testbed.Proxy
	redis  *testbed.Redis
	nodes  []*testbed.Node
}

func openShop(t *testing.T, db *testbed.Database) *shop {
	t.Helper()
	db.Exec(`CREATE TABLE products (id int PRIMARY KEY, brand_id int, name varchar(40));
		CREATE TABLE brands (id int PRIMARY KEY, name varchar(40)); INSERT INTO brands VALUES (1, 'acme'), (2, 'zenith');
		CREATE TABLE articles (id int PRIMARY KEY, edits int); INSERT INTO articles VALUES (1, 0), (2, 0)`)
	if db.Engine == "postgres" {
		db.Exec("CREATE PUBLICATION tiercache FOR TABLE products, brands, articles")
	}
	s := &shop{t: t, db: db, stream: testbed.StartProxy(t, db.Addr), redis: testbed.StartRedis(t)}
	s.nodes = testbed.StartCluster(t, 3, fmt.Sprintf(config, s.redis.URL(), db.URL, db.URLAt(s.stream.Addr), settle))
	s.follower()
	return s
}

// lastWord is a node's latest log line about the stream.
func lastWord(n *testbed.Node) string {
	log := n.Log()
	line, _, _ := strings.Cut(log[max(strings.LastIndex(log, "the change stream is "), 0):], "\n")
	return line
}

// follower waits until the running nodes agree that one of them follows the database.
func (s *shop) follower() (follower *testbed.Node) {
	s.t.Helper()
	testbed.Eventually(s.t, "the nodes agree on a follower", func() bool {
		follower = nil
		var words []string
		for _, n := range s.running() {
			word, self, _ := strings.Cut(lastWord(n), " self=")
			if words = append(words, word); self == "true" {
				follower = n
			}
		}
		return follower != nil && len(slices.Compact(words)) == 1
	})
	return follower
}

func (s *shop) running() []*testbed.Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *testbed.Node) bool { return !n.Running() })
}

func (s *shop) purges() (count int) {
	for _, n := range s.nodes {
		count += strings.Count(n.Log(), "purging a watched loader")
	}
	return count
}

func mget() []string {
	command := []string{"MGET"}
	for id := range products {
		command = append(command, fmt.Sprint("product:", id))
	}
	return command
}

// truth is each product's value according to SQL, or "" if it has none.
func (s *shop) truth() []string {
	s.t.Helper()
	rows, err := s.db.DB.QueryContext(s.t.Context(), "SELECT p.id, concat(p.name, '/', b.name) FROM products p JOIN brands b ON b.id = p.brand_id")
	if err != nil {
		s.t.Fatal(err)
	}
	defer rows.Close()
	values := make([]string, products)
	for rows.Next() {
		var id int
		var value string
		if err := rows.Scan(&id, &value); err != nil {
			s.t.Fatal(err)
		}
		values[id] = value
	}
	if err := rows.Err(); err != nil {
		s.t.Fatal(err)
	}
	return values
}

func values(from testbed.Endpoint) (all []string) {
	for _, value := range from.Do(mget()...).Elements() {
		all = append(all, value.String())
	}
	return all
}

// agree waits until every node answers as SQL does, and Redis holds nothing else.
// That also leaves every key cached, for the next change to outdate.
func (s *shop) agree(after string) {
	s.t.Helper()
	want := s.truth()
	for i, n := range s.running() {
		testbed.Eventually(s.t, fmt.Sprintf("node %d agrees with SQL after %s", i, after), func() bool {
			return slices.Equal(values(n.Endpoint), want)
		})
	}
	testbed.Eventually(s.t, "Redis agrees with SQL after "+after, func() bool {
		return slices.EqualFunc(values(s.redis.Endpoint), want, func(held, want string) bool { return held == "" || held == want })
	})
}

func (s *shop) change(statement string) {
	s.t.Helper()
	s.db.Exec(statement)
	s.agree(statement)
}
