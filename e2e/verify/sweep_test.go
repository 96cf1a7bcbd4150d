package verify_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestSweepFindsExactlyTheChangedRowAndRepairsIt(t *testing.T) {
	t.Parallel()
	s := newShop(t).Loader("product", "batch: {query: \"SELECT id, price FROM product WHERE id IN (:id)\", by: id}", "query: SELECT id, price FROM product WHERE id = :id", "format: json").
		Loader("broken")
	s.Upstream += ", tracking: false" // so that only the repair's own notice can end the copy
	grow(s, "product", 1000)
	n := s.Start(1)
	readAll(t, n, "product", 1000)
	s.Redis.Do("MSET", "product:plain", "1", "other", "1")
	s.DB.Exec("UPDATE product SET price = 12 WHERE id = 777")
	sweep(t, n, 0, "111 same, 0 different.", "product:2*")

	if differ := sweep(t, n, 1, "999 same, 1 different and deleted.", "product:*", "--repair"); !slices.Equal(differ, []string{"product:777"}) {
		t.Errorf("these differ: %q", differ)
	}
	shop.Await(t, n, `{"id":777,"price":12}`, "GET", "product:777")
	shop.Want(t, s.Redis, "1002", "DBSIZE")

	readAll(t, n, "broken", 1)
	s.DB.Exec("DROP TABLE broken")
	sweep(t, n, 1, "FAIL    broken:1", "b*")
	sweep(t, n, 1, `no loader's key can match "prodcut:*"`, "prodcut:*")
	sweep(t, n, 2, `unexpected argument "b"`, "a", "b")
}

func TestSweepSaysThatRedisRefusedARepair(t *testing.T) {
	t.Parallel()
	s := newShop(t).Loader("product")
	n := s.Start(1)
	s.Redis.Do("SET", "product:1", "9")
	s.Redis.Do("CONFIG", "SET", "min-replicas-to-write", "1")
	sweep(t, n, 1, "Redis did not take their deletes", "--repair")
}

func TestSweepAndAuditOnRedisCluster(t *testing.T) {
	t.Parallel()
	redis, s := testbed.StartRedisCluster(t, 2, 0), newShop(t).Loader("product").Loader("audited", "audit_rate: 50")
	s.Upstream = fmt.Sprintf("cluster: {addrs: [%s]}, timeout: %v", strings.Join(redis.Addrs(), ", "), timeout)
	n := s.Start(1)
	readAll(t, n, "product", 20)
	readAll(t, n, "audited", 20)
	s.DB.Exec("UPDATE product SET price = 12 WHERE id <= 4; UPDATE audited SET price = 12 WHERE id <= 4")
	if differ := sweep(t, n, 1, "16 same, 4 different.", "product:*"); !slices.Equal(differ, []string{"product:1", "product:2", "product:3", "product:4"}) {
		t.Errorf("these differ: %q", differ)
	}
	shop.Want(t, n, "10", "GET", "product:1")
	for id := 1; id <= 4; id++ {
		shop.Await(t, n, "12", "GET", shop.Key("audited", id))
	}
}
