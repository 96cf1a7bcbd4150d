package cluster

import (
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

func TestBroadcastWaitsForEveryPeer(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a, b := pair(t, never)
	c := start(t, never, join(a), slow.holdNotes)
	converge(a, b, c)

	done := a.broadcast("invalidation")
	await(t, slow.reached)
	b.expect("note invalidation")
	if finished(done) {
		t.Fatal("finished before the second peer had applied the note")
	}
	slow.open()
	await(t, done)
	a.expectNo("note invalidation")
}

func TestNotesArriveOnceAndInOrderThroughBrokenConnections(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never)
	var want []string
	var all sync.WaitGroup
	for i := range 20_000 {
		note := strconv.Itoa(i)
		if i%5000 == 0 {
			note += strings.Repeat("x", 3*bufferSize)
		}
		if i%5000 == 4000 {
			b.eventually("notes are flowing", func() bool { return len(b.history()) > i-4000 })
			b.hangUpOnAll()
		}
		want = append(want, "note "+note)
		all.Add(1)
		a.Broadcast(Tiers, []byte(note), all.Done)
	}
	all.Wait()
	got := slices.DeleteFunc(b.history(), func(event string) bool { return !strings.HasPrefix(event, "note") })
	if !slices.Equal(got, want) {
		t.Fatalf("got %d notes, want %d in order", len(got), len(want))
	}
	b.expectNo("catch up state missed=true")
}

// hangUpOnAll breaks the connections that have finished their handshakes.
func (n *node) hangUpOnAll() {
	n.eventually("its conns are up", func() bool {
		n.Cluster.mu.Lock()
		defer n.Cluster.mu.Unlock()
		live := 0
		for cn := range n.conns {
			if cn.ctx.Err() == nil {
				live++
			}
		}
		if live != 4*len(n.peers) {
			return false
		}
		for cn := range n.conns {
			cn.close()
		}
		return true
	})
}

func TestLostAcknowledgementIsRepeatedOnANewConnection(t *testing.T) {
	t.Parallel()
	slow := newGate(t)
	a, b := pair(t, never, slow.holdNotes)
	done := a.broadcast("invalidation")
	await(t, slow.reached)
	b.hangUpOnAll()
	a.eventually("the session ends", a.handingOver)
	if finished(done) {
		t.Fatal("a broken connection finished the broadcast")
	}
	slow.open()
	await(t, done)
	b.expect("catch up state missed=false")
	if got := b.history(); !slices.Equal(got, []string{"note invalidation", "catch up state missed=false"}) {
		t.Fatalf("got %q", got)
	}
}

func TestRefusedConnectionDoesNotFinishBroadcastEarly(t *testing.T) {
	t.Parallel()
	const timeout = 4 * short
	a, b := pair(t, timeout, proxied)
	held := b.proxy.Hold(testbed.ToServer)
	sent := time.Now()
	done := a.broadcast("lost")
	b.proxy.Cut()
	a.eventually("the peer lags", func() bool { return a.lags(b) })
	if !finished(a.broadcast("skipped")) {
		t.Fatal("a new broadcast waited for a lagging peer")
	}
	await(t, done)
	if waited := time.Since(sent); waited < timeout {
		t.Fatalf("finished after %s, with no acknowledgement", waited)
	}

	held.Release()
	b.proxy.Heal()
	b.expect("step false", "catch up state missed=true", "step true")
	b.expectNo("note skipped")
	await(t, a.broadcast("again"))
	b.expect("note again")
}

func TestPeerThatOnlySendsHeartbeatsLags(t *testing.T) {
	t.Parallel()
	stuck := newGate(t)
	a, b := pair(t, short, stuck.holdNotes)
	await(t, a.broadcast("invalidation"))
	if !a.lags(b) {
		t.Fatal("the peer is not lagging")
	}
	b.expect("step false")
	stuck.open()
	b.expect("step false", "catch up state missed=true", "step true")
	converge(a, b)
}

func TestCleanLeaveEndsTheWaitAtOnce(t *testing.T) {
	t.Parallel()
	stuck := newGate(t)
	a, b := pair(t, never, stuck.holdNotes)
	done := a.broadcast("invalidation")
	await(t, stuck.reached)
	go b.Close()
	await(t, done)
	a.eventually("it is alone", func() bool { return a.Alone() && a.BudgetMembers() == 1 })
	a.expectNo("lost")
}

func TestCloseDeliversPendingNotes(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never, proxied)
	b.proxy.Delay(testbed.ToServer, 50*time.Millisecond)
	a.Broadcast(Tiers, []byte("last"), nil)
	a.Close()
	if !slices.Contains(b.history(), "note last") {
		t.Fatal("the note was lost")
	}
	if !finished(a.broadcast("late")) {
		t.Fatal("a broadcast after Close waits")
	}
}

func TestBacklogIsBounded(t *testing.T) {
	t.Parallel()
	stuck := newGate(t)
	a := start(t, never, func(n *node) { n.maxBacklog = 1000 })
	b := start(t, never, join(a), stuck.holdNotes)
	converge(a, b)
	for range 1000 {
		a.Broadcast(Tiers, []byte("invalidation"), nil)
	}
	a.Cluster.mu.Lock()
	backlog := a.notes.backlog.Len()
	a.Cluster.mu.Unlock()
	if backlog > 1000 {
		t.Fatalf("%d bytes are queued", backlog)
	}
	stuck.open()
	b.expect("catch up state missed=true")
}

func TestNotesOvertakeALargeRequest(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never)
	a.Cluster.mu.Lock()
	calls := a.peers[b.address()].session.calls
	a.Cluster.mu.Unlock()
	// Half a frame stalls the connection for calls, as a large one does while it is on its way.
	partial := frame{kind: kindRequest, service: Tiers, payload: make([]byte, 1<<20)}.appendTo(nil)
	must(t, calls.write(partial[:len(partial)/2]))
	await(t, a.broadcast("invalidation"))
	b.expect("note invalidation")
}

func BenchmarkBroadcast(b *testing.B) {
	var nodes []*Cluster
	var seeds []string
	for range 3 {
		cfg := &conf.Cluster{Listen: testbed.FreeClusterAddr(b), Join: seeds, Secret: conf.Secrets{"secret"}}
		c, err := New(cfg, never, slog.New(slog.DiscardHandler))
		must(b, err)
		must(b, c.Start())
		b.Cleanup(c.Close)
		nodes, seeds = append(nodes, c), []string{cfg.Listen}
	}
	testbed.Eventually(b, "the nodes meet", func() bool { return len(nodes[0].Members()) == 3 && nodes[2].InStep() })
	for _, inFlight := range []int{1, 256} {
		b.Run(strconv.Itoa(inFlight)+" in flight", func(b *testing.B) {
			limit, note := make(chan struct{}, inFlight), []byte("product:123456")
			done := func() { <-limit }
			b.ReportAllocs()
			for b.Loop() {
				limit <- struct{}{}
				nodes[0].Broadcast(Tiers, note, done)
			}
		})
	}
}

func TestPeerWhoseHandshakeFailsIsStillWaitedFor(t *testing.T) {
	t.Parallel()
	a, b := pair(t, never)
	before := a.sessions.Load()
	if err := b.SetSecrets(conf.Secrets{"a-secret-that-the-other-node-lacks"}); err != nil {
		t.Fatal(err)
	}
	a.eventually("it has dialled again in vain", func() bool { return a.sessions.Load() >= before+3 })
	if slices.ContainsFunc(a.Members(), func(m Member) bool { return m.Lagging }) {
		t.Error("writes no longer wait for a peer that is running and has not been told so")
	}
}
