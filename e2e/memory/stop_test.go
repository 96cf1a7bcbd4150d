package memory_test

import (
	"fmt"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestNodeThatStopsAsRedisFreezesHandsOver(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, redis: testbed.StartRedis(t)}
	r.nodes = testbed.StartCluster(t, 2, fmt.Sprintf(`upstream: {url: "redis://%s", timeout: 1s}`, r.redis.Addr))
	r.await("upstream", "up")
	r.awaitCluster()
	leaver, heir := r.nodes[0], r.nodes[1]
	in := func(db string, at testbed.Endpoint, command ...string) string {
		conn := at.Dial()
		defer conn.Close()
		conn.Do("SELECT", db)
		return conn.Do(command...).String()
	}
	dbs := []string{"0", "3"}
	for _, db := range dbs {
		in(db, r.redis.Endpoint, "SET", "a:1", db)
		in(db, heir.Endpoint, "GET", "a:2")
	}
	testbed.Eventually(t, "both reads are hits", func() bool {
		before := shop.Sum("answers_l1", leaver)
		for _, db := range dbs {
			in(db, leaver.Endpoint, "GET", "a:1")
		}
		return shop.Sum("answers_l1", leaver) == before+len(dbs)
	})
	r.redis.Freeze()
	leaver.Stop()
	r.redis.Kill()
	for _, db := range dbs {
		if got := in(db, heir.Endpoint, "GET", "a:1"); got != db {
			t.Errorf("the key of database %s is %q", db, got)
		}
	}
}
