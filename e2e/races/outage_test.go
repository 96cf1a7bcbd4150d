package races_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// snapshotAndKill leaves Redis dead, with a snapshot in which the first products cost 10. In SQL they then cost 12.
func snapshotAndKill(t *testing.T, s *shop.Shop) {
	t.Helper()
	for id := range 3 {
		s.Everywhere(t, "10", "GET", shop.Key("product", id+1))
	}
	shop.Want(t, s.Redis, "OK", "SAVE")
	s.Redis.Kill()
	s.WaitInfo("upstream", "down")
	s.DB.Exec("UPDATE product SET price = 12")
}

// readThroughRestart checks every read of key, from the moment that Redis returns until it holds the new row.
func readThroughRestart(t *testing.T, s *shop.Shop, key string) {
	t.Helper()
	s.Redis.Restart()
	testbed.Eventually(t, "Redis holds the new row", func() bool {
		s.Everywhere(t, "12", "GET", key)
		return s.Redis.Do("GET", key).String() == "12"
	})
	s.WaitInfo("owed_deletes", "0")
	s.WaitInfo("pending_purges", "0")
	s.Everywhere(t, "12", "GET", key)
}

// replaceNodes has a new node join, and then kills all who were there before it.
func replaceNodes(t *testing.T, s *shop.Shop) {
	t.Helper()
	joiner := testbed.Join(t, s.Nodes, s.Config())
	testbed.WaitMembers(len(s.Nodes)+1, joiner)
	shop.Want(t, joiner, "12", "GET", "product:1") // so it has been taken on
	for _, n := range s.Nodes {
		n.Kill()
	}
	s.Nodes = []*testbed.Node{joiner}
}

func TestDeleteInAnOutageOutlivesTheSnapshotAndItsNode(t *testing.T) {
	s := newShop(t)
	writer := s.Start(3)
	snapshotAndKill(t, s)
	shop.Want(t, writer, "LOADING", "DEL", "product:1")
	shop.Want(t, writer, "LOADING", "EXPIRE", "product:2", "60") // which costs no copy
	s.Everywhere(t, "10", "GET", "product:2")
	writer.Kill()
	readThroughRestart(t, s, "product:1")
	shop.Want(t, s.Redis, "10", "GET", "product:2") // the snapshot did come back
}

func TestRememberedDeletesAreHandedToANodeThatJoins(t *testing.T) {
	s := newShop(t)
	writer := s.Start(2)
	snapshotAndKill(t, s)
	shop.Want(t, writer, "LOADING", "DEL", "product:1")
	replaceNodes(t, s)
	readThroughRestart(t, s, "product:1")
}

func TestTooManyRememberedDeletesBecomeAPurge(t *testing.T) {
	s := newShop(t).Loader("brand")
	writer := s.Timeout(20 * time.Second).Start(2)
	shop.Want(t, writer, "10", "GET", "brand:1")
	snapshotAndKill(t, s)
	shop.Want(t, writer, "LOADING", "DEL", "product:1")
	const most, atOnce = 100_000, 5000
	for first := 1000; first < 1000+most; first += atOnce {
		del := []string{"DEL"}
		for i := range atOnce {
			del = append(del, shop.Key("product", first+i))
		}
		shop.Want(t, writer, "LOADING", del...)
	}
	for _, n := range s.Nodes {
		if owed, purges := shop.Sum("owed_deletes", n), shop.Sum("pending_purges", n); owed > most || purges == 0 {
			t.Fatalf("%d deletes and %d purges are remembered", owed, purges)
		}
	}
	s.Everywhere(t, "10", "GET", "product:2") // the copies have had every drop, so they stay
	writer.Kill()
	readThroughRestart(t, s, "product:1")
	shop.Want(t, s.Redis, "0", "EXISTS", "product:3")
	shop.Want(t, s.Redis, "10", "GET", "brand:1")
}

func TestPurgeReachesEveryTierAndOnlyItsKeys(t *testing.T) {
	s := newShop(t).Loader("brand", "bloom: {keys: SELECT id FROM brand, verify_rate: 0}")
	n := s.Timeout(2 * time.Second).Start(3)
	shop.Want(t, n, "OK", "SET", "product:1x", "plain")
	for _, key := range []string{"product:1", "product:15", "product:2", "brand:1"} {
		s.Everywhere(t, "10", "GET", key)
	}
	s.Everywhere(t, shop.Nil, "GET", "product:1000")
	s.Everywhere(t, shop.Nil, "GET", "brand:1000")
	s.DB.Exec(`UPDATE product SET price = 12; UPDATE brand SET price = 12;
		INSERT INTO product VALUES (1000, 12); INSERT INTO brand VALUES (1000, 12)`)

	shop.Want(t, n, "OK", "TIERCACHE", "PURGE", "product:1*")
	shop.Want(t, s.Redis, "0", "EXISTS", "product:1", "product:15")
	for key, want := range map[string]string{
		"product:1": "12", "product:15": "12", "product:1000": "12", "product:2": "10", "brand:1": "10", "product:1x": "plain",
	} {
		s.Everywhere(t, want, "GET", key)
	}
	shop.Want(t, s.Nodes[1], "OK", "TIERCACHE", "PURGE", "brand:*")
	s.Everywhere(t, "12", "GET", "brand:1000") // which the old filter lacked
}

func TestPurgeInAnOutageOutlivesItsNodes(t *testing.T) {
	s := newShop(t)
	n := s.Start(2)
	snapshotAndKill(t, s)
	shop.Want(t, n, "UNAVAILABLE", "TIERCACHE", "PURGE", "product:*")
	s.Everywhere(t, "12", "GET", "product:1")
	replaceNodes(t, s)
	readThroughRestart(t, s, "product:1")
	shop.Want(t, s.Redis, "0", "EXISTS", "product:2")
}

// A trouble begins, and returns how to end it.
type trouble func(t *testing.T, redis *testbed.Redis) (end func())

func frozen(_ *testing.T, redis *testbed.Redis) func() {
	redis.Freeze()
	return redis.Thaw
}

func loading(t *testing.T, redis *testbed.Redis) func() {
	shop.Want(t, redis, "OK", "DEBUG", "POPULATE", "5000", "filler", "1024")
	shop.Want(t, redis, "OK", "CONFIG", "SET", "key-load-delay", "20000", "rdbcompression", "no",
		"loading-process-events-interval-bytes", "1024")
	conn := redis.Dial()
	conn.Send("DEBUG", "RELOAD", "NOFLUSH", "MERGE") // a flush would be pushed, and take the copies
	shop.Await(t, redis, "LOADING", "PING")
	return func() {
		shop.Want(t, redis, "OK", "CONFIG", "SET", "key-load-delay", "0")
		wantReply(t, conn, "OK")
	}
}

func busy(t *testing.T, redis *testbed.Redis) func() {
	shop.Want(t, redis, "OK", "CONFIG", "SET", "busy-reply-threshold", "10")
	redis.Dial().Send("EVAL", "while true do end", "0")
	shop.Await(t, redis, "BUSY", "PING")
	return func() { shop.Want(t, redis, "OK", "SCRIPT", "KILL") }
}

func full(t *testing.T, redis *testbed.Redis) func() {
	shop.Want(t, redis, "OK", "CONFIG", "SET", "maxmemory", "1")
	return func() { shop.Want(t, redis, "OK", "CONFIG", "SET", "maxmemory", "0") }
}

func readOnly(t *testing.T, redis *testbed.Redis) func() {
	shop.Want(t, redis, "OK", "REPLICAOF", "127.0.0.1", fmt.Sprint(testbed.FreePorts(t, 1)))
	return func() { shop.Want(t, redis, "OK", "REPLICAOF", "NO", "ONE") }
}

func TestTroubledRedis(t *testing.T) {
	for name, c := range map[string]struct {
		begin trouble
		// The replies to a SET, to a DEL, and to a GET of a plain key with no copy.
		set, del, unknown string
	}{
		"frozen":    {frozen, closed, closed, "LOADING"},
		"loading":   {loading, "LOADING", "LOADING", "LOADING"},
		"busy":      {busy, "BUSY", "BUSY", "LOADING"},
		"full":      {full, "OOM", "1", shop.Nil},
		"read-only": {readOnly, "READONLY", "READONLY", shop.Nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			if name == "frozen" {
				s.Upstream = fmt.Sprintf("url: %q, timeout: 1s, dead_after: 2s", s.Redis.URL())
			}
			n := s.Start(2)
			shop.Want(t, n, "OK", "SET", "plain", "p")
			s.Everywhere(t, "p", "GET", "plain")
			s.Everywhere(t, "10", "GET", "product:1")
			s.Everywhere(t, "10", "GET", "product:2")

			end := c.begin(t, s.Redis)
			for range 3 {
				s.Everywhere(t, "10", "GET", "product:3")
				s.Everywhere(t, "10", "GET", "product:1")
				s.Everywhere(t, "p", "GET", "plain")
			}
			s.WantQueries(t, "product", 3)

			s.DB.Exec("UPDATE product SET price = 12 WHERE id = 2")
			set, del, get := n.Dial(), n.Dial(), n.Dial()
			set.Send("SET", "written", "w")
			del.Send("DEL", "product:2")
			get.Send("GET", "unknown")
			wantReply(t, set, c.set)
			wantReply(t, del, c.del)
			wantReply(t, get, c.unknown)
			s.Everywhere(t, "12", "GET", "product:2")

			end()
			testbed.Eventually(t, "Redis is filled again", func() bool {
				s.Everywhere(t, "12", "GET", "product:2")
				s.Everywhere(t, "10", "GET", "product:3")
				held := s.Redis.Do("MGET", "product:2", "product:3").Elements()
				return len(held) == 2 && held[0].String() == "12" && held[1].String() == "10"
			})
			shop.Await(t, n, "OK", "SET", "written", "w")
		})
	}
}

func TestPurgeOfAReadOnlyRedisSaysSoAndFinishesLater(t *testing.T) {
	s := newShop(t)
	n := s.Start(1)
	shop.Want(t, n, "10", "GET", "product:1")
	end := readOnly(t, s.Redis)
	s.DB.Exec("UPDATE product SET price = 12")
	shop.Want(t, n, "UNAVAILABLE", "TIERCACHE", "PURGE", "*")
	shop.Want(t, n, "-2", "TTL", "product:1")
	shop.Want(t, n, "12", "GET", "product:1")
	end()
	s.WaitInfo("pending_purges", "0")
	shop.Want(t, s.Redis, "0", "EXISTS", "product:1")
}

func TestFullRedisDoesNotTurnARefreshIntoAFlood(t *testing.T) {
	s := newShop(t)
	n := s.Start(1)
	conn := n.Dial()
	shop.Want(t, conn, "10", "GET", "product:1")
	shop.Want(t, conn, "1", "EXPIRE", "product:1", "300") // into the last fifth of its life
	full(t, s.Redis)
	for range 300 {
		shop.Want(t, conn, "10", "GET", "product:1")
	}
	testbed.Eventually(t, "the refresh is tried", func() bool { return s.Queries("product") >= 2 })
	for range 300 {
		shop.Want(t, conn, "10", "GET", "product:1")
	}
	s.WantQueries(t, "product", 2)
	if state := shop.Explain(t, n, "product:1", "l1"); !strings.HasPrefix(state, "fresh") {
		t.Errorf("the copy is %s", state)
	}
}
