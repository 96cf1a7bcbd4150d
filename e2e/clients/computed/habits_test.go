//go:build clients

package computed_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"tiercache/internal/testbed"
)

// finish times some work by every reader. A request that never ends fails the scenario.
func (r *run) finish(work func(i int, w *worker)) string {
	workers := r.workers(readers)
	start := time.Now()
	together(workers, work)
	return fmt.Sprintf("%v, %d computations", time.Since(start).Round(ms), len(r.db.all()))
}

// doubleChecked reads, and on a miss reads again under its process's lock before it computes.
func doubleChecked(r *run) string {
	var locks [processes]sync.Mutex
	return r.finish(func(i int, w *worker) {
		if got := r.ask(w, nil, "get", r.key(1)); !r.db.made(got.value) {
			locks[i%processes].Lock()
			defer locks[i%processes].Unlock()
			r.ask(w, r.db.taking(20*ms), "fetch", r.key(1))
		}
	})
}

// nested computes two pages that have a part in common.
func nested(op string) func(*run) string {
	return func(r *run) string {
		return r.finish(func(i int, w *worker) {
			r.ask(w, func(key string) string {
				r.ask(w, r.db.taking(20*ms), op, r.key("part"))
				return r.db.taking(20 * ms)(key)
			}, op, r.key(i%2))
		})
	}
}

func oppositeOrders(r *run) string {
	return r.finish(func(i int, w *worker) {
		keys := []string{r.key(1), r.key(2), r.key(3), r.key(4)}
		if i%2 == 1 {
			slices.Reverse(keys)
		}
		r.ask(w, r.db.taking(10*ms), "many", keys...)
	})
}

func neverSet(r *run) string {
	const reads = 5
	figures := r.finish(func(_ int, w *worker) {
		for range reads {
			r.ask(w, nil, "get", r.key(1))
		}
	})
	return fmt.Sprintf("%s, slowest of %d reads %v", figures, readers*reads, slowest(r.replies.all()))
}

// holderDies kills a process in which both holders are computing, and has the other processes read.
func holderDies(r *run) string {
	workers := r.workers(readers)
	computing, dead := make(chan struct{}, holders), make(chan struct{})
	defer close(dead)
	for i := range holders {
		go workers[i*processes].ask(func(string) string {
			computing <- struct{}{}
			<-dead
			return "never"
		}, "fetch", r.key(1))
		r.receive(computing, "a holder computes")
	}
	r.apps[0].Kill()
	start := time.Now()
	together(workers, func(i int, w *worker) {
		if i%processes != 0 {
			r.ask(w, r.db.taking(20*ms), "fetch", r.key(1))
		}
	})
	return fmt.Sprintf("%v, %d computations", time.Since(start).Round(ms), len(r.db.all()))
}

func (r *run) receive(signal <-chan struct{}, what string) {
	select {
	case <-signal:
	case <-time.After(testbed.Patience):
		r.t.Fatalf("still waiting until %s", what)
	}
}

// A guard is a throttle or a lock, which admits limit requests in a second.
type guard struct {
	limit int
	try   func(r *run, workers []*worker, key string, limit int) (admitted int)
	// likeAFill marks a guard that misses and then writes once. Only its speed tells it from a computed value.
	likeAFill bool
	jitter    time.Duration // that a plain SET after a miss may lose
}

// play tries until one request more is admitted, which a slow machine only makes later. Jitter is random, so it takes several keys.
func (g guard) play(r *run) string {
	const keys = 4
	workers := r.workers(keys * processes)
	lasted, first := make([]time.Duration, keys), make([]time.Duration, keys)
	together(workers[:keys], func(i int, _ *worker) {
		mine, start := workers[i*processes:][:processes], time.Now()
		for admitted := 0; admitted <= g.limit; time.Sleep(pace / 2) {
			admitted += g.try(r, mine, r.key(fmt.Sprint("brief", i)), g.limit)
			if lasted[i] = time.Since(start); lasted[i] > testbed.Patience {
				r.t.Errorf("only %d requests were admitted", admitted)
				return
			}
			first[i] = cmp.Or(first[i], lasted[i])
			mine = slices.Concat(mine[1:], mine[:1])
		}
	})
	for i := range keys {
		stalled := g.likeAFill && first[i] >= 50*ms
		if lasted[i] < time.Second-g.jitter-ms && !stalled { // Redis counts whole milliseconds
			r.t.Errorf("request %d was admitted after %v", g.limit+1, lasted[i])
		}
	}
	return fmt.Sprintf("held for %v", slices.Min(lasted).Round(ms))
}

func admitted(replies ...reply) int {
	return count(replies, func(got reply) bool { return got.value == "true" })
}

// throttle asks from one process at a time, since a throttle that reads and then writes is not atomic on Redis either.
func throttle(r *run, workers []*worker, key string, limit int) int {
	return admitted(r.ask(workers[0], nil, "throttle", key, strconv.Itoa(limit)))
}

// lock has every process try at once, and those that lose look at who holds it.
func lock(r *run, workers []*worker, key string, _ int) int {
	replies := make([]reply, len(workers))
	together(workers, func(i int, w *worker) {
		if replies[i] = r.ask(w, nil, "lock", key); admitted(replies[i]) == 0 {
			r.ask(w, nil, "get", key)
		}
	})
	return admitted(replies...)
}

func peekThenLock(r *run, workers []*worker, key string, _ int) int {
	if r.ask(workers[0], nil, "get", key).value == "held" {
		return 0
	}
	return admitted(r.ask(workers[0], nil, "lock", key))
}

// removedMeanwhile removes a key through one process, while another computes it from the old data.
func removedMeanwhile(op string) func(*run) string {
	return func(r *run) string {
		workers, key, marker := r.workers(processes), r.key(1), "marker-"+r.scenario
		server := r.server(1).Dial()
		server.Do("SELECT", strconv.Itoa(r.framework.db))
		markerExists := func() bool { return server.Do("EXISTS", r.prefix+marker).String() == "1" }
		r.ask(workers[1], r.db.taking(0), "fetch", marker)
		testbed.Eventually(r.t, "the marker is stored", markerExists)

		old := key + "=old"
		r.ask(workers[0], func(string) string {
			// Spring does not wait for its writes. When the marker has gone, so has what was removed before it.
			r.ask(workers[1], nil, op, key)
			r.ask(workers[1], nil, "delete", marker)
			testbed.Eventually(r.t, "the marker is deleted", func() bool { return !markerExists() })
			return old
		}, "fetch", key)
		if r.isControl() { // or the scenario would prove nothing
			testbed.Eventually(r.t, "Redis has the old value", func() bool { return server.Do("EXISTS", r.prefix+key).String() == "1" })
		}

		var after []reply
		for round := range 5 * processes {
			time.Sleep(pace)
			after = append(after, r.ask(workers[(round+1)%processes], r.db.taking(0), "fetch", key))
		}
		stale := count(after, func(got reply) bool { return got.value == old })
		// Spring's clear deletes what KEYS lists, and a key that is being computed is not there yet.
		r.expect(stale == 0 || op == "clear" && r.name == "Spring", "%d later reads returned the old value", stale)
		return fmt.Sprintf("%d of %d later reads are old, %d computations, slowest %v", stale, len(after), len(r.db.all()), slowest(after))
	}
}

func deletedOften(r *run) string {
	workers := r.workers(readers + 1)
	stop := repeat(workers[1:], pace, func(_ int, w *worker) { r.ask(w, r.db.taking(100*ms), "fetch", r.key(1)) })
	time.Sleep(500 * ms)
	for _, pause := range []time.Duration{time.Second, time.Second, 500 * ms} {
		r.ask(workers[0], nil, "delete", r.key(1))
		time.Sleep(pause)
	}
	stop()
	return fmt.Sprintf("%d computations, slowest %v", len(r.db.all()), slowest(r.replies.all()))
}
