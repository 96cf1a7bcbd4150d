package replica

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

var (
	readsAfterWrites = flag.Int64("reads", 600, "how many reads follow a write, in each test of them")
	seed             = flag.Uint64("seed", 1, "of the random faults")
)

// readBack has writers raise counters through one node, and read each through all, while disturb runs again and again.
// It returns how many requests failed.
func (s *scene) readBack(disturb func()) (failed int64) {
	var reads, failures, old atomic.Int64
	going := func() bool { return reads.Load() < *readsAfterWrites && old.Load() == 0 }
	var writers sync.WaitGroup
	for writer := range 8 {
		conns := make([]*testbed.Conn, len(s.Nodes))
		do := func(node int, args ...string) (n int, ok bool) {
			if conns[node] == nil {
				conns[node], _ = s.Nodes[node].TryDial()
			}
			if conns[node] != nil {
				reply, err := conns[node].Try(args...)
				if n, _ = strconv.Atoi(reply.String()); err == nil && !reply.IsError() {
					return n, true
				} else if err != nil {
					conns[node] = nil
				}
			}
			failures.Add(1)
			return 0, false
		}
		writers.Go(func() {
			random, acknowledged := rand.New(rand.NewPCG(*seed, uint64(writer))), map[string]int{}
			keyOf := func() string { return fmt.Sprintf("n:%d:%d", writer, random.IntN(50)) }
			for going() {
				key := keyOf()
				write := []string{"INCR", key}
				if random.IntN(50) == 0 {
					write = []string{"EVAL", "return redis.call('INCR', ARGV[1])", "0", key}
				}
				if n, ok := do(random.IntN(len(conns)), write...); ok {
					acknowledged[key] = n
				}
				for node := range conns {
					for _, key := range []string{key, keyOf()} { // the second's marker may have just ended
						read := [][]string{{"GET", key}, {"GETRANGE", key, "0", "-1"}}[random.IntN(2)]
						if n, ok := do(node, read...); ok && acknowledged[key] > 0 {
							if reads.Add(1); n < acknowledged[key] {
								old.Add(1)
								s.t.Errorf("seed %d: %q through node %d gave %d, after %d was acknowledged", *seed, read, node, n, acknowledged[key])
							}
						}
					}
				}
			}
		})
	}
	for going() {
		disturb()
	}
	writers.Wait()
	fromReplica := 0
	for _, n := range s.Nodes {
		count, _ := strconv.Atoi(n.Info()["tiercache_replica_reads"])
		fromReplica += count
	}
	s.t.Logf("%d reads after writes, %d old, %d requests failed, %d answered by the replica", reads.Load(), old.Load(), failures.Load(), fromReplica)
	if fromReplica == 0 {
		s.t.Error("the replica answered nothing")
	}
	return failures.Load()
}

func TestReadsAfterWritesAreNeverOld(t *testing.T) {
	s := newScene(t, patient)
	s.start(3)
	s.stream.Delay(testbed.ToClient, 20*time.Millisecond)
	failed := s.readBack(func() {
		time.Sleep(50 * time.Millisecond) // the lengths of the faults, on which nothing depends
		defer s.pause()()
		time.Sleep(50 * time.Millisecond)
	})
	if failed > 0 {
		t.Errorf("%d requests failed", failed)
	}
}

func TestRandomFaultsLeaveNoOldRead(t *testing.T) {
	s := newScene(t, time.Second)
	s.start(3)
	cut := func(p *testbed.Proxy) func() { p.Cut(); return p.Heal }
	faults := []func() (mend func()){
		s.pause,
		func() func() { return cut(s.stream) },
		func() func() { return cut(s.far) },
		func() func() { return s.far.Hold(testbed.Both).Release },
		func() func() { s.replica.Freeze(); return s.replica.Thaw },
		func() func() { s.replica.Do("CLIENT", "KILL", "TYPE", "normal"); return func() {} },
		func() func() { s.replica.Do("REPLICAOF", "NO", "ONE"); return func() { s.point(s.stream.Addr) } },
	}
	random := rand.New(rand.NewPCG(*seed, 99))
	pause := func(most int) { time.Sleep(time.Duration(random.IntN(most)) * time.Millisecond) }
	s.readBack(func() {
		pause(300)
		chosen := random.Perm(len(faults))[:2]
		for _, i := range []int{max(chosen[0], chosen[1]), min(chosen[0], chosen[1])} { // commands to the replica come before its freeze
			defer faults[i]()()
			pause(700)
		}
	})
}
