package bloom

import (
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
)

func TestFilterFindsEveryRowAndKeepsItsErrorRate(t *testing.T) {
	const rows = 50_000
	n := start(t, &database{rows: rows})
	awaitState(Active, n)
	for id := range rows {
		expect(Maybe, key(id), n)
		absent := key(rows + id)
		n.Loaded(n.loader, absent, n.verdict(absent), false)
	}
	if s := n.Stats()[0]; s.FalsePositives > rows/1000 || s.Rejected+s.FalsePositives != rows || s.Scanned != rows || s.Fill > 0.7 || s.Fill < 0.6 {
		t.Fatalf("%+v", s)
	}
	if size := 8 * len(newTable(1_000_000, 0.001).words); size > 4_000_000 {
		t.Fatalf("a million rows take %d bytes", size)
	}
	present, absent := key(1), key(-1)
	if got := testing.AllocsPerRun(100, func() { n.Test(n.loader, absent); n.Add(n.loader, present) }); got != 0 {
		t.Fatalf("%v allocations", got)
	}
}

func TestFilterFromSQLSurvivesAReloadUnlessItsLoaderChanges(t *testing.T) {
	t.Parallel()
	db := testbed.SQLite(t)
	db.Exec("CREATE TABLE products (id INTEGER PRIMARY KEY); INSERT INTO products VALUES (1), (2)")
	config := func(keys string) *conf.Config {
		cfg, err := conf.Parse("test.yaml", []byte(`
databases: {shop: {url: "`+db.URL+`"}}
loaders:
  plain: {key: "plain:<id:int>", query: "SELECT id FROM products WHERE id = :id"}
  product:
    key: "product:<id:int>"
    query: SELECT id FROM products WHERE id = :id
    bloom: {keys: "`+keys+`", verify_rate: 0}
`), conf.Overrides{})
		must(t, err)
		return cfg
	}
	n := prepare(t, &database{}, func(n *node) { n.scanKeys = (*loader.Loader).ScanKeys })
	apply := func(set *loader.Set, err error) *loader.Set {
		must(t, err)
		t.Cleanup(func() { set.CloseUnshared(nil) })
		n.SetLoaders(set)
		n.loader = set.Named("product")
		return set
	}
	set := apply(loader.New(config("SELECT id FROM products"), slog.New(slog.DiscardHandler)))
	expect(Maybe, key(2), n)
	expect(No, key(3), n)
	if n.Test(set.Named("plain"), "plain:3") != Pass {
		t.Fatal("a loader without a filter was filtered")
	}

	db.Exec("INSERT INTO products VALUES (3)")
	set = apply(set.Reload(config("SELECT id FROM products")))
	expect(No, key(3), n)
	apply(set.Reload(config("SELECT id FROM products WHERE id > 0")))
	expect(Maybe, key(3), n)
}

func TestKeysPassUntilTheFirstBuildWhichIsRetried(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10, failure: errors.New("cut off")}
	release := d.hold()
	n := start(t, d)
	awaitScans(t, d, 1)
	if n.Ready() || n.Stats()[0].State != Building {
		t.Fatalf("ready, or not building: %+v", n.Stats())
	}
	release()
	n.eventually("it is ready", n.Ready)
	awaitState(Failed, n)
	expect(Pass, key(99), n)
	d.change(func() { d.failure = nil })
	expect(No, key(99), n)
}

func TestKeyAddedDuringRebuildIsStillFound(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	nodes := trio(t, d)
	release := d.hold()
	for _, n := range nodes {
		n.of(n.loader).rescanAside()
	}
	awaitScans(t, d, 2)
	awaitState(Rebuilding, nodes...)
	expect(No, key(99), nodes...)
	// Each key reaches one node only, as if the others' invalidations were still on their way.
	for i, n := range nodes {
		n.Add(n.loader, key(100+i))
	}
	release()
	awaitState(Active, nodes...)
	for i, n := range nodes {
		expect(Maybe, key(100+i), n)
	}
	expectScans(t, d, 2)
}

func TestBuildIsDiscardedWhenItsJournalOverflows(t *testing.T) {
	t.Parallel()
	d := &database{}
	release := d.hold()
	n := start(t, d, func(n *node) { n.maxJournal = 10 })
	awaitScans(t, d, 1)
	for id := range 100 {
		d.insert(key(id))
		n.Add(n.loader, key(id))
	}
	awaitScans(t, d, 2)
	release()
	for id := range 100 {
		expect(Maybe, key(id), n)
	}
}

func TestRebuildRejectsAScanThatHadAlreadyBegun(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	release := d.hold()
	n := start(t, d)
	awaitScans(t, d, 1)
	d.insert(key(99))
	n.Rebuild(n.loader)
	release()
	expect(Maybe, key(99), n)
}

func TestFullFilterGrowsEarly(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	n := start(t, d)
	awaitState(Active, n)
	d.change(func() { d.rows = 2 * minCapacity })
	for id := range 2 * minCapacity {
		n.Add(n.loader, key(id))
	}
	n.eventually("it has grown", func() bool { return n.Stats()[0].Capacity == 3*minCapacity })
}

func BenchmarkBuild(b *testing.B) {
	for _, rows := range []int{1_000_000, 10_000_000} {
		b.Run(strconv.Itoa(rows), func(b *testing.B) {
			n := start(b, &database{rows: rows})
			awaitState(Active, n)
			for b.Loop() {
				n.Rebuild(n.loader)
				for n.Stats()[0].State != Active {
					time.Sleep(time.Millisecond)
				}
			}
			b.ReportMetric(float64(n.Stats()[0].Bytes), "filter-bytes")
		})
	}
}
