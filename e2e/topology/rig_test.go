// Package topology_test runs the binary before each kind of upstream: Sentinel,
// Redis Cluster, TLS, ACL users, a unix socket and a replica.
package topology_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// The tests mostly wait for Redis's own timers, so more of them run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Nothing expires or ages during a test, so only an invalidation can make a change seen.
const configForm = `
upstream: {timeout: 3s, dead_after: 20s, %s}
databases:
  shop: {url: %q, timeout: 10s}
loaders:
  product: {key: "product:<id:int>", query: "SELECT 'product:' || id || '=' || version FROM products WHERE id = :id", format: value, ttl: 1h}
  row: {key: "row:<id:int>", query: "SELECT id, version FROM products WHERE id = :id", format: hash, ttl: 1h}
  tag: {key: "tag:<name:text>", query: "SELECT :name || '=' || version FROM products WHERE id = 1", format: value, ttl: 1h}
`

const products = 24

// shop is a database whose products begin at version 0.
type shop struct{ *testbed.Database }

func openShop(t *testing.T) shop {
	t.Helper()
	db := testbed.SQLite(t)
	db.Exec("CREATE TABLE products (id integer PRIMARY KEY, version integer)")
	for id := range products {
		db.Exec("INSERT INTO products VALUES (?, 0)", id)
	}
	return shop{db}
}

// config takes the fields of upstream, and more lines for the file.
func (s shop) config(upstream string, more ...string) string {
	text := fmt.Sprintf(configForm, upstream, s.URL) + strings.Join(more, "\n") + "\n"
	if !strings.Contains(text, "\nl1:") {
		text += "l1: {max_age: 1h}\n"
	}
	return text
}

func viaURL(url string) string { return fmt.Sprintf("url: %q", url) }

func viaSentinel(addrs ...string) string {
	return "sentinel: {master: main, addrs: [" + strings.Join(addrs, ", ") + "]}"
}

func viaCluster(c *testbed.RedisCluster) string {
	return "cluster: {addrs: [" + c.Masters[0].Addr + "]}"
}

type server interface {
	Do(args ...string) resp.Value
}

// show is a reply as text: nil, a value, or the elements in brackets.
func show(reply resp.Value) string {
	switch kind := reply.Kind(); {
	case reply.IsNull():
		return "nil"
	case kind != '*' && kind != '>':
		return reply.String()
	}
	var parts []string
	for _, element := range reply.Elements() {
		parts = append(parts, show(element))
	}
	return "[" + strings.Join(parts, " ") + "]"
}

// expect sends a command whose arguments hold no spaces.
func expect(t *testing.T, s server, command, want string) {
	t.Helper()
	if got := show(s.Do(strings.Fields(command)...)); got != want {
		t.Fatalf("%s: got %q, want %q", command, got, want)
	}
}

func expectError(t *testing.T, s server, command, code string) {
	t.Helper()
	if got := s.Do(strings.Fields(command)...); got.Code() != code {
		t.Fatalf("%s: got %q, want the error %s", command, got, code)
	}
}

func await(t *testing.T, s server, command, want string) {
	t.Helper()
	testbed.Eventually(t, command+" answers "+want, func() bool { return show(s.Do(strings.Fields(command)...)) == want })
}

func expectReplies(t *testing.T, c *testbed.Conn, wants ...string) {
	t.Helper()
	for i, want := range wants {
		if got := show(c.Receive()); got != want {
			t.Fatalf("reply %d: got %q, want %q", i, got, want)
		}
	}
}

func isFresh(n *testbed.Node, key string) bool {
	return strings.Contains(n.Do("TIERCACHE", "EXPLAIN", key).String(), "fresh,")
}

// cache reads the key until the node has a fresh copy.
func cache(t *testing.T, n *testbed.Node, key, want string) {
	t.Helper()
	testbed.Eventually(t, "a fresh copy of "+key, func() bool {
		expect(t, n, "GET "+key, want)
		return isFresh(n, key)
	})
}

// runCheck runs `tiercache check`, and returns what it printed and whether it passed.
func runCheck(t *testing.T, config string) (string, bool) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "tiercache.yaml")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), testbed.NodeBinary(t), "check", "--config", file)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		t.Fatalf("check: %v\n%s", err, out)
	}
	return string(out), err == nil
}

func expectCheck(t *testing.T, config string, passes bool, mentions ...string) {
	t.Helper()
	out, passed := runCheck(t, config)
	if passed != passes {
		t.Fatalf("check passed: %v, want %v\n%s", passed, passes, out)
	}
	for _, text := range mentions {
		if !strings.Contains(out, text) {
			t.Fatalf("check does not mention %q:\n%s", text, out)
		}
	}
}
