package clustermode_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/tiers/upstream"
)

func movedTo(key string, n *testbed.Node) string {
	return fmt.Sprintf("MOVED %d %s", upstream.Slot(key), n.ClusterPort.Addr)
}

func dialAs(n *testbed.Node, library string) *testbed.Conn {
	c := n.ClusterPort.Dial()
	c.Do("CLIENT", "SETINFO", "LIB-NAME", library)
	return c
}

// awaitRedirect reads keys in turn until one is refused.
func awaitRedirect(t *testing.T, c *testbed.Conn, keys ...string) (key, refusal string) {
	t.Helper()
	testbed.Eventually(t, "a redirect", func() bool {
		for _, key = range keys {
			if reply := c.Do("GET", key); reply.IsError() {
				refusal = reply.String()
				return true
			}
		}
		return false
	})
	return key, refusal
}

func TestClientOfOldSlotsIsToldOfANodeThatHasCome(t *testing.T) {
	t.Parallel()
	config := before(at(testbed.StartRedis(t)))
	old := start(t, 1, config)[0]
	dial := func(library string) *testbed.Conn { return dialAs(old, library) }
	stale, batching, informed, muted, ordinary := dial("redis-py"), dial("redis-py"), dial("redis-py"), dial("redis-py"), old.Dial()
	fearful := []*testbed.Conn{dial("Lettuce"), dial("")}
	pooled, jedis := dial(""), dial("jedis")
	added := testbed.Join(t, []*testbed.Node{old}, config)
	m := awaitHolders(t, old, added)
	lost := keysAt(40, func(key string) bool { return m.of(key) == added.ClusterPort.Addr })
	for _, key := range lost { // the redirect must get past the hit path
		old.Do("SET", key, "v")
		old.Do("GET", key)
	}

	began := time.Now()
	_, refusal := awaitRedirect(t, stale, lost[0])
	equal(t, "the redirect", refusal, movedTo(lost[0], added))
	shop.Want(t, stale, "v", "GET", lost[0]) // it has come back, so it cannot reach that node
	stale.SendRaw(string(resp.AppendCommand(resp.AppendCommand(nil, "SET", lost[0], "v"), "PING")))
	if behind := stale.Receive().String(); time.Since(began) < time.Second { // a slower client has read the redirect
		equal(t, "a write that was sent behind it", behind, refusal)
	}
	stale.Receive()
	redirects := 1
	for _, key := range lost[1:] {
		if stale.Do("GET", key).IsError() {
			redirects++
		}
	}
	equal(t, "redirects for one change", redirects, 10)

	for _, c := range fearful {
		began = time.Now()
		key, refusal := awaitRedirect(t, c, lost...)
		equal(t, "the redirect for Lettuce or phpredis", refusal, movedTo(key, old))
		if again := []string{c.Do("GET", key).String(), pooled.Do("GET", key).String()}; time.Since(began) < 4*time.Second {
			equal(t, "the same read, on that connection and another", again, []string{"v", "v"})
		}
	}

	for _, key := range lost { // a node's part of a pipeline of Jedis's may be one command
		jedis.SendRaw(strings.Repeat(string(resp.AppendCommand(nil, "GET", key)), 2))
		equal(t, "Jedis's pipelines", []string{jedis.Receive().String(), jedis.Receive().String(), jedis.Do("GET", key).String()}, []string{"v", "v", "v"})
	}
	awaitRedirect(t, jedis, lost...)

	muted.Do("PING")
	muted.Send("CLIENT", "REPLY", "OFF")
	for _, key := range lost[:3] { // one at a time, so that they are no pipeline
		muted.Send("EXPIRE", key, "1000")
		testbed.Eventually(t, "a write with no reply is applied", func() bool { return old.Do("TTL", key).String() != "-1" })
	}

	informed.Do("CLUSTER", "SLOTS")
	for _, key := range lost {
		shop.Want(t, informed, "v", "GET", key)
		shop.Want(t, ordinary, "v", "GET", key)
		shop.Want(t, added.ClusterPort, "v", "GET", key)
		batching.SendRaw(strings.Repeat(string(resp.AppendCommand(nil, "GET", key)), 2))
		equal(t, "a pipeline", []string{batching.Receive().String(), batching.Receive().String()}, []string{"v", "v"})
		for _, command := range [][]string{{"MULTI"}, {"GET", key}} {
			batching.Do(command...)
		}
		equal(t, "a transaction", len(batching.Do("EXEC").Elements()), 1)
	}
}

func TestNewConnectionIsToldOnlyIfItsKeysFitOldSlots(t *testing.T) {
	t.Parallel()
	config := before(at(testbed.StartRedis(t)))
	nodes := start(t, 2, config)
	was := mapOf(t, nodes[0])
	nodes = append(nodes, testbed.Join(t, nodes, config))
	now, port := awaitHolders(t, nodes...), nodes[0].ClusterPort

	plain, stale := dialAs(nodes[0], "redis-py"), dialAs(nodes[0], "redis-py")
	key, refusal := awaitRedirect(t, stale, keysAt(100, func(key string) bool { return was.of(key) == port.Addr })...)
	equal(t, "the redirect names the slot's holder", strings.HasSuffix(refusal, " "+now.of(key)), true)
	for _, key := range keysAt(300, func(string) bool { return true }) { // it is the older, so it is being watched too
		shop.Want(t, plain, shop.Nil, "GET", key)
	}
}

func TestLeavingNodeSendsItsClientsOnAndStillScansItsKeys(t *testing.T) {
	t.Parallel()
	config := before(at(testbed.StartRedis(t)))
	leaves := start(t, 1, config)[0]
	// A node leaves once its clients have been silent for a moment, as they may be on a busy machine.
	testbed.Eventually(t, "a node lasts until it has redirected its client", func() bool {
		stays := testbed.Join(t, []*testbed.Node{leaves}, config)
		defer func() { leaves = stays }()
		m, c := awaitHolders(t, stays, leaves), dialAs(leaves, "redis-py")
		key := keysAt(1, func(key string) bool { return m.of(key) == leaves.ClusterPort.Addr })[0]
		stays.Do("SET", key, "v")
		leaves.Signal(syscall.SIGTERM)
		reply, err := c.Try("GET", key)
		for err == nil && !reply.IsError() {
			reply, err = c.Try("GET", key)
		}
		page, err := c.Try("SCAN", "0", "MATCH", key, "COUNT", "1000")
		if equal(t, "the exit status", leaves.Wait(), 0); err != nil {
			return false
		}
		equal(t, "the redirect", reply.String(), movedTo(key, stays))
		equal(t, "the keys of its scan", texts(page.Elements()[1]), []string{key})
		return true
	})
}
