//go:build clients

package computed_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/testbed"
)

const (
	ms      = time.Millisecond
	holders = 2
	crowd   = 1000
	// In a steady load, each reader pauses for pace between its requests.
	readers = 12
	pace    = 20 * ms
)

// oneCrowd keeps crowds from starving each other into their clients' timeouts.
var oneCrowd sync.Mutex

// A stampede is a crowd that misses one key.
type stampede struct {
	op    string
	takes time.Duration
	down  bool // with Redis killed
}

func (s stampede) play(r *run) string {
	oneCrowd.Lock()
	defer oneCrowd.Unlock()
	workers := r.workers(crowd)
	together(workers[:processes], func(i int, w *worker) { // a first fill loads classes and may open a connection
		w.ask(new(database).taking(0), s.op, fmt.Sprint("warm-", r.scenario, i))
	})
	if s.down {
		for i := range processes { // Spring does not wait for its writes, and this one needs Redis
			r.awaitInRedis(fmt.Sprint("warm-", r.scenario, i))
		}
		r.redis.Kill()
		defer r.waitUpstream("up")
		defer r.redis.Restart()
		r.waitUpstream("down")
	}
	if s.down && r.isControl() { // some clients would queue for a minute
		defer time.AfterFunc(time.Second, func() { together(workers, func(_ int, w *worker) { w.conn.Close() }) }).Stop()
	}
	figures := r.missTogether(workers, s.op, s.takes)
	r.expect(len(r.db.all()) <= holders, "%s", figures)
	return figures
}

// burst is a stampede on connections that have other traffic. The apps make their own crowds, since a
// thousand workers' sockets would make a short computation a long one.
func burst(takes time.Duration) func(*run) string {
	return func(r *run) string {
		oneCrowd.Lock()
		defer oneCrowd.Unlock()
		workers, warmUps, rounds := r.workers(processes), 0, 1
		if *defaults {
			warmUps, rounds = 10, 10
		}
		once := func(round int) int {
			var computations atomic.Int64
			together(workers, func(_ int, w *worker) {
				got := r.ask(w, nil, "burst", r.key(round), fmt.Sprint(crowd/processes+1), fmt.Sprint(takes.Milliseconds()))
				n, _ := strconv.ParseInt(got.value, 10, 64)
				computations.Add(n)
			})
			return int(computations.Load())
		}
		for round := range warmUps {
			once(rounds + round)
		}
		stopTraffic := r.otherTraffic()
		var costs []int
		for round := range rounds {
			costs = append(costs, once(round))
		}
		r.expect(slices.Min(costs) > 0 && slices.Max(costs) <= holders, "%v computations", costs)
		return fmt.Sprintf("%v computations, other traffic %v", costs, stopTraffic())
	}
}

// trafficPasses ends no computation until other traffic has passed the reads that wait for it, so only wait_shared can let it by.
func trafficPasses(r *run) string {
	workers := r.workers(readers + processes)
	others, passed := workers[readers:], make(chan struct{})
	together(others, func(_ int, w *worker) { w.ask(nil, "plain", "warm") })
	var began atomic.Int64
	var reading sync.WaitGroup
	defer reading.Wait()
	defer close(passed)
	for _, w := range workers[:readers] {
		w.began = func() { began.Add(1) }
		reading.Go(func() {
			r.ask(w, func(key string) string { <-passed; return r.db.taking(0)(key) }, "fetch", r.key(1))
		})
	}
	testbed.Eventually(r.t, "every reader has begun", func() bool { return began.Load() == readers })
	var replies list[reply]
	together(others, func(i int, w *worker) {
		for range 5 {
			replies.add(r.ask(w, nil, "plain", fmt.Sprint("plain", i)))
		}
	})
	return fmt.Sprintf("other traffic %v", slowest(replies.all()))
}

// crowded has no bound on its computations: a holder's SET queues in the client, behind reads that wait for it.
func crowded(r *run) string {
	oneCrowd.Lock()
	defer oneCrowd.Unlock()
	return r.missTogether(r.workers(r.callers), "crowded", 100*ms)
}

// missTogether has every worker ask for one key. Unless the figures are wanted, computations wait for the last to arrive.
func (r *run) missTogether(workers []*worker, op string, takes time.Duration) string {
	var began, atOnce atomic.Int64
	arrived := make(chan struct{})
	open := sync.OnceFunc(func() { close(arrived) })
	if *defaults {
		open()
	}
	defer time.AfterFunc(r.hold, open).Stop()
	compute := func(key string) string {
		<-arrived
		value := r.db.taking(takes)(key)
		atOnce.CompareAndSwap(0, began.Load())
		return value
	}
	var replies list[reply]
	together(workers, func(_ int, w *worker) {
		w.began = func() {
			if began.Add(1) == int64(len(workers)) {
				open()
			}
		}
		replies.add(r.ask(w, compute, op, r.key(1)))
	})
	atOnce.CompareAndSwap(0, began.Load())
	return fmt.Sprintf("%d computations, %d at once, slowest %v", len(r.db.all()), atOnce.Load(), slowest(replies.all()))
}

// hotKey goes on until three refreshes in a row have made no reader wait, since a stalled machine can let any one expire.
func hotKey(r *run) string {
	const takes, inARow, atMost = 100 * ms, 3, 12
	workers := r.workers(readers)
	stopTraffic := func() time.Duration { return 0 }
	if r.has("plain") {
		stopTraffic = r.otherTraffic()
	}
	var replies list[reply]
	stop := repeat(workers, pace, func(_ int, w *worker) { replies.add(r.ask(w, r.db.taking(takes), "fetch", r.key("brief"))) })
	defer stop()

	var costs, waits []int
	smooth := func() bool { return len(waits) > inARow && slices.Max(waits[len(waits)-inARow:]) == 0 }
	testbed.Eventually(r.t, "the key is refreshed", func() bool {
		time.Sleep(takes)
		costs, waits = refreshes(r.db.all(), replies.all())
		return smooth() || len(costs) > atMost
	})
	stop()
	r.expect(slices.Max(costs) <= holders, "the fills cost %v computations", costs)
	r.expect(smooth(), "the fills made %v readers wait", waits)
	figures := fmt.Sprintf("computations for each fill %v, readers that waited %v", costs, waits)
	if late := stopTraffic(); late > 0 {
		figures += fmt.Sprintf(", other traffic %v", late)
	}
	return figures
}

// refreshes groups the computations that began within half a TTL, and gives the size of each group that is over.
// A reader waited for a group if it got a value that was far from ready when it asked.
func refreshes(computations []record, replies []reply) (costs, waits []int) {
	const span = 500 * ms
	rest := slices.SortedFunc(slices.Values(computations), func(a, b record) int { return a.began.Compare(b.began) })
	for len(rest) > 0 && time.Since(rest[0].began) > span {
		group := rest[:count(rest, func(c record) bool { return c.began.Sub(rest[0].began) < span })]
		rest = rest[len(group):]
		costs = append(costs, len(group))
		waits = append(waits, count(replies, func(got reply) bool {
			return !got.computed && slices.ContainsFunc(group, func(c record) bool {
				return c.value == got.value && c.ended.Sub(got.sent) > c.ended.Sub(c.began)/2
			})
		}))
	}
	return costs, waits
}

// outage reads ten old keys in turn, and a new one every 100 ms, so that the faults meet computations too.
func outage(r *run) string {
	const oldKeys = 10
	start := time.Now()
	const period = 100 * ms
	newKey := func(at time.Time) string { return r.key(fmt.Sprint("new", int(at.Sub(start)/period))) }
	var rounds [readers]atomic.Int64
	stop := repeat(r.workers(readers), pace, func(i int, w *worker) {
		r.ask(w, r.db.taking(20*ms), "fetch", r.key((int(rounds[i].Load())+i)%oldKeys))
		r.ask(w, r.db.taking(20*ms), "fetch", newKey(time.Now()))
		rounds[i].Add(1)
	})
	defer stop()
	readAllTwice := func() {
		var goal [readers]int64
		for i := range goal {
			goal[i] = rounds[i].Load() + 2*oldKeys
		}
		for i := range goal {
			testbed.Eventually(r.t, "every reader goes on", func() bool { return rounds[i].Load() >= goal[i] })
		}
	}

	readAllTwice()
	killed := time.Now()
	r.redis.Kill()
	r.waitUpstream("down")
	seenDown := time.Now()
	if time.Sleep(time.Second); !r.isControl() {
		readAllTwice()
	}
	restarted := time.Now()
	r.redis.Restart()
	r.waitUpstream("up")
	seenUp := time.Now()
	readAllTwice()
	stop()
	end := time.Now()

	var down, back, fresh int
	for i := range oldKeys {
		down, back = max(down, r.db.count(r.key(i), killed, restarted)), max(back, r.db.count(r.key(i), restarted, end))
	}
	r.expect(down <= holders && back <= holders, "an old key was computed %d times in the outage, and one %d times after it", down, back)
	for at := start; at.Before(end); at = at.Add(period) {
		// A new key's first miss is allowed for, and so is each change that may have come after it.
		n, allowed := r.db.count(newKey(at), start, end), holders*(1+count([]time.Time{seenDown, seenUp}, at.Before))
		r.expect(n <= allowed, "%s, first read %v after the kill, was computed %d times", newKey(at), at.Sub(killed), n)
		fresh = max(fresh, n)
	}
	return fmt.Sprintf("most computations of an old key: %d while down, %d after; of a new key: %d", down, back, fresh)
}
