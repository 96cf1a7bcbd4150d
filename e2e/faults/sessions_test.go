package faults_test

import (
	"strconv"
	"sync"
)

// sessions are plain keys that are revoked during a partition, and then left
// alone until Redis is lost. The workload's own keys are read so often that a
// copy which missed its invalidation is replaced before it could do harm.
type sessions struct {
	*world
	revoking sync.WaitGroup
	revoked  [nodeCount]bool // through the node of that number
}

func sessionName(i int) string { return string(session) + ":" + strconv.Itoa(i) }

// openSessions gives every node a copy of each.
func (w *world) openSessions() *sessions {
	for i, writer := range w.nodes {
		writer.Do("SET", sessionName(i), "1")
		for _, n := range w.nodes {
			n.Do("GET", sessionName(i))
			n.Do("GET", sessionName(i)) // the first read of a key may leave no copy
		}
	}
	return &sessions{world: w}
}

// revoke does not wait, since a node may be in no state to answer.
func (s *sessions) revoke() {
	for i, n := range s.nodes {
		s.revoking.Go(func() {
			reply, err := n.Try("DEL", sessionName(i))
			s.revoked[i] = err == nil && !reply.IsError()
		})
	}
}

// checkInOutage cuts Redis off, so that each node shows whatever copies it would still serve.
func (s *sessions) checkInOutage() {
	s.revoking.Wait()
	var closers []func(moment)
	for _, c := range []condition{faulty, redisAway, redisChanges} {
		closers = append(closers, s.check.open(c, anyNode, now()))
	}
	heal := s.atEach(cutRedis)
	s.await([]sign{{"upstream", "down"}})
	for node, n := range s.nodes {
		for i, revoked := range s.revoked {
			began := now()
			reply := n.Do("GET", sessionName(i))
			s.check.observe(staysRevoked, span{began, now()}, !revoked, reply.IsNull() || reply.IsError(),
				"node %d has %s again, which was deleted through node %d", node, sessionName(i), i)
		}
	}
	heal()
	s.await(allWell)
	for _, closeAt := range closers {
		closeAt(now() + aftermath)
	}
}
