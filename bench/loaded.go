package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/internal/testbed"
)

// coldReads is an application that reads each product once, through a node or
// with its own cache-aside code.
type coldReads struct {
	engine      engine
	mget, batch bool
	absent      bool
	peerBatches bool
	// warm has the node's side read keys that it holds, which no load or filter can beat.
	warm bool
}

const (
	getCallers  = 256
	mgetCallers = 32
)

func (coldReads) layout(cores) string {
	return fmt.Sprintf("`sql`: on both sides a go-redis application reads each key once, by GET from %d goroutines or by MGET of %d from %d, "+
		"with %d database connections. A request is a key. The server is everything: application, node, Redis and database. Nothing is pinned",
		getCallers, mgetKeys, mgetCallers, poolSize)
}

// A productReader returns the value of each id, with "" for nil.
type productReader func(ctx context.Context, ids []int) ([]string, error)

func (c coldReads) start(s *scope) match {
	db := s.shop(c.engine, s.keys(200_000))
	extras := ""
	if c.batch {
		extras = fmt.Sprintf(", batch: {query: %q, by: id}", productColumns+" WHERE id IN (:id)")
	}
	if c.absent {
		extras += ", bloom: {keys: SELECT id FROM products}"
	}
	pooled := func(o *redis.Options) { o.PoolSize = getCallers }
	ourRedis, theirRedis := testbed.StartRedis(s, testbed.Binary(s.redis)), testbed.StartRedis(s, testbed.Binary(s.redis))
	node := startNodes(s, 1, db.config(ourRedis, productQuery, "", extras))[0]
	client, a := node.Client(pooled), newAside(s, db, theirRedis.Client(pooled), 5*time.Minute)

	ours := c.side(db, func(ctx context.Context, ids []int) ([]string, error) {
		if c.mget {
			values, _, err := mgetProducts(ctx, client, ids)
			return values, err
		}
		value, err := client.Get(ctx, productKey(ids[0])).Result()
		if errors.Is(err, redis.Nil) {
			err = nil
		}
		return []string{value}, err
	})
	ours.name, ours.pids = "tiercache", append(ours.pids, node.PID(), ourRedis.PID())
	ours.audit = auditFill(s, ourRedis, func() {
		flushAll(s, node.Endpoint)
		node.WaitInfo("tiercache_l1_keys", "0") // it frees them in the background, which is no part of a fill
	})
	switch {
	case c.absent:
		ours.audit = auditFiltered(s, db)
	case c.warm:
		s.check(ours.play(untilFinished, 0).firstFailure)
		ours.audit = auditHits(s, ourRedis)
	}

	peer := c.side(db, func(ctx context.Context, ids []int) ([]string, error) {
		if c.mget {
			return a.mget(ctx, ids, c.peerBatches)
		}
		value, err := a.get(ctx, ids[0])
		return []string{value}, err
	})
	peer.name, peer.pids = "cache-aside on "+db.name, append(peer.pids, theirRedis.PID())
	peer.audit = auditFill(s, theirRedis, func() { flushAll(s, theirRedis.Endpoint) })
	return match{ours: ours, peers: []side{peer}, node: node}
}

// side plays rounds that end early if they reach the end of the table.
func (c coldReads) side(db *shop, read productReader) side {
	callers, width := getCallers, 1
	if c.mget {
		callers, width = mgetCallers, mgetKeys
	}
	var lastID atomic.Int64
	lastID.Store(firstAbsentID)
	return side{pids: []int{os.Getpid(), db.PID()}, play: func(length time.Duration, rate float64) tally {
		if !c.absent {
			lastID.Store(0)
		}
		return productReaders(callers, width, read, func() (first int, ok bool) {
			last := int(lastID.Add(int64(width)))
			return last - width + 1, c.absent || last <= db.rows
		}).play(length, rate)
	}}
}

// productReaders read and check width consecutive ids at a time, for as long as next gives a first one.
func productReaders(callers, width int, read productReader, next func() (first int, ok bool)) crowd {
	return newCrowd(callers, func(int) caller {
		ids := make([]int, width)
		return caller{call: func() (int, error) {
			first, ok := next()
			if !ok {
				return 0, errFinished
			}
			for i := range ids {
				ids[i] = first + i
			}
			values, err := read(context.Background(), ids)
			for i := 0; err == nil && i < width; i++ {
				err = checkProduct(ids[i], values[i])
			}
			return width, err
		}}
	})
}

func flushAll(s *scope, server testbed.Endpoint) {
	if reply := server.Do("FLUSHALL"); reply.IsError() {
		s.Fatalf("FLUSHALL: %s", reply)
	}
}

// auditFill empties the cache, and afterwards finds every key that was read in Redis.
func auditFill(s *scope, store *testbed.Redis, empty func()) func() func(int) {
	return func() func(int) {
		empty()
		return func(requests int) {
			if stored := len(productKeysIn(s, store)); stored != requests {
				s.Fatalf("%d keys were read cold, but Redis holds %d", requests, stored)
			}
		}
	}
}

func productKeysIn(s *scope, store *testbed.Redis) (keys []string) {
	reply := store.Do("KEYS", productPrefix+"*")
	if reply.IsError() {
		s.Fatalf("KEYS: %s", reply)
	}
	for _, key := range reply.Elements() {
		keys = append(keys, key.String())
	}
	return keys
}

// auditFiltered has the database confirm that the filter stopped the flood.
func auditFiltered(s *scope, db *shop) func() func(int) {
	return func() func(int) {
		queries, start := growth(db.lookups), time.Now()
		return func(requests int) {
			if n := queries(); n > mostVerified(time.Since(start))+requests/100 {
				s.Fatalf("the filter let %d of %d absent ids through", n, requests)
			}
		}
	}
}

func (db *shop) lookups() int { return db.Executions(productLookup) }

// mostVerified is what the default verify_rate allows, with a second's worth saved up.
func mostVerified(length time.Duration) int { return int(100 * (length.Seconds() + 1)) }

// watched commits changes, and times how long three nodes take to show each.
type watched struct{ engine engine }

func (watched) layout(cores) string {
	return "`watch`: a request is one UPDATE of a cached row, timed from its commit until each node, polled every millisecond, has returned it. Nothing is pinned"
}

func (w watched) start(s *scope) match {
	const writers = 50
	db := s.shop(w.engine, 0)
	db.Exec("CREATE TABLE counters (id integer PRIMARY KEY, n integer NOT NULL)")
	for id := range writers {
		db.Exec(fmt.Sprintf("INSERT INTO counters VALUES (%d, 0)", id))
	}
	if w.engine == postgres {
		db.Exec("CREATE PUBLICATION tiercache FOR TABLE counters")
	}
	nodes := startNodes(s, 3, fmt.Sprintf(`upstream: {url: %q}
databases:
  shop: {url: %q}
loaders:
  counter:
    key: counter:<id:int>
    query: SELECT n FROM counters WHERE id = :id
    format: value
    ttl: 1h
    watch: [{table: counters, params: {id: id}}]
`, testbed.StartRedis(s, testbed.Binary(s.redis)).URL(), db.URL))

	ours := side{name: "tiercache"}
	for _, node := range nodes {
		ours.pids = append(ours.pids, node.PID())
	}
	ours.play = newCrowd(writers, func(id int) caller {
		var conns []*testbed.Conn
		for _, node := range nodes {
			conns = append(conns, node.Dial())
		}
		count, update := 0, fmt.Sprintf("UPDATE counters SET n = n + 1 WHERE id = %d", id)
		return caller{
			prepare: func() error { count++; _, err := db.DB.Exec(update); return err },
			call:    func() (int, error) { return 1, awaitValue(conns, "counter:"+strconv.Itoa(id), strconv.Itoa(count)) },
		}
	}).play
	return match{ours: ours, node: nodes[0], rate: 1000}
}

func awaitValue(conns []*testbed.Conn, key, want string) error {
	for deadline := time.Now().Add(testbed.Patience); len(conns) > 0; {
		reply, err := conns[0].Try("GET", key)
		switch {
		case err != nil:
			return err
		case reply.String() == want:
			conns = conns[1:]
		case reply.IsError() || time.Now().After(deadline):
			return fmt.Errorf("%s is %q, want %q", key, reply, want)
		default:
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
