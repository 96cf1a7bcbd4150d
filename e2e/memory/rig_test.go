// Package memory_test checks that the nodes' copies are one memory, which outlives Redis and the nodes' own restarts.
package memory_test

import (
	"flag"
	"fmt"
	"strconv"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

var keyCount = flag.Int("keys", 1500, "the working set of the tests that have one; the full size is 100000")

// No time limit is reached in a test that passes.
const config = `
upstream: {url: "redis://%s", timeout: 20s, dead_after: 40s}
l1: {max_age: 1h, %s}
`

type rig struct {
	t     *testing.T
	redis *testbed.Redis
	nodes []*testbed.Node
}

// newRig takes more fields of l1, and more sections.
func newRig(t *testing.T, size int, l1, more string) *rig {
	t.Parallel()
	r := &rig{t: t, redis: testbed.StartRedis(t)}
	r.nodes = testbed.StartCluster(t, size, fmt.Sprintf(config, r.redis.Addr, l1)+more)
	r.await("upstream", "up")
	r.awaitCluster()
	return r
}

func (r *rig) await(field, want string) {
	r.t.Helper()
	for _, n := range r.nodes {
		n.WaitInfo("tiercache_"+field, want)
	}
}

func (r *rig) awaitCluster() {
	r.t.Helper()
	r.await("members", strconv.Itoa(len(r.nodes)))
	r.await("lagging_members", "0")
	r.await("in_step", "1")
	r.await("ready", "1")
}

func (r *rig) join(config string) *testbed.Node {
	n := testbed.Join(r.t, r.nodes, config)
	r.nodes = append(r.nodes, n)
	r.awaitCluster()
	return n
}

func (r *rig) killRedis() {
	r.redis.Kill()
	r.await("upstream", "down")
}

// restart stops a node cleanly, and returns once it is ready again.
func (r *rig) restart(n *testbed.Node) {
	r.t.Helper()
	if code := n.Stop(); code != 0 {
		r.t.Fatalf("the node exited with %d", code)
	}
	n.Restart()
	r.awaitCluster()
}

func (r *rig) sum(field string) int { return shop.Sum(field, r.nodes...) }

// hold leaves the node with what a command needs in an outage.
func hold(t *testing.T, n *testbed.Node, command ...string) {
	t.Helper()
	conn := n.Dial()
	defer conn.Close()
	testbed.Eventually(t, "the read is a hit", func() bool {
		before := shop.Sum("answers_l1", n)
		conn.Do(command...)
		return shop.Sum("answers_l1", n) > before
	})
}

func name(i int) string    { return "item:" + strconv.Itoa(i) }
func content(i int) string { return fmt.Sprintf("%0100d", i) }

// pipeline sends a command for every step-th key of the working set, and passes each the replies.
func pipeline(conn *testbed.Conn, first, step int, command func(i int) []string, each func(i int, reply resp.Value)) {
	const depth = 500
	defer conn.Close()
	for ; first < *keyCount; first += depth * step {
		end := min(first+depth*step, *keyCount)
		var wire []byte
		for i := first; i < end; i += step {
			wire = resp.AppendCommand(wire, command(i)...)
		}
		conn.SendRaw(string(wire))
		for i := first; i < end; i += step {
			each(i, conn.Receive())
		}
	}
}

func (r *rig) fillRedis() {
	pipeline(r.redis.Dial(), 0, 1, func(i int) []string { return []string{"SET", name(i), content(i)} }, func(int, resp.Value) {})
}

// read checks every step-th key of the working set.
func (r *rig) read(n *testbed.Node, first, step int) {
	r.t.Helper()
	pipeline(n.Dial(), first, step, func(i int) []string { return []string{"GET", name(i)} }, func(i int, reply resp.Value) {
		if reply.String() != content(i) {
			r.t.Fatalf("%s through %s is %q", name(i), n.Addr, reply)
		}
	})
}

// spread leaves each key of the working set with one node.
func (r *rig) spread() {
	r.fillRedis()
	for i, n := range r.nodes {
		share := (*keyCount - i + len(r.nodes) - 1) / len(r.nodes)
		testbed.Eventually(r.t, "the node holds its share", func() bool {
			r.read(n, i, len(r.nodes))
			return shop.Sum("l1_keys", n) >= share
		})
	}
}

func (r *rig) readEverywhere() {
	r.t.Helper()
	for _, n := range r.nodes {
		r.read(n, 0, 1)
	}
}
