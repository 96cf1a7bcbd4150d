//go:build clients

package clients_test

import (
	"fmt"
	"regexp"
	"strconv"

	"tiercache/internal/testbed"
)

// A side is the servers that one app of each framework uses.
type side struct {
	t      testbed.TB
	master *testbed.Redis
	nodes  []*testbed.Node // none for the control

	replica *testbed.Redis // nil, and so is proxy, unless the fault is a failover
	proxy   *testbed.Proxy

	appAddr, workerAddr string
}

// startSide starts a Redis that keeps its data. Only a failover gets a proxy, since one would accept connections for a dead Redis.
func startSide(t testbed.TB, behindProxy bool) *side {
	s := &side{t: t, master: testbed.StartRedis(t, testbed.Args("--appendonly", "yes", "--appendfsync", "no"))}
	s.appAddr = s.master.Addr
	if behindProxy {
		s.replica = testbed.StartReplica(t, s.master)
		s.proxy = testbed.StartProxy(t, s.master.Addr)
		s.appAddr = s.proxy.Addr
	}
	s.workerAddr = s.appAddr
	return s
}

// addNodes puts two nodes with default settings before Redis: one for the apps, and one for their workers.
func (s *side) addNodes() *side {
	s.nodes = testbed.StartCluster(s.t, 2, fmt.Sprintf("upstream: {url: 'redis://%s'}", s.appAddr))
	for _, node := range s.nodes {
		node.WaitInfo("tiercache_upstream", "up")
	}
	s.appAddr, s.workerAddr = s.nodes[0].Addr, s.nodes[1].Addr
	return s
}

// failOver swaps the roles and loses no write. The old master keeps its connections.
func (s *side) failOver() {
	old, next := s.master, s.replica
	must := func(r *testbed.Redis, command ...string) {
		if reply := r.Do(command...); reply.IsError() {
			s.t.Fatalf("%s: %s", command, reply)
		}
	}
	offset := func(r *testbed.Redis) string { return r.InfoSection("replication")["master_repl_offset"] }

	must(old, "CLIENT", "PAUSE", "60000", "WRITE")
	testbed.Eventually(s.t, "the replica has every write", func() bool { return offset(old) == offset(next) })
	must(next, "REPLICAOF", "NO", "ONE")
	s.proxy.Retarget(next.Addr)
	must(old, "REPLICAOF", "127.0.0.1", strconv.Itoa(next.Port))
	must(old, "CLIENT", "UNPAUSE")
	s.master, s.replica = next, old
}

var newKey = regexp.MustCompile(`[^:]*:` + newKeyWrite.key + `\d+$`) // a framework may add a prefix of its own

// newKeys is the keys of newKeyWrite that the master holds.
func (s *side) newKeys() map[string]bool {
	keys := map[string]bool{}
	for _, key := range s.master.Do("KEYS", "*").Elements() {
		keys[newKey.FindString(key.String())] = true
	}
	return keys
}
