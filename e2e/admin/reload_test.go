package admin

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"tiercache/internal/testbed"
)

// A worker changes products and plain keys of its own through one node, and
// reads them through another, where it must find what it last wrote.
type worker struct {
	db      *testbed.Database
	id      int
	version int
}

var errConnection = errors.New("the connection failed")

func (w *worker) round(writer, reader *testbed.Conn) error {
	w.version++
	product, plain, value := fmt.Sprint("product:", w.id), fmt.Sprint("plain:", w.id), fmt.Sprint("version-", w.version)
	other := products/2 + rand.IntN(products/2)
	if _, err := w.db.DB.Exec("UPDATE products SET name = $1 WHERE id = $2", value, w.id); err != nil {
		return err
	}
	for _, step := range []struct {
		conn    *testbed.Conn
		command []string
		want    []string
	}{
		{writer, []string{"DEL", product}, []string{"0", "1"}},
		{writer, []string{"SET", plain, value}, []string{"OK"}},
		{reader, []string{"GET", product}, []string{value}},
		{reader, []string{"GET", plain}, []string{value}},
		{reader, []string{"GET", fmt.Sprint("product:", other)}, []string{fmt.Sprint("name-", other)}},
	} {
		reply, err := step.conn.Try(step.command...)
		if err != nil {
			return fmt.Errorf("%w: %s: %w", errConnection, step.command, err)
		}
		if !slices.Contains(step.want, reply.String()) {
			return fmt.Errorf("%s gave %q, want %s", step.command, string(reply), step.want)
		}
	}
	return nil
}

// load runs a worker for each function until the test ends. The result waits for each to have made some more rounds.
func load(t *testing.T, db *testbed.Database, rounds ...func(*worker) error) (progress func()) {
	var running sync.WaitGroup
	done := make([]atomic.Int64, len(rounds))
	for i, round := range rounds {
		running.Go(func() {
			for w := (&worker{db: db, id: i + 1}); t.Context().Err() == nil; done[i].Add(1) {
				if err := round(w); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	t.Cleanup(running.Wait)
	return func() {
		t.Helper()
		for i := range done {
			goal := done[i].Load() + 10
			testbed.Eventually(t, "the load's progress", func() bool { return done[i].Load() >= goal || t.Failed() })
		}
	}
}

// reload returns what the node logged about it.
func reload(t *testing.T, node *testbed.Node, config string) (logged string) {
	t.Helper()
	before := len(node.Log())
	node.Reload(config)
	testbed.Eventually(t, "the reload", func() bool {
		logged = node.Log()[before:]
		return strings.Contains(logged, "msg=reloaded") || strings.Contains(logged, "reload refused")
	})
	return logged
}

func TestReloadUnderLoad(t *testing.T) {
	t.Parallel()
	redis, db, archive := testbed.StartRedis(t), stock(testbed.Postgres(t)), stock(testbed.SQLite(t))
	oldCerts, newCerts, dir := testbed.NewCerts(t), testbed.NewCerts(t), t.TempDir()
	install := func(c *testbed.Certs) {
		writeFile(t, filepath.Join(dir, "node.pem"), readFile(t, c.Cert))
		writeFile(t, filepath.Join(dir, "node.key"), readFile(t, c.Key))
	}
	common := fmt.Sprintf("tls: {cert: %s/node.pem, key: %[1]s/node.key}\n", dir) + shopConfig(redis, db) + "    database: shop\n"
	const label = "  label: {key: \"label:<id:int>\", database: shop, format: value, query: \"SELECT %s FROM products WHERE id = :id\"}\n"
	first := common + fmt.Sprintf(label, "name") + "password: [old, unused]\n"
	second := strings.Replace(common, "timeout: 10s}\n", fmt.Sprintf("timeout: 10s, max_concurrency: 12}\n  archive: {url: %q, timeout: 10s}\n", archive.URL), 1) +
		fmt.Sprintf(label, "upper(name)") +
		"  archived: {key: \"archived:<id:int>\", database: archive, format: value, query: \"SELECT name FROM products WHERE id = :id\"}\n" +
		"password: [new, old]\nlimits: {max_clients: 77}\n"

	install(oldCerts)
	nodes := testbed.StartCluster(t, 3, first, testbed.Password("old"), testbed.TLS(oldCerts))
	var rounds []func(*worker) error
	for i, node := range nodes {
		node.WaitInfo("tiercache_upstream", "up")
		writer, reader := node.Dial(), nodes[(i+1)%len(nodes)].Dial()
		rounds = append(rounds, func(w *worker) error { return w.round(writer, reader) })
	}
	conn := nodes[0].Dial()
	conn.Do("MGET", "product:100", "label:100")
	progress := load(t, db, rounds...)
	progress()

	install(newCerts)
	for _, node := range nodes {
		contains(t, reload(t, node, second), "msg=reloaded")
		progress()
	}

	contains(t, conn.Do("TIERCACHE", "EXPLAIN", "product:100").String(), "a string, ")
	contains(t, conn.Do("TIERCACHE", "EXPLAIN", "label:100").String(), "no copy")
	equal(t, "the changed loader's value", conn.Do("GET", "label:101").String(), "NAME-101")
	equal(t, "the new loader's value", conn.Do("GET", "archived:5").String(), "name-5")
	_, metrics := get(t, nodes[0].Admin, "/metrics")
	contains(t, metrics, `tiercache_database_slots{database="shop"} 4`, "tiercache_clients_limit 77")

	renewed := testbed.At(t, nodes[0].Addr, testbed.TLS(newCerts)).Dial()
	equal(t, "the removed password's reply", renewed.Do("AUTH", "unused").Code(), "WRONGPASS")
	equal(t, "the new password's reply", renewed.Do("AUTH", "new").String(), "OK")
}

func TestReloadedLimitAppliesToOpenConnections(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "")
	conn, value := node.Dial(), strings.Repeat("x", 2000)
	equal(t, "the reply under the default", conn.Do("SET", "k", value).String(), "OK")
	contains(t, reload(t, node, "limits: {max_request: 1KB}"), "msg=reloaded")
	equal(t, "the reply to a small request", conn.Do("SET", "k", "small").String(), "OK")
	equal(t, "the error for a large one", conn.Do("SET", "k", value).Code(), "ERR")
	equal(t, "the value", node.Do("GET", "k").String(), "small")
}

func TestBadReloadChangesNothing(t *testing.T) {
	t.Parallel()
	good := shopConfig(testbed.StartRedis(t), stock(testbed.SQLite(t)))
	node := testbed.StartNode(t, good)
	node.WaitInfo("tiercache_upstream", "up")
	changed := "password: new\n" + strings.Replace(good, "SELECT name", "SELECT upper(name)", 1)
	id := 0
	for field, config := range map[string]string{
		"loaders.product.tll": changed + "    tll: 1m\n",
		"loaders.twin.key":    changed + "  twin: {key: \"product:<n:int>\", query: \"SELECT :n\"}\n",
		"tls":                 changed + "tls: {cert: absent.pem, key: absent.key}\n",
		"not valid YAML":      changed + "\t[",
		`need a restart" settings="upstream.timeout, l1.memory"`: strings.Replace(changed, "timeout: 5s", "timeout: 6s", 1) + "l1: {memory: 1GB}\n",
	} {
		id++
		contains(t, reload(t, node, config), "nothing was changed", field)
		equal(t, "a load after a fault in "+field, node.Do("GET", "product:"+strconv.Itoa(id)).String(), "name-"+strconv.Itoa(id))
	}

	contains(t, reload(t, node, good+"log: {level: error}\n"), "msg=reloaded")
	equal(t, "the exit code", node.Stop(), 0)
	lacks(t, node.Log(), "msg=stopping")
}

func TestRollingRestartUnderLoad(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	nodes := testbed.StartCluster(t, 3, shopConfig(testbed.StartRedis(t), db))
	for _, node := range nodes {
		node.WaitInfo("tiercache_upstream", "up")
	}
	// Like a client behind a load balancer, this one tries other nodes when a connection fails. Any reply must be right.
	round := func(w *worker) error {
		for t.Context().Err() == nil {
			var conns [2]*testbed.Conn
			for i := range conns {
				for conns[i] == nil {
					conns[i], _ = nodes[rand.IntN(len(nodes))].TryDial()
				}
			}
			err := w.round(conns[0], conns[1])
			conns[0].Close()
			conns[1].Close()
			if !errors.Is(err, errConnection) {
				return err
			}
		}
		return nil
	}
	progress := load(t, db, round, round, round)
	for _, node := range nodes {
		equal(t, "the exit code", node.Stop(), 0)
		progress()
		node.Restart()
		testbed.WaitMembers(len(nodes), nodes...)
		progress()
	}

	_, metrics := get(t, nodes[0].Admin, "/metrics")
	contains(t, metrics, "tiercache_members_budgeted 3\n")
}
