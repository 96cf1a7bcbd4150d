//go:build clients

// Package clients_test runs real clients and frameworks, with their default
// options, against the binary. `make test-clients` installs them.
//
// In TestClients, each script takes a node's URL and a phase. In "up" it
// does what applications do, and leaves a cached value behind. In "down" it
// connects anew while Redis is dead.
package clients_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"tiercache/internal/testbed"
)

const config = `
upstream: {url: %q, timeout: 3s, dead_after: 20s}
databases:
  shop: {url: %q, timeout: 10s}
loaders:
  product: {key: "product:<id:int>", query: "SELECT id, name FROM products WHERE id = :id"}
  row: {key: "row:<id:int>", query: "SELECT id, name FROM products WHERE id = :id", format: hash}
  django: {key: "shop:1:product:<id:int>", query: "SELECT id, name FROM products WHERE id = :id", db: 1}
`

func TestClients(t *testing.T) {
	python := cmp.Or(os.Getenv("TIERCACHE_TEST_PYTHON"), "/usr/bin/python3") // Debian's modules are for its own interpreter
	for name, command := range map[string][]string{
		"redis-py":     {python, "with_redis_py.py"},
		"django-redis": {python, "with_django_redis.py"},
		"ioredis":      {"node", "with_ioredis.js"},
		"node-redis":   {"node", "with_node_redis.js"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testbed.SQLite(t)
			db.Exec("CREATE TABLE products (id integer PRIMARY KEY, name text); INSERT INTO products VALUES (1, 'mug'), (2, 'pot')")
			redis := testbed.StartRedis(t, testbed.Password("secret"))
			node := testbed.StartNode(t, fmt.Sprintf(config, redis.URL(), db.URL), testbed.Password("secret"))
			run(t, command, node, "up")

			redis.Kill()
			node.WaitInfo("tiercache_upstream", "down")
			run(t, command, node, "down")
		})
	}
}

func run(t *testing.T, command []string, node *testbed.Node, phase string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, command[0], command[1], "redis://:secret@"+node.Addr, phase).CombinedOutput()
	if err != nil || string(out) != phase+" passed\n" { // a client's warning is a failure too
		t.Fatalf("%s: %v\n%s", phase, err, out)
	}
}
