package replica

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestReadsGoOnWithoutTheMaster(t *testing.T) {
	s := newScene(t, patient)
	s.Redis.Do("MSET", "k:unread", "v", "k:written", "old", "k:read", "old", "k:tried", "v", "price:1", "5", "price:2", "5")
	s.Redis.Do("RPUSH", "k:list", "x")
	s.Redis.Do("SET", "k:large", strings.Repeat("x", 2<<20))
	s.start(2)
	a := s.Nodes[0]
	s.pause()
	s.want(a, "5", "APPEND", "k:written", "er")
	s.want(a, "5", "APPEND", "k:read", "er")
	s.everywhere("older", "GET", "k:read")
	s.want(a, "1", "DEL", "price:2")
	s.cutOff()

	s.want(a, "LOADING", "SET", "k:tried", "never")
	check := func() {
		t.Helper()
		s.everywhere("v", "GET", "k:unread")
		s.everywhere("v", "GET", "k:tried")
		s.everywhere("x", "LINDEX", "k:list", "0")
		s.everywhere(shop.Nil, "GET", "k:none")
		s.everywhere("5", "GET", "price:1")
		s.everywhere("10", "GET", "price:2")
		s.everywhere("LOADING", "GET", "k:written")
		s.everywhere("LOADING", "STRLEN", "k:written")
	}
	check()
	s.everywhere("older", "GET", "k:read")
	for range 2 {
		if got := len(a.Do("GET", "k:large").Bytes()); got != 2<<20 {
			t.Errorf("a large value has %d bytes", got)
		}
	}
	queuing := a.Dial()
	s.want(queuing, "OK", "CLIENT", "SETINFO", "LIB-NAME", "ioredis")
	s.want(queuing, "0", "SCARD", "k:none")

	// A node that joins now inherits the markers, and they outlive those who had them.
	old := s.Nodes
	s.Nodes = []*testbed.Node{testbed.Join(t, old, s.Config())}
	s.WaitInfo("in_step", "1")
	s.WaitInfo("replica_serving", "1")
	for _, n := range old {
		n.Stop()
	}
	check()

	// One that starts alone cannot know what the replica lacks.
	alone := testbed.StartNode(t, s.Config())
	s.want(alone, "LOADING", "GET", "k:written")
}

func TestKeyThatWasReadOnceOutlivesTheMaster(t *testing.T) {
	s := newScene(t, patient)
	s.start(2)
	resume := s.pause()
	s.want(s.Nodes[0], "OK", "SET", "k:1", "new")
	s.everywhere("new", "GET", "k:1")
	for _, n := range s.Nodes {
		testbed.Eventually(t, "the node has seen the lag", func() bool { return n.Info()["tiercache_replica_lag_ms"] != "0" })
	}
	s.far.Cut()
	s.WaitInfo("upstream", "down")
	s.everywhere("new", "GET", "k:1")
	resume() // the report removes the copy, and the position ends the marker
	s.WaitInfo("replica_marked_keys", "0")
	s.everywhere("new", "GET", "k:1")
}

func TestSilentMasterAndStaleIfError(t *testing.T) {
	s := newScene(t, time.Second)
	s.Redis.Do("MSET", "k:1", "v", "k:2", "v")
	s.replicated()
	node := testbed.StartNode(t, "upstream: {"+s.Upstream+"}\nl1: {stale_if_error: 1h}")
	brief := testbed.StartNode(t, "upstream: {"+s.Upstream+"}\nl1: {stale_if_error: 100ms}")
	s.Nodes = []*testbed.Node{node, brief}
	s.settle()
	s.pause()
	s.far.Hold(testbed.Both)
	for i := 0; node.Info()["tiercache_upstream"] == "up"; i++ {
		s.want(node, shop.Nil, "GET", fmt.Sprint("k:none", i))
	}
	s.want(node, "v", "GET", "k:1")
	s.far.Cut()
	s.WaitInfo("upstream", "down")
	brief.WaitInfo("tiercache_replica_serving", "0")
	s.want(brief, "LOADING", "GET", "k:2")
}

func TestFaultyReplicaIsPassedOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		timeout time.Duration
		cause   string
		fault   func(s *scene) (mend func())
	}{
		"down": {patient, "it is down", func(s *scene) func() {
			s.replica.Kill()
			return func() { s.replica.Restart(); s.follow(s.stream.Addr) }
		}},
		"cut off": {2 * time.Second, "it has lost its master", func(s *scene) func() { s.stream.Cut(); return s.stream.Heal }},
		"late": {time.Second, "it is more than upstream.timeout behind", func(s *scene) func() {
			resume := s.pause()
			s.Redis.Do("SET", "k:ahead", "1")
			return resume
		}},
		"promoted": {2 * time.Second, "it is a master", func(s *scene) func() {
			s.replica.Do("REPLICAOF", "NO", "ONE")
			return func() { s.follow(s.stream.Addr) }
		}},
		"of another master": {2 * time.Second, "it follows another master", func(s *scene) func() {
			other := testbed.StartRedis(s.t)
			other.Do("MSET", "k:1", "foreign", "k:2", "foreign")
			s.follow(other.Addr)
			return func() { s.follow(s.stream.Addr) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.timeout)
			s.Redis.Do("MSET", "k:1", "old", "k:2", "old")
			s.start(1)
			node := s.Nodes[0]
			s.want(node, "old", "GET", "k:1")
			mend := c.fault(s)
			s.want(node, "old", "GET", "k:2")
			s.awaitCause(c.cause)
			s.Redis.Do("SET", "k:1", "new")
			shop.Await(t, node, "new", "GET", "k:1")
			testbed.Eventually(t, "the master vouches for a copy", func() bool {
				s.want(node, "new", "GET", "k:1")
				return strings.HasPrefix(shop.Explain(t, node, "k:1", "l1"), "fresh")
			})
			if name == "down" { // the next look at it would be a fifth of the timeout away
				return
			}
			mend()
			s.settle()
			s.Redis.Do("SET", "k:1", "newer")
			shop.Await(t, node, "newer", "GET", "k:1")
		})
	}
}

func TestMasterThatRestartsEmpty(t *testing.T) {
	s := newScene(t, 2*time.Second)
	s.Redis.Do("MSET", "k:1", "old", "k:2", strings.Repeat("so that the old offset is the higher", 100))
	s.start(1)
	node := s.Nodes[0]
	s.stream.Cut()
	s.Redis.Kill()
	s.Redis.Restart()
	shop.Await(t, node, "OK", "SET", "k:1", "new")
	s.WaitInfo("replica_in_use", "0")
	s.want(node, "3", "STRLEN", "k:1")
	s.want(node, shop.Nil, "GET", "k:2")
	s.stream.Heal()
	s.settle()
	s.want(node, "new", "GET", "k:1")
}

func TestChainedReplicaThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	group := testbed.StartSentinel(t, testbed.Password("secret"))
	last := testbed.StartReplica(t, group.Replica, testbed.Password("secret"))
	last.Do("ACL", "SETUSER", "near", "on", ">own", "~*", "&*", "+@all")
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {sentinel: {master: %s, addrs: [%q]}, password: secret, replica: \"redis://near:own@%s\", timeout: 2s}",
		group.Name, group.Addrs()[0], last.Addr), testbed.Password("secret"))
	readsThere := func(key string) {
		t.Helper()
		testbed.Eventually(t, "a write is taken", func() bool { return !node.Do("SADD", key, "v").IsError() })
		testbed.Eventually(t, "the replica answers", func() bool {
			before := last.Calls("srandmember")
			return shop.Text(node.Do("SRANDMEMBER", key)) == "v" && last.Calls("srandmember") > before
		})
	}
	readsThere("k:1")
	node.WaitLog("masters=[" + group.Failover().Addr + "]")
	readsThere("k:2")
}

func TestNodeThatLaggedInheritsTheMarkers(t *testing.T) {
	s := newScene(t, time.Second)
	s.Redis.Do("MSET", "k:copied", "old", "k:unread", "old")
	s.start(2)
	writer, lagged := s.Nodes[0], s.Nodes[1]
	s.want(lagged, "old", "GET", "k:copied")
	lagged.Freeze()
	s.pause()
	s.want(writer, "OK", "SET", "k:first", "1")
	writer.WaitInfo("tiercache_lagging_members", "1")
	s.want(writer, "OK", "MSET", "k:copied", "new", "k:unread", "new")
	s.far.Cut()
	lagged.Thaw()
	writer.WaitInfo("tiercache_lagging_members", "0")
	lagged.WaitInfo("tiercache_in_step", "1")
	lagged.WaitInfo("tiercache_upstream", "down")
	s.want(lagged, "LOADING", "GET", "k:copied")
	s.want(lagged, "LOADING", "GET", "k:unread")
}

func TestOutageTurnsToTheReplicaBeforeThePeers(t *testing.T) {
	s := newScene(t, patient)
	s.Redis.Do("MSET", "k:1", "v", "k:marked", "old")
	s.start(2)
	holder, asker := s.Nodes[0], s.Nodes[1]
	s.want(holder, "v", "GET", "k:1")
	s.pause()
	s.want(holder, "OK", "SET", "k:marked", "new")
	s.cutOff()

	s.want(asker, "v", "GET", "k:1")
	s.want(asker, "v", "GETRANGE", "k:1", "0", "-1")
	s.want(asker, shop.Nil, "GET", "k:none")
	if asked := shop.Sum("copies_searched", s.Nodes...) + shop.Sum("copies_lent", s.Nodes...); asked > 0 {
		t.Errorf("the peers were asked %d times for what the replica holds", asked)
	}
	s.want(asker, "new", "GET", "k:marked")
}

// Redis empties a replica before it loads a snapshot. If that fails, the replica goes on showing its old offset.
func TestReplicaThatAFailedSyncHasEmptiedIsNotRead(t *testing.T) {
	s := newScene(t, patient)
	s.Redis.Do("SET", "k:1", "v")
	s.start(1)
	s.cutOff()
	s.point(masterWithAnUnreadableSnapshot(t))
	shop.Await(t, s.replica, "0", "DBSIZE")
	s.WaitInfo("replica_serving", "0")
	s.want(s.Nodes[0], "LOADING", "GET", "k:1")
}

// masterWithAnUnreadableSnapshot serves one replica, as a master of a later version would.
func masterWithAnUnreadableSnapshot(t *testing.T) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if listener.Close(); err != nil {
			return
		}
		defer conn.Close()
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			switch lines.Text() {
			case "PING", "REPLCONF":
				fmt.Fprint(conn, "+OK\r\n")
			case "PSYNC":
				fmt.Fprintf(conn, "+FULLRESYNC %s 0\r\n$9\r\nREDIS9999", strings.Repeat("f", 40))
			}
		}
	}()
	return listener.Addr().String()
}

func TestScriptThatOutlivesTheReplicaLeavesNoOldCopy(t *testing.T) {
	s := newScene(t, patient)
	s.Redis.Do("SET", "k:1", "old")
	s.start(1)
	node := s.Nodes[0]
	s.want(node, "old", "GET", "k:1")
	s.pause()
	s.far.HoldEachOn(testbed.ToServer, "tiercache-feed")
	conn := node.Dial()
	conn.Send("EVAL", "return redis.call('SET', 'k:1', 'new')", "0")
	shop.Await(t, s.Redis, "new", "GET", "k:1")
	s.replica.Kill()
	if got := shop.Text(conn.Receive()); got != "OK" {
		t.Fatalf("the script was answered %q", got)
	}
	s.cutOff()
	s.want(node, "LOADING", "GET", "k:1")
}

// The replication ends first, so the script's position is known and never shown.
func TestScriptUnderWayAtACutCostsNoReads(t *testing.T) {
	inTime(t, 2*time.Second, func(s *scene) bool {
		s.Redis.Do("MSET", "k:hot", "kept", "k:cold", "kept")
		s.start(2)
		s.keepCopies("k:hot", "kept")
		s.pause()
		node := s.Nodes[0]
		conn, began := node.Dial(), time.Now()
		conn.Send("EVAL", "return redis.call('INCR', KEYS[1])", "1", "k:rate")
		shop.Await(t, s.Redis, "1", "GET", "k:rate")
		testbed.Eventually(t, "the node has seen the lag", func() bool { return node.Info()["tiercache_replica_lag_ms"] != "0" })
		if s.cutOff(); time.Since(began) >= time.Second {
			return false // the master may rightly have taken the replica's place
		}
		if reply, err := conn.TryReceive(patient); err == nil {
			t.Errorf("the script was answered %q", reply)
		}
		s.everywhere("kept", "GET", "k:hot")
		s.everywhere("kept", "GET", "k:cold")
		return true
	})
}

func TestRefusedFlushCostsNoReads(t *testing.T) {
	s := newScene(t, patient)
	s.Redis.Do("SET", "k:1", "kept")
	s.start(2)
	s.cutOff()
	s.want(s.Nodes[0], "LOADING", "FLUSHDB")
	s.everywhere("kept", "GET", "k:1")
}
