// Package computed tests the keys that an application computes itself, against the built program.
package computed

import (
	"fmt"
	"strconv"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const none = shop.Nil

// patient settings let no wait run out in a test that passes.
const patient = "lease: 2m, wait: 1m, wait_shared: 1m"

// scene is nodes with the pattern page:*, before a Redis or before none.
type scene struct {
	t     *testing.T
	redis *testbed.Redis
	nodes []*testbed.Node
	turn  int
}

func config(upstream, settings string) string {
	return fmt.Sprintf("%s\ncomputed:\n  pages: {key: \"page:<rest:text>\", %s}\n  django: {key: \":1:<rest:text>\", %[2]s}\n", upstream, settings)
}

func (s *scene) config(settings string) string {
	return config(fmt.Sprintf("upstream: {url: %q, timeout: 2s, dead_after: 1m}", s.redis.URL()), settings)
}

func newScene(t *testing.T, size int, settings string) *scene {
	t.Parallel()
	s := &scene{t: t, redis: testbed.StartRedis(t)}
	if size == 1 {
		s.nodes = []*testbed.Node{testbed.StartNode(t, s.config(settings))}
	} else {
		s.nodes = testbed.StartCluster(t, size, s.config(settings))
	}
	s.await("upstream", "up")
	s.await("ready", "1")
	// A late handover would count a nil twice. A write waits until its node has taken the others on, and a read until they have it.
	s.everywhere("0", "DEL", "plain")
	s.everywhere(none, "GET", "plain")
	return s
}

// everyWay runs the cases on a cluster with Redis, then with Redis killed, and on a node with no upstream.
func everyWay(t *testing.T, settings string, cases map[string]func(s *scene, key string)) {
	s := newScene(t, 3, settings)
	run := func(way string, s *scene) {
		for name, test := range cases {
			t.Run(way+"/"+name, func(t *testing.T) { test(&scene{t: t, redis: s.redis, nodes: s.nodes}, "page:"+way+name) })
		}
	}
	run("up", s)
	s.killRedis()
	run("down", s)
	run("alone", &scene{nodes: []*testbed.Node{testbed.StartNode(t, config("", settings))}})
}

func (s *scene) await(field, want string) {
	s.t.Helper()
	for _, n := range s.nodes {
		if n.Running() {
			n.WaitInfo("tiercache_"+field, want)
		}
	}
}

func (s *scene) killRedis() {
	s.redis.Kill()
	s.await("upstream", "down")
}

func (s *scene) hasRedis() bool { return s.redis != nil && s.redis.Running() }

// next is each running node in turn, as behind a load balancer.
func (s *scene) next() *testbed.Node {
	for {
		if s.turn++; s.nodes[s.turn%len(s.nodes)].Running() {
			return s.nodes[s.turn%len(s.nodes)]
		}
	}
}

func (s *scene) dial() *testbed.Conn { return testbed.Dial(s.t, s.next().Addr) }

func (s *scene) want(want string, command ...string) {
	s.t.Helper()
	shop.Want(s.t, s.next(), want, command...)
}

func (s *scene) everywhere(want string, command ...string) {
	s.t.Helper()
	for range s.nodes {
		s.want(want, command...)
	}
}

func (s *scene) count(event string) (sum int) {
	for _, n := range s.nodes {
		if n.Running() {
			sum += shop.Sum("computed_"+event, n)
		}
	}
	return sum
}

// waitFor runs send, and returns once that many more reads wait for a fill.
func (s *scene) waitFor(reads int, send func()) {
	s.t.Helper()
	before := s.count("waits")
	send()
	testbed.Eventually(s.t, strconv.Itoa(reads)+" reads wait", func() bool { return s.count("waits") >= before+reads })
}

// waiters sends a read on each of so many connections, and returns them once all wait.
func (s *scene) waiters(n int, command ...string) (conns []*testbed.Conn) {
	s.t.Helper()
	s.waitFor(n, func() {
		for range n {
			conns = append(conns, s.dial())
			conns[len(conns)-1].Send(command...)
		}
	})
	return conns
}

// lease has both of a key's holders told nil.
func (s *scene) lease(key string) {
	s.t.Helper()
	s.want(none, "GET", key)
	s.want(none, "GET", key)
}

// receive checks a connection's next replies.
func (s *scene) receive(c *testbed.Conn, want ...string) {
	s.t.Helper()
	for i, text := range want {
		if reply := c.Receive(); shop.Text(reply) != text {
			s.t.Fatalf("reply %d: got %.100q, want %.100q", i+1, []byte(reply), text)
		}
	}
}

func (s *scene) allReceive(conns []*testbed.Conn, want string) {
	s.t.Helper()
	for _, c := range conns {
		s.receive(c, want)
	}
}

func (s *scene) ttl(key string) int64 {
	s.t.Helper()
	ms, err := strconv.ParseInt(shop.Do(s.t, s.next(), "PTTL", key).String(), 10, 64)
	if err != nil {
		s.t.Fatal(err)
	}
	return ms
}
