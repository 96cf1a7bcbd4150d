package watch_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	e2e "tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func lateStore(t *testing.T, db *testbed.Database, settings string, edits ...string) *store {
	s := newStore(t, db, append(edits, "    timeout: 10s", "    timeout: 20s\n    watch_max_lag: 1s\n    "+settings, "    ttl: 24h", "    ttl: 24h\n    negative_ttl: 24h")...)
	s.stock(4)
	s.open()
	return s
}

func (s *store) awaitLate(key string, late bool) {
	s.t.Helper()
	for _, n := range s.nodes {
		testbed.Eventually(s.t, "EXPLAIN says whether changes are late", func() bool {
			return strings.Contains(e2e.Explain(s.t, n, key, "watch"), " late, ") == late
		})
	}
}

func TestLateStreamLeavesNoWrongValues(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		s := lateStore(t, db, "")
		s.awaitPage("page:1:usd", "p1")
		s.awaitPage("page:9:usd", e2e.Nil)
		s.warm(s.nodes[0], "page:2:usd")
		s.awaitLate("page:1:usd", false)
		defer s.stream.Hold(testbed.Both).Release()
		db.Exec(`DELETE FROM products WHERE id = 1; UPDATE products SET name = 'only in Redis' WHERE id = 2;
			INSERT INTO products VALUES (9, 0, 0, 'new', 0); INSERT INTO prices VALUES (9, 'usd', 1)`)
		s.awaitPage("page:1:usd", e2e.Nil)
		s.awaitPage("page:9:usd", "new")
		s.awaitLate("page:1:usd", true)
		if got := s.nodes[1].Do("GET", "page:2:usd").String(); !strings.Contains(got, "only in Redis") {
			t.Errorf("a first read got %s", got)
		}

		// However many read it, a key costs one query in each watch_max_lag.
		began, before := time.Now(), s.loads()
		for range 300 {
			s.awaitPage("page:2:usd", "only in Redis")
		}
		if loads, lags := s.loads()-before, int(time.Since(began)/time.Second); loads > 2*(lags+1) {
			t.Errorf("%d loads in %v", loads, time.Since(began))
		}

		for _, fault := range []func(){func() { s.redis.Do("CONFIG", "SET", "maxmemory", "1") }, s.redis.Kill} {
			fault()
			db.Exec("UPDATE prices SET cents = cents + 1")
			s.awaitPage("page:2:usd", `"cents":`+s.cents())
		}
	})
}

func (s *store) cents() string {
	return strconv.Itoa(s.db.Int("SELECT cents FROM prices WHERE product_id = 2 AND currency = 'usd'"))
}

// loads counts the queries of the page loader.
func (s *store) loads() int { return s.db.Executions("AS category") }

func TestLateStreamTakesOnlySpareBudget(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec("CREATE TABLE locked (id int)")
	s := lateStore(t, db, "max_concurrency: 3",
		"loaders:", "loaders:\n  locked: {key: 'locked:<id:int>', query: 'SELECT id FROM locked WHERE id = :id'}")
	s.awaitPage("page:1:usd", "p1")
	s.warm(s.nodes[0], "page:2:usd")

	lock, err := s.db.DB.BeginTx(t.Context(), nil)
	if err == nil {
		_, err = lock.ExecContext(t.Context(), "LOCK TABLE locked")
	}
	if err != nil {
		t.Fatal(err)
	}
	reader := s.nodes[0].Dial()
	for id := range 50 {
		reader.Send("GET", e2e.Key("locked", id))
	}
	testbed.Eventually(t, "every slot is taken", func() bool {
		return s.db.Int("SELECT count(*) FROM pg_locks WHERE relation = 'locked'::regclass AND NOT granted") == 3
	})
	s.stream.Cut()
	s.db.Exec("DELETE FROM products")
	s.awaitLate("page:1:usd", true)
	for _, n := range s.nodes {
		for key, old := range map[string]string{"page:1:usd": "p1", "page:2:usd": "p2"} {
			if got := e2e.Text(n.Do("GET", key)); !strings.Contains(got, old) {
				t.Errorf("%s: got %s, want the old value", key, got)
			}
			e2e.Want(t, n, "{", "GETRANGE", key, "0", "0")
		}
	}
	_ = lock.Rollback()
	s.awaitPage("page:1:usd", e2e.Nil)
	s.stream.Heal()
	s.awaitLate("page:1:usd", false)
}

func TestLateStreamRefreshesComputedKeysAtAPace(t *testing.T) {
	t.Parallel()
	const keys, perSecond = 200, 6
	s := lateStore(t, testbed.Postgres(t), "max_concurrency: 6",
		"loaders:", "computed:\n  card: {key: 'card:<id:int>', watch: [{table: stock, params: {id: product_id}}]}\nloaders:")
	client := s.nodes[0].Dial()
	for id := range keys {
		client.Do("SET", e2e.Key("card", id), "old")
	}
	s.stream.Cut()
	began := time.Now()
	s.awaitLate("card:1", true)
	nils := 0
	for id := range keys {
		if client.Do("GET", e2e.Key("card", id)).IsNull() {
			nils++
			e2e.Want(t, s.redis, "old", "GET", e2e.Key("card", id))
			client.Do("SET", e2e.Key("card", id), "new")
			e2e.Want(t, s.redis, "new", "GET", e2e.Key("card", id))
		}
	}
	if most := perSecond * (1 + int(time.Since(began)/time.Second)); nils == 0 || nils > most {
		t.Errorf("%d readers were told nil, want 1 to %d", nils, most)
	}
}

func TestKeyWhoseRecheckFailsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := lateStore(t, testbed.Postgres(t), "", "r.cents, ", "r.cents, 1 / r.cents AS share, ")
	s.awaitPage("page:1:usd", "p1")
	s.awaitPage("page:2:usd", "p2")
	s.stream.Cut()
	s.db.Exec("UPDATE prices SET cents = 0 WHERE product_id = 1; DELETE FROM products WHERE id = 2")
	reader := s.nodes[0].Dial()
	testbed.Eventually(t, "the deleted row is gone, though each read of it follows one that fails", func() bool {
		if got := e2e.Text(reader.Do("GET", "page:1:usd")); !strings.Contains(got, "p1") {
			t.Fatalf("got %s, want the old value", got)
		}
		return reader.Do("GET", "page:2:usd").IsNull()
	})
}
