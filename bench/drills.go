package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/internal/testbed"
)

// The drills that need the smallest tables come first, since a table only grows.
var drills = []drill{
	{"hot-key", "A hot key expires", hotKey},
	{"mass-expiry", "Keys that were warmed together expire", massExpiry},
	{"outage", "Redis dies under full load, and returns empty", outage},
	{"regions", "Rows change while the link to a region is cut", cutRegion},
	{"absent-keys", "A flood of absent ids", absentKeys},
}

// products picks ids from 1 to count.
func products(count int, uniform bool) func(*rand.Rand) func() int {
	return func(random *rand.Rand) func() int {
		pick := keyPicker(random, count, uniform)
		return func() int { return 1 + pick() }
	}
}

func (st *stage) expectNoFailures() {
	st.expect(st.seen.errors == 0 && st.seen.wrong == 0, "%d errors and %d wrong replies", st.seen.errors, st.seen.wrong)
}

func hotKey(st *stage) {
	const (
		clients, readsPerSecond = 4000, 10_000
		ttl, queryTime          = time.Second, 100 * time.Millisecond
		// A refresh starts within the last three load times of a key's life.
		shortestCycle = ttl - 3*queryTime
	)
	st.start(plan{
		rows: 1, ttl: ttl, loaderExtras: ", jitter: 0s, refresh_ahead: true",
		query: fmt.Sprintf("%s, pg_sleep(%g) WHERE id = :id", productColumns, queryTime.Seconds()),
	})
	readers := st.readers(clients, products(1, true))
	st.check(readProduct(st.fronts[0].Dial(), 1))
	waited := nodeGrowth(st.scope, "answers_sql", st.nodes...)
	st.record(func() { st.send(readers, st.drillLength, readsPerSecond)() })
	if !st.tiercache {
		return
	}
	length := time.Since(st.began)
	fewest, most := int(length/ttl)-1, int(length/shortestCycle)+1
	atOnce := st.most(0, untilFinished, func(r reading) int { return r.running })
	st.expect(st.queries() >= fewest && st.queries() <= most && atOnce <= 1,
		"one query per refresh: %d in %s, where %d to %d refreshes fit, and at most %d at once", st.queries(), formatDuration(length), fewest, most, atOnce)
	waits, slow := waited(), st.seen.percentile(99)
	st.expect(waits == 0 && slow < queryTime/2,
		"no reader waits for SQL after the first load: %d reads by %d clients did, and p99 is %s beside a query of %v", waits, clients, formatDuration(slow), queryTime)
	st.expectNoFailures()
}

func massExpiry(st *stage) {
	const clients, readsPerSecond, parts = 200, 20_000, 10
	keys, ttl := st.keys(80_000), 2*st.drillLength
	lookups := growth(st.shop(postgres, keys).lookups)
	st.start(plan{
		rows: keys, query: productQuery, ttl: ttl,
		loaderExtras: fmt.Sprintf(", jitter: 50%%, warm: {keys: SELECT id FROM products WHERE id <= %d, rate: 40000}", keys),
	})
	if st.tiercache {
		n, expiries := lookups(), st.expiries()
		st.expect(len(expiries) == keys && n >= keys && n <= keys+keys/50, "%d of %d keys were warmed, by %d lookups", len(expiries), keys, n)
		busiest, even := busiestSlice(expiries, ttl/2/parts), keys/parts
		st.expect(busiest <= even*3/2, "no spike: at most %d keys expire within any %v, where an even spread over the jitter gives %d", busiest, ttl/2/parts, even)
	} else {
		st.preload(keys, ttl)
	}
	readers := st.readers(clients, products(keys, true))
	st.record(func() { st.send(readers, ttl+st.drillLength/2, readsPerSecond)() })
	st.expectNoFailures()
}

// preload is an application's own warm-up job: it copies rows to Redis, all with one TTL.
func (st *stage) preload(keys int, ttl time.Duration) {
	job := newAside(st.scope, st.db, st.store.Client(), ttl)
	for first := 1; first <= keys; first += 1000 {
		var ids []int
		for id := first; id <= min(first+999, keys); id++ {
			ids = append(ids, id)
		}
		_, err := job.loadBatch(context.Background(), ids)
		st.check(err)
	}
}

// expiries asks Redis when each product expires.
func (st *stage) expiries() []time.Duration {
	ctx, pipe := context.Background(), st.store.Client().Pipeline()
	var replies []*redis.DurationCmd
	for _, key := range productKeysIn(st.scope, st.store) {
		replies = append(replies, pipe.PExpireTime(ctx, key))
	}
	_, err := pipe.Exec(ctx)
	st.check(err)
	times := make([]time.Duration, len(replies))
	for i, reply := range replies {
		times[i] = reply.Val()
	}
	return times
}

// busiestSlice is the most times that fall within width of each other.
func busiestSlice(times []time.Duration, width time.Duration) (most int) {
	slices.Sort(times)
	for first, t := range times {
		end, _ := slices.BinarySearch(times, t+width)
		most = max(most, end-first)
	}
	return most
}

func outage(st *stage) {
	const (
		clients, budget = 2000, 1500
		// Postgres counts a statement as it ends, so some from the second before fall into each.
		countingSlack = 1.05
	)
	keys := st.keys(100_000)
	st.start(plan{
		rows: keys, query: productQuery, ttl: time.Hour,
		databaseExtras: fmt.Sprintf(", max_qps: %d", budget),
		sections:       "l1: {memory: 4MB}\n", // too little for the keys, or the database would see nothing
	})
	st.preload(keys, time.Hour)
	st.budget = budget
	readers, calm := st.readers(clients, products(keys, false)), st.drillLength/4
	st.record(func() {
		wait := st.send(readers, calm+st.drillLength+calm, 0)
		time.Sleep(calm)
		st.mark("Redis is killed")
		st.store.Kill()
		time.Sleep(st.drillLength * 4 / 5)
		st.store.Restart()
		st.mark("Redis returns empty")
		wait()
	})
	if !st.tiercache {
		return
	}
	connections := st.most(0, untilFinished, func(r reading) int { return r.connections })
	st.expect(st.queries() > 0 && st.peakRate() <= budget*countingSlack && connections <= poolSize,
		"the database stays within its budget: at most %.0f queries a second of %d (5%% is allowed for counting), on %d connections of %d", st.peakRate(), budget, connections, poolSize)
	st.expect(st.seen.wrong == 0, "no reply is wrong and no failure is nil: %d wrong or nil, %d errors", st.seen.wrong, st.seen.errors)
	for _, node := range st.nodes {
		node.WaitInfo("tiercache_upstream", "up")
	}
	refilled := len(productKeysIn(st.scope, st.store))
	st.expect(refilled > 0, "the nodes go back to Redis by themselves: it holds %d keys again", refilled)
}

const (
	errorRate   = 0.001
	bloomExtras = ", bloom: {keys: SELECT id FROM products, error_rate: 0.001, verify_rate: 100}"
)

func absentKeys(st *stage) {
	const absentPerSecond, realPerSecond, insertions = 12_000, 2000, 10
	rows := st.keys(1_000_000)
	popular, calm := rows/100, st.drillLength/5
	st.start(plan{rows: rows, query: productQuery, ttl: time.Hour, loaderExtras: bloomExtras})
	st.preload(popular, time.Hour)
	for _, node := range st.nodes {
		st.check(st.readAll(node, popular).firstFailure)
	}
	regulars := st.readers(30, products(popular, true))
	flood := st.readers(300, func(random *rand.Rand) func() int {
		return func() int { return firstAbsentID + random.IntN(math.MaxInt32)<<8 }
	})
	hits, verified := nodeGrowth(st.scope, "answers_l1", st.nodes...), nodeGrowth(st.scope, "bloom_verified", st.nodes...)
	var regular, absent tally
	found := 0
	st.record(func() {
		waitForRegulars := st.send(regulars, calm+st.drillLength, realPerSecond)
		time.Sleep(calm)
		st.mark("the flood begins")
		waitForFlood := st.send(flood, st.drillLength, absentPerSecond)
		if st.tiercache { // in the flood, when verify_rate would not find the rows anyway
			time.Sleep(st.drillLength / 2)
			found = st.insertAndRead(insertions)
		}
		regular, absent = waitForRegulars(), waitForFlood()
	})
	if !st.tiercache {
		return
	}
	st.expect(absent.perSecond() >= 10_000, "%.0f absent ids a second were answered", absent.perSecond())
	checked := min(verified(), mostVerified(absent.elapsed))
	leaked := max(0, st.queries()-checked-insertions)
	st.expect(float64(leaked) <= 2*errorRate*float64(absent.requests),
		"beyond %d for verify_rate, %d of %d absent ids reached SQL, where twice the error rate is %.0f", checked, leaked, absent.requests, 2*errorRate*float64(absent.requests))
	hitRate := float64(hits()) / float64(regular.requests)
	st.expect(hitRate >= 0.99, "the hit rate of real keys holds: %.1f%% from L1", 100*hitRate)
	resident := func(r reading) int { return r.residentBytes }
	halfway := st.most(calm, calm+st.drillLength/2, resident)
	end := st.most(calm+st.drillLength/2, untilFinished, resident)
	st.expect(end <= halfway+halfway/10, "memory is flat: the nodes hold %s halfway through the flood, and %s at its end", formatBytes(float64(halfway)), formatBytes(float64(end)))
	st.expect(found == insertions*drillProcesses, "a row that is inserted and DELeted is found at once on every node: %d of %d reads", found, insertions*drillProcesses)
	size := st.number(st.nodes[0].Info(), "tiercache_bloom_bytes")
	st.expect(size > 0 && size < 4e6, "the filter of %d rows takes %s, under 4 MB", rows, formatBytes(float64(size)))
	st.expectNoFailures()
	all := st.readAll(st.nodes[drillProcesses-1], rows)
	st.expect(all.requests == rows && all.firstFailure == nil, "every real row is found: %d of %d, with %d wrong replies and %d errors", all.requests, rows, all.wrong, all.errors)
	if st.largeFilter {
		st.compareFilters(rows)
	}
}

// readAll reads the products from 1 to count.
func (st *stage) readAll(node *testbed.Node, count int) tally {
	width := 500
	for count%width != 0 {
		width--
	}
	var lastID atomic.Int64
	client := node.Client()
	return productReaders(8, width, func(ctx context.Context, ids []int) ([]string, error) {
		values, _, err := mgetProducts(ctx, client, ids)
		return values, err
	}, func() (int, bool) {
		last := int(lastID.Add(int64(width)))
		return last - width + 1, last <= count
	}).play(untilFinished, 0)
}

// insertAndRead adds rows that the nodes have already called absent, and counts the reads that then find them.
func (st *stage) insertAndRead(count int) (found int) {
	for i := range count {
		id := st.db.rows + 1
		for _, node := range st.nodes {
			if reply := node.Do("GET", productKey(id)); !reply.IsNull() {
				st.Fatalf("%s is %q before its row exists", productKey(id), reply)
			}
		}
		st.db.insert(id, id)
		st.db.rows = id
		if reply := st.nodes[i%len(st.nodes)].Do("DEL", productKey(id)); reply.IsError() {
			st.Fatalf("DEL: %s", reply)
		}
		for _, node := range st.nodes {
			if node.Do("GET", productKey(id)).String() == productJSON(id) {
				found++
			}
		}
	}
	return found
}

// compareFilters starts one node on the table, and another once it has ten times the rows.
func (st *stage) compareFilters(rows int) {
	for _, node := range st.nodes {
		node.Stop()
	}
	build := func(rows int) (seconds, bytes, resident float64) {
		config, start := st.shop(postgres, rows).config(st.store, productQuery, "", bloomExtras), time.Now()
		node := startNodes(st.scope, 1, config)[0]
		defer node.Stop()
		return time.Since(start).Seconds(), float64(st.number(node.Info(), "tiercache_bloom_bytes")), float64(residentBytes(node.PID()))
	}
	smallTime, smallSize, smallResident := build(rows)
	largeTime, largeSize, largeResident := build(10 * rows)
	st.expect(largeSize > 8*smallSize && largeSize < 12*smallSize && largeResident < 12*smallResident && largeTime < 15*smallTime,
		"ten times the rows take about ten times as much: ready in %s beside %s, with a filter of %s beside %s, in a process of %s beside %s",
		formatSeconds(largeTime), formatSeconds(smallTime), formatBytes(largeSize), formatBytes(smallSize), formatBytes(largeResident), formatBytes(smallResident))
}
