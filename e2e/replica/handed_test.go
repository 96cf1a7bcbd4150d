package replica

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestClientThatIsHandedWorkReadsWhatCameBeforeIt(t *testing.T) {
	s := newScene(t, patient)
	s.Extra = `computed: {page: {key: "page:<id:int>"}}`
	s.Redis.Do("SET", "k:count", "old")
	s.Redis.Do("XGROUP", "CREATE", "q:stream", "g", "0", "MKSTREAM")
	s.start(2)
	s.everywhere("old", "GET", "k:count")
	resume := s.pause()
	s.Redis.Do("MSET", "k:job", "new", "k:count", "new", "q:string", "job")
	s.Redis.Do("RPUSH", "q:list", "1", "2", "3", "4")
	s.Redis.Do("SADD", "q:set", "1")
	s.Redis.Do("ZADD", "q:zset", "1", "1")
	s.Redis.Do("XADD", "q:stream", "*", "job", "1")

	workers := map[string]*testbed.Conn{}
	for _, commands := range []string{
		"LPOP q:list", "BLPOP q:list 0", "BLMOVE q:list q:active LEFT LEFT 0", "SPOP q:set", "BZPOPMIN q:zset 0", "GETDEL q:string",
		"XREADGROUP GROUP g c STREAMS q:stream >", "XREAD BLOCK 0 STREAMS q:stream 0",
		"SET lock:1 me NX PX 60000", "HSETNX lock:2 holder me", "SET page:1 me NX",
		"MULTI\r\nPING\r\nRPOP q:list\r\nEXEC", "SETNX lock:3 me\r\nGET k:count",
	} {
		conn := s.Nodes[0].Dial()
		conn.SendRaw(commands + "\r\n")
		if workers[commands] = conn; strings.HasPrefix(commands, "MULTI") {
			for range 3 {
				conn.Receive()
			}
		}
	}
	shop.Await(t, s.Redis, "0", "EXISTS", "q:list", "q:set", "q:zset", "q:string")
	shop.Await(t, s.Redis, "4", "EXISTS", "lock:1", "lock:2", "lock:3", "page:1")
	for commands, conn := range workers {
		if reply, err := conn.TryReceive(10 * time.Millisecond); err == nil {
			t.Fatalf("%q was answered %q before the replica had come as far", commands, reply)
		}
	}
	resume()
	for commands, conn := range workers {
		if reply := conn.Receive(); reply.IsError() || reply.IsNull() {
			t.Errorf("%q was answered %q", commands, reply)
		}
		s.everywhere("new", "GET", "k:job")
		s.everywhere("new", "GET", "k:count")
	}
	if got := shop.Text(workers["SETNX lock:3 me\r\nGET k:count"].Receive()); got != "new" {
		t.Errorf("a read behind a lock gave %q", got)
	}
	s.WaitInfo("replica_passed_over", "0")
}

func TestReplyThatHandsOverNothingDoesNotWait(t *testing.T) {
	s := newScene(t, patient)
	s.Extra = `computed: {page: {key: "page:<id:int>"}}`
	s.Redis.Do("SET", "lock:1", "taken")
	s.Redis.Do("XADD", "q:stream", "*", "job", "1")
	s.start(1)
	conn := s.Nodes[0].Dial()
	defer s.pause()()
	s.Redis.Do("SET", "k:ahead", "1")

	s.want(conn, shop.Nil, "LPOP", "q:none")
	s.want(conn, shop.Nil, "SET", "lock:1", "me", "NX")
	s.want(conn, "OK", "SET", "k:1", "NX")
	s.want(conn, shop.Nil, "GET", "page:1")
	s.want(conn, "OK", "SET", "page:1", "made", "NX", "EX", "3600")
	s.want(conn, shop.Nil, "GET", "page:2")
	for _, command := range [][]string{{"MULTI"}, {"INCR", "k:2"}, {"LPOP", "q:none"}, {"SETNX", "page:2", "made"}, {"EXEC"}} {
		conn.Do(command...)
	}
	if got := conn.Do("XREAD", "STREAMS", "q:stream", "0"); len(got.Elements()) != 1 { // the replica's own answer
		t.Errorf("XREAD gave %q", got)
	}
	s.WaitInfo("replica_passed_over", "0")
}

// The master falls silent between the pop and the question for its position.
func TestPoppedJobIsDeliveredWithoutTheMaster(t *testing.T) {
	s := newScene(t, time.Second)
	s.Redis.Do("SET", "k:hot", "kept")
	s.start(2)
	s.keepCopies("k:hot", "kept")
	worker := s.blockedWorker()
	s.pause()
	s.far.HoldEachOn(testbed.ToServer, "replication")
	s.Redis.Do("SET", "k:job", "new")
	s.Redis.Do("RPUSH", "q:list", "job")
	wantJob(t, worker)
	s.cutOff()
	s.everywhere("LOADING", "GET", "k:job")
	s.everywhere("kept", "GET", "k:hot")
}

func TestNodeThatStopsDeliversTheJobThatWaitsForTheReplica(t *testing.T) {
	inTime(t, 2*time.Second, func(s *scene) bool {
		s.start(1)
		worker := s.blockedWorker()
		s.pause()
		s.far.Hold(testbed.ToServer) // the node's hang-up too, at which the proxy would drop the reply
		reply := s.far.HoldOn(testbed.ToClient, "the-job")
		s.Redis.Do("RPUSH", "q:list", "the-job")
		reply.Wait()
		began := time.Now()
		s.Nodes[0].Signal(syscall.SIGTERM)
		s.Nodes[0].WaitLog("stopping")
		if reply.Release(); time.Since(began) >= time.Second {
			return false // the node may rightly have given up on the master's reply
		}
		wantJob(t, worker)
		return true
	})
}

func (s *scene) blockedWorker() *testbed.Conn {
	s.t.Helper()
	worker := s.Nodes[0].Dial()
	worker.Send("BLPOP", "q:list", "0")
	testbed.Eventually(s.t, "the worker blocks", func() bool { return s.Redis.InfoSection("clients")["blocked_clients"] == "1" })
	return worker
}

func wantJob(t *testing.T, worker *testbed.Conn) {
	t.Helper()
	if reply, err := worker.TryReceive(patient); err != nil || len(reply.Elements()) != 2 {
		t.Fatalf("the worker was answered %q, %v", reply, err)
	}
}
