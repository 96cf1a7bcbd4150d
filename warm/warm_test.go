package warm

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
)

// world is the database and the cache that a test's nodes share.
type world struct {
	t    *testing.T
	rows int
	rate int

	mu               sync.Mutex
	cached           map[string]bool
	scans, scanning  int
	loads, loading   int
	checks           int
	scanErr, loadErr error
	held             context.Context // loads wait for it to end
}

func newWorld(t *testing.T, rows int) *world {
	return &world{t: t, rows: rows, rate: 1_000_000, cached: map[string]bool{}}
}

func (w *world) with(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	testbed.Eventually(w.t, what, func() (ok bool) { w.with(func() { ok = done() }); return ok })
}

func (w *world) holdLoads() (release func()) {
	held, release := context.WithCancel(w.t.Context())
	w.with(func() { w.held = held })
	return release
}

func (w *world) expect(scans, loads int) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.scans != scans || w.loads != loads || len(w.cached) != w.rows {
		w.t.Fatalf("got %d scans, %d loads and %d keys; want %d, %d and %d", w.scans, w.loads, len(w.cached), scans, loads, w.rows)
	}
}

func (w *world) scan(_ *loader.Loader, _ context.Context, _ string, each func(string) error) (err error) {
	w.with(func() { w.scans++; w.scanning++; err = w.scanErr })
	defer w.with(func() { w.scanning-- })
	for id := 0; id < w.rows && err == nil; id++ {
		err = each("product:" + strconv.Itoa(id))
	}
	return err
}

func (w *world) PurgeDue(*loader.Loader) bool { return false }

func (w *world) Has(_ *loader.Loader, keys []string) (has []bool, err error) {
	w.with(func() {
		w.checks++
		for _, key := range keys {
			has = append(has, w.cached[key])
		}
	})
	return has, nil
}

func (w *world) Warm(_ *loader.Loader, keys []string) (failures []error) {
	var loads sync.WaitGroup
	failures = make([]error, len(keys))
	for i, key := range keys {
		loads.Go(func() { failures[i] = w.warm(key) })
	}
	loads.Wait()
	return slices.DeleteFunc(failures, func(err error) bool { return err == nil })
}

func (w *world) warm(key string) (err error) {
	var held context.Context
	w.with(func() { w.loading++; held = w.held })
	if held != nil {
		<-held.Done()
	}
	w.with(func() {
		w.loading--
		w.loads++
		if err = w.loadErr; err == nil {
			w.cached[key] = true
		}
	})
	return err
}

type node struct {
	*Warmer
	addr string
}

// prepare starts a node, short of giving it its loader.
func (w *world) prepare(seeds ...*node) *node {
	w.t.Helper()
	cfg := &conf.Cluster{Listen: testbed.FreeClusterAddr(w.t), Secret: conf.Secrets{"secret"}}
	for _, seed := range seeds {
		cfg.Join = append(cfg.Join, seed.addr)
	}
	log := slog.New(slog.DiscardHandler)
	c, err := cluster.New(cfg, 2*time.Second, log)
	must(w.t, err)
	n := &node{New(c, w, log), cfg.Listen}
	n.scanKeys, n.poll, n.minPause = w.scan, 5*time.Millisecond, 10*time.Millisecond
	must(w.t, c.Start())
	w.t.Cleanup(func() { n.Close(); c.Close() })
	return n
}

func (w *world) load(nodes ...*node) []*node {
	for _, n := range nodes {
		n.setLoaders([]*loader.Loader{{Name: "product", Conf: &conf.Loader{Warm: &conf.Warm{Rate: w.rate}}}})
	}
	return nodes
}

func (w *world) trio() []*node {
	a := w.prepare()
	nodes := []*node{a, w.prepare(a), w.prepare(a)}
	for _, n := range nodes {
		testbed.Eventually(w.t, "the nodes meet", func() bool { return len(n.cluster.Members()) == 3 && n.cluster.InStep() })
	}
	return w.load(nodes...)
}

func (w *world) awaitDone(nodes ...*node) {
	w.t.Helper()
	for _, n := range nodes {
		testbed.Eventually(w.t, "the warm-up is done", func() bool { return n.Ready() && n.Stats()[0].State == Done })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKeysFromSQLAreWarmedUnlessRedisHasThem(t *testing.T) {
	t.Parallel()
	db := testbed.SQLite(t)
	db.Exec("CREATE TABLE products (id INTEGER PRIMARY KEY); INSERT INTO products VALUES (0), (1), (2), (3), (4)")
	cfg, err := conf.Parse("test.yaml", []byte(`
databases: {shop: {url: "`+db.URL+`"}}
loaders:
  product:
    key: "product:<id:int>"
    query: SELECT id FROM products WHERE id = :id
    warm: {keys: SELECT id FROM products ORDER BY id}
`), conf.Overrides{})
	must(t, err)
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { set.CloseUnshared(nil) })

	w := newWorld(t, 5)
	w.cached["product:3"] = true
	n := w.prepare()
	n.scanKeys = (*loader.Loader).ScanKeys
	if n.Ready() {
		t.Fatal("ready before it has loaders")
	}
	n.SetLoaders(set)
	w.awaitDone(n)
	n.SetLoaders(set)
	if got, want := n.Stats()[0], (Stats{Loader: "product", State: Done, Scanned: 5, Loaded: 4, Skipped: 1}); got != want {
		t.Fatalf("got %+v", got)
	}
	w.expect(0, 4)
}

func TestLoadsAreConcurrentAndBoundedAndDoNotHoldTheScan(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2000)
	release := w.holdLoads()
	n := w.load(w.prepare())[0]
	w.await("the loads pile up", func() bool { return w.loading >= maxInFlight && w.checks == 3 })
	w.with(func() {
		if w.scanning != 0 || w.loading != maxInFlight {
			t.Errorf("%d scans are open beside %d loads", w.scanning, w.loading)
		}
	})
	if n.Ready() {
		t.Fatal("ready in mid-run")
	}
	release()
	w.awaitDone(n)
	w.expect(1, 2000)
}

func TestAListBeyondMemoryIsScannedOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 20_000)
	n := w.prepare()
	n.spoolBytes = 1000
	w.awaitDone(w.load(n)...)
	w.expect(1, 20_000)
}

func TestLoadsArePaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 600)
	w.rate = 1000
	n := w.prepare()
	began := time.Now()
	w.awaitDone(w.load(n)...)
	if took := time.Since(began); took < 500*time.Millisecond { // the first hundred are the burst
		t.Fatalf("took %s", took)
	}
}

func TestNodesThatStartTogetherWarmOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1000)
	nodes := w.trio()
	for round := 1; ; round++ {
		w.awaitDone(nodes...)
		w.expect(round, round*1000)
		if round == 10 {
			break
		}
		w.with(func() { clear(w.cached) })
		for _, n := range nodes {
			n.setLoaders(nil)
			n.running.Wait() // until then its old job tells the others that the warm-up is done
		}
		w.load(nodes...)
	}
	w.awaitDone(w.load(w.prepare(nodes[0]))...)
	w.expect(10, 10_000)
}

func TestAnotherNodeFinishesWhenTheRunnerGoes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2000)
	release := w.holdLoads()
	nodes := w.trio()
	w.await("a run is under way", func() bool { return w.loading == maxInFlight })
	if slices.ContainsFunc(nodes, (*node).Ready) {
		t.Fatal("ready in mid-run")
	}
	i := slices.IndexFunc(nodes, func(n *node) bool { return n.Stats()[0].State == Running })
	nodes[i].cluster.Close()
	nodes[i].setLoaders(nil)
	release()
	w.awaitDone(slices.Delete(nodes, i, i+1)...)
	w.with(func() {
		if w.scans != 2 || len(w.cached) != w.rows {
			t.Errorf("%d scans, %d keys", w.scans, len(w.cached))
		}
	})
}

func TestRedisIsWarmedAgainOnlyIfItLostTheKeys(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 100) // one batch, so a run makes two checks
	nodes := w.trio()
	w.awaitDone(nodes...)
	returned := func(checks int) {
		w.with(func() { w.checks = 0 })
		for _, n := range nodes {
			n.RedisReturned()
		}
		w.await("every node has looked", func() bool { return w.checks >= checks })
		w.awaitDone(nodes...)
	}
	w.with(func() { delete(w.cached, "product:1") })
	returned(3)
	w.with(func() { w.cached["product:1"] = true })
	w.expect(1, 100)

	w.with(func() { clear(w.cached) })
	returned(5)
	w.expect(2, 200)
}

func TestRunStartsOverIfRedisReturnsDuringIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2000)
	for id := range 300 {
		w.cached["product:"+strconv.Itoa(id)] = true
	}
	release := w.holdLoads()
	n := w.load(w.prepare())[0]
	w.await("a run is under way", func() bool { return w.loading > maxBatch })
	w.with(func() { clear(w.cached) })
	n.RedisReturned()
	release()
	w.awaitDone(n)
	w.expect(2, 2000)
}

func TestFailedRunMakesEveryNodeReadyAndIsRetried(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*world) *error{
		"scan":  func(w *world) *error { return &w.scanErr },
		"loads": func(w *world) *error { return &w.loadErr },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 100)
			*fault(w) = errors.New("refused")
			for _, n := range w.trio() {
				testbed.Eventually(t, "it is ready", n.Ready)
			}
			w.with(func() { *fault(w) = nil })
			w.await("the keys are warm", func() bool { return len(w.cached) == w.rows })
		})
	}
}
