package core_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const settle = time.Second

// One cluster serves them all. Each has its own loaders, and pauses its own ids.
func TestLoaderSettings(t *testing.T) {
	t.Parallel()
	brief := []string{"ttl: 500ms", "refresh_ahead: false"}
	s := shop.New(t, testbed.Postgres(t)).
		Loader("absent", "params: {id: {min: 1, max: 5000}}").
		Loader("worded", `missing: "null"`).
		Loader("forgetful", "negative_ttl: 200ms").
		Loader("sieved", "bloom: {keys: SELECT id FROM sieved, verify_rate: 0}").
		Loader("verified", "bloom: {keys: SELECT id FROM verified, verify_rate: 30}").
		Loader("hot").
		Loader("cold", "refresh_ahead: false").
		Loader("eager", append(brief, "stale_while_revalidate: 1h")...).
		Loader("lenient", append(brief, `fallback: "{}"`)...).
		Loader("exact", append(brief, "stale_if_error: 0s")...).
		Loader("spread", "jitter: 50%").
		Loader("lagging", "settle: "+settle.String()).
		Loader("fields", "format: hash", "query: SELECT id, price, NULL AS note FROM fields WHERE id = :id").
		Loader("listed", "format: rows", "query: SELECT id FROM listed WHERE id <= :id ORDER BY id DESC").
		Loader("second", "db: 1")
	s.Timeout(2 * time.Second).Start(3)
	for name, test := range map[string]func(*testing.T, *shop.Shop){
		"absent rows and params": absentRows, "missing": missing, "negative_ttl": negativeTTL,
		"bloom": bloom, "refresh_ahead": refreshAhead, "stale_while_revalidate": staleWhileRevalidate,
		"stale_if_error and fallback": staleIfError, "jitter": jitter, "settle": settles,
		"format hash": formatHash, "format rows": formatRows, "db": secondDatabase,
	} {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func absentRows(t *testing.T, s *shop.Shop) {
	for range 34 {
		s.Everywhere(t, shop.Nil, "GET", "absent:999")
	}
	for _, key := range []string{"absent:x", "absent:007", "absent:+7", "absent:", "absent:0", "absent:5001", "absent:1 OR 1=1"} {
		s.Everywhere(t, shop.Nil, "GET", key)
	}
	s.WantQueries(t, "absent", 1)
	shop.Want(t, s.Redis, "0", "EXISTS", "absent:999")
	shop.Want(t, s.Nodes[0], "1", "INCR", "absent:5001") // it is a plain key
}

func missing(t *testing.T, s *shop.Shop) {
	for range 2 {
		s.Everywhere(t, "null", "GET", "worded:999")
		s.Everywhere(t, "0", "EXISTS", "worded:999")
	}
	if got := string(s.Nodes[0].Do("MGET", "worded:998", "worded:1")); got != "*2\r\n$4\r\nnull\r\n$2\r\n10\r\n" {
		t.Errorf("MGET got %q", got)
	}
	shop.Want(t, s.Redis, shop.Nil, "GET", "worded:999")
}

func negativeTTL(t *testing.T, s *shop.Shop) {
	s.Everywhere(t, shop.Nil, "GET", "forgetful:999")
	s.DB.Exec("INSERT INTO forgetful VALUES (999, 20)")
	for _, n := range s.Nodes {
		shop.Await(t, n, "20", "GET", "forgetful:999")
	}
}

// readRange reads count keys in one pipeline, and counts the replies by their text.
func readRange(n *testbed.Node, loader string, first, count int) map[string]int {
	conn, replies := n.Dial(), map[string]int{}
	defer conn.Close()
	for i := range count {
		conn.Send("GET", shop.Key(loader, first+i))
	}
	for range count {
		replies[shop.Text(conn.Receive())]++
	}
	return replies
}

func bloom(t *testing.T, s *shop.Shop) {
	next := 1000 // ids from here on have no row, and have not been read
	flood := func(loader string, each int) (queries int) {
		t.Helper()
		before := s.Queries(loader)
		for _, n := range s.Nodes {
			if replies := readRange(n, loader, next, each); replies[shop.Nil] != each {
				t.Fatalf("absent rows got %v", replies)
			}
			next += each
		}
		return s.Queries(loader) - before
	}
	// Nodes that joined late may still be fetching their filters.
	testbed.Eventually(t, "every node filters", func() bool { return flood("sieved", 5) == 0 })
	if queries := flood("sieved", 300); queries > 5 {
		t.Errorf("%d of 900 absent ids reached SQL", queries)
	}
	if replies := readRange(s.Nodes[1], "sieved", 1, shop.Rows); replies["10"] != shop.Rows {
		t.Errorf("real rows got %v", replies)
	}
	for i, n := range s.Nodes {
		id := 500 + i
		s.Everywhere(t, shop.Nil, "GET", shop.Key("sieved", id))
		s.DB.Exec("INSERT INTO sieved VALUES ($1, 20)", id)
		shop.Want(t, s.Nodes[(i+1)%3], "0", "DEL", shop.Key("sieved", id))
		shop.Want(t, n, "20", "GET", shop.Key("sieved", id)) // each in turn is first, and finds nothing in Redis
		s.Everywhere(t, "20", "GET", shop.Key("sieved", id))
	}

	testbed.Eventually(t, "every node filters", func() bool {
		return !slices.ContainsFunc(s.Nodes, func(n *testbed.Node) bool {
			before := shop.Sum("bloom_verified", n)
			readRange(n, "verified", next, 1)
			next++
			return shop.Sum("bloom_verified", n) == before
		})
	})
	began := time.Now()
	if queries, most := flood("verified", 300), 5+30*(1+time.Since(began).Seconds()); queries == 0 || float64(queries) > most {
		t.Errorf("%d of 900 absent ids were verified, want 1 to %.0f", queries, most)
	}
	s.DB.Exec("INSERT INTO verified VALUES (500, 20)")     // and no DEL
	shop.Await(t, s.Nodes[0], "20", "GET", "verified:500") // the flood has used up the rate
	s.Everywhere(t, "20", "GET", "verified:500")
	if found := shop.Sum("bloom_found_by_verify", s.Nodes...); found != 1 {
		t.Errorf("%d rows counted as found by verify_rate, want 1", found)
	}
}

func refreshAhead(t *testing.T, s *shop.Shop) {
	const id = 101
	for round, price := range []string{"10", "11"} {
		for _, loader := range []string{"hot", "cold"} {
			s.Nodes[0].Do("GET", shop.Key(loader, id))
			s.DB.Exec("UPDATE "+loader+" SET price = price + 1 WHERE id = $1", id)
			shop.Want(t, s.Nodes[0], "1", "EXPIRE", shop.Key(loader, id), "300") // into the last fifth of an hour
		}
		pause := s.DB.Pause(id, 11+round)
		for range 10 { // a reader that waited for SQL would hang
			s.Everywhere(t, price, "GET", shop.Key("hot", id))
			s.Everywhere(t, "10", "GET", shop.Key("cold", id))
		}
		pause.Wait(1)
		s.Everywhere(t, price, "GET", shop.Key("hot", id))
		pause.Resume()
		for _, n := range s.Nodes {
			shop.Await(t, n, []string{"11", "12"}[round], "GET", shop.Key("hot", id))
		}
		s.WantQueries(t, "hot", 2+round)
		if ttl, _ := s.Redis.Do("TTL", shop.Key("hot", id)).Int(); ttl < 2400 {
			t.Fatalf("the refreshed key has TTL %d", ttl)
		}
	}
	s.WantQueries(t, "cold", 1)
}

func staleWhileRevalidate(t *testing.T, s *shop.Shop) {
	n := s.Nodes[0]
	letCopyExpire(t, n, "eager:102")
	s.DB.Exec("UPDATE eager SET price = 12")
	pause := s.DB.Pause(102, 12)
	shop.Want(t, n, "10", "GET", "eager:102")
	pause.Wait(1)
	shop.Want(t, n, "10", "GET", "eager:102")
	pause.Resume()
	shop.Await(t, n, "12", "GET", "eager:102")

	s.DB.Exec("UPDATE eager SET price = 10")
	letCopyExpire(t, n, "eager:103")
	s.DB.Exec("UPDATE eager SET price = 12")
	shop.Want(t, s.Nodes[1], "0", "DEL", "eager:103")
	shop.Want(t, n, "12", "GET", "eager:103") // a deleted value is not a stale one
}

func staleIfError(t *testing.T, s *shop.Shop) {
	n := s.Nodes[0]
	shop.Want(t, n, "10", "GET", "exact:1")
	letCopyExpire(t, n, "lenient:1")
	letCopyExpire(t, n, "exact:1")
	s.DB.Exec("DROP TABLE lenient, exact")
	shop.Want(t, n, "10", "GET", "lenient:1")
	s.Everywhere(t, "{}", "GET", "lenient:2")
	shop.Want(t, s.Redis, shop.Nil, "GET", "lenient:2")
	if reply := n.Do("GET", "exact:1"); reply.Code() != "LOADFAILED" || !strings.Contains(reply.String(), "exact") || strings.Contains(reply.String(), "SELECT") {
		t.Errorf("with stale_if_error 0, got %q", reply)
	}
	shop.Want(t, s.Nodes[1], "0", "DEL", "lenient:1")
	shop.Want(t, n, "{}", "GET", "lenient:1")
}

func jitter(t *testing.T, s *shop.Shop) {
	readRange(s.Nodes[0], "spread", 1, 100)
	conn := s.Redis.Dial()
	var ttls []int64
	for id := range 100 {
		ttl, _ := conn.Do("TTL", shop.Key("spread", id+1)).Int()
		ttls = append(ttls, ttl)
	}
	if least, most := slices.Min(ttls), slices.Max(ttls); least < 1700 || least > 2400 || most < 3000 || most > 3600 {
		t.Errorf("TTLs run from %d to %d, want about 1800 to 3600", least, most)
	}
}

func settles(t *testing.T, s *shop.Shop) {
	id := 0
	testbed.Eventually(t, "a load reads the old row between the two deletes", func() bool {
		id++
		began := time.Now()
		shop.Want(t, s.Nodes[0], "0", "DEL", shop.Key("lagging", id))
		s.Everywhere(t, "10", "GET", shop.Key("lagging", id))
		s.DB.Exec("UPDATE lagging SET price = 12 WHERE id = $1", id) // the replica catches up
		return time.Since(began) < settle
	})
	for _, n := range s.Nodes {
		shop.Await(t, n, "12", "GET", shop.Key("lagging", id))
	}
}

func formatHash(t *testing.T, s *shop.Shop) {
	for range 2 {
		s.Everywhere(t, "10", "HGET", "fields:1", "price")
		s.Everywhere(t, shop.Nil, "HGET", "fields:1", "note")
		s.Everywhere(t, "0", "HLEN", "fields:999")
		s.Everywhere(t, "WRONGTYPE", "GET", "fields:1")
	}
	for _, on := range []shop.Server{s.Nodes[2], s.Redis} {
		if got := string(shop.Do(t, on, "HMGET", "fields:1", "price", "note", "id")); got != "*3\r\n$2\r\n10\r\n$-1\r\n$1\r\n1\r\n" {
			t.Errorf("HMGET got %q", got)
		}
	}
	s.WantQueries(t, "fields", 2)
	if ttl, _ := s.Redis.Do("TTL", "fields:1").Int(); ttl <= 0 {
		t.Errorf("the hash has TTL %d", ttl)
	}
	s.Everywhere(t, "ERR", "HSET", "fields:1", "price", "1")
	s.DB.Exec("UPDATE fields SET price = 12")
	shop.Want(t, s.Nodes[0], "1", "DEL", "fields:1")
	s.Everywhere(t, "12", "HGET", "fields:1", "price")
}

func formatRows(t *testing.T, s *shop.Shop) {
	s.Everywhere(t, `[{"id":2},{"id":1}]`, "GET", "listed:2")
	shop.Want(t, s.Redis, `[{"id":2},{"id":1}]`, "GET", "listed:2")
	s.Everywhere(t, "[]", "GET", "listed:0")
	s.WantQueries(t, "listed", 2)
}

func secondDatabase(t *testing.T, s *shop.Shop) {
	var conns []*testbed.Conn
	for _, at := range []testbed.Endpoint{s.Nodes[0].Endpoint, s.Nodes[1].Endpoint, s.Nodes[2].Endpoint, s.Redis.Endpoint} {
		conn := at.Dial()
		shop.Want(t, conn, shop.Nil, "GET", "second:1")
		shop.Want(t, conn, "OK", "SELECT", "1")
		shop.Want(t, conn, "10", "GET", "second:1")
		conns = append(conns, conn)
	}
	s.WantQueries(t, "second", 1)
	s.DB.Exec("UPDATE second SET price = 12")
	shop.Want(t, conns[0], "1", "DEL", "second:1")
	for _, conn := range conns {
		shop.Want(t, conn, "12", "GET", "second:1")
	}
	shop.Want(t, conns[1], shop.Nil, "GET", "hot:1") // the other loaders are database 0's
}
