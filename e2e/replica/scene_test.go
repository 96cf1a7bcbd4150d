// Package replica tests nodes that read a replica and write to its master.
package replica

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// scene is a shop whose Redis is the master. The nodes and the replica each reach it through a proxy.
type scene struct {
	*shop.Shop
	t       *testing.T
	replica *testbed.Redis
	// stream carries the replication, and far the nodes' connections to the master.
	stream, far *testbed.Proxy
}

// patient is a timeout that no test's paused replication outlasts.
const patient = 30 * time.Second

func newScene(t *testing.T, timeout time.Duration) *scene {
	t.Helper()
	t.Parallel()
	return setScene(t, timeout)
}

// inTime plays a scene whose steps must fit within a timer of the node's, and plays it again if the machine stalled.
func inTime(t *testing.T, timeout time.Duration, play func(*scene) (fitted bool)) {
	t.Helper()
	t.Parallel()
	for range 5 {
		if play(setScene(t, timeout)) {
			return
		}
	}
	t.Fatal("the steps never fitted within the node's timer")
}

func setScene(t *testing.T, timeout time.Duration) *scene {
	t.Helper()
	s := &scene{Shop: shop.New(t, testbed.Postgres(t)), t: t}
	s.stream, s.far = testbed.StartProxy(t, s.Redis.Addr), testbed.StartProxy(t, s.Redis.Addr)
	s.replica = testbed.StartRedis(t)
	s.follow(s.stream.Addr)
	s.Upstream = fmt.Sprintf("url: %q, replica: %q, timeout: %v, dead_after: 1m", "redis://"+s.far.Addr, s.replica.URL(), timeout)
	s.Loader("price")
	return s
}

// follow has the replica synchronize with the server at addr.
func (s *scene) follow(addr string) {
	s.t.Helper()
	s.point(addr)
	testbed.Eventually(s.t, "the replica is linked", func() bool { return s.replica.InfoSection("replication")["master_link_status"] == "up" })
}

func (s *scene) point(addr string) {
	host, port, _ := net.SplitHostPort(addr)
	s.replica.Do("REPLICAOF", host, port)
}

func (s *scene) start(size int) {
	s.t.Helper()
	s.Start(size)
	s.settle()
}

// settle waits until every node reads every key from the replica, and that has every write.
func (s *scene) settle() {
	s.t.Helper()
	s.replicated()
	for _, n := range s.Nodes {
		if n.Running() {
			testbed.Eventually(s.t, "the node has no markers", func() bool {
				info := n.Info()
				return info["tiercache_replica_in_use"] == "1" && info["tiercache_replica_serving"] == "1" &&
					info["tiercache_replica_marked_keys"] == "0" && info["tiercache_in_step"] == "1"
			})
		}
	}
}

// replicated makes a write, since a master sends a new replica nothing until that has been heard from.
func (s *scene) replicated() {
	s.t.Helper()
	mark := strconv.FormatInt(time.Now().UnixNano(), 10)
	s.Redis.Do("SET", "replicated", mark)
	shop.Await(s.t, s.replica, mark, "GET", "replicated")
}

// pause holds the replication until resume is called.
func (s *scene) pause() (resume func()) { return s.stream.Hold(testbed.ToClient).Release }

func (s *scene) want(on shop.Server, want string, command ...string) {
	s.t.Helper()
	shop.Want(s.t, on, want, command...)
}

func (s *scene) everywhere(want string, command ...string) {
	s.t.Helper()
	s.Everywhere(s.t, want, command...)
}

// cutOff takes the master from the nodes and the replica at once.
func (s *scene) cutOff() {
	s.t.Helper()
	s.stream.Cut()
	s.far.Cut()
	s.WaitInfo("upstream", "down")
}

func (s *scene) awaitCause(cause string) {
	s.t.Helper()
	s.WaitInfo("replica_cause", cause)
	for _, n := range s.Nodes {
		n.WaitLog(cause)
	}
}

// keepCopies gives every node a fresh copy of the key.
func (s *scene) keepCopies(key, value string) {
	s.t.Helper()
	for _, n := range s.Nodes {
		testbed.Eventually(s.t, "the copy is fresh", func() bool {
			s.want(n, value, "GET", key)
			return strings.HasPrefix(shop.Explain(s.t, n, key, "l1"), "fresh")
		})
	}
}
