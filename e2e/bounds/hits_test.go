package bounds_test

import (
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// oneCoreNode has all of its connections share whatever serves their hits.
func oneCoreNode(t *testing.T) *testbed.Node {
	t.Parallel()
	return testbed.StartNode(t, "l1: {memory: 16MB}", testbed.Env("GOMAXPROCS=1"))
}

func TestHitsThatArriveWithTheirClientsEnd(t *testing.T) {
	node := oneCoreNode(t)
	node.Do("SET", "greeting", "hello")
	clients := make([]*testbed.Conn, 300) // more than one poll returns at first
	for i := range clients {
		clients[i] = node.Dial()
		clients[i].Do("PING")
	}
	node.Freeze()
	for _, c := range clients {
		c.Send("GET", "greeting")
		if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
			t.Fatal(err)
		}
	}
	node.Thaw()
	for i, c := range clients {
		if reply := c.Receive(); reply.String() != "hello" {
			t.Fatalf("client %d got %q", i, reply)
		}
		if reply, err := c.TryReceive(testbed.Patience); !errors.Is(err, io.EOF) {
			t.Fatalf("client %d was not closed: %q, %v", i, reply, err)
		}
	}
}

func TestHitsThatFillASocketStallNobodyElse(t *testing.T) {
	node := oneCoreNode(t)
	const keys, reads = 7, 500 // more than the sockets hold
	value := func(i int) string { return strings.Repeat(strconv.Itoa(i%keys), 30_000) }
	for i := range keys {
		node.Do("SET", strconv.Itoa(i), value(i))
	}
	node.Do("SET", "greeting", "hello")
	slow, other := node.Dial(), node.Dial()
	for i := range reads {
		slow.Send("GET", strconv.Itoa(i%keys))
		if reply := other.Do("GET", "greeting"); reply.String() != "hello" {
			t.Fatalf("the other client got %q", reply)
		}
	}
	for i := range reads {
		if reply := slow.Receive(); reply.String() != value(i) {
			t.Fatalf("reply %d is wrong: %.40q", i, reply)
		}
	}
}
