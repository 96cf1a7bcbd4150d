package compat_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// outage is a node with a copy of "kept", and a proxy to cut it off from Redis with.
type outage struct {
	redis *testbed.Redis
	wire  *testbed.Proxy
	node  *testbed.Node
}

func beforeOutage(t *testing.T, times string) outage {
	t.Parallel()
	o := outage{redis: testbed.StartRedis(t)}
	o.wire = testbed.StartProxy(t, o.redis.Addr)
	o.redis.Do("MSET", "kept", "k", "unread", "u")
	o.node = startNode(t, fmt.Sprintf("upstream: {url: \"redis://%s\", %s}\n", o.wire.Addr, times))
	warm(dial(t, o.node.Endpoint, resp.RESP2), o.node, "GET kept", "k")
	return o
}

const patientTimes = "timeout: 10s, dead_after: 40s"

func (o outage) begin() {
	o.wire.Cut()
	o.node.WaitInfo("tiercache_upstream", "down")
}

// wantHeld gives the node time for several looks at a command, none of which may answer it.
func (c client) wantHeld() {
	c.t.Helper()
	if reply, err := c.TryReceive(400 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q and %v, want the command held", show(reply), err)
	}
}

func TestOutageIsLoadingToAClientThatDoesNotQueue(t *testing.T) {
	o := beforeOutage(t, patientTimes)
	c := dial(t, o.node.Endpoint, resp.RESP2)
	c.want("CLIENT SETINFO LIB-NAME redis-py", "+OK")
	o.begin()
	c.send("SET a 1", "GET unread", "ZADD z 1 a", "MULTI", "INCR n", "EXEC", "BLPOP jobs 0", "GET kept")
	c.next("-LOADING*", "-LOADING*", "-LOADING*", "+OK", "+QUEUED", "-LOADING*", "-LOADING*", "k")
}

func TestWriteThatMayHaveRunClosesTheConnection(t *testing.T) {
	for _, command := range []string{"INCR doubt", "ZADD doubt 1 a", "BLPOP doubt 0"} {
		t.Run(command, func(t *testing.T) {
			o := beforeOutage(t, patientTimes)
			c, held := dial(t, o.node.Endpoint, resp.RESP2), o.wire.HoldOn(testbed.ToServer, "doubt")
			c.send("GET kept", command, "PING")
			held.Wait()
			o.begin()
			c.next("k")
			c.wantClosed()
		})
	}
}

func TestClientThatQueuesNeverNoticesARestart(t *testing.T) {
	for _, greeting := range []string{"CLIENT SETINFO LIB-NAME node-redis", "CLIENT SETINFO LIB-NAME ioredis", "info"} {
		t.Run(greeting, func(t *testing.T) {
			o := beforeOutage(t, patientTimes)
			replies := map[string][]string{
				"INCR n": {":1"}, "GET unread": {"u"}, "MGET kept unread": {"[k u]"}, "EVAL return(7) 0": {":7"}, "EXEC": {"[:1]"},
			}
			clients := map[string]client{}
			for command := range replies {
				clients[command] = dial(t, o.node.Endpoint, resp.RESP2)
				clients[command].do(greeting)
			}
			o.begin()
			clients["EXEC"].want("GET kept", "k")
			clients["EXEC"].want("MULTI", "+OK")
			clients["EXEC"].want("LPUSH jobs a", "+QUEUED")
			for command, c := range clients {
				c.send(command)
			}
			clients["EXEC"].wantHeld()
			o.wire.Heal()
			for command, c := range clients {
				c.next(replies[command]...)
			}
		})
	}
}

func TestLongOutageFailsOnlyTheHeldCommandsThatAreInTheWayOfCopies(t *testing.T) {
	o := beforeOutage(t, "timeout: 1s, dead_after: 1s")
	cache, writer, queue := dial(t, o.node.Endpoint, resp.RESP2), dial(t, o.node.Endpoint, resp.RESP2), dial(t, o.node.Endpoint, resp.RESP2)
	for _, c := range []client{cache, writer, queue} {
		c.want("CLIENT SETINFO LIB-NAME ioredis", "+OK")
	}
	o.begin()
	writer.send("INCR n", "GET unread")
	queue.send("EVAL return(7) 0", "GET kept")
	cache.send("SET a 1", "GET unread", "GET kept")
	cache.next("-LOADING*", "-LOADING*", "k")
	writer.wantHeld()
	o.wire.Heal()
	writer.next(":1", "u")
	queue.next(":7", "k")
}

func TestTransactionThatRedisCannotTakeSaysWhy(t *testing.T) {
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	c.send("MULTI", "SET a 1", "EXEC")
	c.next("+OK", "+QUEUED", "-OOM*")
}
