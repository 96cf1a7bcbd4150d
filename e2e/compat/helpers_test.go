// Package compat_test checks that, to a client, a node is a standalone Redis.
package compat_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// upstreamAt is a configuration in which a busy machine is no outage, and only an invalidation ends a copy.
func upstreamAt(url string) string {
	return fmt.Sprintf("upstream: {url: %q, timeout: 10s, dead_after: 20s}\nl1: {max_age: 1h}\n", url)
}

func startPair(t *testing.T, moreConfig string) (*testbed.Redis, *testbed.Node) {
	t.Helper()
	redis := testbed.StartRedis(t)
	return redis, startNode(t, upstreamAt(redis.URL())+moreConfig)
}

// startNode returns once the node has reached its Redis.
func startNode(t *testing.T, config string, opts ...testbed.Option) *testbed.Node {
	t.Helper()
	node := testbed.StartNode(t, config, opts...)
	node.WaitInfo("tiercache_upstream", "up")
	testbed.Eventually(t, "the node knows Redis's commands", func() bool { return !node.Do("TIME").IsError() })
	return node
}

// client is a connection whose commands are words with spaces between.
type client struct {
	*testbed.Conn
	t *testing.T
}

func dial(t *testing.T, to testbed.Endpoint, proto resp.Protocol) client {
	t.Helper()
	c := client{to.Dial(), t}
	t.Cleanup(func() { c.Close() })
	if proto == resp.RESP3 {
		c.want("HELLO 3", "%*")
	}
	return c
}

func inBothProtocols(t *testing.T, test func(t *testing.T, proto resp.Protocol)) {
	for _, proto := range []resp.Protocol{resp.RESP2, resp.RESP3} {
		t.Run(fmt.Sprint("RESP", proto), func(t *testing.T) { test(t, proto) })
	}
}

func (c client) do(command string) resp.Value {
	c.t.Helper()
	return c.Do(strings.Fields(command)...)
}

// send writes commands in one packet.
func (c client) send(commands ...string) {
	c.t.Helper()
	var wire []byte
	for _, command := range commands {
		wire = resp.AppendCommand(wire, strings.Fields(command)...)
	}
	c.SendRaw(string(wire))
}

func (c client) want(command, reply string) {
	c.t.Helper()
	if got := show(c.do(command)); !matches(got, reply) {
		c.t.Fatalf("%s: got %.300q, want %q", command, got, reply)
	}
}

func (c client) next(replies ...string) {
	c.t.Helper()
	for _, reply := range replies {
		if got := show(c.Receive()); !matches(got, reply) {
			c.t.Fatalf("got %.300q, want %q", got, reply)
		}
	}
}

func (c client) eventually(command, reply string) {
	c.t.Helper()
	testbed.Eventually(c.t, command+" answers "+reply, func() bool { return matches(show(c.do(command)), reply) })
}

func (c client) wantBetween(command string, least, most int64) int64 {
	c.t.Helper()
	reply := c.do(command)
	n, ok := reply.Int()
	if !ok || n < least || n > most {
		c.t.Fatalf("%s: got %q, want %d to %d", command, show(reply), least, most)
	}
	return n
}

func (c client) wantClosed() {
	c.t.Helper()
	if reply, err := c.TryReceive(testbed.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("got %q and %v, want the connection closed", show(reply), err)
	}
}

// matches lets a pattern that ends in * stand for any ending.
func matches(text, pattern string) bool {
	prefix, open := strings.CutSuffix(pattern, "*")
	return text == pattern || open && strings.HasPrefix(text, prefix)
}

// show writes a reply on one line: a bulk string bare, an array as [a b], any null as nil, and the rest after its type byte.
func show(v resp.Value) string {
	switch kind := v.Kind(); {
	case v.IsNull():
		return "nil"
	case kind == '$' || kind == 0:
		return v.String()
	case strings.IndexByte("*%~>", kind) < 0:
		return string(kind) + v.String()
	}
	var parts []string
	for _, element := range v.Elements() {
		parts = append(parts, show(element))
	}
	return strings.TrimPrefix(string(v.Kind()), "*") + "[" + strings.Join(parts, " ") + "]"
}

func infoNumber(t *testing.T, from testbed.Endpoint, section, field string) int {
	t.Helper()
	n, err := strconv.Atoi(from.InfoSection(section)[field])
	if err != nil {
		t.Fatalf("INFO %s, %s: %v", section, field, err)
	}
	return n
}

func l1Answers(t *testing.T, node *testbed.Node) int {
	t.Helper()
	return infoNumber(t, node.Endpoint, "tiercache", "tiercache_answers_l1") + infoNumber(t, node.Endpoint, "tiercache", "tiercache_answers_absent")
}

// warm repeats a read until a copy answers it.
func warm(c client, node *testbed.Node, command, reply string) {
	c.t.Helper()
	before := l1Answers(c.t, node)
	testbed.Eventually(c.t, "a copy answers "+command, func() bool {
		c.want(command, reply)
		return l1Answers(c.t, node) > before
	})
}

func hasCommand(redis *testbed.Redis, name string) bool {
	return !redis.Do("COMMAND", "INFO", name).Elements()[0].IsNull()
}

// shop returns a database with products 1 to 50, and loaders for it.
func shop(t *testing.T) (*testbed.Database, string) {
	t.Helper()
	db := testbed.SQLite(t)
	db.Exec(`CREATE TABLE products (id integer PRIMARY KEY, name text, note text);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50) INSERT INTO products SELECT i, 'mug' || i, NULL FROM n`)
	return db, fmt.Sprintf(`
databases:
  shop: {url: %q, timeout: 10s}
loaders:
  name: {key: "name:<id:int>", query: "SELECT name FROM products WHERE id = :id", format: value, ttl: 1000s, jitter: 0s}
  row: {key: "row:<id:int>", query: "SELECT * FROM products WHERE id = :id", format: hash, ttl: 1000s, jitter: 0s}
`, db.URL)
}
