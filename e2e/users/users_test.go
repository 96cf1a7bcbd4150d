package users_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const password = "s3cret"

func patient(url string) string {
	return fmt.Sprintf("upstream: {url: %q, timeout: 10s, dead_after: 20s}\nl1: {max_age: 1h}\n", url)
}

// withTeam adds the default user, and one with the given rules.
func withTeam(rules string) string {
	return fmt.Sprintf("password: admin\nusers:\n  team: {password: %s, rules: %q}\n", password, rules)
}

func startNode(t *testing.T, config string) *testbed.Node {
	t.Helper()
	node := testbed.StartNode(t, config, testbed.Password("admin"))
	testbed.Eventually(t, "the node knows Redis's commands", func() bool { return !node.Do("TIME").IsError() })
	return node
}

func logIn(t *testing.T, at testbed.Endpoint, user string) *testbed.Conn {
	t.Helper()
	return logInWith(t, at, user, password)
}

func logInWith(t *testing.T, at testbed.Endpoint, user, password string) *testbed.Conn {
	t.Helper()
	conn := testbed.Dial(t, at.Addr)
	shop.Want(t, conn, "OK", "AUTH", user, password)
	return conn
}

func wantClosed(t *testing.T, conn *testbed.Conn) {
	t.Helper()
	if reply, err := conn.TryReceive(testbed.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %q and %v, want the connection closed", reply, err)
	}
}

func wantMetric(t *testing.T, node *testbed.Node, line string) {
	t.Helper()
	testbed.Eventually(t, "the metrics have "+line, func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+node.Admin+"/metrics", nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		return strings.Contains(string(page), "\n"+line+"\n")
	})
}

func TestDefaultUserIsOffWithoutAPassword(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Password("upstream"))
	node := testbed.StartNode(t, patient(redis.URL())+fmt.Sprintf("users: {team: {password: %s, rules: '~* +@all'}}", password))
	stranger := node.Dial()
	shop.Want(t, stranger, "NOAUTH", "GET", "k")
	for _, login := range [][]string{{"upstream"}, {""}, {password}, {"default", "upstream"}, {"team", "upstream"}, {"nobody", password}} {
		shop.Want(t, stranger, "WRONGPASS", append([]string{"AUTH"}, login...)...)
	}
	shop.Do(t, stranger, "HELLO", "3", "AUTH", "team", password)
	shop.Want(t, stranger, "team", "ACL", "WHOAMI")
	if list := shop.Do(t, stranger, "CLIENT", "LIST").String(); !strings.Contains(list, " user=team ") {
		t.Errorf("CLIENT LIST does not name the user: %s", list)
	}
	shop.Want(t, stranger, "RESET", "RESET")
	shop.Want(t, stranger, "NOAUTH", "GET", "k")
}

func TestRotationClosesOnlyThoseWhoHaveTheOldPassword(t *testing.T) {
	t.Parallel()
	base := patient(testbed.StartRedis(t).URL()) + "password: admin\n"
	node := startNode(t, base+"users: {team: {password: [new, old], rules: '~* &* +@all'}, gone: {password: old, rules: '~* +@all'}}")
	rotated, idle, worker := logInWith(t, node.Endpoint, "team", "new"), logInWith(t, node.Endpoint, "team", "old"), logInWith(t, node.Endpoint, "gone", "old")
	subscriber := logInWith(t, node.Endpoint, "team", "old")
	subscriber.Do("SUBSCRIBE", "news")
	worker.Send("BLPOP", "jobs", "0")
	testbed.Eventually(t, "the worker blocks", func() bool { return node.InfoSection("clients")["blocked_clients"] == "1" })
	wantMetric(t, node, `tiercache_user_clients{password="2",user="team"} 2`)
	wantMetric(t, node, `tiercache_user_logins_total{password="1",user="team"} 1`)

	node.Reload(base + "users: {team: {password: new, rules: '~* &* +@all'}}")
	for _, conn := range []*testbed.Conn{idle, worker, subscriber} {
		wantClosed(t, conn)
	}
	shop.Want(t, rotated, "PONG", "PING")
	shop.Want(t, testbed.Dial(t, node.Addr), "WRONGPASS", "AUTH", "team", "old")
	wantMetric(t, node, `tiercache_user_logins_total{password="1",user="team"} 1`)
}

func TestFirstUserShutsOutAnonymousClients(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "")
	anonymous := node.Dial()
	shop.Want(t, anonymous, "default", "ACL", "WHOAMI")
	node.Reload(withTeam("~a:* +@all"))
	wantClosed(t, anonymous)
	team := logIn(t, node.Endpoint, "team")
	shop.Want(t, team, "OK", "SET", "a:1", "1")
	shop.Want(t, team, "NOPERM", "SET", "b:1", "1")
}

func TestNewRulesHoldForOpenConnections(t *testing.T) {
	t.Parallel()
	base := patient(testbed.StartRedis(t).URL())
	node := startNode(t, base+withTeam("~* &* +@all"))
	reader, queuer, subscriber := logIn(t, node.Endpoint, "team"), logIn(t, node.Endpoint, "team"), logIn(t, node.Endpoint, "team")
	shop.Want(t, reader, "OK", "SET", "b:1", "old")
	shop.Want(t, reader, "old", "GET", "b:1")
	shop.Want(t, queuer, "OK", "MULTI")
	shop.Want(t, queuer, "QUEUED", "SET", "b:1", "new")
	subscriber.Do("SUBSCRIBE", "news")

	node.Reload(base + withTeam("~a:* -@al"))
	node.WaitLog(`users.team.rules: \"-@al\" names no category`)
	shop.Want(t, reader, "old", "GET", "b:1")

	node.Reload(base + withTeam("~a:* +@all"))
	wantClosed(t, subscriber)
	shop.Want(t, reader, "NOPERM", "GET", "b:1")
	shop.Want(t, queuer, "NOPERM", "EXEC")
	shop.Want(t, node, "old", "GET", "b:1")
	wantMetric(t, node, `tiercache_user_denied_total{user="team"} 2`)
}

func TestDeniedKeyInAPipelineOfHits(t *testing.T) {
	t.Parallel()
	node := startNode(t, patient(testbed.StartRedis(t).URL())+withTeam("~a:* +@read"))
	team := logIn(t, node.Endpoint, "team")
	for _, read := range []string{"GET %s:s", "SCARD %s:t", "HLEN %s:h"} {
		var pipeline string
		for _, prefix := range []string{"a", "a", "b", "a"} {
			node.Do("SET", prefix+":s", "1")
			node.Do("SADD", prefix+":t", "1")
			node.Do("HSET", prefix+":h", "1", "1")
			args := strings.Fields(fmt.Sprintf(read, prefix))
			pipeline += fmt.Sprintf("*2\r\n$%d\r\n%s\r\n$3\r\n%s\r\n", len(args[0]), args[0], args[1])
		}
		for _, prefix := range []string{"a", "b"} {
			testbed.Eventually(t, "memory answers", func() bool {
				before := shop.Sum("answers_l1", node)
				node.Do(strings.Fields(fmt.Sprintf(read, prefix))...)
				return shop.Sum("answers_l1", node) > before
			})
		}
		team.SendRaw(pipeline)
		for _, want := range []string{"1", "1", "NOPERM", "1"} {
			if got := shop.Text(team.Receive()); got != want {
				t.Fatalf("%s: got %q, want %q", read, got, want)
			}
		}
	}
}

func TestLargeWritesKeepToTheRules(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	team := logIn(t, startNode(t, patient(redis.URL())+withTeam("%W~a:* +@all")).Endpoint, "team")
	large := strings.Repeat("x", 9<<20)
	shop.Want(t, team, "OK", "SET", "a:1", large)
	shop.Want(t, team, "NOPERM", "SET", "a:1", large, "GET")
	shop.Want(t, team, "NOPERM", "MSET", "a:2", large, "b:1", "1")
	shop.Want(t, redis, "1", "DBSIZE")
}

func TestNodeTellsAUserOnlyOfItsOwnKeys(t *testing.T) {
	t.Parallel()
	node := startNode(t, patient(testbed.StartRedis(t).URL())+withTeam("~a:* +@all"))
	team := logIn(t, node.Endpoint, "team")
	shop.Want(t, team, "NOPERM", "TIERCACHE", "EXPLAIN", "b:1")
	shop.Want(t, team, "NOPERM", "TIERCACHE", "PURGE", "*")
	shop.Want(t, team, "OK", "TIERCACHE", "PURGE", "a:1*")
	node.WaitLog("command=tiercache|purge arguments=\"PURGE a:1*\" db=0 user=team client=127.0.0.1:")
	for _, command := range []string{"MULTI", "FLUSHDB", "EXEC"} {
		team.Do(command)
	}
	node.WaitLog(`command=flushdb arguments="" db=0 user=team`)

	admin := node.Dial()
	admin.Do("MSET", "a:1", "1", "b:1", "1")
	testbed.Eventually(t, "both keys are hot", func() bool {
		for range 200 {
			admin.Do("MGET", "a:1", "b:1")
		}
		return len(admin.Do("TIERCACHE", "HOTKEYS").Elements()) == 2
	})
	if hot := string(team.Do("TIERCACHE", "HOTKEYS")); !strings.Contains(hot, "a:1") || strings.Contains(hot, "b:1") {
		t.Errorf("the hot keys are %q", hot)
	}

	team.Do("HELLO", "3")
	shop.Want(t, team, "OK", "CLIENT", "TRACKING", "ON", "BCAST")
	admin.Do("SET", "b:1", "2")
	admin.Do("SET", "a:1", "2")
	for push := ""; !strings.Contains(push, "a:1"); {
		if push = string(team.Receive()); strings.Contains(push, "b:1") {
			t.Fatalf("the team was told %q", push)
		}
	}
}

func TestCheckNamesAFaultyRuleAndNoPassword(t *testing.T) {
	t.Parallel()
	file := t.TempDir() + "/tiercache.yaml"
	if err := os.WriteFile(file, []byte("users:\n  a: {password: x, rules: '~* +@all -flushal'}\n  b: {password: x, rules: '>hunter2 +get'}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	output, err := exec.CommandContext(t.Context(), testbed.NodeBinary(t), "check", "--config", file).CombinedOutput()
	if text := string(output); err == nil || !strings.Contains(text, `:2: users.a.rules: "-flushal" names no command`) ||
		!strings.Contains(text, ":3: users.b.rules") || strings.Contains(text, "hunter2") {
		t.Errorf("check ends with %v:\n%s", err, text)
	}
}
