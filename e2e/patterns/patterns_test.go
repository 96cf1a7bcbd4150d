// Package patterns tests what nodes observe of their traffic, against the built program.
package patterns

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func upstream(redis *testbed.Redis) string {
	return fmt.Sprintf("upstream: {url: %q, timeout: 10s, dead_after: 1m}\n", redis.URL())
}

// do sends commands, which semicolons separate, one at a time.
func do(t *testing.T, c *testbed.Conn, commands string) {
	t.Helper()
	for command := range strings.SplitSeq(commands, ";") {
		if reply := c.Do(strings.Fields(command)...); reply.IsError() {
			t.Fatalf("%s: %s", command, reply)
		}
	}
}

// patternsOn gives each pattern's fields by its key.
func patternsOn(c *testbed.Conn) map[string]resp.Value {
	found := map[string]resp.Value{}
	for _, p := range c.Do("TIERCACHE", "PATTERNS").Elements() {
		found[p.Field("pattern").String()] = p
	}
	return found
}

func TestPatternsOfACluster(t *testing.T) {
	t.Parallel()
	config := upstream(testbed.StartRedis(t)) + fmt.Sprintf(`
password: secret
l1: {exclude: ["excluded:*"]}
users: {ops: {password: secret, rules: "~page:* ~session:2 +@all"}}
databases: {shop: {url: %q}}
loaders:
  product: {key: "product:<id:int>", query: "SELECT :id"}
`, testbed.SQLite(t).URL)
	nodes := testbed.StartCluster(t, 2, config, testbed.Password("secret"))
	for _, node := range nodes {
		node.WaitInfo("tiercache_upstream", "up")
		node.WaitInfo("tiercache_ready", "1")
	}
	a, b := nodes[0].Dial(), nodes[1].Dial()
	do(t, b, "GET product:007")
	testbed.Eventually(t, "the nodes know that they have one Redis", func() bool { return patternsOn(a)["product:<id:text>"] != nil })

	// Each of these misses twelve times on one node, and is filled through the other.
	stampedes := map[string][2]string{
		"page":     {"GET page:2", "SET page:2 v EX 60"},
		"excluded": {"GET excluded:2", "SETEX excluded:2 60 v"},
		"many":     {"MGET other many:2", "MULTI; MSET many:2 v; EXPIRE many:2 60; EXEC"},
		"watched":  {"WATCH other; MGET other watched:2; UNWATCH", "SET watched:2 v; EXPIRE watched:2 60"},
		"queued":   {"MULTI; PING; GET queued:2; EXEC", "MSET queued:2 v"},
		"touched":  {"GETEX touched:2 EX 60", "PSETEX touched:2 60000 v"},
	}
	for _, s := range stampedes {
		do(t, a, strings.Join(slices.Repeat(s[:1], 12), ";"))
		do(t, b, strings.Join(slices.Repeat(s[1:], 12), ";"))
	}
	refused := map[string][2]string{
		"session": {"GET session:2; SET session:2 v; SET session:2 w; GET session:3", "overwritten"},
		"counter": {"GET counter:2; MULTI; INCR counter:2; EXEC", "edited"},
		"lock":    {"SET lock:2 v nx PX 60000; DEL lock:2", "SET NX"},
		"sliding": {"GET sliding:2; SET sliding:2 v; GET sliding:2; EXPIRE sliding:2 60", "new TTL"},
		"once":    {"GET once:2; SET once:2 v EX 60", "no stampede was seen"},
		"limiter": {"EVAL return(1) 1 limiter:2", "scripts"},
	}
	for _, r := range refused {
		do(t, b, r[0])
	}

	do(t, a, "HELLO 3")
	found := patternsOn(a)
	for name := range stampedes {
		p := found[name+":<id:int>"]
		if got := fmt.Sprintf("%s %s %s %s", p.Field("reads"), p.Field("hits"), p.Field("misses"), p.Field("repeated_computations")); got != "12 0 12 11" || p.Field("computed").IsNull() {
			t.Errorf("%s has %q", name, []byte(p))
		}
	}
	for name, r := range refused {
		if p := found[name+":<id:int>"]; !p.Field("computed").IsNull() || !strings.Contains(p.Field("why_not").String(), r[1]) {
			t.Errorf("%s has %q", name, []byte(p))
		}
	}
	if p := found["product:<id:text>"]; p.Field("near_loader").String() != "product" || !strings.Contains(p.Field("near_why").String(), "plain spelling") {
		t.Errorf("the zero-padded ids have %q", []byte(p))
	}
	do(t, b, "AUTH ops secret")
	if seen := patternsOn(b); len(seen) != 1 || seen["page:<id:int>"] == nil {
		t.Errorf("a user with rules sees %q", seen)
	}

	nodes[0].Reload(config + found["page:<id:int>"].Field("computed").String())
	testbed.Eventually(t, "the pattern is no longer plain", func() bool { return patternsOn(a)["page:<id:int>"] == nil })
	nodes[1].Kill()
	if left := patternsOn(a); left["many:<id:int>"] == nil || left["lock:<id:int>"] != nil {
		t.Errorf("without its peer the node has %q", left)
	}
}
