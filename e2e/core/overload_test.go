package core_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestClientLoadRateRefusesLoadsAndNotHits(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product")
	s.Extra = "limits: {client_load_rate: 2}"
	n := s.Start(1)
	began := time.Now()
	first, second := readRange(n, "product", 1, 100), readRange(n, "product", 101, 100) // a new connection renews nothing
	loaded, refused := first["10"]+second["10"], first["OVERLOADED"]+second["OVERLOADED"]
	if most := 2 * (1 + time.Since(began).Seconds()); loaded < 2 || float64(loaded) > most || loaded+refused != 200 {
		t.Errorf("got %v and %v, want 2 to %.0f loads and the rest refused", first, second, most)
	}
	s.WantQueries(t, "product", loaded)
	for range 20 {
		shop.Want(t, n, "10", "GET", "product:1")
	}
}

func TestBudgetHoldsForTheWholeCluster(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product").Loader("lenient", `fallback: "{}"`)
	s.Database = fmt.Sprintf("url: %q, timeout: 1s, max_qps: 6", s.DB.URL)
	s.Start(3)
	for loader, refusal := range map[string]string{"product": "OVERLOADED", "lenient": "{}"} {
		began := time.Now()
		replies := readRange(s.Nodes[0], loader, 1, 60)
		if replies[refusal] == 0 || replies["10"]+replies[refusal]+replies["LOADFAILED"] != 60 {
			t.Errorf("%s got %v", loader, replies)
		}
		if queries, most := s.Queries(loader), 3+6*time.Since(began).Seconds(); float64(queries) > most {
			t.Errorf("%s ran %d queries, want at most %.0f", loader, queries, most)
		}
	}
}

func TestBreakerOpensOnAnOutageAndNotOnBadData(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product").Loader("broken", "query: SELECT price / 0 FROM broken WHERE id = :id")
	proxy := testbed.StartProxy(t, s.DB.Addr)
	s.Database = fmt.Sprintf("url: %q, timeout: 30s", s.DB.URLAt(proxy.Addr))
	n := s.Start(1)
	for id := range 20 {
		shop.Want(t, n, "LOADFAILED", "GET", shop.Key("broken", id+1))
	}
	shop.Want(t, n, "10", "GET", "product:1")

	proxy.Cut()
	shop.Want(t, n, "LOADFAILED", "GET", "product:2")
	shop.Await(t, n, "OVERLOADED", "GET", "product:2")
	if state := n.Info()["tiercache_database_shop"]; strings.Contains(state, "breaker=closed") {
		t.Errorf("INFO says %s", state)
	}
	shop.Want(t, n, "10", "GET", "product:1")
	proxy.Heal()
	shop.Await(t, n, "10", "GET", "product:2")
}

func TestWarmUpRunsOnceAndAgainWhenRedisReturnsEmpty(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Loader("product", "warm: {keys: SELECT id FROM product}")
	s.Redis.Do("SET", "product:1", "kept", "EX", "3600")
	s.Start(3)
	shop.Want(t, s.Redis, fmt.Sprint(shop.Rows), "DBSIZE")
	s.WantQueries(t, "product", shop.Rows-1)
	s.Everywhere(t, "kept", "GET", "product:1")

	s.Redis.Restart()
	testbed.Eventually(t, "Redis is warm again", func() bool { return len(s.Redis.Do("KEYS", "product:*").Elements()) == shop.Rows })
	s.WaitInfo("upstream", "up")
	if replies := readRange(s.Nodes[2], "product", 1, shop.Rows); replies["10"] != shop.Rows {
		t.Errorf("got %v", replies)
	}
	s.WantQueries(t, "product", 2*shop.Rows-1)
}
