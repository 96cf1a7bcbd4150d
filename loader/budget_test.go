package loader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tiercache/internal/testbed"
)

// A model is a database in which a statement sleeps for its key's number of
// milliseconds, so that the scheduling can be tested on synctest's clock.
type model struct {
	conn // for the methods that these tests do not reach

	mu            sync.Mutex
	running, peak int
	started       []time.Time
	order         []string
	trips         []int
}

func startModel(t *testing.T, options string, names ...string) (*fixture, *model) {
	var loaders []string
	for _, name := range names {
		loaders = append(loaders, spec(name, "<ms:int>", "SELECT :ms", "format: value"))
	}
	f, m := start(t, "postgres://127.0.0.1/model", "timeout: 1s, "+options, loaders...), new(model)
	f.Databases()[0].pool.dial = func(context.Context, time.Duration) (conn, error) { return m, nil }
	return f, m
}

func (m *model) run(_ context.Context, _ *statement, calls []call) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running++
	defer func() { m.running-- }()
	m.peak, m.trips = max(m.peak, m.running), append(m.trips, len(calls))
	for i := range calls {
		k := &calls[i]
		m.started, m.order = append(m.started, time.Now()), append(m.order, k.args[0].text)
		ms, _ := strconv.Atoi(k.args[0].text)
		m.mu.Unlock()
		time.Sleep(min(time.Duration(ms)*time.Millisecond, time.Second))
		m.mu.Lock()
		if k.sent = true; ms >= 1000 {
			k.err = errTimeout
			return nil
		}
		k.err = errors.Join(k.out.columns([]string{"ms"}), k.out.row([]cell{{kindText, []byte("ok")}}))
	}
	return nil
}

func (m *model) inspect(context.Context, *statement, []arg) ([]string, error) { return nil, nil }
func (m *model) ping(context.Context) error                                   { return nil }
func (m *model) close()                                                       {}

// flood starts n loads of a key, and returns the function that counts their outcomes.
func (f *fixture) flood(n int, key string, p Priority) func() map[string]int {
	var waits []func() string
	for range n {
		waits = append(waits, f.async(key, p))
	}
	synctest.Wait()
	return func() map[string]int {
		outcomes := map[string]int{}
		for _, wait := range waits {
			outcomes[wait()]++
		}
		return outcomes
	}
}

func TestSlotsAreSharedAmongMembers(t *testing.T) {
	for members, want := range map[int]int{1: 10, 3: 3, 50: 1} {
		synctest.Test(t, func(t *testing.T) {
			f, m := startModel(t, "max_concurrency: 10", "a")
			f.SetMembers(members)
			begin := time.Now()
			outcomes := f.flood(100, "a:400", Waiting)()
			if m.peak != want || outcomes["ok"] != 3*want || outcomes[failure(errQueueTimeout)] != 100-3*want || time.Since(begin) > 2*time.Second {
				t.Errorf("%d members: peak %d, %v in %v", members, m.peak, outcomes, time.Since(begin))
			}
			if s := f.stats(); s.Slots != want || s.Refusals != uint64(100-3*want) {
				t.Errorf("%d members: %+v", members, s)
			}
		})
	}
}

func TestEveryStatementCountsAgainstMaxQPS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, m := startModel(t, "max_qps: 2000, max_concurrency: 2", "a")
		f.SetMembers(2)
		f.get("a:0")
		time.Sleep(time.Minute) // idleness must not save up a burst
		m.started = nil
		outcomes := f.flood(2000, "a:0", Waiting)()
		if n := len(m.started); n < 980 || n > 1025 || outcomes["ok"] != n {
			t.Errorf("%d statements in a second at 1000 a second: %v", n, outcomes)
		}
	})
}

func TestBatchesGrowWhileQuickAndShrinkWhenSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, m := startModel(t, "max_concurrency: 1", "a")
		hold := f.flood(1, "a:1", Waiting)
		f.flood(1023, "a:0", Waiting)()
		hold()
		if want := []int{1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 256, 256}; !slices.Equal(m.trips, want) {
			t.Errorf("round trips of %v, want %v", m.trips, want)
		}
		m.trips = nil
		hold = f.flood(1, "a:300", Waiting)
		f.flood(2, "a:300", Waiting)()
		hold()
		if want := []int{1, 1, 1}; !slices.Equal(m.trips, want) {
			t.Errorf("slow round trips of %v, want %v", m.trips, want)
		}
	})
}

func TestASlowLoaderCannotStarveAnother(t *testing.T) {
	// Whether its statements end just in time or time out.
	for _, key := range []string{"slow:990", "slow:5000"} {
		synctest.Test(t, func(t *testing.T) {
			f, _ := startModel(t, "max_concurrency: 10", "slow", "quick")
			slow := f.flood(200, key, Waiting)
			for range 30 {
				begin := time.Now()
				if f.want("quick:50", "ok"); time.Since(begin) > 50*time.Millisecond {
					t.Errorf("behind %s, a quick key took %v", key, time.Since(begin))
				}
			}
			slow()
		})
	}
}

func TestBackgroundGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, m := startModel(t, "max_concurrency: 2", "a")
		background := f.flood(3, "a:300", Background)
		waiting := f.flood(3, "a:301", Waiting)
		background()
		waiting()
		if got := strings.Join(m.order, " "); !strings.HasPrefix(got, "300 301 301 301 300") {
			t.Errorf("statements ran in the order %s", got)
		}
	})
}

func TestAFullQueueRefusesTheLongestBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // so that no request times out while the queue fills
		f, _ := startModel(t, "", "a", "b")
		b := f.Databases()[0].budget
		b.starting = true // nothing is dispatched
		submit := func(name string, p Priority) *outcome {
			result := newOutcome()
			f.Named(name).Start(name+":1", p, result)
			return result
		}
		background := submit("b", Background)
		for range maxQueue - 1 {
			submit("a", Waiting)
		}
		newest, extra, other := submit("a", Waiting), submit("a", Waiting), submit("b", Waiting)
		for name, r := range map[string]*outcome{"background": background, "newest": newest, "extra": extra} {
			if !errors.Is(r.err, ErrOverloaded) {
				t.Errorf("the %s request has %v", name, r.err)
			}
		}
		if other.err != nil || f.stats().Queued != maxQueue {
			t.Errorf("the other loader's request has %v, with %d queued", other.err, f.stats().Queued)
		}
		b.refuseQueued(f.Databases()[0], errBreakerOpen) // quicker than their timers
	})
}

func TestTimeoutsOpenTheBreakerAndAProbeClosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := startModel(t, "", "a")
		for range breakerFailures {
			f.want("a:5000", failure(errTimeout))
		}
		f.want("a:1", failure(errBreakerOpen))
		if s := f.stats(); s.Breaker != "open" || s.LastCause != string(errTimeout) {
			t.Errorf("%+v", s)
		}
		time.Sleep(1200 * time.Millisecond)
		f.want("a:1", "ok")
	})
}

func TestReloadKeepsTheBudget(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	open := gate(t, db)
	a, b := spec("a", "<n:int>", "SELECT gate(:n)", "format: value"), spec("b", "<n:int>", "SELECT 1")
	f := start(t, db.URL, "max_concurrency: 2", a, b)
	f.SetMembers(2)
	reload := func(s *Set, url, options string, loaders ...string) *Set {
		next, err := s.Reload(config(t, url, options, loaders...))
		if err != nil {
			t.Fatal(err)
		}
		return next
	}

	edited := reload(f.Set, db.URL, "max_concurrency: 2", a, spec("b", "<n:int>", "SELECT 2"))
	if edited.Named("a") != f.Named("a") || edited.Named("b").Database != f.Named("b").Database || edited.Named("b").Fingerprint == f.Named("b").Fingerprint {
		t.Error("want only the loader b to change")
	}
	edited.CloseUnshared(f.Set)

	before := f.async("a:1", Waiting)
	waitAtGate(t, db, 1)
	next := &fixture{t: t, Set: reload(f.Set, strings.Replace(db.URL, testbed.DatabasePassword, "rotated", 1), "max_concurrency: 3", a, b)}
	defer next.CloseUnshared(nil)
	if next.Named("a") == f.Named("a") || next.Named("a").Fingerprint != f.Named("a").Fingerprint {
		t.Error("want a new loader with the same fingerprint")
	}
	closed := make(chan struct{})
	go func() { f.CloseUnshared(next.Set); close(closed) }()
	after := next.async("a:2", Waiting)
	next.waitFor(1, 1)
	open()
	if x, y := before(), after(); x != "1" || y != "2" {
		t.Errorf("got %s and %s", x, y)
	}
	<-closed
	testbed.Eventually(t, "only the new connection is left", func() bool {
		return db.Int("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tiercache'") == 1
	})
}

func TestALostConnectionKeepsItsSlot(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	open := gate(t, db)
	proxy := testbed.StartProxy(t, db.Addr)
	f := start(t, db.URLAt(proxy.Addr), "", spec("a", "<n:int>", "SELECT gate(:n)", "format: value"))
	lost := f.async("a:1", Waiting)
	waitAtGate(t, db, 1)
	proxy.Cut()
	if got := lost(); got != failure(errUnreachable) {
		t.Errorf("got %s", got)
	}
	proxy.Heal()
	open()
	f.want("a:2", "2")
	f.waitFor(1, 0)
	if held := f.stats().SlotsHeld; held != 1 {
		t.Errorf("%d slots are said to be held", held)
	}
}

func TestOutages(t *testing.T) {
	t.Parallel()
	for name, create := range map[string]func(testbed.TB) *testbed.Database{"postgres": testbed.Postgres, "mysql": testbed.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := create(t)
			proxy := testbed.StartProxy(t, db.Addr)
			f := start(t, db.URLAt(proxy.Addr), "timeout: 1s", spec("a", "<n:int>", "SELECT :n + 0", "format: value"))
			recovers := func() {
				testbed.Eventually(t, "the database is used again", func() bool { return f.stats().Breaker == "closed" && f.get("a:1") == "1" })
			}
			recovers()

			proxy.Cut() // and healed before the pool can know
			proxy.Heal()
			f.want("a:1", "1")

			proxy.Cut()
			for range breakerFailures {
				f.want("a:1", failure(errUnreachable))
			}
			if _, err := f.Named("a").Load("a:1", Waiting); !errors.Is(err, ErrOverloaded) || f.stats().Reachable {
				t.Errorf("got %v with %+v", err, f.stats())
			}
			proxy.Heal()
			recovers()
			if log := f.logged(); strings.Contains(log, testbed.DatabasePassword) || strings.Count(log, "breaker opened") != 1 {
				t.Errorf("log:\n%s", log)
			}

			frozen := proxy.Hold(testbed.Both)
			var wg sync.WaitGroup
			for i := range 50 {
				wg.Go(func() {
					if got := f.get(fmt.Sprint("a:", i)); !strings.HasPrefix(got, "error") {
						t.Errorf("a frozen database gave %s", got)
					}
				})
			}
			wg.Wait()
			frozen.Release()
			recovers()
		})
	}
}
