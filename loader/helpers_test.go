package loader

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

// config is a file with the database "db". Its options and each loader are one line of YAML.
func config(t testing.TB, url, options string, loaders ...string) *conf.Config {
	t.Helper()
	if !strings.Contains(options, "timeout") {
		options = "timeout: 20s, " + options
	}
	text := fmt.Sprintf("databases:\n  db: {url: %q, %s}\nloaders:\n  %s\n", url, options, strings.Join(loaders, "\n  "))
	cfg, err := conf.Parse("test.yaml", []byte(text), conf.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// withComputed adds a computed section, of a line for each pattern, after the last of config's loaders.
func withComputed(patterns ...string) string {
	return "\ncomputed:\n  " + strings.Join(patterns, "\n  ")
}

// spec is a loader whose keys are name:<params>.
func spec(name, params, query string, more ...string) string {
	return fmt.Sprintf("%s: {key: %q, query: %q, %s}", name, name+":"+params, query, strings.Join(more, ", "))
}

type fixture struct {
	*Set
	t   testing.TB
	mu  sync.Mutex
	out bytes.Buffer
}

func start(t testing.TB, url, options string, loaders ...string) *fixture {
	t.Helper()
	f := &fixture{t: t}
	var err error
	if f.Set, err = New(config(t, url, options, loaders...), slog.New(slog.NewTextHandler(f, nil))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.CloseUnshared(nil) })
	return f
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.out.Write(p)
}

func (f *fixture) logged() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.out.String()
}

func (f *fixture) stats() DatabaseStats { return f.Databases()[0].Stats() }

// show writes an outcome as text: the value, "nil", or "error: " and the cause.
func show(row Row, err error) string {
	switch {
	case err != nil:
		return "error: " + Cause(err)
	case !row.Found:
		return "nil"
	case row.Fields != nil:
		return string(bytes.Join(row.Fields, []byte("|")))
	default:
		return string(row.Value)
	}
}

func failure(c cause) string { return "error: " + string(c) }

func (f *fixture) get(key string) string { return show(f.Match(0, key).Load(key, Waiting)) }

func (f *fixture) want(key, want string) {
	f.t.Helper()
	if got := f.get(key); got != want {
		f.t.Errorf("%q:\n got %s\nwant %s\nlog: %s", key, got, want, f.logged())
	}
}

// async starts a load, and returns the function that waits for it.
func (f *fixture) async(key string, p Priority) func() string {
	l, result := f.Match(0, key), make(chan string, 1)
	go func() { result <- show(l.Load(key, p)) }()
	return func() string { return <-result }
}

func (f *fixture) waitFor(inUse, queued int) {
	f.t.Helper()
	testbed.Eventually(f.t, fmt.Sprintf("%d slots in use and %d keys queued", inUse, queued), func() bool {
		s := f.stats()
		return s.SlotsInUse == inUse && s.Queued == queued
	})
}

// together loads one loader's keys so that the first round trip takes them all, in order.
func (f *fixture) together(keys ...string) []string {
	f.t.Helper()
	l := f.Match(0, keys[0])
	b := l.Database.budget
	testbed.Eventually(f.t, "the workers are idle", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.starting || b.inUse > 0 {
			return false
		}
		b.starting = true // holds back the dispatch
		return true
	})
	var waits []func() string
	for i, key := range keys {
		waits = append(waits, f.async(key, Waiting))
		f.waitFor(0, i+1)
	}
	b.mu.Lock()
	l.backlog.size, l.backlog.perKey, l.backlog.lastTrip = maxBatch, 0, l.backlog.lastTrip.AddDate(1, 0, 0)
	b.starting = false
	b.dispatch()
	b.mu.Unlock()
	results := make([]string, len(keys))
	for i, wait := range waits {
		results[i] = wait()
	}
	return results
}

// eachEngine runs a test on a new database of each kind.
func eachEngine(t *testing.T, test func(*testing.T, *testbed.Database)) {
	t.Parallel()
	for name, create := range map[string]func(testbed.TB) *testbed.Database{
		"postgres": testbed.Postgres, "mysql": testbed.MySQL, "sqlite": testbed.SQLite,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, create(t))
		})
	}
}

const products = `CREATE TABLE products (id integer PRIMARY KEY, name varchar(40), brand integer);
	INSERT INTO products VALUES (1, 'mug', 7), (2, 'cup', 7), (3, NULL, 8), (4, '', NULL)`

// gate makes the Postgres function gate(n) wait until the returned function is called.
func gate(t *testing.T, db *testbed.Database) (open func()) {
	t.Helper()
	db.Exec(`CREATE OR REPLACE FUNCTION gate(n int) RETURNS int LANGUAGE plpgsql
		AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN n; END $$`)
	tx, err := db.DB.Begin()
	if err == nil {
		_, err = tx.Exec("SELECT pg_advisory_xact_lock(1)")
	}
	if err != nil {
		t.Fatal(err)
	}
	open = func() { _ = tx.Rollback() }
	t.Cleanup(open)
	return open
}

func waitAtGate(t *testing.T, db *testbed.Database, n int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(n, " statements wait at the gate"), func() bool {
		return db.Int("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") == n
	})
}
