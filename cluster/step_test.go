package cluster

import (
	"log/slog"
	"slices"
	"testing"

	"tiercache/internal/testbed"
)

func TestClusterOfOneIsInStepFromTheStart(t *testing.T) {
	c, err := New(nil, short, slog.New(slog.DiscardHandler))
	must(t, err)
	defer c.Close()
	var steps []bool
	c.Register(Tiers, Service{OnStep: func(inStep bool) { steps = append(steps, inStep) }})
	must(t, c.Start())
	done := false
	c.Broadcast(Tiers, nil, func() { done = true })
	_, self := c.Sharing("").Owner("key")
	if !slices.Equal(steps, []bool{true}) || !done || !self || !c.Alone() || !c.InStep() || c.BudgetMembers() != 1 || len(c.Members()) != 1 {
		t.Fatalf("steps %v, done %v, members %v", steps, done, c.Members())
	}
}

func TestJoinerWaitsForEveryMemberAndTheyDoNotWaitForIt(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a := start(t, never)
	b := start(t, never, join(a), func(n *node) {
		n.service.Handover = func() []byte {
			if len(n.Members()) == 3 {
				slow.pass()
			}
			return []byte("slow")
		}
	})
	converge(a, b)
	c := start(t, never, join(a))
	await(t, slow.reached)
	c.expect("step false", "catch up state missed=false")

	// The notes flow before the handover is taken, so nothing falls between the two.
	await(t, b.broadcast("early"))
	if !slices.Contains(c.history(), "note early") {
		t.Fatal("the broadcast did not wait for the joiner")
	}
	c.expectNo("step true")
	slow.open()
	c.expect("catch up slow missed=false", "step true")
	a.expectNo("step false")
	b.expectNo("step false")
}

func TestFirstContactSaysWhetherNotesWereMissed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		before func(*node)
		want   string
	}{
		"silent":            {func(*node) {}, "catch up state missed=false"},
		"broadcast":         {func(n *node) { n.broadcast("invalidation") }, "catch up state missed=true"},
		"skipped, as alone": {func(n *node) { n.Alone() }, "catch up state missed=true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := start(t, never)
			test.before(a)
			start(t, never, join(a)).expect("step false", test.want, "step true")
			if a.Alone() {
				t.Fatal("still alone")
			}
		})
	}
}

func TestUnreachableMemberDoesNotKeepAJoinerOutOfStep(t *testing.T) {
	t.Parallel()
	a, b := pair(t, short)
	b.crash()
	c := start(t, short, join(a))
	c.expect("step false", "step true")
	if !c.lags(b) {
		t.Fatalf("members: %v", c.Members())
	}
}

// pause stops the node's own checks for as long as it takes to count as a pause.
func (n *node) pause(meanwhile func()) {
	n.Cluster.mu.Lock()
	defer n.Cluster.mu.Unlock()
	meanwhile()
	n.eventually("it is no longer awake", func() bool { return !n.Awake() })
	if n.InStep() {
		n.t.Error("in step although paused")
	}
}

func TestPausedNodeIsOutOfStepUntilTakenOnAgain(t *testing.T) {
	t.Parallel()
	a, b := pair(t, 2*short)
	b.pause(func() {})
	b.expect("step false", "catch up state missed=false", "step true")
	converge(a, b)
}

func TestNodeAssumesMissedNotesIfAPeerDiedDuringItsPause(t *testing.T) {
	t.Parallel()
	a, b := pair(t, 2*short)
	b.pause(a.crash)
	b.expect("step false", "catch up  missed=true", "step true")
}

func TestSilentPeerOwnsNothingUntilItHasCaughtUp(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a, b := pair(t, 2*short, proxied, func(n *node) {
		record := n.service.CatchUp
		n.service.CatchUp = func(from string, handover []byte, missed bool) {
			if record(from, handover, missed); missed {
				slow.pass()
			}
		}
	})
	key := a.keyOwnedBy(b)
	silence := b.proxy.Hold(testbed.Both)
	await(t, a.broadcast("lost"))
	silence.Release()

	await(t, slow.reached)
	if _, self := a.Sharing("").Owner(key); !self || b.InStep() {
		t.Fatal("the peer is back before it has caught up")
	}
	slow.open()
	b.expect("step false", "catch up state missed=true", "step true")
	a.eventually("the key returns", func() bool { _, self := a.Sharing("").Owner(key); return !self })
}

func TestJoinerLearnsOfMembersFromAHelloBeforeGossipNamesThem(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	seed := start(t, never, func(n *node) { n.service.Handover = func() []byte { slow.pass(); return nil } })
	joiner, unknown := start(t, never, join(seed)), start(t, never)
	_, err := greet(t, joiner, joiner.keys.tlsConfig(), hello{
		Oldest: oldestVersion, Newest: newestVersion, Peers: map[string]string{unknown.Name(): unknown.address()},
	})
	must(t, err)
	if !slices.ContainsFunc(joiner.Members(), func(m Member) bool { return m.Name == unknown.Name() }) {
		t.Fatalf("members: %v", joiner.Members())
	}
}
