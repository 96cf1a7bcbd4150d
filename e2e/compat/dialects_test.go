package compat_test

import (
	"net"
	"slices"
	"testing"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func TestRepliesAreSkippedAsOnRedis(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	for _, pipeline := range [][]string{
		{"SET k 1", "GET k", "CLIENT REPLY OFF", "GET k", "INCR k", "MGET k k", "NONSENSE", "CLIENT REPLY SKIP", "INCR k", "CLIENT REPLY ON", "GET k"},
		{"CLIENT REPLY SKIP", "GET k", "GET k", "CLIENT REPLY SKIP", "SET k 5", "INCR k", "CLIENT REPLY SKIP", "CLIENT REPLY ON", "CLIENT REPLY x"},
		{"CLIENT REPLY OFF", "MULTI", "INCR k", "EXEC", "BLPOP q 0.01", "RESET", "GET k"},
		{"MULTI", "INCR k", "CLIENT REPLY OFF", "EXEC", "CLIENT REPLY ON", "GET k"},
	} {
		var outputs []string
		for _, to := range []testbed.Endpoint{redis.Endpoint, node.Endpoint} {
			redis.Do("SET", "k", "1")
			node.Do("SET", "k", "1")
			c := dial(t, to, resp.RESP2)
			c.send(append(pipeline, "QUIT")...)
			outputs = append(outputs, string(c.ReceiveUntilClosed()))
		}
		if outputs[0] != outputs[1] {
			t.Errorf("%q: Redis answers %q, and the node %q", pipeline, outputs[0], outputs[1])
		}
	}
}

func TestWithRepliesOffMessagesComeAndAnOutageShows(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP3)
	c.do("SUBSCRIBE news")
	c.send("CLIENT REPLY OFF", "PUBLISH news hello")
	c.next(">[message news hello]")

	redis.Kill()
	node.WaitInfo("tiercache_upstream", "down")
	c = dial(t, node.Endpoint, resp.RESP2)
	c.send("CLIENT REPLY OFF", "SET k lost", "CLIENT REPLY ON")
	c.wantClosed()
}

func TestRenamedCommandIsKnownForWhatItIs(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Args("--rename-command", "FLUSHDB", "WIPE", "--rename-command", "CONFIG", "SETTINGS",
		"--rename-command", "SHUTDOWN", "HALT", "--rename-command", "GETDEL", "TAKE"))
	config := "upstream: {url: \"" + redis.URL() + "\", timeout: 10s, tracking: false}\nl1: {max_age: 1h}\n" +
		"password: admin\nusers: {team: {password: x, rules: '~a:* +@all -flushdb'}}"
	node := startNode(t, config, testbed.Password("admin"))
	c := dial(t, node.Endpoint, resp.RESP2)
	for _, remove := range []string{"WIPE", "take k"} { // with no tracking, only the node's own invalidation ends the copy
		c.want("SET k 1", "+OK")
		c.want("GET k", "1")
		c.do(remove)
		c.want("GET k", "nil")
	}
	c.want("SETTINGS GET databases", "[databases 16]")
	c.want("HALT", "-ERR SHUTDOWN is refused*")
	for _, unknown := range []string{"FLUSHDB", "WIPES", "CLIENT|ID", "OBJECT|ENCODING k"} {
		c.want(unknown, "-ERR unknown command*")
	}
	c.want("AUTH team x", "+OK")
	c.want("WIPE", "-NOPERM*")
	c.want("TAKE k", "-NOPERM*")
}

// startShortLister stands before Redis, and cuts each entry of COMMAND to six fields, as Kvrocks does.
func startShortLister(t *testing.T, redis *testbed.Redis) (url string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", testbed.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			back, err := redis.TryDial()
			if err != nil {
				return
			}
			go func() {
				defer back.Close()
				for buffer := make([]byte, 64<<10); ; {
					if n, err := front.Read(buffer); err != nil || back.TrySendRaw(buffer[:n]) != nil {
						return
					}
				}
			}()
			go func() {
				defer front.Close()
				for reply, err := back.TryReceive(testbed.Patience); err == nil; reply, err = back.TryReceive(testbed.Patience) {
					if entries := reply.Elements(); len(entries) > 200 {
						reply = redcon.AppendArray(nil, len(entries))
						for _, entry := range entries {
							reply = append(redcon.AppendArray(reply, 6), slices.Concat(entry.Elements()[:6]...)...)
						}
					}
					_, _ = front.Write(reply) // the reader notices an end
				}
			}()
		}
	}()
	return "redis://" + listener.Addr().String()
}

func TestShortCommandListIsEnough(t *testing.T) {
	t.Parallel()
	node := startNode(t, "upstream: {url: \""+startShortLister(t, testbed.StartRedis(t))+"\", timeout: 10s, tracking: false}\nl1: {max_age: 1h}")
	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("ZADD z 1 a", ":1")
	c.want("ZUNIONSTORE all 1 z", ":1")
	c.want("ZCARD all", ":1")
	c.want("ZMPOP 1 all MIN", "[all *") // its keys are after a count, and its copy must end
	c.want("ZCARD all", ":0")
	c.want("OBJECT ENCODING z", "listpack")
	c.want("OBJECT OTHER z", "-ERR unknown subcommand 'OTHER'*")
	c.want("CLIENT CAPA redirect", "+OK")

	worker := dial(t, node.Endpoint, resp.RESP2)
	worker.send("BLPOP jobs 0")
	c.want("RPUSH jobs job", ":1")
	worker.next("[jobs job]")
}
