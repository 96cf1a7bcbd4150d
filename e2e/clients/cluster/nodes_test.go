//go:build clients

package cluster_test

import (
	"flag"
	"fmt"
	"slices"
	"strconv"

	"tiercache/internal/testbed"
)

var upstreamTimeout = flag.String("upstream-timeout", "3s", "the nodes' setting; its default of 500ms can take a busy machine for an outage")

// nodeSide is nodes before one Redis.
type nodeSide struct {
	redis *testbed.Redis
	nodes []*testbed.Node
}

func startNodes(t testbed.TB) *nodeSide {
	s := &nodeSide{redis: testbed.StartRedis(t)}
	s.nodes = testbed.StartCluster(t, masterCount, fmt.Sprintf("upstream: {url: %q, timeout: %s}", s.redis.URL(), *upstreamTimeout)+testbed.ClusterMode)
	s.settle()
	return s
}

func (s *nodeSide) running() []*testbed.Node {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *testbed.Node) bool { return !n.Running() })
}

func (s *nodeSide) settle() {
	running := s.running()
	for _, n := range running {
		n.WaitInfo("tiercache_ready", "1")
		n.WaitInfo("tiercache_slot_holders", strconv.Itoa(len(running)))
	}
}

func (s *nodeSide) masters() (masters []master) {
	for _, n := range s.running() {
		masters = append(masters, master{n.ClusterPort, func() int { return sumOf(n.Info(), "tiercache_answers_") }})
	}
	return masters
}

func (s *nodeSide) stores() []master { return []master{redisMaster(s.redis)} }

func (s *nodeSide) kill() {
	s.nodes[0].Kill()
	s.settle()
}

func (s *nodeSide) revive() {
	s.nodes[0].Restart()
	s.settle()
}

// roll waits only for each node's own readiness, as an orchestrator does.
func (s *nodeSide) roll(linger func()) {
	for _, n := range s.nodes {
		n.Stop()
		linger()
		n.Restart()
		n.WaitInfo("tiercache_ready", "1")
		linger()
	}
	s.settle()
}
