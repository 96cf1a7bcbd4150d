package tiers

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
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
`

// rig is nodes in this process, on real Redis and Postgres, with gates between them.
type rig struct {
	t     *testing.T
	db    *testbed.Database
	redis *testbed.Redis
	nodes []*node
	seed  string
}

// product is the loader key of the tests. Its row starts with price 10.
const product = "product:1"

func newRig(t *testing.T, size int) *rig {
	t.Parallel()
	r := &rig{t: t, db: testbed.Postgres(t), redis: testbed.StartRedis(t)}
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
}

func (r *rig) join() *node {
	n, addr := &node{t: r.t, proxy: testbed.StartProxy(r.t, r.redis.Addr)}, testbed.FreeClusterAddr(r.t)
	if r.seed == "" {
		r.seed = addr
	}
	cfg, err := conf.Parse("rig", fmt.Appendf(nil, rigConfig, n.proxy.Addr, addr, r.seed, r.db.URL, testbed.PausePoint), conf.Overrides{})
	if err == nil {
		n.Tiers, err = New(cfg, slog.New(slog.DiscardHandler))
	}
	if err != nil {
		r.t.Fatal(err)
	}
	service := n.service()
	service.OnNote = func(from string, note []byte) { n.notes.pass(); n.notedFrom(from, note); n.applied.Add(1) }
	service.Handover = func() []byte { n.handover.pass(); return n.Tiers.handover() }
	n.Peers.Register(cluster.Tiers, service)
	n.owners = n
	if err := n.Start(n); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() {
		n.notes.open()
		n.handover.open()
		n.Close()
	})
	testbed.Eventually(r.t, "the node reaches Redis", n.RedisUp)
	r.nodes = append(r.nodes, n)
	return n
}

func (*node) Changed(string) {}
func (*node) Flushed()       {}

func (n *node) Owner(string) (string, bool) { return "", n.owner.Load() == nil }

func (n *node) Ask(ctx context.Context, id cluster.ServiceID, _ string, request []byte) ([]byte, error) {
	return n.Peers.AskNode(ctx, id, n.owner.Load().Peers.Name(), request)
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

// request is a read or a write under way.
type request struct {
	t     *testing.T
	done  func() bool
	reply func() resp.Value
}

// get returns once the read has a copy's answer, or has joined or started a flight.
func (n *node) get(name string) request {
	client, r := n.NewClient("test"), new(Read)
	client.Begin()
	client.Read(local.KeyOf(0, name), upstream.WantString, r, nobody{})
	return request{n.t, r.Done, func() resp.Value {
		if r.Err != nil {
			return r.Err
		}
		return r.Body
	}}
}

func (n *node) del(name string) request { return n.write(&Command{Effect: Deletes}, "DEL", name) }

func (n *node) set(name, value string) request {
	return n.write(&Command{Value: resp.AppendBulk(nil, value)}, "SET", name, value)
}

func (n *node) write(c *Command, args ...string) request {
	key := local.KeyOf(0, args[1])
	c.Call, c.Via, c.Writes = upstream.Call{Wire: resp.AppendCommand(nil, args...), Count: 1}, n.link(key), []local.Key{key}
	n.Forward(c, nobody{})
	return request{n.t, c.Done, func() resp.Value { return c.Reply }}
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
