package topology_test

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// calmSentinel fails over only when told to, however slow the machine.
func calmSentinel(t *testing.T) *testbed.Sentinel {
	t.Helper()
	s := testbed.StartSentinel(t)
	expect(t, s.Watcher, "SENTINEL SET main down-after-milliseconds 60000 failover-timeout 60000", "OK")
	return s
}

// laggard is a Sentinel that names master at epoch 0 for good, since its user may hear no news.
func laggard(t *testing.T, master *testbed.Redis) *testbed.Redis {
	t.Helper()
	expect(t, master, "ACL SETUSER deaf on >deaf -@all", "OK")
	s := testbed.StartRedis(t, testbed.Args("--sentinel"))
	both := s.Dial()
	both.SendRaw("SENTINEL MONITOR main 127.0.0.1 " + strconv.Itoa(master.Port) + " 9\r\nSENTINEL SET main auth-user deaf auth-pass deaf\r\n")
	expectReplies(t, both, "OK", "OK")
	return s
}

func TestSentinelFailoverAfterKillUnderLoad(t *testing.T) {
	t.Parallel()
	s, db := calmSentinel(t), openShop(t)
	tr := startTraffic(t, db, testbed.StartCluster(t, 2, db.config(viaSentinel(s.Addrs()...))))
	tr.outage.Store(true)
	tr.lossy(s.Master, "probe", func() *testbed.Redis {
		s.Master.Kill()
		tr.flow()
		expect(t, s.Watcher, "SENTINEL SET main down-after-milliseconds 1000", "OK")
		testbed.Eventually(t, "Sentinel promotes the replica", func() bool { return s.Current() == s.Replica })
		return s.Replica
	})
}

func TestSentinelFailoverOnCommandUnderLoad(t *testing.T) {
	t.Parallel()
	s, db := calmSentinel(t), openShop(t)
	nodes := testbed.StartCluster(t, 2, db.config(viaSentinel(s.Addrs()...)))
	blocked, subscriber := nodes[0].Dial(), nodes[1].Dial()
	blocked.Send("BLPOP", "jobs", "0")
	expect(t, subscriber, "SUBSCRIBE news", "[subscribe news 1]")

	tr := startTraffic(t, db, nodes)
	tr.outage.Store(true) // the promotion closes the replica's connections
	tr.lossy(s.Master, "probe", s.Failover)

	// Neither may go on waiting on the old master.
	if reply, err := blocked.TryReceive(testbed.Patience); !errors.Is(err, io.EOF) {
		t.Errorf("BLPOP: %q, %v", reply, err)
	}
	if reply, err := subscriber.TryReceive(testbed.Patience); err == nil || isTimeout(err) {
		t.Errorf("the subscriber is still connected: %q, %v", reply, err)
	}
}

func TestSentinelThatIsBehindIsOutvoted(t *testing.T) {
	t.Parallel()
	s, db := calmSentinel(t), openShop(t)
	behind := laggard(t, s.Master)
	node := testbed.StartNode(t, db.config(viaSentinel(behind.Addr, s.Watcher.Addr)))
	expect(t, node, "SET k 1", "OK")
	next := s.Failover()
	expect(t, next, "SET k 2", "OK")
	await(t, node, "GET k", "2")

	s.Watcher.Kill()
	asked := processed(behind)
	testbed.Eventually(t, "the node has asked the other Sentinel again", func() bool { return processed(behind) > asked+12 })
	expect(t, node, "SET k 3", "OK")
	expect(t, next, "GET k", "3")
}

// processed counts a Sentinel's commands, less the INFOs that ask for the count.
func processed(sentinel *testbed.Redis) int {
	connections, _ := strconv.Atoi(sentinel.InfoSection("stats")["total_connections_received"])
	commands, _ := strconv.Atoi(sentinel.InfoSection("stats")["total_commands_processed"])
	return commands - connections
}

func TestNodeWithSentinelBehindFollowsItsPeer(t *testing.T) {
	t.Parallel()
	s, db := calmSentinel(t), openShop(t)
	behind := db.config(viaSentinel(laggard(t, s.Master).Addr))
	a := testbed.StartCluster(t, 1, db.config(viaSentinel(s.Addrs()...)))[0]
	b := testbed.Join(t, []*testbed.Node{a}, behind)
	testbed.WaitMembers(2, a, b)
	expect(t, a, "SET k old", "OK")
	cache(t, b, "k", "old")

	next := s.Failover()
	testbed.Eventually(t, "A writes to the new master", func() bool {
		return !a.Do("SET", "probe", "1").IsError() && next.Do("GET", "probe").String() == "1"
	})
	s.Watcher.Kill() // the old master goes on as a master
	expect(t, a, "SET k new", "OK")
	expect(t, b, "GET k", "new")

	late := testbed.Join(t, []*testbed.Node{a}, behind)
	await(t, late, "GET k", "new")
}

func TestSentinelThatIsSetUpAfreshIsFollowed(t *testing.T) {
	t.Parallel()
	s, other, db := calmSentinel(t), testbed.StartRedis(t), openShop(t)
	s.Failover() // its epoch is no longer 0
	node := testbed.StartNode(t, db.config(viaSentinel(s.Addrs()...)))
	await(t, node, "SET k first", "OK")
	expect(t, other, "SET k other", "OK")
	expect(t, s.Watcher, "SENTINEL REMOVE main", "OK")
	node.WaitLog("No such master")
	expect(t, s.Watcher, "SENTINEL MONITOR main 127.0.0.1 "+strconv.Itoa(other.Port)+" 1", "OK")
	await(t, node, "GET k", "other")
}

func TestSentinelWithItsOwnUser(t *testing.T) {
	t.Parallel()
	master, db := testbed.StartRedis(t), openShop(t)
	sentinel := laggard(t, master)
	both := sentinel.Dial()
	both.SendRaw("ACL SETUSER finder on >secret +sentinel|master +sentinel|get-master-addr-by-name\r\nACL SETUSER default off\r\n")
	expectReplies(t, both, "OK", "OK")
	upstream := viaSentinel(sentinel.Addr)
	expectCheck(t, db.config(upstream), false, "NOAUTH")
	node := testbed.StartNode(t, db.config(strings.Replace(upstream, "{", "{username: finder, password: secret, ", 1)))
	expect(t, node, "SET k v", "OK")
}

func TestReplicaThatSentinelNamesIsNotUsed(t *testing.T) {
	t.Parallel()
	master, db := testbed.StartRedis(t), openShop(t)
	replica := testbed.StartReplica(t, master)
	config := db.config(viaSentinel(laggard(t, replica).Addr))
	node := testbed.StartNode(t, config)
	node.WaitLog("it is a replica")
	expectError(t, node, "GET k", "LOADING")
	expectCheck(t, config, false, "it is a replica")
}

func TestStartWhileEverySentinelIsDown(t *testing.T) {
	t.Parallel()
	master, db := testbed.StartRedis(t), openShop(t)
	sentinel := testbed.StartProxy(t, laggard(t, master).Addr)
	sentinel.Cut()
	config := db.config(viaSentinel(sentinel.Addr))
	node := testbed.StartNode(t, config)
	node.WaitLog("a Sentinel does not say where the master is")
	expect(t, node, "GET product:1", "product:1=0")
	expectError(t, node, "SET k v", "LOADING")
	expectCheck(t, config, false, "upstream.sentinel")

	sentinel.Heal()
	await(t, node, "SET k v", "OK")
	await(t, node, "LPUSH list v", "1")
	expectCheck(t, config, true, master.Addr)

	sentinel.Cut() // the master that is known goes on serving
	expect(t, master, "SET k w", "OK")
	await(t, node, "GET k", "w")
}
