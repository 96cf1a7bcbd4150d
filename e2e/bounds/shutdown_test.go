package bounds_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"tiercache/internal/testbed"
)

func TestSIGTERMFinishesRequestsInFlight(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	wire := testbed.StartProxy(t, redis.Addr)
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: redis://%s, timeout: 20s, dead_after: 30s}", wire.Addr))
	node.WaitInfo("tiercache_upstream", "up")
	redis.Do("SET", "greeting", "hello")
	busy, idle, blocked := node.Dial(), node.Dial(), node.Dial()
	idle.Do("INCRBY", "count", "0")
	blocked.Send("BLPOP", "jobs", "0")
	testbed.Eventually(t, "the client blocks", func() bool { return redis.InfoSection("clients")["blocked_clients"] == "1" })

	const writes = 200 // more than a connection has in flight at once
	replies := wire.HoldOn(testbed.ToClient, ":1\r\n")
	busy.SendRaw(strings.Repeat("INCR count\r\n", writes) + "GET greeting\r\n")
	replies.Wait()
	node.Signal(syscall.SIGTERM)
	for _, conn := range []*testbed.Conn{idle, blocked} {
		if reply, err := conn.TryReceive(testbed.Patience); err == nil && !reply.IsError() || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a client with nothing to finish got %q, %v", reply, err)
		}
	}
	replies.Release()

	for i := 1; i <= writes; i++ {
		if reply := busy.Receive(); reply.String() != strconv.Itoa(i) {
			t.Fatalf("INCR %d: %q", i, reply)
		}
	}
	if reply := busy.Receive(); reply.String() != "hello" {
		t.Errorf("GET: %q", reply)
	}
	if code := node.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestSIGTERMAnswersRequestsNotYetRead(t *testing.T) {
	t.Parallel()
	for name, certs := range map[string]*testbed.Certs{"TCP": nil, "TLS": testbed.NewCerts(t)} {
		t.Run(name, func(t *testing.T) {
			wire := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
			config := fmt.Sprintf("upstream: {url: redis://%s, timeout: 20s, dead_after: 30s}\n", wire.Addr)
			if certs != nil {
				config += fmt.Sprintf("tls: {cert: %q, key: %q}", certs.Cert, certs.Key)
			}
			node := testbed.StartNode(t, config, testbed.TLS(certs))
			node.WaitInfo("tiercache_upstream", "up")
			busy, idle := node.Dial(), node.Dial()
			idle.Do("PING")

			reads := wire.HoldOn(testbed.ToServer, "absent")
			busy.SendRaw("EXISTS" + strings.Repeat(" absent", 2000) + "\r\n") // of so many keys that nothing is read meanwhile
			reads.Wait()
			busy.Send("INCR", "count")
			node.Signal(syscall.SIGTERM)
			if reply, err := idle.TryReceive(testbed.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("an idle client got %q, %v", reply, err)
			}
			reads.Release()

			for _, want := range []string{"0", "1"} {
				if reply, err := busy.TryReceive(testbed.Patience); err != nil || reply.String() != want {
					t.Fatalf("got %q, %v, want %s", reply, err, want)
				}
			}
		})
	}
}

func TestSIGTERMLosesNoJobThatIsOnItsWay(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 20s, dead_after: 30s}", redis.URL()))
	node.WaitInfo("tiercache_upstream", "up")
	redis.Do("RPUSH", "jobs", "first", "second")
	worker, idle := node.Dial(), node.Dial()
	worker.Do("BLPOP", "jobs", "0") // which leaves a connection to Redis ready for the next
	idle.Do("PING")

	redis.Freeze()
	worker.SendRaw("BLPOP jobs 0\r\nBLPOP jobs 0\r\n")
	node.Signal(syscall.SIGTERM)
	if reply, err := idle.TryReceive(testbed.Patience); !errors.Is(err, io.EOF) {
		t.Fatalf("the idle client got %q, %v", reply, err)
	}
	redis.Thaw()

	if reply := worker.Receive(); !strings.Contains(string(reply), "second") {
		t.Errorf("the worker got %q", reply)
	}
	if reply, err := worker.TryReceive(testbed.Patience); !errors.Is(err, io.EOF) {
		t.Errorf("with no job left, the worker got %q, %v", reply, err)
	}
	if code := node.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}
