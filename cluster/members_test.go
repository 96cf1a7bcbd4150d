package cluster

import (
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

func TestPartitionHealsAndNeverMultipliesTheBudget(t *testing.T) {
	t.Parallel()
	a := start(t, short, proxied)
	b := start(t, short, proxied, join(a))
	converge(a, b)
	for _, p := range []*testbed.Proxy{a.proxy, a.gossipProxy, b.proxy, b.gossipProxy} {
		p.Cut()
	}
	for _, n := range []*node{a, b} {
		n.eventually("gossip gives up on the other", func() bool { return len(n.Members()) == 1 && n.InStep() })
		n.expect("lost")
		if got := n.BudgetMembers(); got != 2 {
			t.Fatalf("budget members: %d", got)
		}
		await(t, n.broadcast("apart"))
	}

	// Only the node without seeds can reach the other, by the address that it remembers.
	b.proxy.Heal()
	b.gossipProxy.Heal()
	b.expect("step false", "catch up state missed=true", "step true")
	a.proxy.Heal()
	a.gossipProxy.Heal()
	a.expect("step false", "catch up state missed=true", "step true")
	converge(a, b)

	b.Close()
	a.eventually("the budget is whole again", func() bool { return a.BudgetMembers() == 1 })
}

func TestBudgetForgetsAVanishedMemberAfterTenMinutes(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never)
	b.crash()
	a.eventually("the peer lags", func() bool { return a.lags(b) })
	budgetAfter := func(remembered bool) int {
		a.Cluster.mu.Lock()
		defer a.Cluster.mu.Unlock()
		clear(a.gossiped)
		if remembered {
			a.reconcile(a.now() + budgetMemory - never)
		} else {
			a.reconcile(a.now() + budgetMemory)
		}
		return a.BudgetMembers()
	}
	a.eventually("it is removed", func() bool { return budgetAfter(true) == 2 && len(a.Members()) == 1 })
	if got := budgetAfter(false); got != 1 {
		t.Fatalf("budget members: %d", got)
	}
}

func TestRestartedNodeReplacesItsOldSelf(t *testing.T) {
	t.Parallel()
	for _, seeded := range []bool{true, false} {
		a, b := pair(t, 2*short)
		key := a.keyOwnedBy(b)
		b.crash()
		options := []option{at(b.cfg.Listen)}
		if seeded {
			options = append(options, join(a))
		}
		again := start(t, 2*short, options...)
		converge(a, again)
		if owner, _ := a.Sharing("").Owner(key); owner != again.Name() || a.BudgetMembers() != 2 || again.BudgetMembers() != 2 {
			t.Fatalf("owner %s, budget members %d, members %v", owner, a.BudgetMembers(), a.Members())
		}
	}
}

func TestSeedThatStartsLaterIsJoined(t *testing.T) {
	t.Parallel()
	seed := testbed.FreeClusterAddr(t)
	a := start(t, never, func(n *node) { n.cfg.Join = []string{seed} })
	a.expect("step false", "step true")
	converge(a, start(t, never, at(seed)))
}

func TestNodesThatJoinTogetherKnowEachOtherOnceInStep(t *testing.T) {
	t.Parallel()
	seed := start(t, never)
	var joiners []*node
	var mu sync.Mutex
	var known []int
	for range 4 {
		joiners = append(joiners, prepare(t, never, join(seed), func(n *node) {
			n.service.OnStep = func(inStep bool) {
				mu.Lock()
				defer mu.Unlock()
				if inStep {
					known = append(known, len(n.Members()))
				}
			}
		}))
	}
	var starts sync.WaitGroup
	for _, n := range joiners {
		starts.Go(func() {
			if err := n.Start(); err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	converge(append(joiners, seed)...)
	mu.Lock()
	defer mu.Unlock()
	for i, members := range known {
		if members < i+2 {
			t.Fatalf("the joiners knew %v members as each came into step", known)
		}
	}
}

func TestSecretsRotateWithoutLosingANote(t *testing.T) {
	t.Parallel()
	a, b := pair(t, 4*short)
	for _, step := range []conf.Secrets{{"secret", "new"}, {"new", "secret"}, {"new"}} {
		for _, n := range []*node{a, b} {
			must(t, n.SetSecrets(step))
			await(t, a.broadcast("invalidation"))
		}
	}
	if got := slices.DeleteFunc(b.history(), func(e string) bool { return e != "note invalidation" }); len(got) != 6 {
		t.Fatalf("got %q", b.history())
	}
	if old := start(t, 4*short, join(a)); len(old.Members()) != 1 {
		t.Fatal("the old secret still admits a node")
	}
	converge(a, b, start(t, 4*short, join(a), secrets("new")))

	must(t, a.SetSecrets(conf.Secrets{"third"}))
	a.eventually("open connections lose their right", func() bool { return a.lags(b) && b.lags(a) })
	if a.SetSecrets(nil) == nil {
		t.Fatal("no secret was accepted")
	}
}

func TestStartNamesTheSettingWhenAPortIsTaken(t *testing.T) {
	t.Parallel()
	for _, port := range []func(string) string{strings.Clone, nextPort} {
		n := prepare(t, never)
		taken, err := net.Listen("tcp", port(n.cfg.Listen))
		must(t, err)
		if err := n.Start(); err == nil || !strings.Contains(err.Error(), "cluster.listen") {
			t.Errorf("got %v", err)
		}
		must(t, taken.Close())
	}
}
