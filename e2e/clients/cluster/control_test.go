//go:build clients

package cluster_test

import (
	"slices"

	"tiercache/internal/testbed"
)

// Values of cluster-node-timeout. With Redis's default a busy machine causes no failover, and the short one saves time.
const (
	defaultNodeTimeout = "15000"
	shortNodeTimeout   = "2000"
)

// controlSide is a Redis Cluster with a replica for each master.
type controlSide struct {
	t testbed.TB
	*testbed.RedisCluster
}

func startControl(t testbed.TB) *controlSide {
	s := &controlSide{t, testbed.StartRedisCluster(t, masterCount, 1)}
	s.setNodeTimeout(defaultNodeTimeout)
	return s
}

func (s *controlSide) setNodeTimeout(milliseconds string) {
	for _, r := range s.All() {
		if r.Running() {
			r.Do("CONFIG", "SET", "cluster-node-timeout", milliseconds)
		}
	}
}

func (s *controlSide) masters() (masters []master) {
	for _, r := range s.All() {
		if r.IsMaster() {
			masters = append(masters, redisMaster(r))
		}
	}
	return masters
}

func (s *controlSide) stores() []master { return s.masters() }

func (s *controlSide) kill() {
	s.Masters[0].Kill()
	s.setNodeTimeout(shortNodeTimeout)
	testbed.Eventually(s.t, "a replica takes over", s.Replicas[0].IsMaster)
	s.setNodeTimeout(defaultNodeTimeout)
}

func (s *controlSide) revive() { s.restart(s.Masters[0]) }

func (s *controlSide) restart(r *testbed.Redis) {
	r.Restart()
	s.setNodeTimeout(defaultNodeTimeout)
	s.Settle()
}

// roll does as an operator would: the replicas first, and then each master after its replica has taken over.
func (s *controlSide) roll(linger func()) {
	var pairs [][]*testbed.Redis // a master and its replica
	for i := range masterCount {
		pair := []*testbed.Redis{s.Masters[i], s.Replicas[i]}
		if pair[1].IsMaster() {
			slices.Reverse(pair)
		}
		pairs = append(pairs, pair)
		pair[1].Stop()
		pair[1].Restart()
	}
	s.setNodeTimeout(defaultNodeTimeout)
	s.Settle()
	for _, pair := range pairs {
		s.setNodeTimeout(shortNodeTimeout) // an election that fails is held again after four of those
		s.Promote(pair[1])
		pair[0].Stop()
		linger()
		s.restart(pair[0])
		linger()
	}
}
