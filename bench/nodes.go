package main

import (
	"strconv"
	"time"

	"tiercache/internal/testbed"
)

// startNodes returns once the nodes have met, reached Redis, built their filters and warmed up.
func startNodes(s *scope, count int, config string, opts ...testbed.Option) []*testbed.Node {
	if s.profiles != "" {
		opts = append(opts, testbed.Env("TIERCACHE_PPROF=1"))
	}
	var nodes []*testbed.Node
	if count == 1 {
		nodes = append(nodes, testbed.StartNode(s, config, opts...))
	} else {
		nodes = testbed.StartCluster(s, count, config, opts...)
	}
	deadline := time.Now().Add(4 * testbed.Patience)
	for _, node := range nodes {
		node.WaitInfo("tiercache_upstream", "up")
		for s.number(node.Info(), "tiercache_ready") == 0 {
			if time.Now().After(deadline) {
				s.Fatalf("a node did not get ready:\n%s", node.Log())
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	return nodes
}

func (s *scope) oneCore() []testbed.Option {
	return []testbed.Option{s.cores.server.pin(), testbed.Env("GOMAXPROCS=1")}
}

func (s *scope) number(fields map[string]string, name string) int {
	n, err := strconv.Atoi(fields[name])
	if err != nil {
		s.Fatalf("INFO has no number %s: %w", name, err)
	}
	return n
}

// growth returns a function that says how far a counter has moved since this call.
func growth(counter func() int) func() int {
	before := counter()
	return func() int { return counter() - before }
}

// nodeGrowth follows the sum of a field of INFO tiercache over some nodes.
func nodeGrowth(s *scope, field string, nodes ...*testbed.Node) func() int {
	return growth(func() int {
		return sum(nodes, func(n *testbed.Node) int { return s.number(n.Info(), "tiercache_"+field) })
	})
}

// auditHits has Redis confirm that it saw at most one request in a thousand.
func auditHits(s *scope, redis *testbed.Redis) func() func(int) {
	return func() func(int) {
		lookups := growth(func() int {
			stats := redis.InfoSection("stats")
			return s.number(stats, "keyspace_hits") + s.number(stats, "keyspace_misses")
		})
		return func(requests int) {
			if n := lookups(); n > requests/1000 {
				s.Fatalf("these were not hits: %d requests made %d lookups in Redis", requests, n)
			}
		}
	}
}

// auditMisses confirms that L1 answered at most one request in ten.
func auditMisses(s *scope, node *testbed.Node) func() func(int) {
	return func() func(int) {
		hits := nodeGrowth(s, "answers_l1", node)
		return func(requests int) {
			if n := hits(); n > requests/10 {
				s.Fatalf("these were not misses: L1 answered %d of %d requests", n, requests)
			}
		}
	}
}

// auditCalls has Redis confirm that it ran command once for each request.
func auditCalls(s *scope, redis *testbed.Redis, command string) func() func(int) {
	return func() func(int) {
		calls := growth(func() int { return redis.Calls(command) })
		return func(requests int) {
			if n := calls(); n != requests {
				s.Fatalf("%d were acknowledged, but Redis ran %s %d times", requests, command, n)
			}
		}
	}
}
