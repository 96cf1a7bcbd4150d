package main

import (
	"fmt"
	"strconv"
	"sync/atomic"

	"tiercache/internal/testbed"
)

// computedKeys makes every key of a workload a computed one.
const computedKeys = "computed: {all: {key: \"key:<rest:text>\"}}\n"

// uncontended is an application that misses keys which nobody else wants, beside the same on plain keys.
type uncontended struct {
	nodes, callers int
	// fills has a SET follow each miss, and counts the two as one request.
	fills bool
}

func (uncontended) layout(cores) string {
	return "`computed`: each request is for a new key. The peer is as many nodes with no `computed` section, and a Redis of their own. Nothing is pinned"
}

func (u uncontended) start(s *scope) match {
	contestant := func(name, section string) (side, []*testbed.Node) {
		redis := testbed.StartRedis(s, testbed.Binary(s.redis))
		nodes := startNodes(s, u.nodes, plainConfig(redis.Addr, ampleL1)+section)
		c := side{name: name, pids: []int{redis.PID()}}
		for _, node := range nodes {
			c.pids = append(c.pids, node.PID())
		}
		var last atomic.Int64
		c.play = newCrowd(u.callers, func(i int) caller {
			conn := nodes[i%len(nodes)].Dial()
			return caller{call: func() (int, error) { return 1, u.miss(conn, int(last.Add(1))) }}
		}).play
		return c, nodes
	}
	ours, nodes := contestant("tiercache", computedKeys)
	ours.audit = func() func(int) {
		leases := nodeGrowth(s, "computed_leases", nodes...)
		return func(requests int) {
			if n := leases(); n != requests {
				s.Fatalf("%d misses took %d leases", requests, n)
			}
		}
	}
	peer, _ := contestant("plain keys", "")
	return match{ours: ours, peers: []side{peer}, node: nodes[0]}
}

func (u uncontended) miss(conn *testbed.Conn, id int) error {
	reply, err := conn.Try("GET", plainKey(id))
	if err == nil && !reply.IsNull() {
		err = fmt.Errorf("%w: GET gave %q", errWrong, reply)
	}
	if err != nil || !u.fills {
		return err
	}
	if reply, err = conn.Try("SET", plainKey(id), plainValue(id, 100), "EX", strconv.Itoa(3600)); err == nil && reply.String() != "OK" {
		err = fmt.Errorf("%w: SET gave %q", errWrong, reply)
	}
	return err
}
