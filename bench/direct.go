package main

import "tiercache/internal/testbed"

// direct writes straight to a Redis that has nodes attached, beside one that has none. Only Redis's CPU counts.
type direct struct {
	workload
	// prefixes is how many kinds of key each node has read, besides those that are written.
	prefixes int
	// cached has the nodes read the written kind too.
	cached bool
}

const attachedNodes = 10

func (direct) layout(c cores) string {
	return "`redis`: 50 connections send INCR straight to Redis, which has ten nodes attached; the peer has none. " +
		c.describe("Redis is on core %s, and the nodes and the generator on core %s", c.server, c.generator)
}

func (d direct) start(s *scope) match {
	w := d.withDefaults()
	w.command, w.keys = incr, s.keys(w.keys)
	contestant := func(name string) (side, *testbed.Redis) {
		redis := testbed.StartRedis(s, testbed.Binary(s.redis), s.cores.server.pin())
		playOnce(s, redis.Endpoint, w.everyKey(w.write))
		g := generator{script: w.traffic(), servers: []testbed.Endpoint{redis.Endpoint}, conns: w.conns}
		return side{name: name, pids: []int{redis.PID()}, play: g.connect(s), audit: auditCalls(s, redis, "INCR")}, redis
	}
	ours, redis := contestant("Redis with nodes")
	alone, _ := contestant(s.versioned("Redis", s.redis))
	nodes := startNodes(s, attachedNodes, plainConfig(redis.Addr, tinyL1), s.cores.generator.pin())
	for _, node := range nodes {
		for i := range d.prefixes {
			node.Do("GET", string(rune('a'+i))+"kind:1")
		}
		if d.cached {
			node.Do("GET", plainKey(0))
		}
	}
	s.moveTo(s.cores.generator)
	return match{ours: ours, peers: []side{alone}, node: nodes[0]}
}
