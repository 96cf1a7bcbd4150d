package replica

import (
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestPlainMissCostsNoDistance(t *testing.T) {
	s := newScene(t, patient)
	for _, write := range [][]string{{"MSET", "s:1", "a", "s:2", "b", "s:3", "c"}, {"HSET", "h:1", "f", "v"}, {"RPUSH", "l:1", "x"}, {"SADD", "set:1", "m"}} {
		s.Redis.Do(write...)
	}
	s.start(1)
	node := s.Nodes[0]

	hold := s.far.Hold(testbed.Both) // a read that went to the master would get no answer
	s.want(node, "a", "GET", "s:1")
	s.want(node, shop.Nil, "GET", "s:none")
	s.want(node, "v", "HGET", "h:1", "f")
	s.want(node, "1", "LLEN", "l:1")
	s.want(node, "m", "SRANDMEMBER", "set:1")
	s.want(node, "2", "EXISTS", "h:1", "l:1")
	s.want(node, "WRONGTYPE", "LLEN", "s:1")
	if got := node.Do("MGET", "s:2", "s:3").Elements(); len(got) != 2 || got[0].String()+got[1].String() != "bc" {
		t.Fatalf("MGET gave %q", got)
	}
	hold.Release()

	// The reports come from the replica, and only from there.
	resume := s.pause()
	s.Redis.Do("SET", "s:1", "changed")
	s.want(node, "a", "GET", "s:1")
	resume()
	shop.Await(t, node, "changed", "GET", "s:1")
	if clients := s.Redis.InfoSection("clients")["tracking_clients"]; clients != "0" {
		t.Errorf("the master tracks for %s clients", clients)
	}

	// These stay with the master.
	s.settle()
	resume = s.pause()
	defer resume()
	s.Redis.Do("SET", "s:4", "new")
	s.Redis.Do("SADD", "set:2", "n")
	s.want(node, "new", "EVAL_RO", "return redis.call('GET', 's:4')", "1", "s:5")
	if page := node.Do("SSCAN", "set:2", "0").Elements(); len(page[1].Elements()) != 1 {
		t.Errorf("SSCAN gave %q", page)
	}
	conn := node.Dial()
	s.want(conn, "OK", "WATCH", "s:4")
	s.want(conn, "new", "GET", "s:4")
}

func TestWritesAreReadBackHoweverFarTheReplicaLags(t *testing.T) {
	s := newScene(t, patient)
	s.Extra = `computed: {page: {key: "page:<id:int>"}}`
	s.start(3)
	a, b := s.Nodes[0], s.Nodes[1]
	s.want(a, "OK", "MSET", "k:set", "old", "k:del", "old", "k:large", "old", "k:tx", "old", "k:piped", "old", "k:kept", "old")
	s.want(a, "2", "RPUSH", "k:jobs", "1", "2")
	s.everywhere("10", "GET", "price:1")
	shop.Await(t, s.Redis, "10", "GET", "price:1")
	s.want(a, "OK", "SET", "price:3", "10")
	s.settle()
	s.everywhere("old", "GET", "k:set")
	defer s.pause()()

	s.want(a, "OK", "SET", "k:set", "new")
	s.everywhere("new", "GET", "k:set")
	s.everywhere("3", "STRLEN", "k:set")
	s.want(a, "1", "DEL", "k:del")
	s.everywhere("0", "EXISTS", "k:del")
	s.want(a, "OK", "SET", "k:large", strings.Repeat("x", 9<<20))
	s.everywhere("xxx", "GETRANGE", "k:large", "0", "2")
	s.want(a, "OK", "LTRIM", "k:jobs", "1", "-1")
	s.everywhere("1", "LLEN", "k:jobs")

	conn := a.Dial()
	conn.SendRaw("MULTI\r\nSET k:tx new\r\nEXEC\r\nAPPEND k:piped er\r\nGETRANGE k:piped 0 -1\r\n")
	for range 4 {
		conn.Receive()
	}
	if got := conn.Receive().String(); got != "older" {
		t.Errorf("a read behind its client's write gave %q", got)
	}
	s.everywhere("new", "GET", "k:tx")

	// The push names only the source, and the worker's reply is held.
	held := s.far.HoldOn(testbed.ToClient, "$7\r\nthe-job")
	b.Dial().Send("BLMOVE", "k:queue", "k:active", "LEFT", "LEFT", "0")
	testbed.Eventually(t, "the worker blocks", func() bool { return s.Redis.InfoSection("clients")["blocked_clients"] == "1" })
	s.want(a, "1", "LPUSH", "k:queue", "the-job")
	s.everywhere("1", "LLEN", "k:active")
	held.Release()

	s.want(a, shop.Nil, "GET", "page:1")
	s.want(a, "OK", "SET", "page:1", "made", "EX", "3600")
	s.everywhere("made", "GET", "page:1")

	// The replica has the old row, and lacks a new one.
	s.DB.Exec("UPDATE price SET price = 12")
	before := s.Queries("price")
	s.want(a, "1", "DEL", "price:1")
	s.everywhere("12", "GET", "price:1")
	s.everywhere("12", "GET", "price:2")
	s.WantQueries(t, "price", before+2)
	s.everywhere("2", "GETRANGE", "price:4", "1", "1")

	if line := shop.Explain(t, b, "k:set", "replica"); !strings.Contains(line, "may lack this key's last write") {
		t.Errorf("EXPLAIN says %q", line)
	}
	if line := shop.Explain(t, b, "k:kept", "replica"); !strings.Contains(line, "answers for this key") || strings.Contains(line, "master") {
		t.Errorf("EXPLAIN says %q", line)
	}
	s.want(s.replica, "old", "GET", "k:set")
	s.WaitInfo("replica_passed_over", "0")
}

// Each of these marks every key, so the replica has to catch up between them.
func TestWritesOfUnnamedKeysAreReadBack(t *testing.T) {
	s := newScene(t, patient)
	s.start(2)
	a := s.Nodes[0]
	behind := func(change func()) {
		t.Helper()
		s.want(a, "OK", "MSET", "k:1", "old", "price:1", "5")
		s.settle()
		defer s.pause()()
		change()
	}
	behind(func() {
		s.want(a, "OK", "FLUSHDB")
		s.everywhere(shop.Nil, "GET", "k:1")
	})
	behind(func() {
		s.want(a, "OK", "TIERCACHE", "PURGE", "price:*")
		s.WaitInfo("pending_purges", "0")
		s.everywhere("10", "GET", "price:1")
	})
	behind(func() { // a delete that is remembered, and made once the master is back
		s.far.Cut()
		s.WaitInfo("upstream", "down")
		s.want(a, "LOADING", "DEL", "price:1")
		s.everywhere("10", "GET", "price:1")
		s.far.Heal()
		s.WaitInfo("owed_deletes", "0")
		s.everywhere("10", "GET", "price:1")
	})

	// A script's reply waits for the replica.
	s.settle()
	s.everywhere("old", "GET", "k:1")
	resume, conn := s.pause(), a.Dial()
	conn.Send("EVAL", "return redis.call('SET', 'k:1', 'new')", "0")
	shop.Await(t, s.Redis, "new", "GET", "k:1")
	if reply, err := conn.TryReceive(50 * time.Millisecond); err == nil {
		t.Fatalf("the script was answered %q before the replica had its write", reply)
	}
	resume()
	conn.Receive()
	s.everywhere("new", "GET", "k:1")
	s.WaitInfo("replica_passed_over", "0")
}

func TestScriptDoesNotWaitForEverForTheReplica(t *testing.T) {
	s := newScene(t, 2*time.Second)
	s.Redis.Do("MSET", "k:1", "old", "k:2", "old")
	s.start(2)
	s.everywhere("old", "GET", "k:1")
	s.pause()
	s.want(s.Nodes[0], "OK", "EVAL", "return redis.call('MSET', 'k:1', 'new', 'k:2', 'new')", "0")
	s.cutOff()
	s.everywhere("LOADING", "GET", "k:1")
	s.everywhere("LOADING", "GET", "k:2")
}

func TestScriptWhoseMasterGoesBeforeItsPositionIsKnownIsNotAcknowledged(t *testing.T) {
	s := newScene(t, 2*time.Second)
	s.Redis.Do("SET", "k:other", "kept")
	s.start(1)
	held, conn := s.far.HoldEachOn(testbed.ToServer, "replication"), s.Nodes[0].Dial()
	conn.Send("EVAL", "return redis.call('SET', 'k:1', 'new')", "0")
	held.Wait()
	shop.Await(t, s.Redis, "new", "GET", "k:1")
	s.cutOff()
	if got := conn.ReceiveUntilClosed(); len(got) > 0 {
		t.Errorf("the script was answered %q", got)
	}
	s.everywhere("kept", "GET", "k:other")
}

func TestScriptOutlivesTheConnectionThatAsksForItsPosition(t *testing.T) {
	s := newScene(t, patient)
	s.start(1)
	node := s.Nodes[0]
	held, conn := s.far.HoldOn(testbed.ToServer, "replication"), node.Dial()
	conn.Send("EVAL", "return redis.call('SET', 'k:1', 'new')", "0")
	held.Wait()
	shop.Await(t, s.Redis, "new", "GET", "k:1")
	s.want(node, "OK", "SET", "k:behind", "1") // on the script's connection, so its reply has come
	s.far.Reset()
	if reply, err := conn.TryReceive(patient); err != nil || reply.String() != "OK" {
		t.Fatalf("the script was answered %q, %v", reply, err)
	}
	s.want(node, "new", "GET", "k:1")
}

func TestExcludedKeyIsReadFromTheMaster(t *testing.T) {
	s := newScene(t, patient)
	node := testbed.StartNode(t, "upstream: {"+s.Upstream+"}\nl1: {exclude: ['lock:*']}")
	s.Nodes = []*testbed.Node{node}
	s.settle()
	defer s.pause()()
	s.Redis.Do("MSET", "lock:1", "taken", "k:1", "late")
	s.want(node, "taken", "GET", "lock:1")
	s.want(node, "1", "EXISTS", "lock:1", "k:1")
}

func TestOneReportOfASetAndALaterWriteIsNoEcho(t *testing.T) {
	s := newScene(t, patient)
	s.start(1)
	node := s.Nodes[0]
	s.want(node, shop.Nil, "GET", "k:1")
	resume := s.pause()
	s.want(node, "OK", "SET", "k:1", "first")
	s.want(node, "first", "GET", "k:1")
	s.Redis.Do("SET", "k:1", "second")
	s.replica.Freeze() // so that it reads both at once
	resume()
	testbed.Eventually(t, "the master has sent both", func() bool {
		return !strings.Contains(s.Redis.Do("CLIENT", "LIST", "TYPE", "replica").String(), "events=rw")
	})
	s.replica.Thaw()
	shop.Await(t, node, "second", "GET", "k:1")
}
