package watch_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	e2e "tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

var full = flag.Bool("full", false, "run TestRoutineEventsEmptyNothing at full size, with keys that expire, and log its figures")

// traffic reads random pages through the nodes that are running.
type traffic struct {
	reads, failed atomic.Int64
	stop          func()
}

func pageKey(i int) string { return fmt.Sprintf("page:%d:%s", 1+i/2, currencies[i%2]) }

func (s *store) read(keys, perSecond int) *traffic {
	const readers = 12
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	load := &traffic{stop: func() { cancel(); running.Wait() }}
	for i := range readers {
		running.Go(func() {
			conn, pace := s.nodes[i%3].Dial(), time.Second*readers/time.Duration(perSecond)
			for next := time.Now(); ctx.Err() == nil; next = next.Add(pace) {
				time.Sleep(time.Until(next))
				switch reply, err := conn.Try("GET", pageKey(rand.IntN(keys))); {
				case err != nil: // its node was killed
					i++
					if other, err := s.nodes[i%3].TryDial(); err == nil {
						conn = other
					}
				case reply.IsError():
					load.failed.Add(1)
				default:
					load.reads.Add(1)
				}
			}
		})
	}
	return load
}

// fill loads every key, and spreads their ends over the TTL as long use would.
func (s *store) fill(keys int, ttl time.Duration) {
	redis := s.redis.Dial()
	for first := 0; first < keys; first += 100 {
		var some []string
		for i := range 100 {
			some = append(some, pageKey(first+i))
		}
		testbed.Eventually(s.t, "Redis holds the keys", func() bool {
			s.nodes[0].Do(append([]string{"MGET"}, some...)...)
			return redis.Do(append([]string{"EXISTS"}, some...)...).String() == "100"
		})
	}
	for i := 0; i < keys && *full; i++ {
		redis.Do("PEXPIRE", pageKey(i), strconv.FormatInt(1+rand.Int64N(ttl.Milliseconds()), 10))
	}
}

func (s *store) awaitReserve() {
	testbed.Eventually(s.t, "a second node keeps the follower's place", func() bool {
		return s.db.Engine != "postgres" || s.db.Int(`SELECT count(*) FROM pg_replication_slots WHERE database = current_database()
			AND active_pid NOT IN (SELECT pid FROM pg_stat_replication)`) > 0
	})
}

func TestRoutineEventsEmptyNothing(t *testing.T) {
	keys, perSecond, imported, ttl, window := 400, 200, 6000, 24*time.Hour, time.Duration(0)
	maxLag := "\n    watch_max_lag: 1h" // so that a slow machine causes no loads
	if *full {
		keys, perSecond, imported, ttl, window, maxLag = 20_000, 2000, 50_000, time.Minute, 20*time.Second, ""
	}
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		s := newStore(t, db, "ttl: 24h", "ttl: "+ttl.String(), "timeout: 10s", "timeout: 10s"+maxLag, "params: {id: product_id, currency: currency}",
			`keys: "SELECT product_id AS id, currency FROM prices WHERE product_id = :product_id"}`+"\n      - {table: prices, params: {id: product_id, currency: currency}")
		s.stock(keys / 2)
		db.Exec(fmt.Sprintf("INSERT INTO products SELECT %d + seq, 0, 0, 'unread', 0 FROM %s", keys, db.Series(imported)))
		s.open()
		s.fill(keys, ttl)
		load, purges := s.read(keys, perSecond), s.purges()
		defer load.stop()
		if *full {
			time.Sleep(ttl) // until the loads are steady
		}
		measure := func(what string, event func()) (loadsPerSecond float64) {
			began, loads, reads := time.Now(), s.loads(), load.reads.Load()
			event()
			s.settle()
			applied := time.Since(began)
			time.Sleep(window - applied)
			seconds := time.Since(began).Seconds()
			loadsPerSecond = float64(s.loads()-loads) / seconds
			t.Logf("%s: applied in %v; %.0f loads and %.0f reads a second", what, applied.Round(time.Millisecond), loadsPerSecond, float64(load.reads.Load()-reads)/seconds)
			return loadsPerSecond
		}
		usual := measure("nothing", func() {})
		for _, event := range []struct {
			what string
			run  func()
		}{
			{"a new column", func() { db.Exec("ALTER TABLE products ADD COLUMN weight int") }},
			{"an unread column", func() { db.Exec("UPDATE products SET views = views + 1") }},
			{"an import", func() { db.Exec("INSERT INTO prices SELECT id, 'usd', 1 FROM products WHERE name = 'unread'") }},
			{"a killed follower", func() { s.awaitReserve(); s.follower().Kill() }},
		} {
			if loads := measure(event.what, event.run); loads > 1.2*usual || s.purges() > purges {
				t.Errorf("%s: %.1f loads a second against %.1f, and %d purges", event.what, loads, usual, s.purges()-purges)
			}
		}
		if *full {
			s.cutAndDelete()
		}
		if failed := load.failed.Load(); failed > 0 {
			t.Errorf("%d reads failed", failed)
		}
	})
}

// cutAndDelete logs how long deleted rows are served with the stream cut. They have just been loaded, which is the worst case.
func (s *store) cutAndDelete() {
	for id := 1; id <= 3; id++ {
		key := fmt.Sprintf("page:%d:usd", id)
		s.running()[0].Do("DEL", key)
		s.awaitPage(key, "name")
		s.stream.Cut()
		began, loads := time.Now(), s.loads()
		s.db.Exec(fmt.Sprint("DELETE FROM products WHERE id = ", id))
		s.awaitPage(key, e2e.Nil)
		s.t.Logf("stream cut: a deleted row is gone after %v; %.0f loads a second", time.Since(began).Round(time.Millisecond), float64(s.loads()-loads)/time.Since(began).Seconds())
	}
}
