package managed_test

import (
	"crypto/rand"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

const (
	door     = "password: door\n"
	allRules = " ~* &* +@all"
)

func secretFile(t *testing.T, text string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "token"), text)
}

func isFresh(n *testbed.Node, key string) bool {
	return strings.Contains(n.Do("TIERCACHE", "EXPLAIN", key).String(), "fresh,")
}

func TestReloadMovesOpenConnectionsToTheNewUser(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	expect(t, redis, "ACL SETUSER blue on >first"+allRules, "OK")
	expect(t, redis, "ACL SETUSER green on >second"+allRules, "OK")
	node := testbed.StartNode(t, door+config("url: 'redis://blue:first@%s'", redis.Addr), testbed.Password("door"))
	expect(t, node, "SET k v", "OK")
	testbed.Eventually(t, "a fresh copy", func() bool { return node.Do("GET", "k").String() == "v" && isFresh(node, "k") })
	expect(t, node, "BLPOP q 0.01", "") // leaves a connection for the next borrower
	subscriber := node.Dial()
	subscriber.Do("SUBSCRIBE", "news")

	node.Reload(door + config("url: 'redis://green:second@%s'", redis.Addr))
	testbed.Eventually(t, "no connection is the old user's", func() bool {
		return !strings.Contains(redis.Do("CLIENT", "LIST").String(), "user=blue")
	})
	expect(t, redis, "ACL DELUSER blue", "1")
	reads := redis.Calls("get")
	expect(t, node, "GET k", "v")
	if redis.Calls("get") != reads || strings.Contains(node.Log(), "Redis is down") {
		t.Errorf("the copy was lost:\n%s", node.Log())
	}
	expect(t, redis, "SET k direct", "OK")
	await(t, node, "GET k", "direct")
	expect(t, node, "BLPOP q 0.01", "")
	expect(t, node, "PUBLISH news hello", "1")
	if message := words(subscriber.Receive()); message[2] != "hello" {
		t.Errorf("the subscriber got %q", message)
	}
}

func TestRefusedAuthWithNoReplyShiftsNoOther(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	expect(t, redis, "ACL SETUSER app on >first"+allRules, "OK")
	var dropped atomic.Int32
	addr := standIn(t, redis.Addr, unchanged, func(reply resp.Value) resp.Value { // as Redis 7.2 does behind other replies
		if reply.Code() == "WRONGPASS" {
			dropped.Add(1)
			return nil
		}
		return reply
	})
	node := testbed.StartNode(t, door+config("url: 'redis://app:first@%s'", addr), testbed.Password("door"))
	expect(t, node, "SET k v", "OK")
	node.Reload(door + config("url: 'redis://app:early@%s'", addr))
	node.WaitLog("refuses the node's login")
	testbed.Eventually(t, "each connection has been refused", func() bool {
		key := rand.Text()
		expect(t, node, "SET "+key+" "+key, "OK")
		expect(t, node, "GET "+key, key)
		return dropped.Load() >= 4
	})
}

func TestRefusedLoginReadsItsFileAgain(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (*testbed.Redis, string){
		"one server": func(t *testing.T) (*testbed.Redis, string) {
			redis := testbed.StartRedis(t)
			return redis, "url: " + redis.URL()
		},
		"cluster": func(t *testing.T) (*testbed.Redis, string) {
			redis := testbed.StartRedisCluster(t, 1, 0).Masters[0]
			return redis, "cluster: {addrs: [" + redis.Addr + "]}"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, upstream := start(t)
			token := secretFile(t, "token-0\n")
			rotate := func(next string) {
				write(t, token, next+"\n")
				expect(t, redis, "ACL SETUSER app on resetpass >"+next+allRules, "OK")
			}
			rotate("token-0")
			node := testbed.StartNode(t, door+config("%s, username: app, password: '${file:%s}'", upstream, token), testbed.Password("door"))
			for i, command := range []string{"SET k v", "BLPOP q 0.01", "SUBSCRIBE news", "STRLEN other"} { // each needs a new connection
				rotate("token-" + string(rune('1'+i)))
				if reply := node.Dial().Do(strings.Fields(command)...); reply.IsError() {
					t.Fatalf("%s: %s", command, reply.String())
				}
			}
			rotate("token-9")
			redis.Do("CLIENT", "KILL", "USER", "app")
			await(t, node, "SET k w", "OK")
			testbed.Eventually(t, "a fresh copy", func() bool { return node.Do("GET", "k").String() == "w" && isFresh(node, "k") })
			if log := node.Log(); strings.Contains(log, "refuses the node's login") || strings.Contains(log, "token-") {
				t.Errorf("the log has a refusal or a secret:\n%s", log)
			}
		})
	}
}

func TestSentinelsPasswordIsReadAgain(t *testing.T) {
	t.Parallel()
	s, token := testbed.StartSentinel(t), secretFile(t, "wrong")
	expect(t, s.Watcher, "ACL SETUSER app on >right"+allRules, "OK")
	settings := config("sentinel: {master: main, addrs: [%s], username: app, password: '${file:%s}'}", s.Watcher.Addr, token)
	expectCheck(t, settings, false, "WRONGPASS", "Give upstream.sentinel the username")
	node := testbed.StartNode(t, settings)
	node.WaitLog("a Sentinel refuses the node's login")
	write(t, token, "right")
	await(t, node, "SET k v", "OK")
}

func TestRefusedLoginIsLoggedOnceAndShownUntilItEnds(t *testing.T) {
	t.Parallel()
	redis, token := testbed.StartRedis(t), secretFile(t, "hunter2")
	expect(t, redis, "ACL SETUSER app on >hunter2"+allRules, "OK")
	node := testbed.StartNode(t, config("url: %s, username: app, password: '${file:%s}'", redis.URL(), token))
	client := node.Dial()
	expect(t, client, "AUTH app hunter2", "OK")

	write(t, token, "") // as while it is being rewritten
	expect(t, redis, "ACL SETUSER app resetpass >other", "OK")
	for range 3 {
		if reply := client.Do("SET", "k", "v"); reply.Code() != "LOADING" {
			t.Fatalf("a write that needs a new connection got %q", reply)
		}
	}
	node.Signal(syscall.SIGHUP)
	node.WaitLog("upstream.password (it is empty now)")
	if reply := node.Dial().Do("PING"); reply.Code() != "NOAUTH" {
		t.Errorf("with the file empty, a stranger got %q", reply)
	}
	testbed.Eventually(t, "the refusal is shown", func() bool {
		return strings.Contains(get(t, node, "", "/metrics"), "tiercache_redis_logins_refused 1\n") && strings.Contains(get(t, node, "app:hunter2@", "/api/status"), "refuses the node")
	})

	expect(t, redis, "ACL SETUSER app >hunter2", "OK") // and no client needs a connection
	node.WaitLog("accepts the node's login again")
	if !strings.Contains(get(t, node, "", "/metrics"), "tiercache_redis_logins_refused 0\n") {
		t.Error("the refusal is still shown")
	}
	if log := node.Log(); strings.Count(log, "WRONGPASS") != 1 || strings.Contains(log, "hunter2") {
		t.Errorf("want one refusal and no secret:\n%s", log)
	}
}

func TestRefusalOfAClientsOwnLoginIsNotTheNodes(t *testing.T) {
	t.Parallel()
	redis, token := testbed.StartRedis(t, testbed.Password("first")), secretFile(t, "first")
	node := testbed.StartNode(t, "users: {team: {password: theirs, rules: '~team:* +@all'}}\n"+config("url: redis://%s, password: '${file:%s}'", redis.Addr, token))
	write(t, token, "second")
	client := node.Dial()
	expect(t, client, "AUTH team theirs", "OK")
	if reply := client.Do("EVAL", "return 1", "0"); reply.Code() != "NOPERM" {
		t.Fatalf("got %q, though Redis has no such user", reply)
	}
	expect(t, client, "SET team:a 1", "OK")
	if log := node.Log(); strings.Contains(log, "login") {
		t.Errorf("the node took it for its own:\n%s", log)
	}
}
