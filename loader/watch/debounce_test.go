package watch

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

func TestDebouncerIsNeitherEarlyNorForgetful(t *testing.T) {
	const interval, step = time.Second, 10 * time.Millisecond
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
	var d debouncer
	deleted, owed := map[string]time.Time{}, map[string]time.Time{}
	note := func(keys []string) {
		for _, key := range keys {
			if _, changed := owed[key]; !changed || now.Sub(deleted[key]) < interval {
				t.Fatalf("%s was deleted after %v; changed: %t", key, now.Sub(deleted[key]), changed)
			}
			deleted[key] = now
			delete(owed, key)
		}
	}
	for i := range 20_000 {
		now = now.Add(step)
		if key := strconv.Itoa(random.IntN(1 + random.IntN(300))); i < 19_000 {
			if owed[key].IsZero() {
				owed[key] = now
			}
			note(d.admit([]string{key}, interval, now))
		}
		due, next := d.release(interval, now, false)
		if note(due); next.IsZero() != (len(owed) == 0) {
			t.Fatalf("%d are owed, and the next is due at %v", len(owed), next)
		}
		for key, since := range owed {
			if now.Sub(since) > interval {
				t.Fatalf("%s has waited %v", key, now.Sub(since))
			}
		}
	}
	if len(d.held)+len(d.queue)+d.weight > 0 {
		t.Errorf("left over: %+v", &d)
	}
}

func debounced(interval string) string {
	return strings.Replace(productLoader, "    watch:", "    debounce: "+interval+"\n    watch:", 1)
}

func TestLastChangeOfADebouncedKeyIsDeleted(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.loaders = debounced("1s")
		r.follow()
		r.expect("INSERT INTO products VALUES (1, 7, 'a')", "product:1")
		r.expect("UPDATE products SET name = 'b'", "product:1")
	})
}

func TestDebouncedDeleteOutlivesItsFollower(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.loaders = debounced("1h")
		nodes, _ := r.joinTwo()
		r.awaitReserve(nodes...)
		r.sink.take()
		r.expect("INSERT INTO products VALUES (1, 7, 'a')", "product:1")
		r.expect("UPDATE products SET name = 'b'")
		heard := time.Now()
		testbed.Eventually(t, "the other node has heard how far the follower is", func() bool {
			nodes[1].mu.Lock()
			defer nodes[1].mu.Unlock()
			return nodes[1].followers["shop"].plan.targets[0].current.After(heard)
		})
		d := nodes[0].stream().debouncers[nodes[0].stream().plan.targets[1]]
		d.mu.Lock()
		d.held, d.queue, d.changed = nil, nil, 0 // as its death would
		d.mu.Unlock()
		nodes[0].cluster.Close()
		r.expect("", "product:1")
	})
}

func TestHandOverDoesNotWaitForDebounce(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.loaders = debounced("1h")
		nodes, _ := r.joinTwo()
		r.sink.take()
		r.expect("INSERT INTO products VALUES (1, 7, 'a')", "product:1")
		r.expect("UPDATE products SET name = 'b'")
		nodes[0].leave()
		r.expect("", "product:1")
	})
}
