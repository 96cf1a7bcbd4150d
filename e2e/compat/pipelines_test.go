package compat_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func TestSubscriberWithCommandsWaitingIsClosedWhenRedisIsLost(t *testing.T) {
	t.Parallel()
	proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
	c := dial(t, startNode(t, upstreamAt("redis://"+proxy.Addr)).Endpoint, resp.RESP2)
	c.want("SUBSCRIBE first", "[subscribe first :1]")
	hold := proxy.HoldOn(testbed.ToServer, "second")
	c.send("SUBSCRIBE second", "SUBSCRIBE third", "PING")
	hold.Wait()
	proxy.Reset()
	c.wantClosed()
}

func TestLargeWritesWaitForASlowRedis(t *testing.T) {
	t.Parallel()
	const writes = 90 // more bytes than a link lets wait
	proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
	node := startNode(t, upstreamAt("redis://"+proxy.Addr))
	c := dial(t, node.Endpoint, resp.RESP2)
	for range 5 { // the window grows
		c.want("SET k v", "+OK")
	}
	hold := proxy.HoldOn(testbed.ToServer, "large")
	wire := bytes.Repeat(resp.AppendCommand(nil, "SET", "large", strings.Repeat("x", 1000_000)), writes)
	sent := make(chan error, 1)
	go func() { sent <- c.TrySendRaw(wire) }()
	hold.Wait()
	select { // a node that holds the client back gives no sign of it
	case err := <-sent:
		sent <- err
	case <-time.After(2 * time.Second):
	}
	hold.Release()
	for range writes {
		c.next("+OK")
	}
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
}

func TestNothingFollowsAReplyThatWasCutShort(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, "")
	value := strings.Repeat("x", 12<<20)
	if reply := node.Do("SET", "large", value); reply.IsError() {
		t.Fatal(reply.String())
	}
	c, err := net.Dial("tcp", node.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(testbed.Patience))
	if _, err = io.WriteString(c, "MGET"+strings.Repeat(" large", 50)+"\r\n"); err != nil {
		t.Fatal(err)
	}
	if _, err = io.ReadFull(c, make([]byte, len("*50\r\n"))); err != nil {
		t.Fatal(err)
	}
	dial(t, node.Endpoint, resp.RESP2).want("CLIENT KILL "+c.LocalAddr().String(), "+OK")
	time.Sleep(300 * time.Millisecond) // long enough to give up the first value, and not all fifty
	got, err := io.ReadAll(c)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection stayed open")
	}
	want := resp.AppendBulk(nil, value)
	for part := range slices.Chunk(got, len(want)) {
		if !bytes.HasPrefix(want, part) {
			t.Fatal("a value holds bytes of a later one")
		}
	}
}
