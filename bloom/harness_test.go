package bloom

import (
	"context"
	"flag"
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

// timeout is long, so that a starved node is not taken for a lost one.
const timeout = 10 * time.Second

// shortTimeout is for a test that must outlast it, and holds however often it passes.
const shortTimeout = 500 * time.Millisecond

// TestMain runs more tests at once than there are cores, as they mostly wait for timeouts.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // a default; the command line is parsed later
	m.Run()
}

func key(id int) string { return "product:" + strconv.Itoa(id) }

// database is a table whose scans a test can count, hold and fail.
type database struct {
	mu      sync.Mutex
	rows    int // the ids below it exist
	extra   []string
	scans   int
	failure error
	held    chan struct{} // a scan waits for it to close, after it has taken its snapshot
}

func (d *database) change(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}

func (d *database) insert(key string) { d.change(func() { d.extra = append(d.extra, key) }) }

func (d *database) hold() (release func()) {
	held := make(chan struct{})
	d.change(func() { d.held = held })
	return func() { close(held) }
}

func (d *database) scanCount() (n int) {
	d.change(func() { n = d.scans })
	return n
}

func (d *database) scan(_ *loader.Loader, ctx context.Context, _ string, each func(string) error) error {
	d.mu.Lock()
	d.scans++
	rows, extra, failure, held := d.rows, slices.Clone(d.extra), d.failure, d.held
	d.mu.Unlock()
	if held != nil {
		select {
		case <-held:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for id := range rows {
		_ = each(key(id))
	}
	for _, key := range extra {
		_ = each(key)
	}
	return failure
}

type node struct {
	*Filters
	t      testing.TB
	cfg    *conf.Cluster
	loader *loader.Loader
	// proxy stands before the port for notes and requests, if the node was started with proxied.
	proxy *testbed.Proxy
}

type option func(*node)

func join(seed *node) option { return func(n *node) { n.cfg.Join = []string{seed.cfg.Listen} } }

func settings(change func(*conf.Bloom)) option {
	return func(n *node) { change(n.loader.Conf.Bloom) }
}

func proxied(n *node) {
	own, advertised := testbed.FreePorts(n.t, 2), testbed.FreePorts(n.t, 2)
	addr := func(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
	n.cfg.Listen, n.cfg.Advertise = addr(own), addr(advertised)
	for i := range 2 {
		n.proxy = testbed.StartProxy(n.t, addr(own+i))
		n.proxy.Cut()
		n.proxy.Addr = addr(advertised + i)
		n.proxy.Heal()
	}
}

// prepare starts a node, short of giving it its loader.
func prepare(t testing.TB, d *database, options ...option) *node {
	t.Helper()
	return prepareWithTimeout(t, d, timeout, options...)
}

func prepareWithTimeout(t testing.TB, d *database, timeout time.Duration, options ...option) *node {
	t.Helper()
	n := &node{
		t:      t,
		cfg:    &conf.Cluster{Listen: testbed.FreeClusterAddr(t), Secret: conf.Secrets{"secret"}},
		loader: &loader.Loader{Name: "product", Conf: &conf.Loader{Bloom: &conf.Bloom{ErrorRate: 0.001, Rebuild: time.Hour}}},
	}
	log := slog.New(slog.DiscardHandler)
	c, err := cluster.New(n.cfg, timeout, log)
	must(t, err)
	n.Filters = New(c, log)
	n.scanKeys, n.minPause = d.scan, 10*time.Millisecond
	n.awaitNotes = func(ctx context.Context) { sleep(ctx, time.Second) }
	for _, apply := range options {
		apply(n)
	}
	must(t, c.Start())
	t.Cleanup(func() { n.Close(); c.Close() })
	return n
}

func start(t testing.TB, d *database, options ...option) *node {
	t.Helper()
	n := prepare(t, d, options...)
	n.load()
	return n
}

// trio starts three nodes, and waits for their filters.
func trio(t *testing.T, d *database, options ...option) []*node {
	t.Helper()
	nodes := []*node{prepare(t, d, options...)}
	for range 2 {
		nodes = append(nodes, prepare(t, d, append(options, join(nodes[0]))...))
	}
	for _, n := range nodes {
		n.eventually("the nodes meet", func() bool { return len(n.cluster.Members()) == 3 && n.cluster.InStep() })
	}
	for _, n := range nodes {
		n.load()
	}
	for _, n := range nodes {
		n.verdict(key(0))
	}
	return nodes
}

func (n *node) load() { n.setLoaders([]*loader.Loader{n.loader}) }

func (n *node) eventually(what string, done func() bool) {
	n.t.Helper()
	testbed.Eventually(n.t, what, done)
}

func awaitState(want State, nodes ...*node) {
	for _, n := range nodes {
		n.t.Helper()
		n.eventually("the filter is "+string(want), func() bool { return n.Stats()[0].State == want })
	}
}

// verdict is the filter's own answer, past any moment in which a starved node is out of step.
func (n *node) verdict(key string) (v Verdict) {
	n.t.Helper()
	n.eventually("the filter answers", func() bool { v = n.Test(n.loader, key); return v != Pass })
	return v
}

func expect(want Verdict, key string, nodes ...*node) {
	for i, n := range nodes {
		n.t.Helper()
		got := n.Test(n.loader, key)
		if want != Pass {
			got = n.verdict(key)
		}
		if got != want {
			n.t.Fatalf("node %d, %s: got verdict %d, want %d", i, key, got, want)
		}
	}
}

func expectScans(t *testing.T, d *database, want int) {
	t.Helper()
	if got := d.scanCount(); got != want {
		t.Fatalf("got %d scans, want %d", got, want)
	}
}

func awaitScans(t *testing.T, d *database, want int) {
	t.Helper()
	testbed.Eventually(t, "a scan begins", func() bool { return d.scanCount() >= want })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
