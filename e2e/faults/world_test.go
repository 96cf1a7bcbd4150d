// Package faults_test runs three real nodes on real Redis and Postgres under
// random faults, and holds what their clients see against the promises in
// docs/guarantees.md.
//
// soak_test.go is the run, schedule_test.go the faults, workload_test.go the
// load, and checker_test.go the judge. pages_test.go and fills_test.go are the
// load and the judge of computed keys.
package faults_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

const (
	nodeCount = 3
	timeout   = 500 * time.Millisecond
	deadAfter = 1500 * time.Millisecond
	budget    = 6
	lease     = 2 * time.Second
)

// The sleeps keep a load running after its snapshot, where a write can overtake it.
const config = `
upstream: {url: "redis://%s", dead_after: %v, %s}
l1: {memory: 16MB, %s}
cluster: {listen: %s, advertise: %s, join: [%s], secret: %s}
databases:
  shop: {url: %q, timeout: 2s, max_concurrency: %d}
loaders:
  product:
    key: product:<id:int>
    query: SELECT version AS loaded FROM product, pg_sleep(0.003) WHERE id = :id
    format: value
    ttl: 8s
    %s
    bloom: {keys: SELECT id FROM product, rebuild: 5s}
  ranking:
    key: ranking:<id:int>
    query: SELECT version + n AS loaded, n FROM product, generate_series(0, 2) n, pg_sleep(0.003) WHERE id = :id
    format: zset
    ttl: 8s
  offer:
    key: offer:<id:int>
    query: SELECT id AS loaded, to_timestamp(id / 1000.0) AS ends FROM (SELECT CAST(:id AS bigint) AS id) offer
    format: value
    expires: ends
    ttl: 400ms
    stale_while_revalidate: 1s
  watched:
    key: watched:<id:int>
    query: SELECT version AS loaded FROM watched WHERE id = :id
    format: value
    ttl: 1h
    negative_ttl: 1h
    watch: [{table: watched, params: {id: id}}]
  fixed:
    key: fixed:<id:int>
    query: SELECT version AS loaded FROM fixed WHERE id = :id
    format: value
    ttl: 1h
  crowd:
    key: crowd:<id:int>
    query: SELECT clock_timestamp()::text AS loaded FROM pg_sleep(0.01) WHERE :id > 0
    format: value
    ttl: 20s
computed:
  page: {key: "page:<id:int>", lease: %v, wait: 200ms}
`

// settings are what may differ between nodes, as fields of upstream and l1, and a line for a loader.
type settings struct{ upstream, l1, product string }

var usualTimeout = fmt.Sprint("timeout: ", timeout)

// Every node starts with the first. All of them cache the banners.
var variants = []settings{
	{upstream: usualTimeout},
	{upstream: fmt.Sprint("timeout: ", 2*timeout), product: "negative_ttl: 0s"},
	{upstream: usualTimeout, l1: `exclude: ["plain:1*", "counter:*", "session:*"]`, product: "settle: 200ms"},
	{upstream: usualTimeout, l1: `prefixes: ["banner:", "plain:2"], max_age: 2s`, product: "refresh_ahead: false"},
}

// member is a node and the wires that lead from it to its servers, and to it from its peers.
type member struct {
	*testbed.Node
	toRedis, toSQL *testbed.Proxy
	fromPeers      *testbed.PeerProxy
	configWith     func(settings) string
	variant        int
	counted        map[string]int // its part of the world's counts, when they were last read
	// frozen keeps writers away, or all of them would soon be waiting for this node.
	frozen atomic.Bool
}

type world struct {
	t     *testing.T
	redis *testbed.Redis
	db    *testbed.Database
	nodes [nodeCount]*member
	check *checker
	// What the nodes have counted of computed keys.
	discarded, inMemory, earlyNils int
	// borrowed counts the answers that came from a peer's copy, and adopted the copies that were kept.
	borrowed, adopted int
	// recovering, if a fault has set it, waits for a part of the recovery that no sign shows.
	recovering func()
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, check: newChecker(), db: testbed.StartPostgres(t)}
	w.redis = w.startRedis()
	for _, table := range []family{product, watched, fixed} {
		w.db.Exec(fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, version bigint NOT NULL)", table))
	}
	w.db.Exec("CREATE PUBLICATION tiercache FOR TABLE watched")
	return w
}

func (w *world) startNodes() {
	var listen, advertise [nodeCount]string
	for i := range w.nodes {
		listen[i] = testbed.FreeClusterAddr(w.t)
		w.nodes[i] = &member{
			toRedis: testbed.StartProxy(w.t, w.redis.Addr), toSQL: testbed.StartProxy(w.t, w.db.Addr),
			fromPeers: testbed.StartPeerProxy(w.t, listen[i]),
		}
		advertise[i] = w.nodes[i].fromPeers.Addr
	}
	for i, n := range w.nodes {
		n.configWith = func(s settings) string {
			return fmt.Sprintf(config, n.toRedis.Addr, deadAfter, s.upstream, s.l1,
				listen[i], advertise[i], strings.Join(advertise[:], ", "), testbed.ClusterSecret, w.db.URLAt(n.toSQL.Addr), budget, s.product, lease)
		}
		n.Node = testbed.StartNode(w.t, n.configWith(variants[0]), testbed.Env("TIERCACHE_PPROF=1"))
		w.t.Logf("node %d is %s, and %s to its peers", i, n.Addr, advertise[i])
	}
	w.await(allWell)
}

// sign is what a field of INFO tiercache contains when one part of a node is well.
type sign struct{ field, want string }

var (
	peersWell = []sign{{"members", "3"}, {"lagging_members", "0"}, {"in_step", "1"}}
	// A node that starts while the database is down learns only later that it has the same one.
	loadsShared = []sign{{"database_shop", "sharers=3"}}
	redisWell   = []sign{{"upstream", "up"}, {"owed_deletes", "0"}}
	allWell     = slices.Concat(peersWell, redisWell,
		[]sign{{"ready", "1"}, {"database_shop", "breaker=closed"}, {"database_shop", "held=0"}, {"watch_shop", "up=1"}, {"pending_purges", "0"}})
)

// await waits until every node shows every sign.
func (w *world) await(signs []sign) {
	w.t.Helper()
	for deadline := now() + testbed.Patience; ; time.Sleep(20 * time.Millisecond) {
		missing := w.missing(signs)
		if missing == "" {
			return
		}
		if now() > deadline {
			w.t.Fatalf("no recovery after %v: %s", testbed.Patience, missing)
		}
	}
}

func (w *world) missing(signs []sign) string {
	for i, n := range w.nodes {
		info := n.Info()
		for _, s := range signs {
			if got := info["tiercache_"+s.field]; !strings.Contains(got, s.want) {
				return fmt.Sprintf("on node %d, %s is %q, want %q", i, s.field, got, s.want)
			}
		}
	}
	return ""
}

// refusingAddr is a loopback address of the test's own on which nothing listens.
func (w *world) refusingAddr() (host, port string) {
	host, port, _ = net.SplitHostPort(testbed.FreeAddr(w.t))
	return host, port
}
