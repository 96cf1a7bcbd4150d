package bounds_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"tiercache/internal/testbed"
)

func TestClientsWaitWhileDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "l1: {memory: 16MB}")
	most := uint64(node.Descriptors() + 8)
	if err := unix.Prlimit(node.PID(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: most, Max: most}, nil); err != nil {
		t.Fatal(err)
	}
	clients := make([]*testbed.Conn, 20)
	for i := range clients {
		clients[i] = node.Dial()
		clients[i].Send("PING")
	}
	node.WaitLog("cannot accept connections")
	for i, c := range clients {
		if reply, err := c.TryReceive(testbed.Patience); err != nil || reply.String() != "PONG" {
			t.Fatalf("client %d got %q, %v", i, reply, err)
		}
		_ = c.Close() // which makes room for another
	}
}
