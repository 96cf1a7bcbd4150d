// Package shop is the scene of the core and races tests: tables of prices in
// Postgres, a loader for each, a Redis, and nodes in front of them.
package shop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// Rows is how many rows a table starts with. Their ids count from 1, and each price is 10.
const Rows = 200

// Nil is what [Text] makes of a null reply.
const Nil = "(nil)"

// Shop is a configuration in the making, and then its running nodes.
type Shop struct {
	DB    *testbed.Database
	Redis *testbed.Redis
	Nodes []*testbed.Node

	// Upstream and Database are the fields of those sections. An empty Upstream leaves it out.
	Upstream, Database string
	// Extra is any other sections.
	Extra string

	t       *testing.T
	loaders string
}

// New starts a Redis. Its time limits are long, for tests that are not about them.
func New(t *testing.T, db *testbed.Database) *Shop {
	t.Helper()
	s := &Shop{t: t, DB: db, Redis: testbed.StartRedis(t), Database: fmt.Sprintf("url: %q, timeout: 30s", db.URL)}
	return s.Timeout(5 * time.Second)
}

// Timeout sets upstream.timeout. A cluster waits twice that before it builds a Bloom filter.
func (s *Shop) Timeout(timeout time.Duration) *Shop {
	s.Upstream = fmt.Sprintf("url: %q, timeout: %v, dead_after: 1m", s.Redis.URL(), timeout)
	return s
}

// Loader adds a table, and a loader whose key name:7 is the price in its row 7.
// Each setting is a line of YAML, and replaces any default for its field.
// Unless they say otherwise, nothing expires during a test.
func (s *Shop) Loader(name string, settings ...string) *Shop {
	s.t.Helper()
	s.DB.Exec(fmt.Sprintf(`CREATE TABLE %[1]s (id int PRIMARY KEY, price int);
		INSERT INTO %[1]s SELECT id, 10 FROM generate_series(1, %d) id`, name, Rows))
	s.loaders += "  " + name + ":\n"
	given := map[string]bool{}
	for _, setting := range append(settings,
		"key: "+name+":<id:int>", "format: value", "ttl: 1h", "negative_ttl: 1h",
		fmt.Sprintf("query: SELECT price || %s FROM %s WHERE id = :id", testbed.PausePoint, name),
	) {
		if field, _, _ := strings.Cut(setting, ":"); !given[field] {
			given[field] = true
			s.loaders += "    " + setting + "\n"
		}
	}
	return s
}

// Config is the nodes' file.
func (s *Shop) Config() string {
	config := fmt.Sprintf("l1: {max_age: 1h}\ndatabases:\n  shop: {%s}\n%s\nloaders:\n%s", s.Database, s.Extra, s.loaders)
	if s.Upstream != "" {
		config = "upstream: {" + s.Upstream + "}\n" + config
	}
	return config
}

// Start runs the nodes, waits until they are ready, and returns the first.
func (s *Shop) Start(size int) *testbed.Node {
	s.t.Helper()
	if size == 1 {
		s.Nodes = []*testbed.Node{testbed.StartNode(s.t, s.Config())}
	} else {
		s.Nodes = testbed.StartCluster(s.t, size, s.Config())
	}
	s.WaitInfo("ready", "1")
	if s.Upstream != "" {
		s.WaitInfo("upstream", "up")
	}
	return s.Nodes[0]
}

// WaitInfo waits for a field of INFO tiercache on every running node.
func (s *Shop) WaitInfo(field, want string) {
	s.t.Helper()
	for _, n := range s.Nodes {
		if n.Running() {
			n.WaitInfo("tiercache_"+field, want)
		}
	}
}

// Sum adds up a counter of INFO tiercache.
func Sum(field string, nodes ...*testbed.Node) (sum int) {
	for _, n := range nodes {
		count, _ := strconv.Atoi(n.Info()["tiercache_"+field])
		sum += count
	}
	return sum
}

// Queries is the database's own count of a loader's queries.
func (s *Shop) Queries(loader string) int { return s.DB.Executions("FROM " + loader + " WHERE") }

// WantQueries checks that count.
func (s *Shop) WantQueries(t *testing.T, loader string, want int) {
	t.Helper()
	if got := s.Queries(loader); got != want {
		t.Fatalf("loader %s ran %d queries, want %d", loader, got, want)
	}
}

// Everywhere checks that each running node gives the same reply, at once.
func (s *Shop) Everywhere(t *testing.T, want string, command ...string) {
	t.Helper()
	for _, n := range s.Nodes {
		if n.Running() {
			Want(t, n, want, command...)
		}
	}
}

// Server is a node, a Redis, or a connection to either.
type Server interface {
	Try(args ...string) (resp.Value, error)
}

// Text is a reply's content, the first word of an error, or [Nil].
func Text(reply resp.Value) string {
	switch {
	case reply.IsError():
		return reply.Code()
	case reply.IsNull():
		return Nil
	}
	return reply.String()
}

// Do runs a command.
func Do(t *testing.T, on Server, command ...string) resp.Value {
	t.Helper()
	reply, err := on.Try(command...)
	if err != nil {
		t.Fatalf("%.100q: %v", command, err)
	}
	return reply
}

// Want checks the [Text] of a command's reply.
func Want(t *testing.T, on Server, want string, command ...string) {
	t.Helper()
	if reply := Do(t, on, command...); Text(reply) != want {
		t.Fatalf("%.100q: got %q, want %q", command, []byte(reply), want)
	}
}

// Await repeats a command until the [Text] of its reply is want.
func Await(t *testing.T, on Server, want string, command ...string) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("%q gives %q", command, want), func() bool { return Text(Do(t, on, command...)) == want })
}

// Key names a loader's key.
func Key(loader string, id int) string { return loader + ":" + strconv.Itoa(id) }

// Explain is one line of TIERCACHE EXPLAIN, such as "owner" or "l1".
func Explain(t *testing.T, n *testbed.Node, key, label string) string {
	t.Helper()
	_, rest, _ := strings.Cut(Do(t, n, "TIERCACHE", "EXPLAIN", key).String(), "\n"+label+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(line)
}
