package computed

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// gone checks that no node and no Redis has a value of the key. It takes no lease.
func (s *scene) gone(key string) {
	s.t.Helper()
	for _, n := range s.nodes {
		if n.Running() && shop.Explain(s.t, n, key, "l1") != "no copy" {
			s.t.Fatalf("a node holds %s: %s", key, shop.Explain(s.t, n, key, "l1"))
		}
	}
	if s.hasRedis() {
		shop.Want(s.t, s.redis, "0", "EXISTS", key)
	}
}

// overtakenBy checks that the computations which a command overtakes leave nothing, and that the next one fills.
func overtakenBy(needsRedis bool, command func(key string) []string) func(*scene, string) {
	return func(s *scene, key string) {
		if needsRedis && !s.hasRedis() {
			return
		}
		s.lease(key)
		if reply := shop.Do(s.t, s.next(), command(key)...); reply.IsError() {
			s.t.Fatal(reply.String())
		}
		waiting := s.waiters(1, "GET", key)
		s.want("OK", "SET", key, "old")
		s.gone(key)
		s.want(none, "SET", key, "old", "NX")
		s.gone(key)
		s.allReceive(waiting, none)
		s.await("pending_purges", "0")
		s.want("OK", "SET", key, "new")
		if command(key)[0] != "TIERCACHE" { // whose scan may have taken the new fence
			s.everywhere("new", "GET", key)
		}
	}
}

func TestNoStaleFill(t *testing.T) {
	everyWay(t, patient, map[string]func(*scene, string){
		"DEL":      overtakenBy(false, func(key string) []string { return []string{"DEL", key} }),
		"UNLINK":   overtakenBy(false, func(key string) []string { return []string{"UNLINK", "page:else", key} }),
		"GETDEL":   overtakenBy(true, func(key string) []string { return []string{"GETDEL", key} }),
		"EXPIRE":   overtakenBy(true, func(key string) []string { return []string{"EXPIRE", key, "0"} }),
		"FLUSHDB":  overtakenBy(true, func(string) []string { return []string{"FLUSHDB"} }),
		"PURGE":    overtakenBy(true, func(key string) []string { return []string{"TIERCACHE", "PURGE", key} }),
		"a script": overtakenBy(true, func(key string) []string { return []string{"EVAL", "return redis.call('DEL', KEYS[1])", "1", key} }),
		"the second holder, after the first has filled": func(s *scene, key string) {
			s.lease(key)
			s.want("OK", "SET", key, "old")
			s.want("1", "DEL", key)
			s.want("OK", "MSET", key, "old", key+"2", "kept")
			s.gone(key)
			s.everywhere("kept", "GET", key+"2")
		},
		"a nil in a transaction": func(s *scene, key string) {
			c := s.dial()
			c.SendRaw(fmt.Sprintf("MULTI\r\nGET %q\r\nEXEC\r\n", key))
			if s.receive(c, "OK", "QUEUED"); string(c.Receive()) != "*1\r\n$-1\r\n" {
				s.t.Fatal("the key was not nil")
			}
			s.want("0", "DEL", key)
			s.want("OK", "SET", key, "old")
			s.gone(key)
		},
		"Django's read after a discarded add is no holder": func(s *scene, key string) {
			c, key := s.dial(), ":1:"+key
			shop.Want(s.t, c, none, "GET", key)
			s.want("0", "DEL", key)
			shop.Want(s.t, c, none, "SET", key, "old", "NX")
			shop.Want(s.t, c, none, "GET", key)
			s.lease(key)
			s.want("OK", "SET", key, "new")
			s.everywhere("new", "GET", key)
		},
		"nor is that after an add whose value has gone": func(s *scene, key string) {
			c, key := s.dial(), ":1:"+key
			shop.Want(s.t, c, none, "GET", key)
			shop.Do(s.t, c, "SET", key, "lost", "NX")
			s.want("1", "DEL", key)
			shop.Want(s.t, c, none, "GET", key)
			before := s.count("waits")
			if s.lease(key); s.count("waits") != before {
				s.t.Fatal("a reader waited for it")
			}
		},
		"another client's is": func(s *scene, key string) {
			c := s.dial()
			shop.Want(s.t, c, none, "GET", key)
			s.want("0", "DEL", key)
			shop.Want(s.t, c, none, "SET", key, "old", "NX")
			shop.Want(s.t, c, none, "GET", key)
			s.want("0", "DEL", key)
			s.want("OK", "SET", key, "old")
			s.want(none, "GET", key)
			s.want("OK", "SET", key, "new")
			s.everywhere("new", "GET", key)
		},
	})
}

func TestReaderWhoseWaitEndedIsCountedToo(t *testing.T) {
	s := newScene(t, 2, "lease: 2m, wait: 10ms")
	const readers = 5
	for range readers {
		s.want(none, "GET", "page:1")
	}
	s.want("0", "DEL", "page:1")
	for range readers {
		s.want("OK", "SET", "page:1", "old")
		s.gone("page:1")
	}
	s.want("OK", "SET", "page:1", "new")
	s.everywhere("new", "GET", "page:1")
}

func TestCountOutlivesEveryNodeThatHeardTheNil(t *testing.T) {
	s := newScene(t, 2, patient)
	s.lease("page:before")
	s.lease("page:after")
	s.want("0", "DEL", "page:before")
	joined := testbed.Join(t, s.nodes, s.config(patient))
	testbed.WaitMembers(3, append(s.nodes, joined)...)
	shop.Want(t, joined, none, "GET", "plain") // which waits until it has been taken on
	for _, n := range s.nodes {
		n.Kill()
	}
	s.nodes = []*testbed.Node{joined}
	s.want("0", "DEL", "page:after")
	for _, key := range []string{"page:before", "page:after"} {
		s.want("OK", "SET", key, "old")
		s.gone(key)
	}
}

// The node that takes the SET has not heard of the DEL, so only the fence can refuse it.
func TestFenceRefusesTheSetThatADeleteOvertook(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	slow := testbed.StartProxy(t, redis.Addr)
	upstream := func(addr string) string {
		return config(fmt.Sprintf("upstream: {url: redis://%s, timeout: 1m, dead_after: 2m}", addr), patient)
	}
	first := testbed.Join(t, nil, upstream(slow.Addr))
	second := testbed.Join(t, []*testbed.Node{first}, upstream(redis.Addr))
	testbed.WaitMembers(2, first, second)
	s := &scene{t: t, redis: redis, nodes: []*testbed.Node{first, second}}
	s.await("upstream", "up")

	c := first.Dial()
	shop.Want(t, c, none, "GET", "page:1")
	hold := slow.HoldOn(testbed.ToServer, "the old value")
	c.Send("SET", "page:1", "the old value")
	hold.Wait()
	shop.Want(t, second, "0", "DEL", "page:1")
	hold.Release()
	s.receive(c, "OK")
	s.gone("page:1")
}

// The fault is one way, so the node still gets leases from their owner, which does not wait for it to count them.
func TestNodeThatHearsNoNilsKeepsNoSet(t *testing.T) {
	t.Parallel()
	t.Run("silenced", func(t *testing.T) { hearsNoNils(t, (*testbed.PeerProxy).Hold) })
	t.Run("refused", func(t *testing.T) { hearsNoNils(t, (*testbed.PeerProxy).Cut) })
}

func hearsNoNils(t *testing.T, fault func(*testbed.PeerProxy) (heal func())) {
	t.Parallel()
	s := &scene{t: t, redis: testbed.StartRedis(t)}
	owner, listen := testbed.Join(t, nil, s.config(patient)), testbed.FreeClusterAddr(t)
	fromPeers := testbed.StartPeerProxy(t, listen)
	deaf := testbed.StartNode(t, s.config(patient)+fmt.Sprintf("cluster: {listen: %s, advertise: %s, join: [%s], secret: %s}",
		listen, fromPeers.Addr, owner.ClusterAddr, testbed.ClusterSecret))
	s.nodes = []*testbed.Node{owner, deaf}
	testbed.WaitMembers(2, s.nodes...)
	s.await("upstream", "up")
	s.everywhere(none, "GET", "plain")

	fault(fromPeers)
	owner.WaitInfo("tiercache_lagging_members", "1")
	shop.Want(t, owner, none, "GET", "page:1")
	shop.Want(t, owner, "0", "DEL", "page:1")
	shop.Want(t, deaf, "OK", "SET", "page:1", "old")
	s.gone("page:1")
}

func TestNoReplacedValueReturnsWithRedis(t *testing.T) {
	s := newScene(t, 3, patient)
	shop.Want(t, s.redis, "OK", "MSET", "page:deleted", "old", "page:replaced", "old", "page:lock", "held", "page:count", "7", "page:kept", "old")
	shop.Want(t, s.redis, "OK", "SAVE")
	s.lease("page:overtaken")
	s.killRedis()

	s.want("0", "DEL", "page:deleted", "page:overtaken")
	s.want("OK", "SET", "page:replaced", "new")
	s.everywhere("new", "GET", "page:replaced")
	s.want("LOADING", "SET", "page:lock", "mine", "NX")
	s.want("LOADING", "INCR", "page:count")
	s.want("LOADING", "MSET", "page:kept", "new", "plain", "1")
	s.want("OK", "SET", "page:overtaken", "old")
	s.nodes[0].Kill()

	s.redis.Restart()
	s.await("upstream", "up")
	s.await("owed_deletes", "0")
	s.want("OK", "SET", "page:overtaken", "old")
	s.gone("page:deleted")
	s.gone("page:overtaken")
	shop.Want(t, s.redis, "0", "EXISTS", "page:replaced")
	s.everywhere("held", "GET", "page:lock")
	s.everywhere("7", "GET", "page:count")
	s.everywhere("old", "GET", "page:kept")
}

func TestNodeThatIsCutOffRefusesWrites(t *testing.T) {
	s := newScene(t, 2, patient)
	s.killRedis()
	s.want("OK", "SET", "page:1", "v")
	s.nodes[0].Kill()
	testbed.Eventually(t, "the node gives up on its peer", func() bool {
		reply, err := s.nodes[1].Try("DEL", "page:2")
		if err == nil && !reply.IsError() {
			t.Fatal("a delete that no other node has was acknowledged")
		}
		return reply.Code() == "LOADING"
	})
	s.want("LOADING", "SET", "page:2", "v")
}

func TestFullRedisLeavesFillsInMemory(t *testing.T) {
	s := newScene(t, 2, patient)
	shop.Want(t, s.redis, "OK", "CONFIG", "SET", "maxmemory", "1")
	s.lease("page:1")
	waiting := s.waiters(2, "GET", "page:1")
	s.want("OK", "SET", "page:1", "v")
	s.allReceive(waiting, "v")
	s.want("0", "DEL", "page:1")
	s.gone("page:1")
	s.want("OOM", "MSET", "page:1", "v", "plain", "v")
}

func TestOnRedisCluster(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedisCluster(t, 3, 0)
	s := &scene{t: t, nodes: testbed.StartCluster(t, 2, config(fmt.Sprintf("upstream: {cluster: {addrs: [%s]}, timeout: 2s}", strings.Join(redis.Addrs(), ", ")), patient))}
	s.await("upstream", "up")
	mset := []string{"MSET", "plain", "1"}
	var waiting []*testbed.Conn
	for i := range 6 {
		key := fmt.Sprint("page:", i)
		s.lease(key)
		waiting, mset = append(waiting, s.waiters(1, "GET", key)...), append(mset, key, "v")
	}
	s.want("0", "DEL", "page:0")
	s.want("OK", mset...)
	s.allReceive(waiting[1:], "v")
	shop.Want(t, redis.MasterOf("page:0"), "0", "EXISTS", "page:0")
	shop.Want(t, redis.MasterOf("page:1"), "v", "GET", "page:1")
}

func TestFillIntoASlotThatIsMovingIsAcknowledged(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedisCluster(t, 3, 0)
	s := &scene{t: t, nodes: []*testbed.Node{testbed.StartNode(t, config(fmt.Sprintf("upstream: {cluster: {addrs: [%s]}, timeout: 2s}", redis.Addrs()[0]), patient))}}
	s.await("upstream", "up")
	const before, during = "page:{m}1", "page:{m}2"
	from := redis.MasterOf(before)
	to := redis.Masters[slices.IndexFunc(redis.Masters, func(r *testbed.Redis) bool { return r != from })]
	s.want(none, "GET", before)
	slot := shop.Do(t, from, "CLUSTER", "KEYSLOT", before).String()
	shop.Want(t, to, "OK", "CLUSTER", "SETSLOT", slot, "IMPORTING", shop.Do(t, from, "CLUSTER", "MYID").String())
	shop.Want(t, from, "OK", "CLUSTER", "SETSLOT", slot, "MIGRATING", shop.Do(t, to, "CLUSTER", "MYID").String())
	s.want("OK", "SET", before, "v")
	s.want(none, "GET", during)
	s.want("OK", "SET", during, "v")
	s.want("v", "GET", during)
}

func TestValueThatMoreSetsBringThanWereOvertakenIsKept(t *testing.T) {
	everyWay(t, "lease: 2m, wait: 10ms", map[string]func(*scene, string){
		"": func(s *scene, key string) {
			s.want(none, "GET", key)
			s.want("0", "DEL", key)
			s.lease(key)
			s.want("OK", "SET", key, "new")
			s.gone(key)
			s.want("OK", "SET", key, "new")
			s.everywhere("new", "GET", key)
			s.want("OK", "SET", key, "old")
			s.gone(key)
		},
	})
}

func TestKeyThatIsOftenDeletedGetsOverALostNil(t *testing.T) {
	s := newScene(t, 3, "lease: 1s, wait: 200ms")
	s.want(none, "GET", "page:1")
	value := 0
	testbed.Eventually(t, "a fill is kept", func() bool {
		value++
		shop.Do(t, s.next(), "DEL", "page:1")
		s.want(none, "GET", "page:1")
		s.want("OK", "SET", "page:1", fmt.Sprint(value))
		return shop.Do(t, s.redis, "EXISTS", "page:1").String() == "1"
	})
}

func TestKeepTTLLeavesNoValueInMemory(t *testing.T) {
	s := newScene(t, 2, patient)
	s.killRedis()
	s.want("OK", "SET", "page:1", "v", "EX", "100")
	s.want("OK", "SET", "page:1", "w", "KEEPTTL")
	s.gone("page:1")
}
