package compat_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func awaitBlocked(t *testing.T, at testbed.Endpoint, want int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(want, " clients are blocked"), func() bool { return infoNumber(t, at, "clients", "blocked_clients") == want })
}

func TestBlockedWorkerOutlastsDeadAfterAndLosesNoJob(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := startNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 1s, dead_after: 2s}", redis.URL()))
	worker, direct := dial(t, node.Endpoint, resp.RESP2), dial(t, redis.Endpoint, resp.RESP2)
	worker.send("BLPOP jobs 0")
	awaitBlocked(t, redis.Endpoint, 1)
	direct.want("BLPOP three-times-dead-after 6", "nil")
	direct.want("RPUSH jobs first", ":1")
	worker.next("[jobs first]")

	worker.send("BLPOP jobs 0", "PING")
	awaitBlocked(t, redis.Endpoint, 1)
	worker.Close()
	awaitBlocked(t, redis.Endpoint, 0)
	direct.want("RPUSH jobs second", ":1")
	direct.want("LRANGE jobs 0 -1", "[second]")
}

func TestWorkerThatHangsUpBehindALongPipelineTakesNoJob(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	direct := dial(t, redis.Endpoint, resp.RESP2)
	for _, size := range []int{1300 << 10, 8 << 20} { // the sockets can hold the rest of one, and not of the other
		worker := dial(t, node.Endpoint, resp.RESP2)
		worker.send("BLPOP jobs 0")
		awaitBlocked(t, redis.Endpoint, 1)
		worker.Send("SET", "large", strings.Repeat("x", size))
		worker.Close()
		awaitBlocked(t, redis.Endpoint, 0)
	}
	direct.want("RPUSH jobs first", ":1")
	direct.want("LRANGE jobs 0 -1", "[first]")
}

func TestLateUnblockSparesTheNextWorker(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	proxy := testbed.StartProxy(t, redis.Addr)
	node := startNode(t, upstreamAt("redis://"+proxy.Addr))
	first, next := dial(t, node.Endpoint, resp.RESP2), dial(t, node.Endpoint, resp.RESP2)
	operator, direct := dial(t, node.Endpoint, resp.RESP2), dial(t, redis.Endpoint, resp.RESP2)
	id := first.do("CLIENT ID").String()
	first.send("BLPOP jobs 0")
	awaitBlocked(t, redis.Endpoint, 1)

	unblock := proxy.HoldOn(testbed.ToServer, "UNBLOCK")
	operator.send("CLIENT UNBLOCK " + id)
	unblock.Wait()
	direct.want("RPUSH jobs a", ":1")
	first.next("[jobs a]")
	next.send("BLPOP jobs 0")
	awaitBlocked(t, redis.Endpoint, 1)
	unblock.Release()
	operator.next(":0")
	direct.want("RPUSH jobs b", ":1")
	next.next("[jobs b]")
}

func TestBlockingCommands(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, "")
	inBothProtocols(t, func(t *testing.T, proto resp.Protocol) {
		worker, other := dial(t, node.Endpoint, proto), dial(t, node.Endpoint, proto)
		id := worker.do("CLIENT ID").String()
		other.want("FLUSHALL", "+OK")

		worker.send("SET before 1", "BLMOVE jobs taken LEFT LEFT 0", "SET after 1")
		worker.next("+OK")
		awaitBlocked(t, node.Endpoint, 1)
		other.want("MGET before after", "[1 nil]")
		other.want("EXISTS taken", ":0")
		other.want("RPUSH jobs a", ":1")
		worker.next("a", "+OK")
		other.want("EXISTS taken", ":1")

		worker.want("BLPOP jobs 0.01", "nil")
		for option, reply := range map[string]string{"": "nil", "ERROR": "-UNBLOCKED*"} {
			worker.send("XREAD BLOCK 0 STREAMS events $")
			awaitBlocked(t, node.Endpoint, 1)
			other.want("CLIENT UNBLOCK "+id+" "+option, ":1")
			worker.next(reply)
		}
		other.want("CLIENT UNBLOCK "+id, ":0")
		worker.want("WAIT 0 0", ":0")

		worker.send("WATCH guarded", "BLPOP jobs 0", "MULTI", "SET guarded mine", "EXEC")
		worker.next("+OK")
		awaitBlocked(t, node.Endpoint, 1)
		other.send("SET guarded theirs", "RPUSH jobs b")
		other.next("+OK", ":1")
		worker.next("[jobs b]", "+OK", "+QUEUED", "nil")
	})
}

func TestPubSub(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	inBothProtocols(t, func(t *testing.T, proto resp.Protocol) {
		// Both subscribe to one Redis, so each must see the same bytes.
		w, publisher := dialTwin(t, redis, node, proto), dial(t, node.Endpoint, proto)
		same := func(replies int, commands ...string) {
			t.Helper()
			w.redis.send(commands...)
			w.node.send(commands...)
			for range replies {
				if want, got := w.redis.Receive(), w.node.Receive(); string(got) != string(want) {
					t.Fatalf("after %q: got %q, want %q", commands, string(got), string(want))
				}
			}
		}
		same(6, "SET k v", "SUBSCRIBE a b", "PSUBSCRIBE a*", "SSUBSCRIBE shard", "PING")
		same(3, "GET k", "SUBSCRIBE", "NOSUCH k")
		for i := range 200 {
			publisher.want(fmt.Sprint("PUBLISH a ", i), ":4")
		}
		publisher.want("SPUBLISH shard hello", ":2")
		same(401)
		same(6, "UNSUBSCRIBE a b", "GET k", "PUNSUBSCRIBE", "SUNSUBSCRIBE", "GET k")
		publisher.want("PUBLISH a nobody", ":0")
		publisher.want("CLIENT LIST TYPE pubsub", map[resp.Protocol]string{resp.RESP2: "", resp.RESP3: "="}[proto])
		same(2, "SUBSCRIBE a", "QUIT")
		w.node.wantClosed()
		publisher.eventually("PUBSUB NUMSUB a", "[a :0]")
	})

	t.Run("a subscriber learns that Redis is lost", func(t *testing.T) {
		c := dial(t, node.Endpoint, resp.RESP2)
		c.want("SUBSCRIBE a", "[subscribe a :1]")
		redis.Kill()
		c.wantClosed()
		c = dial(t, node.Endpoint, resp.RESP2)
		c.send("SUBSCRIBE a")
		c.wantClosed()
	})
}
