// Package regions_test runs clusters that have a Redis each, and send each other their deletes.
package regions_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// region is a cluster, and the proxies through which the others reach its nodes.
type region struct {
	name  string
	size  int
	db    *testbed.Database
	redis *testbed.Redis // nil for a node with no upstream
	nodes []*testbed.Node
	gates []*testbed.Proxy
	// settle is for every pattern, and loader is more fields of the loader price.
	settle time.Duration
	loader string
	// extra is more sections, and more computed patterns if it begins with spaces.
	extra  string
	others []*region
}

// prices makes the tables of the loaders price and stock. Each value is 10.
func prices(t *testing.T, rows int) *testbed.Database {
	t.Helper()
	db := testbed.Postgres(t)
	for _, table := range []string{"price", "stock"} {
		db.Exec(fmt.Sprintf(`CREATE TABLE %[1]s (id int PRIMARY KEY, n int); INSERT INTO %[1]s SELECT id, 10 FROM generate_series(1, %d) id`, table, rows))
	}
	return db
}

func newRegion(t *testing.T, name string, size int, db *testbed.Database) *region {
	t.Helper()
	r := &region{name: name, size: size, db: db, redis: testbed.StartRedis(t)}
	for range size {
		r.gates = append(r.gates, testbed.StartProxy(t, testbed.FreeAddr(t)))
	}
	return r
}

func (r *region) config() string {
	var config strings.Builder
	if r.redis != nil {
		fmt.Fprintf(&config, "upstream: {url: %q, timeout: 2s, dead_after: 1m}\n", r.redis.URL())
	}
	config.WriteString("regions:\n")
	for _, other := range r.others {
		var addrs []string
		for _, gate := range other.gates {
			addrs = append(addrs, gate.Addr)
		}
		fmt.Fprintf(&config, "  %s: {addrs: [%s]}\n", other.name, strings.Join(addrs, ", "))
	}
	fmt.Fprintf(&config, `l1: {max_age: 1h}
databases:
  shop: {url: %q, timeout: 30s, max_concurrency: 6}
loaders:
  price: {key: "price:<id:int>", query: "SELECT n FROM price WHERE id = :id", format: value, ttl: 1h, negative_ttl: 1h, settle: %[2]v,
    batch: {query: "SELECT id, n FROM price WHERE id IN (:id)", by: id}, %[3]s}
  stock: {key: "stock:<id:int>", query: "SELECT n FROM stock WHERE id = :id", format: value, ttl: 1h, settle: %[2]v}
computed:
  page: {key: "page:<rest:text>", lease: 1m, wait: 5ms, settle: %[2]v}
  slow: {key: "slow:<rest:text>", lease: 1ms, wait: 1ms, wait_shared: 1ms, settle: %[2]v}
%[4]s
`, r.db.URL, r.settle, r.loader, r.extra)
	return config.String()
}

// connect starts the regions, and waits until each node reaches all the others.
func connect(t *testing.T, all ...*region) {
	t.Helper()
	for _, r := range all {
		for _, other := range all {
			if other != r {
				r.others = append(r.others, other)
			}
		}
		if r.size == 1 {
			r.nodes = []*testbed.Node{testbed.StartNode(t, r.config())}
		} else {
			r.nodes = testbed.StartCluster(t, r.size, r.config())
		}
		for i, n := range r.nodes {
			r.gates[i].Retarget(n.Addr)
		}
	}
	for _, r := range all {
		for _, n := range r.nodes {
			r.awaitReady(n)
			for _, other := range r.others {
				awaitState(t, n, other.name, "up", "1")
			}
		}
	}
}

func (r *region) awaitReady(n *testbed.Node) {
	n.WaitInfo("tiercache_ready", "1")
	n.WaitInfo("tiercache_in_step", "1")
	n.WaitInfo("tiercache_lagging_members", "0")
	if r.redis != nil {
		n.WaitInfo("tiercache_upstream", "up")
	}
}

func (r *region) running() (nodes []*testbed.Node) {
	for _, n := range r.nodes {
		if n.Running() {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (r *region) eachGate(f func(*testbed.Proxy)) {
	for _, gate := range r.gates {
		f(gate)
	}
}

// state is one part of a node's line about a region in INFO.
func state(n *testbed.Node, region, part string) string {
	for pair := range strings.SplitSeq(n.Info()["tiercache_region_"+region], ",") {
		if value, ok := strings.CutPrefix(pair, part+"="); ok {
			return value
		}
	}
	return ""
}

func awaitState(t *testing.T, n *testbed.Node, region, part, want string) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("region %s has %s=%s", region, part, want), func() bool { return state(n, region, part) == want })
}

// flush waits until the other regions have taken all that this one has for them, and returns how much that has been.
func (r *region) flush(t *testing.T) (sent int) {
	t.Helper()
	for _, other := range r.others {
		for _, n := range r.running() {
			awaitState(t, n, other.name, "backlog", "0")
		}
		for _, n := range r.running() {
			count, _ := strconv.Atoi(state(n, other.name, "sent"))
			sent += count
		}
	}
	return sent
}

// want checks a reply on every running node.
func (r *region) want(t *testing.T, want string, command ...string) {
	t.Helper()
	for _, n := range r.running() {
		shop.Want(t, n, want, command...)
	}
}

func (r *region) await(t *testing.T, want string, command ...string) {
	t.Helper()
	for _, n := range r.running() {
		shop.Await(t, n, want, command...)
	}
}

// run sends commands, whose words have spaces between them, on one connection.
func run(t *testing.T, n *testbed.Node, commands ...string) {
	t.Helper()
	c := n.Dial()
	defer c.Close()
	for _, command := range commands {
		if reply := c.Do(strings.Fields(command)...); reply.IsError() {
			t.Fatalf("%s: %s", command, reply)
		}
	}
}
