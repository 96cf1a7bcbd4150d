package tiers

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/bloom"
	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// No time limit is reached in a test that passes, so only the test decides the order.
const rigConfig = `
upstream: {url: "redis://%s", timeout: 1m, dead_after: 2m}
l1: {max_age: 1h}
cluster: {listen: %q, join: [%q], secret: the-secret-of-this-test}
databases:
  shop: {url: %q, timeout: 1m}
loaders:
  product:
    key: product:<id:int>
    query: SELECT price || %s FROM products WHERE id = :id
    format: value
    ttl: 1h
    negative_ttl: 1h
    stale_while_revalidate: 1h
    refresh_ahead: false
computed:
  page: {key: "page:<id:int>", lease: 1h, wait: 1h}
`

// rig is nodes in this process, on real Redis and Postgres, with gates between them.
type rig struct {
	t     *testing.T
	db    *testbed.Database
	redis *testbed.Redis
	nodes []*node
	seed  string
	// distance is added to each round trip to Redis, for the nodes that join from now on.
	distance time.Duration
}

// product is the loader key of the tests. Its row starts with price 10.
const product = "product:1"

func newRig(t *testing.T, size int) *rig { return newRigAt(t, size, 0) }

func newRigAt(t *testing.T, size int, distance time.Duration) *rig {
	t.Parallel()
	r := &rig{t: t, db: testbed.Postgres(t), redis: testbed.StartRedis(t), distance: distance}
	r.db.Exec("CREATE TABLE products (id int PRIMARY KEY, price int); INSERT INTO products VALUES (1, 10)")
	for range size {
		r.join()
	}
	for _, n := range r.nodes {
		testbed.Eventually(t, "the nodes meet", func() bool { return len(n.Peers.Members()) == size && n.Peers.InStep() })
	}
	return r
}

type node struct {
	*Tiers
	t     *testing.T
	proxy *testbed.Proxy // between this node and Redis

	owner           atomic.Pointer[node] // whom it takes for the owner of every key; nil for itself
	notes, handover gate
	applied         atomic.Int64 // notes
	asked           atomic.Int64 // to load
}

func (r *rig) join() *node {
	n, addr := &node{t: r.t, proxy: testbed.StartProxy(r.t, r.redis.Addr)}, testbed.FreeClusterAddr(r.t)
	if r.seed == "" {
		r.seed = addr
	}
	n.proxy.Delay(testbed.ToClient, r.distance)
	n.build(fmt.Appendf(nil, rigConfig, n.proxy.Addr, addr, r.seed, r.db.URL, testbed.PausePoint))
	service := n.service()
	service.OnNote = func(from string, note []byte) { n.notes.pass(); n.notedFrom(from, note); n.applied.Add(1) }
	service.Handover = func() []byte { n.handover.pass(); return n.Tiers.handover() }
	n.Peers.Register(cluster.Tiers, service)
	n.Peers.Register(cluster.Loads, cluster.Service{OnRequest: n.serveAndCount})
	n.Tiers.owner = n.ownerOf
	n.start()
	testbed.Eventually(r.t, "the node reaches Redis", n.RedisUp)
	r.nodes = append(r.nodes, n)
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// build makes the tiers and the parts that they use. The loaders get no filter, warm-up or change stream.
func (n *node) build(config []byte) {
	log := slog.New(slog.DiscardHandler)
	cfg, err := conf.Parse("rig", config, conf.Overrides{})
	n.must(err)
	set, err := loader.New(cfg, log)
	n.must(err)
	members, err := cluster.New(cfg.Cluster, cfg.Timeout(), log)
	n.must(err)
	n.Tiers, err = New(cfg, set, Parts{L1: local.New(cfg.L1), Peers: members, Filters: bloom.New(members, log)}, log)
	n.must(err)
}

func (n *node) start() {
	n.Start(n, n)
	n.must(n.Peers.Start())
	n.Loaders().Monitor()
	n.t.Cleanup(func() {
		n.notes.open()
		n.handover.open()
		n.Peers.Close()
		n.Close()
		n.Loaders().CloseUnshared(nil)
		n.L1.Close()
	})
}

func (n *node) reload(cfg *conf.Config) {
	old := n.Loaders()
	set, err := old.Reload(cfg)
	n.must(err)
	n.Reload(cfg, set)
	go old.CloseUnshared(set)
}

func (*node) Changed(string) {}
func (*node) Flushed()       {}
func (*node) RedisReturned() {}
func (*node) Purged(string)  {}

func (n *node) ownerOf(_ local.Key, _ *binding, passOver []string) string {
	if owner := n.owner.Load(); owner != nil && len(passOver) == 0 {
		return owner.Peers.Name()
	}
	return n.Peers.Name()
}

func (n *node) loseRedis() {
	n.proxy.Cut()
	testbed.Eventually(n.t, "the node finds Redis down", func() bool { return !n.RedisUp() })
}

// gate stops those who pass it, while it is shut.
type gate struct {
	mu      sync.Mutex
	opened  chan struct{} // nil while open
	reached atomic.Bool
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

func (g *gate) pass() {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		g.reached.Store(true)
		<-opened
	}
}

type nobody struct{}

func (nobody) Notify() {}
func (nobody) Ring()   {}

// request is a read or a write under way.
type request struct {
	t     *testing.T
	done  func() bool
	reply func() resp.Value
}

// get returns once the read has a copy's answer, or has joined or started a flight.
func (n *node) get(name string) request {
	client, r := n.NewClient("test", nil, nil), &Read{Key: local.KeyOf(0, name), Want: value.WantString}
	client.Begin()
	client.Read(r, nobody{})
	client.End()
	return request{n.t, r.Done, r.body}
}

func (r *Read) body() resp.Value {
	if r.Err != nil {
		return r.Err
	}
	return r.Body
}

// getOutOfStep returns once the read waits for the node to be taken on.
func (n *node) getOutOfStep(name string) (started <-chan request) {
	n.t.Helper()
	read := make(chan request, 1)
	go func() { read <- n.get(name) }()
	testbed.Eventually(n.t, "the read waits or goes ahead", func() bool { return n.stepWait.waiting.Load() > 0 || len(read) > 0 })
	if len(read) > 0 {
		n.t.Fatalf("the node answered %q before it was taken on", (<-read).wait())
	}
	return read
}

// await fails if the read is left to wait out its time limit.
func (n *node) await(started <-chan request) request {
	n.t.Helper()
	testbed.Eventually(n.t, "the read goes ahead", func() bool { return len(started) > 0 })
	return <-started
}

func (n *node) del(name string) request { return n.write(Changes{Effect: Deletes}, "DEL", name) }

func (n *node) set(name, value string) request {
	return n.write(Changes{Value: resp.AppendBulk(nil, value)}, "SET", name, value)
}

func (n *node) write(changes Changes, args ...string) request {
	changes.Writes = []local.Key{local.KeyOf(0, args[1])}
	return n.do(changes, args...)
}

func (n *node) do(changes Changes, args ...string) request {
	return n.send(changes, func(*Client, *Command) {}, args...)
}

// send lets begin put other commands first.
func (n *node) send(changes Changes, begin func(*Client, *Command), args ...string) request {
	need := route.Need{Place: n.Redis.Anywhere(), Proto: resp.RESP3, Kind: route.Write}
	client, c := n.NewClient("test", nil, nil), &Command{Request: Request{Need: need, Whole: true, Changes: changes}}
	begin(client, c)
	c.Wire, c.Count = resp.AppendCommand(c.Wire, args...), c.Count+1
	n.must(client.Do(nobody{}, c))
	return request{n.t, c.Done, func() resp.Value { return c.Reply }}
}

// hasTakenEarlierWrites returns once the reader of the connection for writes is past their replies.
func (n *node) hasTakenEarlierWrites() {
	_, err := upstream.Do(n.Redis.AnyMaster().Link(0).Writes(), "PING")
	n.must(err)
}

// beginLoad has this node load a key as its owner.
func (n *node) beginLoad(key local.Key, terms loadTerms) <-chan *claim {
	ended := make(chan *claim, 1)
	n.beginLoads([]*claim{{key: key, binding: n.bindingOf(key), terms: terms, ended: ended}})
	return ended
}

const none = ""

// wait returns the reply's content, or an error's first word.
func (r request) wait() string {
	r.t.Helper()
	testbed.Eventually(r.t, "a reply", r.done)
	if reply := r.reply(); reply.IsError() {
		return reply.Code()
	}
	return r.reply().String()
}

func (r request) is(want string) {
	r.t.Helper()
	if got := r.wait(); got != want {
		r.t.Fatalf("got %q, want %q", got, want)
	}
}

func (r *rig) everyNodeReads(name, want string) {
	r.t.Helper()
	for _, n := range r.nodes {
		n.get(name).is(want)
	}
}

// await polls one of the rig's conditions.
func (r *rig) await(what string, done func() bool) {
	r.t.Helper()
	testbed.Eventually(r.t, what, done)
}
