package admin

import (
	"bufio"
	"context"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

const productQuery = "FROM products WHERE"

func TestExplainLoadsNothing(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), stock(testbed.Postgres(t))
	node := testbed.StartNode(t, shopConfig(redis, db))
	node.WaitInfo("tiercache_upstream", "up")
	explain := func(key string) string {
		return strings.Join(strings.Fields(node.Do("TIERCACHE", "EXPLAIN", key).String()), " ")
	}

	contains(t, explain("product:7"), "loader: product", "SELECT name FROM products", `params: ["7"]`, "owner: this node", "l1: no copy", "redis: no such key")
	contains(t, explain("product:007"), "loader: none", "product")
	equal(t, "the number of queries", db.Executions(productQuery), 0)
	equal(t, "the keys in Redis", redis.Do("DBSIZE").String(), "0")

	node.Do("GET", "product:7")
	contains(t, explain("product:7"), "l1: fresh", "age ", "redis: present, ttl ")
	lacks(t, explain("product:7"), "name-7")
	redis.Kill()
	node.WaitInfo("tiercache_upstream", "down")
	contains(t, explain("product:7"), "l1: stale", "redis: down")
	equal(t, "the number of queries", db.Executions(productQuery), 1)
}

func TestHotKeys(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "")
	client := node.Client()
	client.Set(t.Context(), "hot", "1", 0)
	client.MGet(t.Context(), slices.Repeat([]string{"hot", "hot", "hot", "hot", "absent"}, 2000)...)
	listed := strings.Fields(redisCLI(t, node, "TIERCACHE", "HOTKEYS"))
	if len(listed) != 6 || listed[0] != "hot" || listed[3] != "absent" {
		t.Errorf("HOTKEYS gives %q", listed)
	}
}

func cliArgs(node *testbed.Node, args ...string) []string {
	host, port, _ := net.SplitHostPort(node.Addr)
	return append([]string{"-h", host, "-p", port}, args...)
}

func redisCLI(t *testing.T, node *testbed.Node, args ...string) string {
	t.Helper()
	output, code := run(t, "", append([]string{"redis-cli"}, cliArgs(node, args...)...)...)
	equal(t, "the exit code of redis-cli", code, 0)
	return output
}

func TestRedisCLIWatchesANode(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	node := testbed.StartNode(t, shopConfig(testbed.StartRedis(t), db)+
		"  row: {key: \"row:<id:int>\", format: hash, query: \"SELECT id, name FROM products WHERE id = :id\"}\n")
	node.WaitInfo("tiercache_upstream", "up")
	for _, command := range []string{"GET product:1", "GET product:100", "HGETALL row:1", "RPUSH jobs a b c"} {
		node.Do(strings.Fields(command)...)
	}

	big := redisCLI(t, node, "--bigkeys")
	contains(t, big, "Sampled 4 keys", "product:100", "has 8 bytes", "has 2 fields", "has 3 items")
	memory := redisCLI(t, node, "--memkeys")
	contains(t, memory, "Sampled 4 keys")
	lacks(t, big+memory, "Warning", "ERR")
	equal(t, "the number of queries", db.Executions(productQuery), 3)

	// --stat never ends, and without stdbuf it would hold back its lines.
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	stat := exec.CommandContext(ctx, "stdbuf", append([]string{"-oL", "redis-cli"}, cliArgs(node, "--stat")...)...)
	out, err := stat.StdoutPipe()
	if err == nil {
		err = stat.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	for range 3 { // two are headings
		lines.Scan()
	}
	cancel()
	_ = stat.Wait() // it was killed
	if figures := strings.Fields(lines.Text()); len(figures) != 7 || figures[0] != "4" {
		t.Errorf("--stat printed %q", lines.Text())
	}
}
