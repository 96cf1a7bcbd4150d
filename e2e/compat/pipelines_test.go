package compat_test

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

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
	const total = 80_000_000 // more bytes than a node lets wait for Redis
	for name, size := range map[string]int{"of 200 KB": 200_000, "of 1 MB": 1000_000} {
		t.Run(name, func(t *testing.T) {
			proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
			node := startNode(t, upstreamAt("redis://"+proxy.Addr))
			c := dial(t, node.Endpoint, resp.RESP2)
			for range 5 { // the window grows, and the key is tracked
				c.want("SET large v", "+OK")
			}
			value := strings.Repeat("x", size)
			hold := proxy.HoldOn(testbed.ToServer, value[:100]) // only a write carries the value
			upload := c.Upload(bytes.Repeat(resp.AppendCommand(nil, "SET", "large", value), total/size))
			hold.Wait()
			node.WaitStalled(upload.Sent)
			hold.Release()
			for range total / size {
				c.next("+OK")
			}
			upload.Wait()
		})
	}
}

func TestNothingFollowsAReplyThatWasCutShort(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, "")
	value := strings.Repeat("x", 12<<20)
	other, c := dial(t, node.Endpoint, resp.RESP2), dial(t, node.Endpoint, resp.RESP2)
	other.want("SET large "+value, "+OK")
	if err := c.Conn.Conn.(*net.TCPConn).SetReadBuffer(256 << 10); err != nil { // so that the sockets hold less than a value
		t.Fatal(err)
	}
	listed := func() bool {
		return strings.Contains(other.do("CLIENT LIST").String(), " addr="+c.LocalAddr().String()+" ")
	}

	c.send("MGET" + strings.Repeat(" large", 50))
	var got bytes.Buffer
	if _, err := io.CopyN(&got, c, int64(len("*50\r\n$"))); err != nil || !listed() { // the node is inside the first value
		t.Fatalf("got %q and %v, want the reply under way", &got, err)
	}
	other.want("CLIENT KILL "+c.LocalAddr().String(), "+OK")
	// For as long as the node can write, it is given room: too little to finish a value, but enough to begin another.
	testbed.Eventually(t, "the node lets go of the client", func() bool {
		_, err := io.CopyN(&got, c, 64<<10)
		return err != nil || !listed()
	})
	got.Write(c.ReceiveUntilClosed())

	values, want := bytes.TrimPrefix(got.Bytes(), []byte("*50\r\n")), resp.AppendBulk(nil, value)
	for part := range slices.Chunk(values, len(want)) {
		if !bytes.HasPrefix(want, part) {
			t.Fatal("a value holds bytes of a later one")
		}
	}
	if len(values)%len(want) == 0 {
		t.Fatal("no value was cut short")
	}
}
