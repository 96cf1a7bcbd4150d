package topology_test

import (
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestKeysThatRedisDoesNotList(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	// With no tracking, only the writing node can tell the other.
	nodes := testbed.StartCluster(t, 2, openShop(t).config(viaURL(redis.URL())+", tracking: false"))
	await(t, nodes[0], "RPUSH ids 2 1", "2")

	t.Run("a write to one is seen on every node", func(t *testing.T) {
		for _, command := range []string{
			"GEORADIUS none 0 0 1 m STORE other STORE k",
			"GEORADIUS none 0 0 1 m STOREDIST other STOREDIST k",
			"GEORADIUSBYMEMBER none store 1 m STORE other STORE k",
			"SORT none STORE other STORE k",
		} {
			expect(t, nodes[0], "SET k old", "OK")
			cache(t, nodes[1], "k", "old")
			expect(t, nodes[0], command, "0")
			expect(t, nodes[1], "GET k", "nil")
		}

		expect(t, nodes[0], "PFADD visitors a", "1")
		cache(t, nodes[1], "visitors", redis.Do("GET", "visitors").String())
		expect(t, nodes[0], "PFCOUNT visitors", "1")
		expect(t, nodes[1], "GET visitors", redis.Do("GET", "visitors").String())
	})

	t.Run("a script in a transaction swaps the databases", func(t *testing.T) {
		client := nodes[0].Dial()
		expect(t, client, "SET k old", "OK")
		cache(t, nodes[1], "k", "old")
		for _, want := range []string{"nil", "old"} {
			expect(t, client, "MULTI", "OK")
			expect(t, client, "EVAL redis.call('SWAPDB',0,1) 0", "QUEUED")
			expect(t, client, "EXEC", "[nil]")
			expect(t, nodes[1], "GET k", want)
		}
	})

	t.Run("SORT is refused the keys of loaders, and no others", func(t *testing.T) {
		client := nodes[0].Dial()
		for _, command := range []string{"SORT ids GET product:*", "SORT_RO ids BY row:*->version", "SORT ids GET # GET prod*", "SORT ids GET tag:*:x STORE out"} {
			if reply := client.Do(strings.Fields(command)...); !strings.Contains(reply.String(), "may read keys of loader") {
				t.Errorf("%s: got %q, want a refusal", command, reply)
			}
		}
		client.SendRaw("MULTI\r\n")
		expectReplies(t, client, "OK")
		expectError(t, client, "SORT ids GET product:*", "ERR")
		expectError(t, client, "EXEC", "EXECABORT")

		expect(t, client, "MSET product:1:name one product:2:name two", "OK")
		expect(t, client, "SORT ids GET product:*:name GET #", "[one 1 two 2]")
		expect(t, client, "SORT ids BY product:1 GET row:*", "[nil nil]")
		expect(t, client, "SELECT 1", "OK")
		expect(t, client, "SORT ids GET product:*", "[]")
	})
}
