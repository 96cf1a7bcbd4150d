package races_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// When Redis counts as down, and when it does not.

func wantNoOutage(t *testing.T, n *testbed.Node) {
	t.Helper()
	if strings.Contains(n.Log(), "Redis is down") {
		t.Error("the node took Redis for down")
	}
}

func awaitHeartbeats(t *testing.T, redis *testbed.Redis, count int) {
	t.Helper()
	before := redis.Calls("hello")
	testbed.Eventually(t, "heartbeats", func() bool { return redis.Calls("hello") >= before+count })
}

func TestRedisWhoseSnapshotFailedStillServesReads(t *testing.T) {
	s := newShop(t)
	shop.Want(t, s.Redis, "OK", "SET", "product:1", "held", "EX", "3600")
	shop.Want(t, s.Redis, "OK", "CONFIG", "SET", "save", "3600 1")
	if err := os.Mkdir(filepath.Join(s.Redis.Do("CONFIG", "GET", "dir").Field("dir").String(), "dump.rdb"), 0o700); err != nil {
		t.Fatal(err)
	}
	s.Redis.Do("BGSAVE")
	shop.Await(t, s.Redis, "MISCONF", "PING")
	n := s.Timeout(2 * time.Second).Start(1)
	awaitHeartbeats(t, s.Redis, 2)
	cache(t, n, "product:1", "held")
	shop.Want(t, n, "MISCONF", "SET", "k", "v")
	s.WantQueries(t, "product", 0)
	wantNoOutage(t, n)
}

func TestScriptsOwnErrorIsNoOutage(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	n := startBefore(t, redis.Addr, "")
	conn := n.Dial()
	conn.Do("HELLO", "3")
	for _, word := range []string{"BUSY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "READONLY"} {
		shop.Want(t, conn, word, "EVAL", "return redis.error_reply('"+word+" says the script')", "1", "lock")
	}
	awaitHeartbeats(t, redis, 2)
	wantNoOutage(t, n)
	if strings.Contains(n.Log(), "dials its address again") {
		t.Error("the node left its master")
	}
}

func TestBusyClusterMasterStaysDown(t *testing.T) {
	t.Parallel()
	c := testbed.StartRedisCluster(t, 2, 0, testbed.Args("--cluster-node-timeout", "60000"))
	n := testbed.StartNode(t, fmt.Sprintf("upstream: {cluster: {addrs: [%s]}, timeout: 1s, dead_after: 1m}", c.Masters[0].Addr))
	master := c.Masters[0]
	if master == c.MasterOf("tiercache:ping") { // the other answers the heartbeat's key with MOVED
		master = c.Masters[1]
	}
	end := busy(t, master)
	n.WaitLog("BUSY")
	ups := strings.Count(n.Log(), "Redis is up")
	for range 500 {
		if time.Sleep(2 * time.Millisecond); strings.Count(n.Log(), "Redis is up") > ups {
			t.Fatal("a busy master was taken for up")
		}
	}
	end()
	n.WaitInfo("tiercache_upstream", "up")
}

func TestLateAnswerFromRedisBeatsAFailedLoad(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product", "query: SELECT price / 0 FROM product WHERE id = :id").Timeout(time.Second)
	shop.Want(t, s.Redis, "OK", "SET", "product:1", "held", "EX", "3600")
	n := s.Start(1)
	s.Redis.Freeze()
	held, lacking := n.Dial(), n.Dial()
	held.Send("GET", "product:1")
	lacking.Send("GET", "product:2")
	n.WaitInfo("tiercache_loads_failed", "2")
	s.Redis.Thaw()
	wantReply(t, held, "held")
	wantReply(t, lacking, "LOADFAILED")
}

func TestLargeRequestOnItsWayIsNoSilence(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	wire := testbed.StartProxy(t, redis.Addr)
	n := testbed.StartNode(t, fmt.Sprintf("upstream: {url: \"redis://%s\", timeout: 1s, dead_after: 1s}", wire.Addr))
	conn, upload := n.Dial(), wire.HoldOn(testbed.ToServer, "xxxx")
	conn.Send("SET", "large", strings.Repeat("x", 8<<20))
	upload.Wait()
	awaitHeartbeats(t, redis, 10) // twice dead_after
	upload.Release()
	wantReply(t, conn, "OK")
}

func TestDemotedMasterIsLeftForTheNewOne(t *testing.T) {
	t.Parallel()
	old := testbed.StartRedis(t)
	promoted, address := testbed.StartReplica(t, old), testbed.StartProxy(t, old.Addr)
	nodes := testbed.StartCluster(t, 2, fmt.Sprintf("upstream: {url: \"redis://%s\", timeout: 2s, dead_after: 1m}", address.Addr))
	shop.Want(t, nodes[0], "OK", "SET", "k", "old")
	cache(t, nodes[1], "k", "old")
	shop.Await(t, promoted, "old", "GET", "k")

	// The old master follows nobody, so only a node that has left it sees the next write.
	worker := nodes[0].Dial()
	worker.Send("BLPOP", "jobs", "0")
	testbed.Eventually(t, "the worker blocks", func() bool { return stat(old, "clients", "blocked_clients") == 1 })
	shop.Want(t, promoted, "OK", "REPLICAOF", "NO", "ONE")
	readOnly(t, old)
	wantReply(t, worker, closed)
	shop.Want(t, nodes[0], "READONLY", "SET", "k", "new")
	address.Retarget(promoted.Addr)
	nodes[0].Do("SET", "k", "new") // a client of Redis would connect again after this one
	shop.Want(t, nodes[0], "OK", "SET", "k", "new")
	shop.Want(t, nodes[1], "new", "GET", "k")
}

func TestJobIsNotLostWhenItsWorkerReachedTheNewMasterFirst(t *testing.T) {
	t.Parallel()
	old, next := testbed.StartRedis(t), testbed.StartRedis(t)
	address := testbed.StartProxy(t, old.Addr)
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: \"redis://%s\", timeout: 2s, dead_after: 1m}", address.Addr))
	shop.Want(t, node, "OK", "SET", "k", "old")
	address.Retarget(next.Addr)
	worker := node.Dial()
	worker.Send("BLMOVE", "jobs", "taken", "LEFT", "LEFT", "0")
	testbed.Eventually(t, "the worker blocks", func() bool { return stat(next, "clients", "blocked_clients") == 1 })

	// Closing that connection now could lose a job that Redis has just put on it.
	readOnly(t, old)
	node.Do("SET", "k", "new")
	shop.Want(t, node, "OK", "SET", "k", "new")
	shop.Want(t, next, "1", "RPUSH", "jobs", "job")
	wantReply(t, worker, "job")
}

func TestReadsAndWritesStayTogetherWhenTheAddressMoves(t *testing.T) {
	t.Parallel()
	old, next := testbed.StartRedis(t), testbed.StartRedis(t)
	old.Do("SET", "k", "old")
	address := testbed.StartProxy(t, old.Addr)
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: \"redis://%s\", timeout: 10s, dead_after: 1m}", address.Addr))
	cache(t, node, "k", "old")
	address.Retarget(next.Addr) // and the old master is not demoted
	shop.Want(t, node, "OK", "SET", "k", "new")
	shop.Want(t, node, "new", "GET", "k")
}

func TestThawedNodeRunsNothingThatItsClientGaveUp(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	nodes := testbed.StartCluster(t, 2, fmt.Sprintf("upstream: {url: %q, timeout: 1s, dead_after: 1m}", redis.URL()))
	impatient, patient := nodes[0].Dial(), nodes[0].Dial()
	shop.Await(t, impatient, "OK", "SET", "k", "first")
	patient.Do("PING")

	nodes[0].Freeze()
	frozen := time.Now()
	impatient.Send("SET", "k", "given up")
	impatient.Close()
	patient.Send("SET", "other", "waited for")
	shop.Await(t, nodes[1], "OK", "SET", "k", "last")
	testbed.Eventually(t, "the freeze is a long one", func() bool { return time.Since(frozen) > 1100*time.Millisecond })
	nodes[0].Thaw()
	wantReply(t, patient, "OK")
	testbed.Eventually(t, "the node has closed the other client", func() bool {
		return !strings.Contains(nodes[0].Do("CLIENT", "LIST").String(), " addr="+impatient.LocalAddr().String()+" ")
	})
	shop.Want(t, redis, "last", "GET", "k")
}
