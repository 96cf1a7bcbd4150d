//go:build clients

package computed_test

import (
	"bufio"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

const processes = 3

// A side is three processes of one app: all on one Redis, which is the control, or each on a node of its own.
type side struct {
	framework
	redis *testbed.Redis
	nodes []*testbed.Node // none for the control
	apps  []*testbed.Process
	addrs []string // the apps'
}

func startSide(t *testing.T, f framework, withNodes bool, scenarios []scenario) *side {
	s := &side{framework: f, redis: testbed.StartRedis(t)}
	if withNodes {
		s.nodes = testbed.StartCluster(t, processes, s.config(scenarios))
		s.waitUpstream("up")
	}
	for i := range processes {
		addr := testbed.FreeAddr(t)
		_, port, _ := net.SplitHostPort(addr)
		env := testbed.Env("PORT="+port, "REDIS_URL=redis://"+s.server(i).Addr, "PYTHONDONTWRITEBYTECODE=1")
		s.apps, s.addrs = append(s.apps, testbed.StartProcess(t, addr, f.command, env)), append(s.addrs, addr)
	}
	return s
}

// config gives each scenario a pattern of its own, since a node learns how long a pattern's fills take.
func (s *side) config(scenarios []scenario) string {
	text := fmt.Sprintf("upstream: {url: %q}\n", s.redis.URL())
	if !*defaults { // a starved Redis must not pass for a dead one
		text = fmt.Sprintf("upstream: {url: %q, timeout: 5s}\n", s.redis.URL())
	}
	if len(scenarios) > 0 {
		text += "computed:\n"
	}
	for _, sc := range scenarios {
		if *defaults {
			sc.settings = ""
		}
		text += fmt.Sprintf("  %s: {key: '%s%[1]s:<id:text>', db: %[3]d, %s}\n", sc.name, s.prefix, s.db, sc.settings)
	}
	return text
}

func (s *side) isControl() bool { return s.nodes == nil }

// server is what process i takes for Redis.
func (s *side) server(i int) testbed.Endpoint {
	if s.isControl() {
		return s.redis.Endpoint
	}
	return s.nodes[i].Endpoint
}

func (s *side) waitUpstream(state string) {
	for _, node := range s.nodes {
		node.WaitInfo("tiercache_upstream", state)
	}
}

// A run is one scenario on one side.
type run struct {
	*side
	t        *testing.T
	scenario string
	db       database
	replies  list[reply]
}

func (r *run) key(id any) string { return fmt.Sprint(r.scenario, ":", id) }

func (r *run) awaitInRedis(key string) {
	redis := r.redis.Dial()
	redis.Do("SELECT", strconv.Itoa(r.framework.db))
	testbed.Eventually(r.t, "Redis has "+key, func() bool { return redis.Do("EXISTS", r.prefix+key).String() == "1" })
}

// expect checks a promise of the nodes'. The control makes none, and with -defaults a slow machine may break one.
func (r *run) expect(holds bool, format string, args ...any) {
	r.t.Helper()
	switch {
	case holds || r.isControl():
	case *defaults:
		r.t.Logf(format, args...)
	default:
		r.t.Errorf(format, args...)
	}
}

// workers returns n workers that have reached their server. Worker i is in process i % processes.
func (r *run) workers(n int) []*worker {
	workers := make([]*worker, n)
	for i := range workers {
		conn, err := net.Dial("tcp", r.addrs[i%processes])
		if err != nil {
			r.t.Fatal(err)
		}
		r.t.Cleanup(func() { conn.Close() })
		workers[i] = &worker{conn: conn, lines: bufio.NewScanner(conn)}
	}
	for batch := range slices.Chunk(workers, 30) {
		together(batch, func(_ int, w *worker) {
			err := w.ask(nil, "get", "warm").err
			for end := time.Now().Add(testbed.Patience); err != nil && time.Now().Before(end); err = w.ask(nil, "get", "warm").err {
				time.Sleep(pace) // a client may still be backing off from an outage
			}
			if err != nil {
				r.t.Errorf("a worker cannot reach its server: %v", err)
			}
		})
		if r.t.Failed() {
			r.t.FailNow()
		}
	}
	return workers
}

// ask is worker.ask, and keeps the reply. A computed value must be that of the key that was asked for.
func (r *run) ask(w *worker, compute computation, op string, keys ...string) reply {
	got := w.ask(compute, append([]string{op}, keys...)...)
	belongs := func(value, key string) bool { return strings.HasPrefix(value, key+"=") }
	if compute != nil && got.err == nil && !slices.EqualFunc(strings.Fields(got.value), keys, belongs) {
		r.t.Errorf("%s %s returned %q", op, keys, got.value)
	}
	r.replies.add(got)
	return got
}

func (r *run) failures() []reply {
	return slices.DeleteFunc(slices.Clone(r.replies.all()), func(got reply) bool { return got.err == nil })
}

// otherTraffic writes and reads plain keys on each process's shared connection. Stop returns the longest that a write and its read took together.
func (r *run) otherTraffic() (stop func() time.Duration) {
	var replies list[reply]
	workers := r.workers(2 * processes)
	work := func(i int, w *worker) {
		key := fmt.Sprint("plain", i)
		got := r.ask(w, nil, "plain", key)
		if replies.add(got); got.err == nil && got.value != key {
			r.t.Errorf("%s read as %q", key, got.value)
		}
	}
	together(workers, func(i int, w *worker) { w.ask(nil, "plain", "warm") })
	end := repeat(workers, 5*time.Millisecond, work)
	r.t.Cleanup(end)
	return func() time.Duration {
		end()
		return slowest(replies.all())
	}
}

func slowest(replies []reply) (longest time.Duration) {
	for _, got := range replies {
		longest = max(longest, got.took())
	}
	return longest.Round(time.Millisecond)
}
