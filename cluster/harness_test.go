package cluster

import (
	"context"
	"flag"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/change"
	"tiercache/internal/testbed"
)

const (
	// short is the timeout of tests that wait for it to pass.
	short = 500 * time.Millisecond
	// never is the timeout of tests in which no rule may depend on it.
	never = 20 * time.Second
)

// TestMain runs more tests at once than there are cores, as they mostly wait for timeouts.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // a default; the command line is parsed later
	m.Run()
}

// node is a Cluster with a service that records what happens to it.
type node struct {
	*Cluster
	t       *testing.T
	service Service
	// proxy and gossipProxy stand before the node's two ports, if it was started with proxied.
	proxy, gossipProxy *testbed.Proxy

	mu     sync.Mutex
	events []string
}

type option func(*node)

func join(seed *node) option { return func(n *node) { n.cfg.Join = []string{seed.address()} } }

func at(addr string) option { return func(n *node) { n.cfg.Listen = addr } }

func secrets(s ...conf.Secret) option {
	return func(n *node) { must(n.t, n.SetSecrets(s)) }
}

func proxied(n *node) {
	n.cfg.Advertise = testbed.FreeClusterAddr(n.t)
	relay := func(addr, target string) *testbed.Proxy {
		p := testbed.StartProxy(n.t, target)
		p.Cut()
		p.Addr = addr
		p.Heal()
		return p
	}
	n.gossipProxy = relay(n.cfg.Advertise, n.cfg.Listen)
	n.proxy = relay(nextPort(n.cfg.Advertise), nextPort(n.cfg.Listen))
}

func prepare(t *testing.T, timeout time.Duration, options ...option) *node {
	t.Helper()
	cfg := &conf.Cluster{Listen: testbed.FreeClusterAddr(t), Secret: conf.Secrets{"secret"}}
	c, err := New(cfg, timeout, slog.New(slog.NewTextHandler(t.Output(), nil)))
	must(t, err)
	n := &node{Cluster: c, t: t}
	n.service = Service{
		OnNote:    func(_ string, note []byte) { n.record("note " + string(note)) },
		OnRequest: func(context.Context, []byte) ([]byte, error) { return []byte(c.Name()), nil },
		CatchUp: func(_ string, handover []byte, missed bool) {
			n.record("catch up " + string(handover) + " missed=" + strconv.FormatBool(missed))
		},
		Handover: func() []byte { return []byte("state") },
		OnStep:   func(inStep bool) { n.record("step " + strconv.FormatBool(inStep)) },
		OnLost:   func() { n.record("lost") },
	}
	for _, apply := range options {
		apply(n)
	}
	c.Register(Tiers, n.service)
	t.Cleanup(c.Close)
	return n
}

func start(t *testing.T, timeout time.Duration, options ...option) *node {
	t.Helper()
	n := prepare(t, timeout, options...)
	must(t, n.Start())
	return n
}

// pair starts two nodes, the second with options, and waits until they have converged.
func pair(t *testing.T, timeout time.Duration, options ...option) (a, b *node) {
	t.Helper()
	a = start(t, timeout)
	b = start(t, timeout, append(options, join(a))...)
	converge(a, b)
	return a, b
}

// converge waits until nodes are exactly each other's members, all in step, and clears their records.
func converge(nodes ...*node) {
	nodes[0].t.Helper()
	for _, n := range nodes {
		n.eventually("the members agree", func() bool {
			for _, other := range nodes {
				if other != n {
					ctx, cancel := context.WithTimeout(n.t.Context(), time.Second)
					_, err := n.AskNode(ctx, Purge, other.Name(), nil)
					cancel()
					if _, answered := err.(RemoteError); !answered || n.lags(other) { //nolint:errorlint // never wrapped
						return false
					}
				}
			}
			return len(n.Members()) == len(nodes) && n.InStep()
		})
	}
	for _, n := range nodes {
		n.eventually("each peer has taken it on", func() bool {
			return !slices.ContainsFunc(nodes, func(other *node) bool { return other.handingOver() }) && n.InStep()
		})
	}
	for _, n := range nodes {
		n.mu.Lock()
		n.events = nil
		n.mu.Unlock()
	}
}

func (n *node) handingOver() bool {
	n.Cluster.mu.Lock()
	defer n.Cluster.mu.Unlock()
	for _, p := range n.peers {
		if p.session == nil {
			return true
		}
		p.session.mu.Lock()
		pending := p.session.lastID == 0 || len(p.session.waiting) > 0
		p.session.mu.Unlock()
		if pending {
			return true
		}
	}
	return false
}

// crash stops the node without a word to its peers.
func (n *node) crash() { n.closeOnce.Do(n.stop) }

func (n *node) address() string { return n.view.Load().self.Addr }

func (n *node) lags(other *node) bool {
	return slices.ContainsFunc(n.Members(), func(m Member) bool { return m.Name == other.Name() && m.Lagging })
}

func (n *node) record(event string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, event)
}

func (n *node) history() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.events)
}

// expect waits until the node's record has events in this order, with anything between them.
func (n *node) expect(events ...string) {
	n.t.Helper()
	defer func() {
		if n.t.Failed() {
			n.t.Logf("wanted %q in %q", events, n.history())
		}
	}()
	n.eventually("the events happen", func() bool {
		rest := events
		for _, event := range n.history() {
			if len(rest) > 0 && rest[0] == event {
				rest = rest[1:]
			}
		}
		return len(rest) == 0
	})
}

func (n *node) expectNo(event string) {
	n.t.Helper()
	if history := n.history(); slices.Contains(history, event) {
		n.t.Fatalf("unwanted %q in %q", event, history)
	}
}

func (n *node) eventually(what string, done func() bool) {
	n.t.Helper()
	testbed.Eventually(n.t, what, done)
}

func (n *node) broadcast(note string) <-chan struct{} {
	done := make(chan struct{})
	n.Broadcast(Tiers, []byte(note), func() { close(done) })
	return done
}

// keyOwnedBy finds a key that, in n's view, owner owns.
func (n *node) keyOwnedBy(owner *node) string {
	for i := range 1000 {
		if name, _ := n.Sharing("").Owner(strconv.Itoa(i)); name == owner.Name() {
			return strconv.Itoa(i)
		}
	}
	n.t.Fatal("the node owns no key")
	return ""
}

func await[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(never / 2):
		t.Fatal("waited in vain")
	}
	return value
}

func finished(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// gate holds a callback until it is opened, or the test ends.
type gate struct {
	reached chan struct{}
	opened  context.Context
	open    context.CancelFunc
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 1000)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) pass() {
	change.Poke(g.reached)
	<-g.opened.Done()
}

// holdNotes makes the node wait at g after it records a note, before it acknowledges it.
func (g *gate) holdNotes(n *node) {
	record := n.service.OnNote
	n.service.OnNote = func(from string, note []byte) { record(from, note); g.pass() }
}

func (g *gate) holdRequests(n *node) {
	answer := n.service.OnRequest
	n.service.OnRequest = func(ctx context.Context, request []byte) ([]byte, error) {
		change.Poke(g.reached)
		select {
		case <-g.opened.Done():
		case <-ctx.Done():
		}
		return answer(ctx, request)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
