// Package bounds_test sets badly behaved clients on a real node. Each must meet
// back-pressure or a clear refusal, while other clients are served.
package bounds_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

const megabyte = 1 << 20

// stage is a node, its Redis, and a client that behaves well.
type stage struct {
	*testing.T
	redis  *testbed.Redis
	node   *testbed.Node
	polite *testbed.Conn
	// l1 is l1.memory in bytes.
	l1 int
}

func newStage(t *testing.T, l1 int, more string, opts ...testbed.Option) stage {
	s := stage{T: t, redis: testbed.StartRedis(t), l1: l1}
	s.node = testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 10s, dead_after: 30s}\nl1: {memory: %d}\n%s", s.redis.URL(), l1, more), opts...)
	s.node.WaitInfo("tiercache_upstream", "up")
	s.polite = s.node.Dial()
	return s
}

// othersAreServed writes through Redis and reads back.
func (s stage) othersAreServed() {
	s.Helper()
	want := s.polite.Do("INCR", "polite").String()
	if got := s.polite.Do("GET", "polite"); got.IsError() || got.String() != want {
		s.Fatalf("another client wrote %q and read %q", want, got)
	}
}

// badClients each leave their connection open, and at its worst.
var badClients = []struct {
	name      string
	misbehave func(stage)
}{
	{"never reads its hits", func(s stage) { s.neverReads("GET", "page") }},
	{"never reads its forwarded replies", func(s stage) { s.neverReads("GETRANGE", "page", "0", "-1") }},
	{"sends an endless pipeline", stage.endlessPipeline},
	{"declares an argument that never comes", stage.declaresHugeArgument},
	{"declares too much", stage.declaresTooMuch},
	{"subscribes and never reads", stage.deafSubscriber},
	{"reads a reply larger than L1", stage.readsHugeReply},
}

// flood sends command again and again until the node stops taking it, which must be well before most bytes.
func (s stage) flood(conn *testbed.Conn, most int, command ...string) (sent int) {
	s.Helper()
	one := resp.AppendCommand(nil, command...)
	batch := []byte(strings.Repeat(string(one), 1+(64<<10)/len(one)))
	for sent < most {
		if err := conn.SetWriteDeadline(time.Now().Add(500 * time.Millisecond)); err != nil {
			s.Fatal(err)
		}
		n, err := conn.Write(batch[sent%len(batch):])
		if sent += n; n == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			return sent / len(one)
		} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			s.Fatalf("after %d bytes: %v", sent, err)
		}
	}
	s.Fatalf("the node took %d MB with no back-pressure", sent/megabyte)
	return 0
}

func (s stage) neverReads(command ...string) {
	page := strings.Repeat("p", 16<<10)
	s.polite.Do("SET", "page", page)
	conn := s.node.Dial()
	s.flood(conn, 128*megabyte, command...)
	s.othersAreServed()
	for range 1000 { // it was held back, and lost nothing
		if reply := conn.Receive(); reply.String() != page {
			s.Fatalf("a reply that was held back is %.40q", reply)
		}
	}
}

// endlessPipeline piles up behind a command that blocks.
func (s stage) endlessPipeline() {
	conn := s.node.Dial()
	conn.Send("BLPOP", "gate", "0")
	sent := s.flood(conn, 128*megabyte, "APPEND", "endless", strings.Repeat("e", 1000))
	s.othersAreServed()
	s.redis.Do("RPUSH", "gate", "open")
	conn.Receive()
	for i := 1; i <= sent; i++ {
		if length, _ := conn.Receive().Int(); length != int64(1000*i) {
			s.Fatalf("reply %d of %d is %d", i, sent, length)
		}
	}
}

func (s stage) declaresHugeArgument() {
	before := s.node.Resident()
	for range 20 {
		s.node.Dial().SendRaw(fmt.Sprintf("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%s", 500*megabyte, strings.Repeat("x", 100<<10)))
		s.othersAreServed()
	}
	if grown := s.node.Resident() - before; grown > 250*megabyte {
		s.Errorf("the node grew by %d MB", grown/megabyte)
	}
}

func (s stage) declaresTooMuch() {
	conn := s.node.Dial()
	conn.SendRaw(fmt.Sprintf("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n", 513*megabyte))
	s.refusedAndClosed(conn, "Protocol error")
}

func (s stage) refusedAndClosed(conn *testbed.Conn, why string) {
	s.Helper()
	if reply := conn.Receive(); !reply.IsError() || !strings.Contains(reply.String(), why) {
		s.Errorf("got %q, want an error with %q", reply, why)
	}
	if reply, err := conn.TryReceive(testbed.Patience); !errors.Is(err, io.EOF) {
		s.Errorf("after the refusal: %q, %v", reply, err)
	}
}

func (s stage) readsHugeReply() {
	size := s.l1 + megabyte
	s.redis.Do("SETRANGE", "huge", fmt.Sprint(size-1), "!")
	conn := s.node.Dial()
	conn.Send("GET", "huge")
	s.othersAreServed()
	if value := conn.Receive().Bytes(); len(value) != size || value[size-1] != '!' {
		s.Errorf("got %d bytes of %d", len(value), size)
	}
	if held := s.info("l1_bytes"); held >= size {
		s.Errorf("L1 holds %d bytes, and its limit is %d", held, s.l1)
	}
}

func (s stage) deafSubscriber() {
	s.redis.Do("CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0") // so that the bound is the node's
	s.node.Dial().Do("SUBSCRIBE", "news")
	publisher, message := s.redis.Dial(), strings.Repeat("n", 64<<10)
	for sent := 0; !strings.Contains(s.node.Log(), "closing a client that does not read"); sent += len(message) {
		if sent > 256*megabyte {
			s.Fatalf("the subscriber is still there after %d MB", sent/megabyte)
		}
		publisher.Do("PUBLISH", "news", message)
		s.othersAreServed()
	}
	testbed.Eventually(s, "the subscription ends in Redis", func() bool { return publisher.Do("PUBLISH", "news", "").String() == "0" })
}

func (s stage) info(field string) (n int) {
	s.Helper()
	if _, err := fmt.Sscan(s.node.Info()["tiercache_"+field], &n); err != nil {
		s.Fatalf("tiercache_%s: %v", field, err)
	}
	return n
}

func TestBadClients(t *testing.T) {
	for _, client := range badClients {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, 4*megabyte, "")
			t.Run("connected", func(t *testing.T) {
				s := s.within(t)
				client.misbehave(s)
				s.othersAreServed()
			})
			testbed.Eventually(t, "the node lets go of the client", func() bool { return s.node.InfoSection("clients")["connected_clients"] == "2" })
		})
	}
}

// within is the stage for a subtest, whose connections close when it ends.
func (s stage) within(t *testing.T) stage {
	node := *s.node
	node.Endpoint = testbed.At(t, node.Addr)
	s.T, s.node = t, &node
	return s
}

func TestClientsBeyondTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	const limit = 20
	s := newStage(t, megabyte, fmt.Sprintf("limits: {max_clients: %d}", limit))
	var last *testbed.Conn
	admit := func() bool {
		last = s.node.Dial()
		reply, err := last.Try("PING")
		return err == nil && !reply.IsError()
	}
	for range limit - 1 {
		testbed.Eventually(t, "a client within the limit is admitted", admit) // the test bed's own may be closing still
	}
	s.refusedAndClosed(s.node.Dial(), "max number of clients reached")
	s.othersAreServed()
	last.Close()
	testbed.Eventually(t, "its place is free", admit)
}
