package faults_test

import (
	"fmt"
	"strconv"
	"sync"
)

// loans are plain keys that one node holds and another borrows, both without Redis, while the third
// replaces them. The workload's own keys are read through every node, and so are seldom borrowed.
const loanCount = 64

// loanName has the prefix that every variant caches.
func loanName(i int) string { return fmt.Sprintf("%s:loan%d", banner, i) }

func (s *schedule) checkLoans() {
	order := s.random.Perm(nodeCount)
	writer, holder, asker := s.nodes[order[0]], s.nodes[order[1]], s.nodes[order[2]]
	s.logf("cut Redis off from two nodes, and have %d borrow from %d", order[2], order[1])
	old, writes, reads := strconv.FormatInt(now().Microseconds(), 10), writer.Dial(), asker.Dial()
	defer writes.Close()
	defer reads.Close()
	for i := range loanCount {
		writes.Do("MSET", loanName(i), old) // which leaves the writer no copy
		holder.Do("GET", loanName(i))
	}
	closers := []func(moment){s.check.open(faulty, anyNode, now()), s.check.open(redisChanges, anyNode, now())}
	for _, node := range order[1:] {
		closers = append(closers, s.check.open(redisAway, node, now()))
	}
	heals := []func(){cutRedis(holder), cutRedis(asker)}
	holder.WaitInfo("tiercache_upstream", "down")
	asker.WaitInfo("tiercache_upstream", "down")

	for i := range loanCount {
		if i%2 == 0 { // so that the write meets its adoption
			reads.Do("GET", loanName(i))
		}
		var racing sync.WaitGroup
		racing.Go(func() { _, _ = reads.Try("GET", loanName(i)) })
		written := writes.Do("SET", loanName(i), "new")
		racing.Wait()
		began := now()
		reply := reads.Do("GET", loanName(i))
		s.check.observe(borrowedCurrent, span{began, now()}, written.IsError(), reply.String() == "new" || reply.Code() == "LOADING",
			"node %d has %q for %s, which was replaced through node %d", order[2], reply, loanName(i), order[0])
	}
	for _, heal := range heals {
		heal()
	}
	s.await(allWell)
	for _, closeAt := range closers {
		closeAt(now() + aftermath)
	}
}
