package watch

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
)

// recorder is a Sink that notes keys, the globs of groups, "purge NAME" and "doubt NAME".
type recorder struct {
	mu     sync.Mutex
	events []string
	notes  sync.Map
}

func (r *recorder) KeysOf(_ context.Context, l *loader.Loader, _ loader.ParamSet, groups []loader.Group, found func([]string)) bool {
	for _, g := range groups {
		found([]string{l.GlobOf(g)})
	}
	return true
}

func (r *recorder) Current(map[*loader.Loader]time.Time) {}

func (r *recorder) Keep(name string, note []byte) bool {
	r.notes.Store(name, note)
	return true
}

func (r *recorder) Kept(_ context.Context, name string) []byte {
	note, _ := r.notes.Load(name)
	kept, _ := note.([]byte)
	return kept
}

func (r *recorder) Delete(_ *loader.Loader, keys []string) { r.note(keys...) }

func (r *recorder) Purge(l *loader.Loader, _ string, keepStale, _ bool) {
	r.note(map[bool]string{false: "purge ", true: "doubt "}[keepStale] + l.Name)
}

func (r *recorder) note(events ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, events...)
}

func (r *recorder) has(event string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.events, event)
}

// take returns the distinct events so far in order, less the marks, and forgets them.
func (r *recorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	events := slices.DeleteFunc(r.events, func(e string) bool { return strings.HasPrefix(e, "mark:") })
	r.events = nil
	slices.Sort(events)
	return slices.Compact(events)
}

func (r *recorder) forget(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = slices.DeleteFunc(r.events, func(e string) bool { return e == event })
}

// rig is a database with the tables products, brands and marks, and one sink for all its nodes.
type rig struct {
	t *testing.T
	*testbed.Database
	sink              *recorder
	watchURL          string
	timeout, settings string // of the database
	loaders           string
	marks             int
}

const productLoader = `
  product:
    key: product:<id:int>
    query: SELECT name FROM products WHERE id = :id
    watch:
      - {table: products, params: {id: id}}
      - {table: brands, keys: SELECT id FROM products WHERE brand_id = :id}
`

// loaderOf is a loader that watches one table. Its query never runs.
func loaderOf(name, kind, table, column string) string {
	params := ""
	if kind == "text" {
		params = `params: {id: {regex: "[a-z0-9é]+", max_len: 10000}}, `
	}
	return fmt.Sprintf("  %s: {key: '%[1]s:<id:%s>', %squery: 'SELECT :id', watch: [{table: '%s', params: {id: %s}}]}\n",
		name, kind, params, table, column)
}

func newRig(t *testing.T, db *testbed.Database) *rig {
	t.Helper()
	db.Exec(`CREATE TABLE products (id int PRIMARY KEY, brand_id int, name text);
		CREATE TABLE brands (id int PRIMARY KEY, name text); CREATE TABLE marks (id int PRIMARY KEY)`)
	if db.Engine == "postgres" {
		db.Exec("CREATE PUBLICATION tiercache FOR ALL TABLES")
	}
	return &rig{t: t, Database: db, sink: &recorder{}, watchURL: db.URL, loaders: productLoader}
}

func onBothEngines(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	t.Parallel()
	for name, database := range map[string]func(testbed.TB) *testbed.Database{"postgres": testbed.Postgres, "mysql": testbed.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, database(t)))
		})
	}
}

func (r *rig) set() *loader.Set {
	r.t.Helper()
	text := fmt.Sprintf("databases:\n  shop: {url: %q, watch_url: %q, timeout: %s, %s}\nloaders:\n%s%s",
		r.URL, r.watchURL, cmp.Or(r.timeout, "20s"), r.settings, loaderOf("mark", "int", "marks", "id"), r.loaders)
	cfg, err := conf.Parse("test.yaml", []byte(text), conf.Overrides{})
	if err != nil {
		r.t.Fatal(err)
	}
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { set.CloseUnshared(nil) })
	return set
}

type node struct {
	*Watcher
	cluster *cluster.Cluster
}

func (n node) leave() {
	n.Close()
	n.cluster.Close()
}

func (n node) stats() Stats { return n.Stats()[0] }

// join starts a node; with no addr, it is a cluster of one.
func (r *rig) join(addr string, seeds ...string) node {
	r.t.Helper()
	var cfg *conf.Cluster
	if addr != "" {
		cfg = &conf.Cluster{Listen: addr, Advertise: addr, Join: slices.Clone(seeds), Secret: conf.Secrets{testbed.ClusterSecret}}
	}
	log := slog.New(slog.NewTextHandler(r.t.Output(), nil)).With("node", addr)
	c, err := cluster.New(cfg, 2*time.Second, slog.New(slog.DiscardHandler))
	if err != nil {
		r.t.Fatal(err)
	}
	n, set := node{New(c, r.sink, log), c}, r.set()
	if err := c.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(n.leave)
	n.SetLoaders(set)
	return n
}

// follow starts a lone node, and forgets its first purge.
func (r *rig) follow() node {
	r.t.Helper()
	n := r.join("")
	r.awaitUp(n)
	r.sink.take()
	return n
}

func (r *rig) awaitUp(nodes ...node) {
	r.t.Helper()
	for _, n := range nodes {
		testbed.Eventually(r.t, "the stream is up", func() bool { return n.Ready() && n.stats().Up })
	}
}

func (r *rig) awaitDown(n node, cause string) {
	r.t.Helper()
	testbed.Eventually(r.t, "the stream is down: "+cause, func() bool {
		s := n.stats()
		return !s.Up && s.Cause != causeStarting && strings.Contains(s.Cause, cause)
	})
}

func (r *rig) await(event string) {
	r.t.Helper()
	testbed.Eventually(r.t, event, func() bool { return r.sink.has(event) })
}

// drain waits until all commits so far are applied. The second mark is in a later batch than any of them.
func (r *rig) drain() {
	r.t.Helper()
	for range 2 {
		r.marks++
		r.Exec(fmt.Sprintf("INSERT INTO marks VALUES (%d)", r.marks))
		r.await(fmt.Sprintf("mark:%d", r.marks))
	}
}

// expect runs statements, if any, and requires exactly the events want since the last expect.
func (r *rig) expect(statements string, want ...string) {
	r.t.Helper()
	if statements != "" {
		r.Exec(statements)
	}
	for _, event := range want {
		r.await(event) // with no later commit to push it along
	}
	r.drain()
	slices.Sort(want)
	if got := r.sink.take(); !slices.Equal(got, want) {
		r.t.Errorf("%s\n got %.100q\nwant %.100q", statements, got[:min(len(got), 20)], want)
	}
}

// dialect picks MariaDB's way of saying something, or that of Oracle's MySQL.
func dialect[T any](mariaDB, oracle T) T {
	if testbed.OracleMySQL() {
		return oracle
	}
	return mariaDB
}

// background runs statements that will block. The result waits for them to end.
func (r *rig) background(statements string) (wait func()) {
	done := make(chan error, 1)
	go func() {
		_, err := r.DB.ExecContext(r.t.Context(), statements)
		done <- err
	}()
	return func() {
		r.t.Helper()
		if err := <-done; err != nil {
			r.t.Fatal(err)
		}
	}
}

// openWriter leaves a Postgres transaction open, as one that has written, until the result is called or the test ends.
func (r *rig) openWriter() (end func()) {
	r.t.Helper()
	return r.openTransaction("SELECT pg_current_xact_id()")
}

func (r *rig) openTransaction(statement string) (end func()) {
	r.t.Helper()
	tx, err := r.DB.BeginTx(r.t.Context(), nil)
	if err == nil {
		_, err = tx.ExecContext(r.t.Context(), statement)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return func() { _ = tx.Rollback() }
}

func (n node) stream() *stream {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.followers["shop"].current
}

// inspect does now what the stream does every inspectEvery and readingsLife.
func (r *rig) inspect(n node) {
	r.t.Helper()
	s := n.stream()
	s.inspecting.Lock()
	s.inspector.readFor = ""
	s.inspecting.Unlock()
	if err := s.refresh(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
}
