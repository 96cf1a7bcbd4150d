package admin

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestCommandLine(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	mistyped := configFile(t, "l1:\n  max_age: 1m\n  memroy: 1GB\n")
	for _, c := range []struct {
		args string
		code int
		want string
	}{
		{"version", 0, "tiercache "},
		{"--help", 0, "tiercache check --config FILE"},
		{"", 2, "Usage:"},
		{"start", 2, `unknown command "start"`},
		{"serve --conf x", 2, "not defined: -conf"},
		{"serve node.yaml", 2, `unexpected argument "node.yaml"`},
		{"check product:1", 2, "check needs --config"},
		{"serve --config absent.yaml", 1, "absent.yaml"},
		{"serve --listen nowhere", 1, "--listen"},
		{"serve --config " + mistyped, 1, "node.yaml:3: l1.memroy"},
		{"check --config " + mistyped, 1, "did you mean"},
		{"serve --config " + configFile(t, "\npassword: ${TIERCACHE_UNSET}\n"), 1, "node.yaml:2: password"},
		{"serve --listen 127.0.0.1:0 --admin " + taken.Addr().String(), 1, "--admin"},
	} {
		if output, code := tiercache(t, strings.Fields(c.args)...); code != c.code || !strings.Contains(output, c.want) {
			t.Errorf("tiercache %s exits %d, want %d and %q in:\n%s", c.args, code, c.code, c.want, output)
		}
	}
}

func TestServeWithFlagsAlone(t *testing.T) {
	t.Parallel()
	redis, addr := testbed.StartRedis(t), testbed.FreeAddr(t)
	node := testbed.StartProcess(t, addr, []string{testbed.NodeBinary(t), "serve", "--listen", addr, "--upstream", redis.URL()})
	testbed.Eventually(t, "a write", func() bool { return !testbed.At(t, addr).Do("SET", "k", "v").IsError() })
	equal(t, "the value in Redis", redis.Do("GET", "k").String(), "v")
	equal(t, "the exit code after SIGTERM", node.Stop(), 0)
}

func TestCheckShowsWhatKeysWouldLoad(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	config := shopConfig(redis, stock(testbed.Postgres(t))) + "    db: 2\n"
	output, code := tiercache(t, "check", "--config", configFile(t, config), "product:7", "product:9999", "other")
	equal(t, "the exit code", code, 0)
	contains(t, output, "Redis", "ok    database shop", "ok    loader product: prepare query", `params: ["7"]`, "loads:  name-7", "no such row", "key other is plain")
	lacks(t, output, "FAIL")
	equal(t, "the keyspace", len(redis.InfoSection("keyspace")), 0)
}

func TestCheckAsksRedisForComputedKeys(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	redis.Do("ACL", "SETUSER", "default", "resetkeys", "~tiercache:*")
	config := fmt.Sprintf("upstream: {url: %q}\ncomputed: {pages: {key: 'views/<rest:text>'}}", redis.URL())
	output, code := tiercache(t, "check", "--config", configFile(t, config), "views/a")
	equal(t, "the exit code", code, 1)
	contains(t, output, "allows fences", "allows the keys of computed pattern pages", "ACL SETUSER default ~views/*", "ok    key views/a: computed pattern pages", "1 of ")
}

func TestCheckGivesARemedyForEachFault(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t, testbed.Password("right")), stock(testbed.Postgres(t))
	output, code := tiercache(t, "check", "--config", configFile(t, fmt.Sprintf(`
upstream: {url: "redis://:mistaken@%s"}
databases:
  shop: {url: %q, timeout: 10s}
  gone: {url: %q}
loaders:
  typo: {key: "typo:<id:int>", database: shop, query: "SELECT title FROM products WHERE id = :id"}
  many: {key: "many:<id:int>", database: shop, query: "SELECT name FROM products WHERE id > :id"}
`, redis.Addr, db.URL, db.URLAt(testbed.FreeAddr(t)))), "many:1")
	equal(t, "the exit code", code, 1)
	contains(t, output, "WRONGPASS", "FAIL  database gone", "FAIL  loader typo", "title", "FAIL  key many:1", "more than one row", "4 of ")
	equal(t, "the number of remedies", len(regexp.MustCompile(`remedy: \S`).FindAllString(output, -1)), 4)
	lacks(t, output, "mistaken", testbed.DatabasePassword)
}

func TestDemoStartsWhileItsAdminPortIsTaken(t *testing.T) {
	t.Parallel()
	const usual = "127.0.0.1:9180"
	if taken, err := net.Listen("tcp", usual); err == nil { // otherwise it is taken already
		defer taken.Close()
	}
	addr := testbed.FreeAddr(t)
	demo := testbed.StartProcess(t, addr, []string{testbed.NodeBinary(t), "demo", "--traffic", "--listen", addr})
	demo.WaitLog("Traffic:")
	printed := regexp.MustCompile(`(?s)is in (\S+)\. Try.*dashboard is at http://(\S+)/`).FindStringSubmatch(demo.Log())
	if printed == nil || printed[2] == usual {
		t.Fatalf("the demo printed:\n%s", demo.Log())
	}
	shop, dashboard := printed[1], printed[2]

	commands := regexp.MustCompile(`(?m)^  redis-cli .*\n`).FindAllString(demo.Log(), -1)
	replies, _ := run(t, strings.Join(commands, "")+"wait", "sh")
	contains(t, replies, `{"id":1,`, `[{"id":`, "loader: product", "tiercache_members:1", "Welcome")
	lacks(t, replies, "ERR")

	code, _ := get(t, dashboard, "/")
	equal(t, "the dashboard's status", code, http.StatusOK)
	testbed.Eventually(t, "reads from memory, and computations saved", func() bool {
		_, metrics := get(t, dashboard, "/metrics")
		return regexp.MustCompile(`(?s)answers_total\{loader="product",source="l1"\} [1-9].*computed_saved_total\{pattern="pages"\} [1-9]\d`).MatchString(metrics)
	})
	equal(t, "the exit code", demo.Stop(), 0)
	lacks(t, demo.Log(), "DATA RACE")
	if _, err := os.Stat(shop); err == nil {
		t.Errorf("%s was left behind", shop)
	}
}
