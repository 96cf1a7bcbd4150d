package compat_test

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func TestHandshakeWithRedisDown(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	version := redis.InfoSection("server")["redis_version"]
	config := fmt.Sprintf("upstream: {url: %q, timeout: 1s, dead_after: 1h}", redis.URL())
	knowing := startNode(t, config)
	// A frozen Redis accepts connections, so only the node's own judgement can end a wait.
	redis.Freeze()
	defer redis.Thaw()
	newborn := testbed.StartNode(t, config)
	for node, version := range map[*testbed.Node]string{knowing: version, newborn: "7.0.0"} {
		node.WaitInfo("tiercache_upstream", "down")
		c := dial(t, node.Endpoint, resp.RESP2)
		c.want("HELLO 3 SETNAME app", "%[server redis version "+version+" proto :3 id :*")
		c.send("CLIENT SETINFO LIB-NAME test", "CLIENT GETNAME", "CLIENT ID", "SELECT 1", "PING", "ECHO hi", "CLIENT TRACKING ON OPTIN", "CLIENT MAINT_NOTIFICATIONS ON")
		c.next("+OK", "app", ":*", "+OK", "+PONG", "hi", "+OK", "-ERR unknown subcommand*")
		c.send("SELECT 0", "CLUSTER SLOTS", "SENTINEL MASTERS", "CONFIG GET save", "COMMAND DOCS", "RESET")
		c.next("+OK", "-ERR This instance has cluster support disabled", "-ERR SENTINEL is refused*", "-LOADING*", "-LOADING*", "+RESET")
		info := c.do("INFO").String()
		for _, field := range []string{"loading:0", "role:master", "redis_version:" + version, "redis_mode:standalone", "blocked_clients:0"} {
			if !strings.Contains(info, field+"\r\n") {
				t.Errorf("INFO lacks %s", field)
			}
		}
		c.want("QUIT", "+OK")
		c.wantClosed()
	}
}

func TestUpstreamPasswordGuardsTheNode(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Password("sesame"))
	_, loaders := shop(t)
	node := startNode(t, upstreamAt(redis.URL())+loaders, testbed.Password("sesame"))
	member := dial(t, node.Endpoint, resp.RESP2)
	member.want("SET secret value", "+OK")
	warm(member, node, "GET secret", "value")
	warm(member, node, "GET name:1", "mug1")

	stranger := dial(t, testbed.At(t, node.Addr), resp.RESP2)
	getsNothing := func() {
		t.Helper()
		for _, command := range lines(`GET secret; GET name:1; GET name:2; MGET secret; EXISTS secret; HGETALL row:1; SET k v; PING; INFO; MULTI; EXEC
			SUBSCRIBE a; CLIENT LIST; CLIENT TRACKING ON BCAST; TIERCACHE HOTKEYS; TIERCACHE EXPLAIN name:1; BF.ADD f a; HELLO 3`) {
			stranger.want(command, "-NOAUTH*")
		}
	}
	stranger.send("AUTH wrong", "AUTH other sesame", "HELLO 3 AUTH default wrong")
	stranger.next("-WRONGPASS*", "-WRONGPASS*", "-WRONGPASS*")
	getsNothing()
	stranger.send("HELLO 2 AUTH default sesame", "GET secret", "RESET", "GET secret")
	stranger.next("[server redis*", "value", "+RESET", "-NOAUTH*")
	redis.Kill()
	getsNothing()
	stranger.want("AUTH sesame", "+OK")
	stranger.want("GET name:2", "mug2")
}

func TestOwnPasswords(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Password("behind"))
	node := startNode(t, upstreamAt(redis.URL())+"password: [old, new]\n", testbed.Password("new"))
	anonymous := testbed.At(t, node.Addr)
	for password, reply := range map[string]string{"old": "+OK", "new": "+OK", "behind": "-WRONGPASS*"} {
		dial(t, anonymous, resp.RESP2).want("AUTH "+password, reply)
	}

	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("CONFIG GET requirepass", "[requirepass ***]")
	c.send("MULTI", "CONFIG GET requirepass", "EXEC")
	c.next("+OK", "+QUEUED", "[[requirepass ***]]")

	large := strings.Repeat("x", 17<<10)
	c.want("SET k "+large, "+OK")
	stranger := dial(t, anonymous, resp.RESP2)
	stranger.want("SET k "+large[:15<<10], "-NOAUTH*")
	stranger.want("SET k "+large, "-ERR Protocol error*")
	stranger.wantClosed()
	eager := dial(t, anonymous, resp.RESP2)
	eager.send("AUTH old", "SET k "+large)
	eager.next("+OK", "+OK")

	node.Reload(upstreamAt(redis.URL()) + "password: new\n")
	eager.wantClosed()
	dial(t, anonymous, resp.RESP2).want("AUTH old", "-WRONGPASS*")
}

func TestTheWire(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	connect := func(t *testing.T) client { return dial(t, node.Endpoint, resp.RESP2) }

	t.Run("a protocol error closes that connection alone", func(t *testing.T) {
		bystander := connect(t)
		for _, input := range []string{"*x\r\n", "*1\r\nPING\r\n", "*1\r\n$-2\r\n", "*1\r\n$x\r\n", "*99999999999\r\n", "*1\r\n$99999999999\r\n", "SET a \"b\r\n", strings.Repeat("a", 70<<10)} {
			bare := dial(t, redis.Endpoint, resp.RESP2)
			bare.SendRaw(input)
			c := connect(t)
			c.SendRaw("INCR before\r\n" + input)
			c.next(":*", show(bare.Receive()))
			c.wantClosed()
			bystander.want("INCR bystander", ":*")
		}
	})
	t.Run("HTTP is hung up on", func(t *testing.T) {
		c := connect(t)
		c.SendRaw("POST / HTTP/1.1\r\n\r\nSET posted 1\r\n")
		c.wantClosed()
		connect(t).want("EXISTS posted", ":0")
	})
	t.Run("inline commands", func(t *testing.T) {
		c := connect(t)
		c.SendRaw("PING\n\r\n*0\r\n  set inline \"a b\\x21\"\r\nGET inline\r\nECHO 'it\\'s'\r\n")
		c.next("+PONG", "+OK", "a b!", "it's")
	})
	t.Run("a request may come a byte at a time", func(t *testing.T) {
		c := connect(t)
		for _, b := range resp.AppendCommand(resp.AppendCommand(nil, "SET", "slow", "v"), "GET", "slow") {
			c.SendRaw(string(b))
		}
		c.next("+OK", "v")
	})
	t.Run("a half-closed client gets its replies", func(t *testing.T) {
		c := connect(t)
		c.send("SET half 1", "INCR half", "GET half", "LPUSH halves a", "KEYS half", "GET nothing")
		if err := c.Conn.Conn.(*net.TCPConn).CloseWrite(); err != nil {
			t.Fatal(err)
		}
		c.next("+OK", ":2", "2", ":1", "[half]", "nil")
		c.wantClosed()
	})
	t.Run("a huge pipeline is sent before any reply is read", func(t *testing.T) {
		// It is more than the sockets hold, and less than the node reads ahead.
		const rounds = 900
		c, value := connect(t), strings.Repeat("v", 16<<10)
		if err := c.Conn.Conn.(*net.TCPConn).SetWriteBuffer(256 << 10); err != nil {
			t.Fatal(err)
		}
		var wire []byte
		for range rounds {
			wire = resp.AppendCommand(resp.AppendCommand(wire, "ECHO", value), "INCR", "piped")
		}
		c.SendRaw(string(wire))
		for i := range rounds {
			c.next(value, ":"+strconv.Itoa(i+1))
		}
	})
	t.Run("a large value keeps its place", func(t *testing.T) {
		c, value := connect(t), strings.Repeat("v", 3<<20)
		c.send("SET large small", "SET large "+value, "STRLEN large", "GET large", "DEL large", "GET large")
		c.next("+OK", "+OK", ":3145728", value, ":1", "nil")
	})
	t.Run("RESET forgets everything", func(t *testing.T) {
		c := dial(t, node.Endpoint, resp.RESP3)
		c.send("SET home zero", "SELECT 1", "GET home", "CLIENT SETNAME app", "WATCH home", "SUBSCRIBE news")
		c.next("+OK", "+OK", "nil", "+OK", "+OK", ">[subscribe news :1]")
		c.send("CLIENT TRACKING ON", "MULTI", "SET home one", "RESET")
		c.next("+OK", "+OK", "+QUEUED", "+RESET")
		c.send("EXEC", "GET home", "CLIENT GETNAME", "CLIENT GETREDIR", "HGETALL nothing")
		c.next("-ERR EXEC without MULTI", "zero", "nil", ":-1", "[]")
		c.eventually("PUBSUB NUMSUB news", "[news :0]")
		redis.Do("EVAL", "redis.call('SELECT', 1) redis.call('SET', 'home', 'touched')", "0")
		c.send("MULTI", "GET home", "EXEC")
		c.next("+OK", "+QUEUED", "[zero]")
	})
	t.Run("harmful commands are refused", func(t *testing.T) {
		c := connect(t)
		for _, command := range lines(`SHUTDOWN NOSAVE; REPLICAOF NO ONE; FAILOVER; MONITOR; SYNC; PSYNC ? -1; SCRIPT DEBUG YES; CLIENT PAUSE 100000`) {
			if got := show(c.do(command)); !strings.Contains(got, "is refused by tiercache: ") {
				t.Errorf("%s: got %q", command, got)
			}
			c.send("MULTI", command, "EXEC")
			c.next("+OK", "-ERR*", "-EXECABORT*")
		}
		c.send("MULTI", "SAVE", "EXEC", "SET alive 1")
		c.next("+OK", "-ERR Command not allowed inside a transaction", "-EXECABORT*", "+OK")
	})
	t.Run("CLIENT KILL closes the node's own clients", func(t *testing.T) {
		c, victim, direct := connect(t), connect(t), dial(t, redis.Endpoint, resp.RESP2)
		victim.want("CLIENT SETNAME victim", "+OK")
		id := victim.do("CLIENT ID").String()
		c.want("CLIENT LIST ID "+id, "id="+id+" addr="+victim.LocalAddr().String()+" laddr="+node.Addr+" name=victim *")
		c.want("CLIENT KILL ADDR "+direct.LocalAddr().String(), ":0")
		c.want("CLIENT KILL ID "+id, ":1")
		victim.wantClosed()
		direct.want("PING", "+PONG")
	})
	t.Run("INFO describes the node", func(t *testing.T) {
		c := connect(t)
		server := node.InfoSection("server")
		if server["redis_version"] != redis.InfoSection("server")["redis_version"] || !strings.HasSuffix(node.Addr, ":"+server["tcp_port"]) || server["role"] != "" {
			t.Errorf("INFO server: %v", server)
		}
		c.want("SET counted 1", "+OK")
		c.want("INFO keyspace", "# Keyspace\r\ndb0:keys=*")
		c.want("INFO nosuch", "")
		for name := range node.Info() {
			if !strings.HasPrefix(name, "tiercache_") {
				t.Errorf("INFO tiercache has %s", name)
			}
		}
		c.send("MULTI", "INFO tiercache", "EXEC")
		c.next("+OK", "+QUEUED", "[# Tiercache\r\n*")
		node.WaitInfo("tiercache_members", "1")
	})
}
