//go:build clients

// Package cluster_test runs cluster clients, with default options, on cluster_mode's port and on a Redis Cluster.
// `make test-clients` installs them, and docs/clients.md has the method.
package cluster_test

import (
	"flag"
	"regexp"
	"slices"
	"testing"
	"time"

	"tiercache/e2e/clients/internal/harness"
)

var (
	only = flag.String("clients", "", "run only the clients whose names match this regular expression")
	// The control decides nothing, and Redis Cluster's elections can take a minute.
	withControl = flag.Bool("control", false, "also run the clients on a Redis Cluster, and report how they fare")
)

// controlRecovery is shorter, since what a client gets wrong on the control is only reported.
const controlRecovery = 10 * time.Second

type client struct {
	name    string
	command []string
	// lacks is the checks that it has no call for with default options.
	lacks []string
	// shuns is set if it never again dials a server that it has found down. It must recover, but cannot use every master.
	shuns bool
}

// serial reports an app that answers one request at a time, and so can do nothing else while it is subscribed.
func (c client) serial() bool { return c.command[0] == "php" }

func source(name string) string { return harness.Path("cluster/apps/" + name) }

var phpWorker = []string{"php", source("phpredis_cluster.php"), "worker"}

var clients = []client{
	{name: "go-redis", command: []string{harness.Installed("goredis-cluster")}},
	{name: "ioredis", command: []string{"node", source("ioredis_cluster.js")}, lacks: []string{"SSUBSCRIBE"}},
	{name: "node-redis", command: []string{"node", source("node_redis_cluster.js")}},
	{name: "redis-py", command: harness.Python(source("redis_py_cluster.py"))},
	{name: "Lettuce", command: harness.Java("spring", "LettuceClusterApp")},
	{name: "Jedis", command: harness.Java("java", "JedisClusterApp")},
	{name: "phpredis", command: []string{"php", source("phpredis_cluster.php")}, lacks: []string{"SSUBSCRIBE"}},
	{name: "phpredis-worker", command: phpWorker, lacks: []string{"SSUBSCRIBE"}, shuns: true},
}

func TestClusterClients(t *testing.T) {
	wanted, err := regexp.Compile("(?i)" + *only)
	if err != nil {
		noting{t}.Fatalf("%v", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(clients), func(c client) bool { return !wanted.MatchString(c.name) })
	if len(chosen) == 0 {
		noting{t}.Fatalf("no client matches %q", *only)
	}
	t.Run("nodes", func(t *testing.T) {
		t.Parallel()
		tr := trial{t: noting{t}, side: startNodes(noting{t}), clients: chosen, recovery: *patience, harm: noting{t}.Errorf}
		tr.run()
	})
	if !*withControl {
		return
	}
	t.Run("control", func(t *testing.T) {
		t.Parallel()
		tr := trial{t: noting{t}, side: startControl(noting{t}), clients: chosen, recovery: controlRecovery, harm: t.Logf}
		tr.run()
	})
}
