package cluster

import (
	"testing"
	"time"

	"tiercache/internal/testbed"
)

func witnessed(n *node) { n.service.OnUnvouched = func() { n.record("unvouched") } }

// away opens an absence as a pause does. The timeout never passes, so a slow machine makes no other.
func (n *node) away() {
	n.Cluster.mu.Lock()
	defer n.Cluster.mu.Unlock()
	a := n.beAbsent(n.now(), n.now())
	for _, p := range n.peers {
		a.awaitWordOf(p)
	}
}

// back has the peers that are left take the node on, and reports whether it was found unvouched.
func (n *node) back() (unvouched bool) {
	n.Cluster.mu.Lock()
	for _, p := range n.peers {
		if c := p.inbound; c != nil {
			c.close()
		}
		n.expectHandover(p)
	}
	n.Cluster.mu.Unlock()
	n.eventually("the absence has ended", func() bool {
		n.Cluster.mu.Lock()
		defer n.Cluster.mu.Unlock()
		return n.step.absence == nil
	})
	n.announce() // which waits for the one that ended it
	for _, event := range n.history() {
		unvouched = unvouched || event == "unvouched"
	}
	return unvouched
}

func TestNodeThatWasAwayNeedsAWitness(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		meanwhile func(writer, witness *node)
		unvouched bool
	}{
		"every peer speaks for itself": {func(writer, _ *node) { <-writer.broadcast("note") }, false},
		"the witness had no note":      {func(writer, _ *node) { writer.Close() }, false},
		"the witness had a note":       {func(writer, _ *node) { <-writer.broadcast("note"); writer.Close() }, true},
		"the witness was away too": {func(writer, witness *node) {
			writer.Close()
			witness.away()
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, writer := pair(t, never)
			absent := start(t, never, join(n), witnessed)
			converge(n, writer, absent)
			absent.away()
			test.meanwhile(writer, n)
			absent.eventually("it knows who is left", func() bool { return len(absent.Members()) == len(n.Members()) })
			if got := absent.back(); got != test.unvouched {
				t.Errorf("unvouched is %v, want %v", got, test.unvouched)
			}
		})
	}
}

func TestTestimonyOfProcessesThatCameWhileTheNodeWasAway(t *testing.T) {
	t.Parallel()
	const since, until = time.Hour, 2 * time.Hour
	for name, test := range map[string]struct {
		from      string
		said      testimony
		unvouched bool
	}{
		"a stranger ran meanwhile":           {"stranger", testimony{true, until - 1, 0}, true},
		"a stranger started afterwards":      {"stranger", testimony{true, until + 1, 0}, false},
		"the peer had a note meanwhile":      {"peer", testimony{true, 0, until - 1}, true},
		"the peer had a note afterwards":     {"peer", testimony{true, 0, until + 1}, false},
		"an older version speaks for itself": {"peer", parseTestimony(nil, until), false},
	} {
		c := prepare(t, never)
		c.step.established = true
		if a := c.beAbsent(since, until); test.from == "peer" {
			a.awaitWordOf(&peer{name: "peer"})
		}
		c.hearWitness(&peer{name: test.from}, test.said)
		if got := c.endAbsence(); got != test.unvouched {
			t.Errorf("%s: unvouched is %v, want %v", name, got, test.unvouched)
		}
	}
}

func TestNodeThatWasCutOffIsUnvouchedIfItsPeerWasReplaced(t *testing.T) {
	t.Parallel()
	peer := start(t, short, proxied)
	n := start(t, short, proxied, witnessed, join(peer))
	converge(peer, n)
	holds := []*testbed.Hold{peer.proxy.Hold(testbed.Both), n.proxy.Hold(testbed.Both)}
	n.eventually("it finds the peer silent", func() bool { return n.lags(peer) })
	peer.crash()
	for _, hold := range holds {
		hold.Release()
	}
	start(t, short, join(n))
	n.expect("step false", "unvouched", "step true")
}
