package clustermode_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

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
	stale, batching, informed, muted, ordinary := dial("jedis"), dial("jedis"), dial("jedis"), dial("jedis"), old.Dial()
	fearful := []*testbed.Conn{dial("Lettuce"), dial("")}
	added := testbed.Join(t, []*testbed.Node{old}, config)
	m := awaitHolders(t, old, added)
	lost := keysAt(40, func(key string) bool { return m.of(key) == added.ClusterPort.Addr })
	for _, key := range lost { // the redirect must get past the hit path
		old.Do("SET", key, "v")
		old.Do("GET", key)
	}

	_, refusal := awaitRedirect(t, stale, lost[0])
	equal(t, "the redirect", refusal, movedTo(lost[0], added))
	shop.Want(t, stale, "v", "GET", lost[0]) // it has come back, so it cannot reach that node
	stale.Send("SET", lost[0], "overtakes")
	stale.Send("PING")
	equal(t, "a write that was sent behind it", stale.Receive().String(), refusal)
	stale.Receive()
	redirects := 1
	for _, key := range lost[1:] {
		if stale.Do("GET", key).IsError() {
			redirects++
		}
	}
	equal(t, "redirects for one change", redirects, 10)

	for _, c := range fearful {
		_, refusal = awaitRedirect(t, c, lost[0])
		equal(t, "the redirect for Lettuce or phpredis", refusal, movedTo(lost[0], old))
		shop.Want(t, c, "v", "GET", lost[0])
	}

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

	plain, stale := dialAs(nodes[0], "jedis"), dialAs(nodes[0], "jedis")
	key, refusal := awaitRedirect(t, stale, keysAt(100, func(key string) bool { return was.of(key) == port.Addr })...)
	equal(t, "the redirect names the slot's holder", strings.HasSuffix(refusal, " "+now.of(key)), true)
	for _, key := range keysAt(300, func(string) bool { return true }) { // it is the older, so it is being watched too
		shop.Want(t, plain, shop.Nil, "GET", key)
	}
}

func TestLeavingNodeSendsItsClientsOn(t *testing.T) {
	t.Parallel()
	nodes := start(t, 2, before(at(testbed.StartRedis(t))))
	m, c := mapOf(t, nodes[0]), dialAs(nodes[0], "redis-py")
	key := keysAt(1, func(key string) bool { return m.of(key) == nodes[0].ClusterPort.Addr })[0]
	nodes[0].Signal(syscall.SIGTERM)
	_, refusal := awaitRedirect(t, c, key)
	equal(t, "the redirect", refusal, movedTo(key, nodes[1]))
	equal(t, "the exit status", nodes[0].Wait(), 0)
}
