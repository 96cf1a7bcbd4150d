//go:build clients

// Package computed_test runs each framework's own cache call, with default options, on computed keys through three
// nodes and straight on Redis. `make test-clients` installs the frameworks.
//
// The checks are of counts, with waits so long that a slow machine does not end them. For the figures of nodes with
// default settings, where a broken promise is only logged:
//
//	go test -tags clients -v -parallel 1 ./e2e/clients/computed -args -defaults
package computed_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/e2e/clients/internal/harness"
)

var defaults = flag.Bool("defaults", false, "give the nodes default settings, and log the figures without checking them")

type framework struct {
	name    string
	command []string
	prefix  string // what it puts before a key
	db      int
	// extras are the requests that not every app has. Those with "plain" multiplex one connection.
	extras []string
	// hold is how long a computation may be kept for a crowd to arrive, well within the client's read timeout.
	hold time.Duration
	// callers is how many threads of three processes share their clients in "crowded".
	callers int
}

func (f framework) has(op string) bool { return op == "" || slices.Contains(f.extras, op) }

func frameworks() []framework {
	source := func(name string) string { return harness.Path("computed/apps/" + name) }
	const hold = 2 * time.Second
	return []framework{
		{
			name: "Spring", prefix: "pages::", hold: hold, extras: []string{"sync", "plain"},
			command: harness.Java("spring", "SpringPages"),
		},
		{
			name: "Rails", hold: 300 * time.Millisecond, callers: 5 * processes, extras: []string{"many", "throttle", "crowded", "visit"},
			command: harness.Ruby(source("rails_pages.rb")),
		},
		{
			name: "Django", prefix: ":1:", hold: hold, extras: []string{"many", "throttle", "visit", "page"},
			command: harness.Python(source("django_pages.py")),
		},
		{
			name: "Laravel", prefix: "laravel_database_laravel_cache:", db: 1, hold: hold, extras: []string{"many", "throttle"},
			command: []string{"php", source("laravel_pages.php")},
		},
		{
			name: "ioredis", hold: hold, extras: []string{"many", "plain"},
			command: []string{"node", source("ioredis_pages.js")},
		},
		{
			name: "go-redis", hold: hold, callers: crowd, extras: []string{"many", "crowded"},
			command: []string{harness.Installed("goredis-pages")},
		},
	}
}

const (
	// patient is for counts that hold only if no wait runs out.
	patient = "lease: 20s, wait: 10s, wait_shared: 10s"
	// hasty is for waits that may run out, which must happen before Rails's timeout even on a slow machine.
	hasty = "wait: 400ms"
)

type scenario struct {
	name, title string
	needs       string // one of a framework's extras
	settings    string
	play        func(*run) (figures string)
}

// The order matters only for the last, which leaves a process dead.
var scenarios = []scenario{
	{"cold", "1,000 misses, 100 ms", "", patient, stampede{op: "fetch", takes: 100 * ms}.play},
	{"cold_sync", "1,000 misses, 100 ms, sync = true", "sync", patient, stampede{op: "sync", takes: 100 * ms}.play},
	{"cold_busy", "1,000 misses, 20 ms, other traffic", "plain", patient, burst(20 * ms)},
	{"cold_slow", "1,000 misses, 300 ms, other traffic", "plain", patient, burst(300 * ms)},
	{"blocked", "Other traffic behind a computation that does not end", "plain", "lease: 1m, wait: 1m", trafficPasses},
	{"crowded", "Misses with more callers than connections, 100 ms", "crowded", hasty, crowded},
	{"hot", "A hot key, 1 s TTL, 100 ms", "", patient, hotKey},
	{"checked", "Double-checked locking", "", hasty, doubleChecked},
	{"nested", "Nested fetches", "", hasty, nested("fetch")},
	{"nested_sync", "Nested fetches, sync = true", "sync", hasty, nested("sync")},
	{"opposite", "MGETs in opposite orders", "many", hasty, oppositeOrders},
	{"absent", "An id that is never SET", "", hasty, neverSet},
	{"throttle", "A throttle of 3 a second", "throttle", hasty, guard{limit: 3, try: throttle}.play},
	{"lock", "A lock of a second", "", hasty, guard{limit: 1, try: lock}.play},
	{"single", "A throttle of 1 a second", "throttle", hasty, guard{limit: 1, try: throttle, likeAFill: true, jitter: 100 * ms}.play},
	{"peeked", "A lock that is read before it is taken", "", hasty, guard{limit: 1, try: peekThenLock, likeAFill: true}.play},
	{"deleted", "A delete during a computation", "", hasty, removedMeanwhile("delete")},
	{"cleared", "A clear during a computation", "", hasty, removedMeanwhile("clear")},
	{"churn", "A key deleted 3 times, a second apart, 100 ms", "", hasty, deletedOften},
	{"cold_down", "1,000 misses, 100 ms, Redis killed", "", patient, stampede{op: "fetch", takes: 100 * ms, down: true}.play},
	{"outage", "Redis is killed under load and returns empty", "", patient, outage},
	{"orphan", "A holder dies", "", hasty, holderDies},
}

func TestComputedKeys(t *testing.T) {
	type cell struct {
		scenario, framework string
		nodes               bool
	}
	var figures sync.Map
	t.Cleanup(func() {
		var table strings.Builder
		for _, sc := range scenarios {
			for _, f := range frameworks() {
				control, ranControl := figures.Load(cell{sc.name, f.name, false})
				nodes, ranNodes := figures.Load(cell{sc.name, f.name, true})
				if ranControl || ranNodes {
					fmt.Fprintf(&table, "| %s | %s | %v | %v |\n", sc.title, f.name, control, nodes)
				}
			}
		}
		t.Logf("\n| Scenario | Framework | On Redis | Through nodes |\n| --- | --- | --- | --- |\n%s", &table)
	})
	for _, f := range frameworks() {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			var sides sync.WaitGroup
			for name, nodes := range map[string]bool{"redis": false, "nodes": true} {
				sides.Go(func() {
					t.Run(name, func(t *testing.T) {
						s := startSide(t, f, nodes, scenarios)
						for _, sc := range scenarios {
							if f.has(sc.needs) {
								t.Run(sc.name, func(t *testing.T) { figures.Store(cell{sc.name, f.name, nodes}, s.play(t, sc)) })
							}
						}
					})
				})
				if *defaults { // the figures include times
					sides.Wait()
				}
			}
			sides.Wait()
		})
	}
}

// play runs a scenario. No request may fail, except on the control while its Redis is dead.
func (s *side) play(t *testing.T, sc scenario) string {
	r := &run{side: s, t: t, scenario: sc.name}
	before := s.redis.PID()
	figures := sc.play(r)
	if failures := r.failures(); len(failures) > 0 {
		figures += fmt.Sprintf("; %d of %d requests failed", len(failures), len(r.replies.all()))
		r.expect(false, "%d requests failed, first %v", len(failures), failures[0].err)
		if s.isControl() && s.redis.PID() == before {
			t.Errorf("%d requests failed on a sound Redis, first %v", len(failures), failures[0].err)
		}
	}
	return figures
}
