package watch_test

import (
	"fmt"
	"strings"
	"testing"

	e2e "tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// awaitPage waits until every node shows text on a page, or nil.
func (s *store) awaitPage(key, text string) {
	s.t.Helper()
	for _, n := range s.running() {
		testbed.Eventually(s.t, key+" shows "+text, func() bool { return strings.Contains(e2e.Text(n.Do("GET", key)), text) })
	}
}

// warm has a node load a key, and returns once Redis holds it.
func (s *store) warm(n *testbed.Node, key string) {
	s.t.Helper()
	testbed.Eventually(s.t, "Redis holds "+key, func() bool {
		n.Do("GET", key)
		return s.redis.Do("EXISTS", key).String() == "1"
	})
}

func TestGroupIsDeletedWithoutAScan(t *testing.T) {
	t.Parallel()
	s := newStore(t, testbed.Postgres(t), "    ttl: 24h", "    ttl: 24h\n    negative_ttl: 24h")
	s.stock(3)
	s.open()
	s.awaitPage("page:9:usd", e2e.Nil)
	round := 0
	testbed.Eventually(t, "a change costs no scan, once the nodes have met", func() bool {
		round++
		for i, currency := range currencies {
			s.warm(s.nodes[i], "page:1:"+currency)
			s.warm(s.nodes[i], "page:2:"+currency)
		}
		scans, name := s.redis.Calls("scan"), fmt.Sprint("round ", round)
		s.db.Exec("UPDATE products SET name = '" + name + "' WHERE id = 1")
		for _, currency := range currencies {
			s.awaitPage("page:1:"+currency, name)
		}
		e2e.Want(t, s.redis, "3", "EXISTS", "page:2:eur", "page:2:usd", "page:2:yen")
		return s.redis.Calls("scan") == scans
	})
	if round > 20 {
		t.Errorf("%d changes each came with a scan", round-1)
	}

	// Only the nodes' memory knows of an absent key, and of any while Redis is down.
	s.db.Exec("INSERT INTO prices VALUES (9, 'usd', 1)")
	s.settle()
	s.awaitPage("page:9:usd", e2e.Nil)
	s.db.Exec("INSERT INTO products VALUES (9, 0, 0, 'new', 0)")
	s.awaitPage("page:9:usd", "new")
	s.redis.Kill()
	s.awaitPage("page:3:usd", "p3")
	s.db.Exec("UPDATE products SET name = 'without Redis' WHERE id = 3")
	s.awaitPage("page:3:usd", "without Redis")
}

func TestGroupOutlivesTheNodeThatLoadedIt(t *testing.T) {
	t.Parallel()
	s := newStore(t, testbed.Postgres(t))
	s.stock(100)
	s.open()
	follower, purges := s.follower(), s.purges()
	lost := s.nodes[0]
	if lost == follower {
		lost = s.nodes[1]
	}
	var keys []string
	for id := 1; id <= 100; id++ {
		if key := fmt.Sprintf("page:%d:usd", id); e2e.Explain(t, lost, key, "owner") == "this node" {
			s.warm(lost, key)
			keys = append(keys, key)
		}
	}
	lost.Kill()
	s.db.Exec("UPDATE products SET name = 'orphan'")
	testbed.Eventually(t, "the keys are deleted", func() bool { return s.redis.Do(append([]string{"EXISTS"}, keys...)...).String() == "0" })
	if s.purges() > purges {
		t.Error("it took a purge")
	}
}

func TestNewRowPassesTheFilterOfAGroup(t *testing.T) {
	t.Parallel()
	s := newStore(t, testbed.Postgres(t), "    params: {currency:",
		"    bloom: {keys: 'SELECT id, code AS currency FROM products, currencies', verify_rate: 0}\n    params: {currency:")
	s.stock(3)
	s.db.Exec("INSERT INTO prices VALUES (9, 'usd', 1)")
	s.open()
	absent := 100
	for _, n := range s.nodes {
		testbed.Eventually(t, "the filter is in use", func() bool {
			before := s.loads()
			absent++
			return n.Do("GET", fmt.Sprintf("page:%d:usd", absent)).IsNull() && s.loads() == before
		})
	}
	s.db.Exec("INSERT INTO products VALUES (9, 0, 0, 'new', 0)")
	s.settle()
	s.awaitPage("page:9:usd", "new")
}

func TestComputedGroupIsDeletedAndItsComputationsVoided(t *testing.T) {
	t.Parallel()
	s := newStore(t, testbed.Postgres(t), "loaders:", "computed:\n  card: {key: 'card:<id:int>:<rest:text>', lease: 1m, watch: [{table: stock, params: {id: product_id}}]}\nloaders:")
	s.open()
	e2e.Want(t, s.nodes[0], "OK", "SET", "card:1:a", "old")
	e2e.Want(t, s.nodes[1], "OK", "SET", "card:2:a", "other")
	e2e.Want(t, s.nodes[2], e2e.Nil, "GET", "card:1:b")
	s.db.Exec("INSERT INTO stock VALUES (1, 5)")
	s.awaitGone("card:1:a")
	s.settle()
	e2e.Want(t, s.nodes[0], "OK", "SET", "card:1:b", "overtaken")
	e2e.Want(t, s.redis, "0", "EXISTS", "card:1:b")
	e2e.Want(t, s.redis, "other", "GET", "card:2:a")
}

func TestPurgeIsFollowedByTheHotKeys(t *testing.T) {
	t.Parallel()
	s := newStore(t, testbed.Postgres(t))
	s.stock(3)
	s.db.Exec("INSERT INTO stock VALUES (1, 5), (2, 5)")
	s.open()
	s.warm(s.nodes[0], "page:2:usd")
	reader := s.nodes[0].Dial()
	for range 2000 {
		reader.Do("GET", "page:1:usd")
	}
	s.db.Exec("TRUNCATE stock")
	testbed.Eventually(t, "the hot key is back with no reader, and the other is not", func() bool {
		return strings.Contains(s.redis.Do("GET", "page:1:usd").String(), `"units":null`) && s.redis.Do("EXISTS", "page:2:usd").String() == "0"
	})
}
