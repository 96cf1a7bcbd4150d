package watch_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestWarmUpOutlastsTheStreamsPurges(t *testing.T) {
	t.Parallel()
	const rows = 200
	db, redis := testbed.Postgres(t), testbed.StartRedis(t)
	db.Exec(fmt.Sprintf(`CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT generate_series(1, %d);
		CREATE PUBLICATION tiercache FOR TABLE items`, rows))
	stream := testbed.StartProxy(t, db.Addr)
	slot := stream.HoldOn(testbed.ToServer, "CREATE_REPLICATION_SLOT")
	n := testbed.StartNode(t, fmt.Sprintf(`
upstream: {url: %q, timeout: 2s}
databases: {shop: {url: %q, watch_url: %q, timeout: 10s}}
loaders:
  item:
    key: item:<id:int>
    query: SELECT id AS warmed FROM items WHERE id = :id
    warm: {keys: SELECT id FROM items}
    watch: [{table: items, params: {id: id}}]
`, redis.URL(), db.URL, db.URLAt(stream.Addr)))
	slot.Wait()
	if strings.Contains(n.Log(), "warm-up started") {
		t.Error("the warm-up began before the stream, whose start purges it")
	}
	slot.Release()
	warmedAfter := func(purges int) {
		t.Helper()
		testbed.Eventually(t, "Redis holds every row after the purge", func() bool {
			if strings.Count(n.Log(), "purged from Redis") < purges {
				return false
			}
			held, _ := redis.Do("DBSIZE").Int()
			return held == rows
		})
	}
	warmedAfter(1)
	stream.Reset()
	warmedAfter(2)
}
