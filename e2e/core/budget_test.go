package core_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestNodeThatStartsFirstLeavesItsSeedsTheirShares(t *testing.T) {
	t.Parallel()
	self := testbed.FreeClusterAddr(t)
	n := testbed.StartNode(t, fmt.Sprintf(`
upstream: {url: %q}
cluster: {listen: %q, join: [%q, %q, %q], secret: %s}
databases: {shop: {url: %q, max_concurrency: 30}}
loaders: {one: {key: one, query: SELECT 1 AS one}}
`, testbed.StartRedis(t).URL(), self, self, testbed.FreeClusterAddr(t), testbed.FreeClusterAddr(t), testbed.ClusterSecret, testbed.Postgres(t).URL))
	budget := func() string { return n.Info()["tiercache_database_shop"] }
	if got := budget(); !strings.Contains(got, "slots=10,") {
		t.Errorf("before its seeds have started the node has %s, want a third of 30 slots", got)
	}
	testbed.Eventually(t, "the node gives up on its seeds", func() bool { return strings.Contains(budget(), "slots=30,") })
}
