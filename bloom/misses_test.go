package bloom

import (
	"errors"
	"log/slog"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
)

// overSQLite starts a node whose loader has the keys user:NAME.
func overSQLite(t *testing.T, db *testbed.Database, keys string) *node {
	t.Helper()
	cfg, err := conf.Parse("test.yaml", []byte(`
databases: {shop: {url: "`+db.URL+`"}}
loaders:
  user: {key: "user:<name:text>", query: "SELECT 1 FROM users WHERE name = :name", bloom: {keys: "`+keys+`", verify_rate: 0}}
`), conf.Overrides{})
	must(t, err)
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { set.CloseUnshared(nil) })
	return start(t, &database{}, func(n *node) { n.scanKeys, n.loader = (*loader.Loader).ScanKeys, set.Named("user") })
}

func TestFilterKnowsEverySpellingOfARow(t *testing.T) {
	t.Parallel()
	db := testbed.SQLite(t)
	db.Exec("CREATE TABLE users (name text COLLATE NOCASE); INSERT INTO users VALUES ('Bob')")
	n := overSQLite(t, db, "SELECT name FROM users")
	expect(Maybe, "user:bOB", n)
	expect(No, "user:ann", n)
	n.Add(n.loader, "user:Ann")
	expect(Maybe, "user:ann", n)
}

func TestWrongFilterStaysOffWhileItsScanLacksTheRow(t *testing.T) {
	t.Parallel()
	db := testbed.SQLite(t)
	db.Exec("CREATE TABLE users (name text); INSERT INTO users VALUES ('ann'), ('bob'), ('eve')")
	n := overSQLite(t, db, "SELECT name FROM users WHERE name = 'ann'")
	expect(No, "user:eve", n)
	n.Loaded(n.loader, "user:bob", Verify, true)
	expect(Pass, "user:eve", n)
	awaitState(Failed, n)
	f := n.of(n.loader)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !errors.Is(f.scanFailure, errIncomplete) || f.due().IsZero() {
		t.Errorf("failed with %v, and is due at %v", f.scanFailure, f.due())
	}
}

func TestFilterReturnsIfTheMissedRowIsGone(t *testing.T) {
	t.Parallel()
	db := testbed.SQLite(t)
	db.Exec("CREATE TABLE users (name text)")
	n := overSQLite(t, db, "SELECT name FROM users")
	expect(No, "user:bob", n)
	n.Loaded(n.loader, "user:bob", Verify, true)
	expect(No, "user:bob", n)
}

func TestWatchedFilterExcusesAReadThatOvertookTheStream(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	n := start(t, d, func(n *node) { n.loader.Conf.Watch = []conf.Watch{{Table: "products"}} })
	expect(No, key(99), n)
	defer d.hold()()
	n.Loaded(n.loader, key(99), Verify, true)
	if got := n.Test(n.loader, key(99)); got != Maybe && n.cluster.InStep() {
		t.Fatalf("verdict %d", got)
	}
	for id := range 10 {
		n.Loaded(n.loader, key(100+id), Verify, true)
	}
	expect(Pass, key(200), n)
}
