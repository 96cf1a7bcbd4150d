package regions_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

var (
	distance = flag.Duration("distance", 4*time.Millisecond, "the round trip between the regions")
	samples  = flag.Int("samples", 20, "commits whose way to the other region is timed")
	cutFor   = flag.Duration("cut", 0, "how long the link stays cut")
	deletes  = flag.Int("deletes", 300, "rows that change while it is")
	hotFor   = flag.Duration("hot", 200*time.Millisecond, "how long a settled key is watched")
)

// The full size, on a quiet machine:
//
//	go test ./e2e/regions -run TestTwoRegions -v -timeout 30m -args -distance 60ms -samples 2000 -cut 10m -deletes 200000 -hot 10s
//
// us reads a database of its own, which the test keeps in step with eu's as a replica would be.
func TestTwoRegions(t *testing.T) {
	t.Parallel()
	rows := max(*deletes, *samples)
	eu, us := newRegion(t, "eu", 3, prices(t, rows)), newRegion(t, "us", 3, prices(t, rows))
	connect(t, eu, us)
	for _, r := range []*region{eu, us} {
		r.eachGate(func(gate *testbed.Proxy) { gate.Delay(testbed.Both, *distance/2) })
	}
	t.Run("a delete is seen in the other", func(t *testing.T) { timeDeletes(t, eu, us) })
	t.Run("a hot key settles", func(t *testing.T) { settleHotKey(t, eu, us) })
	t.Run("a cut, a kill and a rolling restart lose no delete", func(t *testing.T) { outliveCut(t, eu, us) })
}

// timeDeletes has a background of other deletes, so that some are always on their way.
func timeDeletes(t *testing.T, eu, us *region) {
	var writers, readers []*testbed.Conn
	for i := range 3 {
		writers, readers = append(writers, eu.nodes[i].Dial()), append(readers, us.nodes[i].Dial())
	}
	var background int
	stop := repeat(t, func() error {
		background++
		_, err := writers[2].Try("DEL", shop.Key("stock", -background))
		return err
	})
	var took []time.Duration
	for id := 1; id <= *samples; id++ {
		key, reader := shop.Key("stock", id), readers[id%3]
		shop.Want(t, reader, "10", "GET", key)
		us.db.Exec("UPDATE stock SET n = 11 WHERE id = $1", id)
		began := time.Now()
		shop.Want(t, []*testbed.Conn{writers[0], writers[1]}[id%2], "0", "DEL", key)
		for shop.Text(shop.Do(t, reader, "GET", key)) != "11" {
			if time.Sleep(200 * time.Microsecond); time.Since(began) > testbed.Patience {
				t.Fatalf("%s is still old", key)
			}
		}
		took = append(took, time.Since(began))
	}
	stop()
	slices.Sort(took)
	t.Logf("from the DEL to the new row in the other region, %v away each way: shortest %v, p50 %v, p99 %v, longest %v",
		*distance/2, took[0], took[len(took)/2], took[len(took)*99/100], took[len(took)-1])

	// A connection that a slow machine loses may cost a second send of what was on it.
	if sent, made := eu.flush(t), *samples+background; sent < made || sent >= 2*made {
		t.Errorf("%d deletes took %d sends", made, sent)
	}
}

// repeat runs step again and again, a moment apart, until stop.
func repeat(t *testing.T, step func() error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			if err := step(); err != nil {
				t.Error(err)
				return
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// readAndFill reads a loader key, and a computed key that it makes from the same row.
func readAndFill(r *region, c *testbed.Conn) error {
	if _, err := c.Try("GET", "price:1"); err != nil {
		return err
	}
	page, err := c.Try("GET", "page:hot")
	if err != nil || !page.IsNull() {
		return err
	}
	var price int
	if err = r.db.DB.QueryRow("SELECT n FROM price WHERE id = 1").Scan(&price); err == nil {
		_, err = c.Try("SET", "page:hot", strconv.Itoa(price), "EX", "3600")
	}
	return err
}

func (r *region) reload(t *testing.T) {
	t.Helper()
	for _, n := range r.nodes {
		before := strings.Count(n.Log(), "msg=reloaded")
		n.Reload(r.config())
		testbed.Eventually(t, "the reload", func() bool { return strings.Count(n.Log(), "msg=reloaded") > before })
	}
}

func settleHotKey(t *testing.T, eu, us *region) {
	var stops []func()
	for _, r := range []*region{eu, us} {
		for _, n := range r.nodes {
			c := n.Dial()
			stops = append(stops, repeat(t, func() error { return readAndFill(r, c) }))
		}
	}
	holds := func(r *region, price int) {
		t.Helper()
		for _, key := range []string{"price:1", "page:hot"} {
			shop.Await(t, r.redis, strconv.Itoa(price), "GET", key)
		}
	}
	// The replica must lag by less than settle. On a machine too slow for that, settle is doubled.
	price := 10
	for us.settle = 400*time.Millisecond + 2**distance; ; us.settle *= 2 {
		us.reload(t)
		price++
		eu.db.Exec("UPDATE price SET n = $1 WHERE id = 1", price)
		began := time.Now()
		run(t, eu.nodes[0], "DEL price:1 page:hot")
		eu.flush(t)
		holds(us, price-1) // loaded again, from the replica
		us.db.Exec("UPDATE price SET n = $1 WHERE id = 1", price)
		if time.Since(began) < us.settle {
			break
		}
		run(t, us.nodes[0], "DEL price:1 page:hot")
	}
	holds(eu, price)
	holds(us, price)

	sent, began := eu.flush(t)+us.flush(t), shop.Sum("answers_l1", us.nodes...)
	time.Sleep(*hotFor)
	testbed.Eventually(t, "more hits", func() bool { return shop.Sum("answers_l1", us.nodes...) > began+100 })
	if more := eu.flush(t) + us.flush(t) - sent; more != 0 || price == 11 && us.flush(t) != 0 {
		t.Errorf("the regions still delete each other's value: %d more deletes, and %d from us in all", more, us.flush(t))
	}
	for _, stop := range stops {
		stop()
	}
	us.settle = 0
	us.reload(t)
}

// eachBatch gives f the keys of the rows that change.
func eachBatch(size int, f func(turn int, keys []string)) {
	for first, turn := 1, 0; first <= *deletes; first, turn = first+size, turn+1 {
		var keys []string
		for id := first; id < first+size && id <= *deletes; id++ {
			keys = append(keys, shop.Key("price", id))
		}
		f(turn, keys)
	}
}

func outliveCut(t *testing.T, eu, us *region) {
	const batch = 100
	var readers []*testbed.Conn
	for _, n := range us.nodes {
		readers = append(readers, n.Dial())
	}
	countOthers := func(reader *testbed.Conn, keys []string, want string) (others int) {
		values := shop.Do(t, reader, append([]string{"MGET"}, keys...)...)
		if len(values.Elements()) != len(keys) {
			t.Fatalf("MGET: %s", values)
		}
		for _, value := range values.Elements() {
			if value.String() != want {
				others++
			}
		}
		return others
	}
	eachBatch(batch, func(turn int, keys []string) { countOthers(readers[turn%3], keys, "10") })
	us.want(t, "11", "GET", "stock:1")
	us.db.Exec("UPDATE stock SET n = 12 WHERE id = 1")

	us.eachGate((*testbed.Proxy).Cut)
	us.db.Exec("UPDATE price SET n = 99")
	batches, began := (*deletes+batch-1)/batch, time.Now()
	eachBatch(batch, func(turn int, keys []string) {
		time.Sleep(time.Until(began.Add(*cutFor * time.Duration(turn) / time.Duration(batches))))
		nodes := eu.running()
		if reply := nodes[turn%len(nodes)].Do(append([]string{"DEL"}, keys...)...); reply.IsError() {
			t.Fatalf("DEL: %s", reply)
		}
		if turn == batches/2 { // the moment that it has answered
			nodes[turn%len(nodes)].Kill()
		}
	})
	time.Sleep(time.Until(began.Add(*cutFor)))
	testbed.WaitMembers(2, eu.running()...)
	if output := shop.Do(t, readers[0], "GET", "price:2").String(); output != "10" {
		t.Fatalf("us has %s while it is cut off", output)
	}
	for _, n := range eu.running() {
		n.Stop()
		n.Restart()
		testbed.WaitMembers(2, eu.running()...)
		for _, n := range eu.running() {
			eu.awaitReady(n)
		}
	}
	t.Logf("before the link is back: %s", eu.running()[0].Info()["tiercache_region_us"])

	healed := time.Now()
	us.eachGate((*testbed.Proxy).Heal)
	eu.flush(t)
	took, old := time.Since(healed), 0
	for _, reader := range readers {
		eachBatch(batch, func(_ int, keys []string) { old += countOthers(reader, keys, "99") })
	}
	report := fmt.Sprintf("%d deletes in a cut of %v: taken %v after it, and %d old rows remain", *deletes, healed.Sub(began).Round(time.Second), took, old)
	if t.Log(report); old > 0 {
		t.Fail()
	}
	us.want(t, "11", "GET", "stock:1") // no purge was of that loader
}
