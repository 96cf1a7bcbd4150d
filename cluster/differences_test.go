package cluster

import (
	"errors"
	"slices"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

func TestClusterOfAnotherNameIsRefused(t *testing.T) {
	t.Parallel()
	n := start(t, never)
	staging, err := newKeys("staging", conf.Secrets{"secret"})
	must(t, err)
	if _, err := greet(t, n, staging.tlsConfig(), hello{Oldest: oldestVersion, Newest: newestVersion}); !errors.Is(err, errWrongSecret) {
		t.Fatalf("the nodes accepted each other: %v", err)
	}
}

// The peer beats too seldom for our timeout, and trusts its copies for longer than it.
func TestPeerIsGivenItsOwnLongerTimeout(t *testing.T) {
	t.Parallel()
	const long = 4 * short
	a := start(t, long/16)
	b := start(t, long, proxied, join(a))
	converge(a, b)
	if a.Timeout() != long || b.Timeout() != long {
		t.Fatalf("timeouts of %v and %v", a.Timeout(), b.Timeout())
	}
	b.proxy.Hold(testbed.Both)
	sent := time.Now()
	await(t, a.broadcast("invalidation"))
	if waited := time.Since(sent); waited < long {
		t.Fatalf("the broadcast finished after %v, while the peer could still trust its copies", waited)
	}
}

func TestGroupFollowsTheTraits(t *testing.T) {
	t.Parallel()
	withDatabase := func(identity string) option {
		return func(n *node) {
			n.SetTraits(Traits{"shop": identity})
			n.SetVetter(Vetter{Shares: func(node, source string) bool { return n.TraitsOf(node)[source] == "production" }})
		}
	}
	a := start(t, never, withDatabase("production"))
	b := start(t, never, join(a), withDatabase("staging"))
	converge(a, b)
	key, shop := a.keyOwnedBy(b), a.Sharing("shop")
	if _, err := shop.Ask(t.Context(), Tiers, key, nil); !errors.Is(err, ErrSelf) || len(shop.Members()) != 1 {
		t.Fatalf("asked a node outside the group: %v", err)
	}
	b.SetTraits(Traits{"shop": "production"})
	a.eventually("the peer owns its key", func() bool { owner, _ := shop.Owner(key); return owner == b.Name() })
}

func TestPartedNodesExchangeOnlyProbes(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never, func(n *node) {
		n.SetVetter(Vetter{OnProbe: func(from string, question []byte) []byte { return append(question, from...) }})
	})
	a.Part(b.Name(), "a test")
	b.eventually("it has parted too", func() bool { return slices.Contains(b.Outsiders(), a.Name()) })
	await(t, a.broadcast("private"))
	answer, err := a.Probe(t.Context(), b.Name(), []byte("from "))
	if string(answer) != "from "+a.Name() || len(a.Members()) != 1 || len(b.Members()) != 1 || a.BudgetMembers() != 1 {
		t.Fatalf("answer %q, %v; members %v and %v", answer, err, a.Members(), b.Members())
	}
	b.expectNo("note private")

	a.eventually("they are members again", func() bool {
		b.Rejoin(a.Name())
		a.Rejoin(b.Name())
		return slices.Contains(b.history(), "catch up state missed=true")
	})
}
