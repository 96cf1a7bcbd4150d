package topology_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"tiercache/internal/testbed"
)

// startBefore starts a node with no loaders, and waits until it knows its Redis. settings are more fields of upstream.
func startBefore(t *testing.T, addr, settings string) *testbed.Node {
	t.Helper()
	if settings == "" {
		settings = "timeout: 3s, dead_after: 20s"
	}
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, %s}\n", "redis://"+addr, settings))
	testbed.Eventually(t, "the node knows Redis's commands", func() bool { return !node.Do("TIME").IsError() })
	return node
}

// expectClosed fails if anything comes but the end of the connection.
func expectClosed(t *testing.T, c *testbed.Conn) {
	t.Helper()
	if reply, err := c.TryReceive(testbed.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %q, %v; want the connection closed", reply, err)
	}
}

func expectLive(t *testing.T, node *testbed.Node, redis *testbed.Redis, channel string) *testbed.Conn {
	t.Helper()
	client := node.Dial()
	client.SendRaw("SUBSCRIBE first\r\nSUBSCRIBE " + channel + "\r\nPING\r\n")
	expectReplies(t, client, "[subscribe first 1]", "[subscribe "+channel+" 2]", "[pong ]")
	expect(t, redis, "PUBLISH "+channel+" hello", "1")
	expectReplies(t, client, "[message "+channel+" hello]")
	return client
}

func TestSubscriptionIsLiveWhereRedisRefusesPing(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := startBefore(t, redis.Addr, "")

	expect(t, redis, "ACL SETUSER default -ping resetchannels &first &denied &misconf", "OK")
	client := expectLive(t, node, redis, "denied")
	expectError(t, client, "SUBSCRIBE forbidden", "NOPERM")
	expect(t, client, "UNSUBSCRIBE first", "[unsubscribe first 1]")
	expect(t, redis, "ACL SETUSER default +ping", "OK")

	// A directory in the snapshot's place makes it fail.
	setting := func(name string) string { return redis.Do("CONFIG", "GET", name).Elements()[1].String() }
	if err := os.Mkdir(filepath.Join(setting("dir"), setting("dbfilename")), 0o700); err != nil {
		t.Fatal(err)
	}
	redis.Do("CONFIG", "SET", "save", "3600 1")
	redis.Do("BGSAVE")
	testbed.Eventually(t, "the snapshot has failed", func() bool { return redis.Do("PING").Code() == "MISCONF" })
	expectLive(t, node, redis, "misconf")
}

func TestSubscribeWaitsForRedisAndThenCloses(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := startBefore(t, redis.Addr, "")
	subscribed := expectLive(t, node, redis, "news")

	runForEver(t, redis)
	newcomer := node.Dial()
	newcomer.Send("SUBSCRIBE", "news")
	subscribed.Send("SUBSCRIBE", "more")
	expectClosed(t, newcomer)
	expectClosed(t, subscribed)

	redis.Kill()
	newcomer = node.Dial()
	expect(t, newcomer, "UNSUBSCRIBE news", "[unsubscribe news 0]")
	newcomer.Send("SUBSCRIBE", "news")
	expectClosed(t, newcomer)
}

func TestSubscriberThatMayBeDeafIsClosed(t *testing.T) {
	t.Parallel()
	const impatient = "timeout: 500ms, dead_after: 1s"

	t.Run("its connection goes silent", func(t *testing.T) {
		t.Parallel()
		redis := testbed.StartRedis(t)
		proxy := testbed.StartProxy(t, redis.Addr)
		client := expectLive(t, startBefore(t, proxy.Addr, impatient), redis, "news")
		proxy.Hold(testbed.Both)
		expectClosed(t, client)
	})

	t.Run("its master is demoted", func(t *testing.T) {
		t.Parallel()
		redis := testbed.StartRedis(t)
		client := expectLive(t, startBefore(t, redis.Addr, impatient), redis, "news")
		expect(t, redis, fmt.Sprint("REPLICAOF 127.0.0.1 ", testbed.FreePorts(t, 1)), "OK")
		expectClosed(t, client)
	})

	t.Run("the node's writes move to another server", func(t *testing.T) {
		t.Parallel()
		redis := testbed.StartRedis(t)
		proxy := testbed.StartProxy(t, redis.Addr)
		client := expectLive(t, startBefore(t, proxy.Addr, impatient), redis, "news")
		proxy.Retarget(testbed.StartRedis(t).Addr)
		redis.Do("CLIENT", "KILL", "TYPE", "normal")
		expectClosed(t, client)
	})
}
