package computed

import (
	"fmt"
	"testing"

	"tiercache/internal/testbed"
)

// Spring sends every cache's writes on one connection, and reads on another.
func TestHeldWriteGivesWayToAFill(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, config(fmt.Sprintf("upstream: {url: %q, timeout: 1s, dead_after: 1s}", redis.URL()), patient))
	testbed.Eventually(t, "the node knows Redis's commands", func() bool { return !node.Do("TIME").IsError() })
	writes := node.Dial()
	writes.Do("CLIENT", "SETINFO", "LIB-NAME", "ioredis")
	redis.Kill()
	node.WaitInfo("tiercache_upstream", "down")
	writes.SendRaw("SET plain 1\r\nSET page:1 filled\r\n")
	if plain, fill := writes.Receive(), writes.Receive(); plain.Code() != "LOADING" || fill.String() != "OK" {
		t.Errorf("got %q and %q", plain, fill)
	}
}
