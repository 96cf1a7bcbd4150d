package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"tiercache/internal/testbed"
)

// regional reads from a distant Redis, through a node and directly.
type regional struct{ missing, replica bool }

const regionalRoundTrip = 30 * time.Millisecond

func (regional) layout(cores) string {
	return fmt.Sprintf("`regional`: a relay in the generator adds %v to each round trip to Redis. Nothing is pinned", regionalRoundTrip)
}

func (r regional) start(s *scope) match {
	w, l1 := workload{uniform: r.missing}.withDefaults(), tinyL1
	if !r.missing {
		w.keys, l1 = s.keys(w.keys), ampleL1
	}
	redis := testbed.StartRedis(s, testbed.Binary(s.redis))
	playOnce(s, redis.Endpoint, w.everyKey(w.write))
	distance := testbed.StartProxy(s, redis.Addr)
	config := plainConfig(distance.Addr, l1)
	if r.replica {
		config = strings.Replace(config, "upstream: {", fmt.Sprintf("upstream: {replica: %q, ", testbed.StartReplica(s, redis, testbed.Binary(s.redis)).URL()), 1)
	}
	node := startNodes(s, 1, config)[0]
	audit := auditMisses(s, node)
	if !r.missing {
		playOnce(s, node.Endpoint, w.everyKey(w.read))
		audit = auditHits(s, redis)
	}
	traffic := w.traffic()
	connect := func(addr string) player {
		return generator{script: traffic, servers: []testbed.Endpoint{testbed.At(s, addr)}, conns: w.conns}.connectPortably(s)
	}
	m := match{
		ours:  side{name: "tiercache", pids: []int{node.PID()}, play: connect(node.Addr), audit: audit},
		peers: []side{{name: "a direct client", pids: []int{redis.PID()}, play: connect(distance.Addr)}},
		node:  node, rate: 1000,
	}
	distance.Delay(testbed.Both, regionalRoundTrip/2)
	return m
}

// regionalLoad reads each product once, with Redis far away and the database near, through a node and with cache-aside code.
type regionalLoad struct{ regional }

func (regionalLoad) start(s *scope) match {
	const callers = 16
	db := s.shop(postgres, s.keys(200_000))
	distant := func() (near *testbed.Redis, far *testbed.Proxy) {
		near = testbed.StartRedis(s, testbed.Binary(s.redis))
		far = testbed.StartProxy(s, near.Addr)
		far.Delay(testbed.Both, regionalRoundTrip/2)
		return near, far
	}
	sideOf := func(name string, pid int, get func(ctx context.Context, id int) (string, error)) side {
		var lastID atomic.Int64
		return side{name: name, pids: []int{pid}, play: productReaders(callers, 1, func(ctx context.Context, ids []int) ([]string, error) {
			value, err := get(ctx, ids[0])
			return []string{value}, err
		}, func() (int, bool) {
			id := int(lastID.Add(1))
			return id, id <= db.rows
		}).play}
	}
	ourRedis, ours := distant()
	_, theirs := distant()
	node := startNodes(s, 1, strings.Replace(db.config(ourRedis, productQuery, "", ""), ourRedis.Addr, ours.Addr, 1))[0]
	client, a := node.Client(), newAside(s, db, testbed.At(s, theirs.Addr).Client(), 5*time.Minute)
	return match{
		ours:  sideOf("tiercache", node.PID(), func(ctx context.Context, id int) (string, error) { return client.Get(ctx, productKey(id)).Result() }),
		peers: []side{sideOf("cache-aside on "+db.name, os.Getpid(), a.get)},
		node:  node, rate: 50,
	}
}
