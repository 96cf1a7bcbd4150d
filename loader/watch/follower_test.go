package watch

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"tiercache/internal/testbed"
)

// joinTwo returns two nodes that agree on the follower, which is the first, and their addresses.
func (r *rig) joinTwo() (nodes []node, addrs []string) {
	r.t.Helper()
	addrs = []string{testbed.FreeClusterAddr(r.t), testbed.FreeClusterAddr(r.t)}
	for _, addr := range addrs {
		nodes = append(nodes, r.join(addr, addrs...))
		r.awaitUp(nodes...)
	}
	if _, first := nodes[0].cluster.Sharing("shop").Owner("watch:shop"); !first {
		slices.Reverse(nodes)
		slices.Reverse(addrs)
	}
	r.awaitFollower(nodes[0], nodes...)
	return nodes, addrs
}

// awaitFollower waits until want has the only stream, and all know it.
func (r *rig) awaitFollower(want node, all ...node) {
	r.t.Helper()
	for _, n := range all {
		testbed.Eventually(r.t, "one follower", func() bool {
			s := n.stats()
			return s.Up && s.Follower == want.cluster.Name() && n.hasStream() == (n == want)
		})
	}
}

// awaitReserve waits until the follower could be lost, which on Postgres takes a slot on another node.
func (r *rig) awaitReserve(nodes ...node) {
	r.t.Helper()
	testbed.Eventually(r.t, "a reserve that a replay can start from", func() bool {
		return r.Engine != "postgres" || slices.ContainsFunc(nodes, func(n node) bool {
			n.mu.Lock()
			f := n.followers["shop"]
			held, resume := f.standing().Reserve, f.resume
			n.mu.Unlock()
			return held && r.Int(`SELECT count(*) FROM pg_replication_slots WHERE database = current_database()
				AND confirmed_flush_lsn - '0/0' <= $1 AND active_pid NOT IN (SELECT pid FROM pg_stat_replication)`, int64(resume.Position.Offset)) > 0
		})
	})
}

func (n node) hasStream() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.followers["shop"].streams()) > 0
}

func TestRollingRestartMissesNothingAndPurgesNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		nodes, addrs := r.joinTwo()
		r.expect("", "doubt mark", "doubt product")
		if purges := nodes[0].stats().Purges + nodes[1].stats().Purges; purges != 2 {
			t.Errorf("%d purges of two loaders", purges)
		}
		stop, written := make(chan struct{}), make(chan []string, 1)
		go func() {
			var keys []string
			defer func() { written <- keys }()
			for id := 1; ; id++ {
				select {
				case <-stop:
					return
				default:
				}
				if _, err := r.DB.ExecContext(t.Context(), fmt.Sprintf("INSERT INTO products (id) VALUES (%d)", id)); err != nil {
					return // the test's own next statement fails too
				}
				keys = append(keys, fmt.Sprint("product:", id))
			}
		}()
		for i := range nodes {
			nodes[i].leave()
			nodes[i] = r.join(addrs[i], addrs...)
			r.awaitFollower(nodes[0], nodes...)
		}
		close(stop)
		r.expect("", <-written...)

		for _, n := range nodes {
			n.leave()
		}
		if r.Engine == "postgres" {
			testbed.Eventually(t, "no slot is left", func() bool {
				return r.Int("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == 0
			})
		}
	})
}

func TestHandOverWaitsForTheOldFollower(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	proxy := testbed.StartProxy(t, r.Addr)
	r.watchURL = r.URLAt(proxy.Addr)
	n := r.follow()

	// The old stream never gets this commit, and the new one starts after it.
	hold := proxy.Hold(testbed.ToClient)
	r.Exec("INSERT INTO products (id) VALUES (1)")
	r.watchURL = r.URL
	n.SetLoaders(r.set())
	testbed.Eventually(t, "the new stream is open", func() bool {
		return r.Int(`SELECT count(*) FROM pg_stat_replication JOIN pg_stat_activity USING (pid)
			WHERE datname = current_database() AND write_lsn IS NOT NULL`) == 2 || !n.hasPrevious()
	})
	hold.Release()
	r.await("product:1")
	r.expect("", "product:1")
}

func (n node) hasPrevious() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.followers["shop"].previous != nil
}

func TestLostFollowerIsReplaced(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		direct, proxy := r.watchURL, testbed.StartProxy(t, r.Addr)
		nodes, _ := r.joinTwo()
		r.watchURL = r.URLAt(proxy.Addr)
		nodes[0].SetLoaders(r.set())
		testbed.Eventually(t, "the owner follows through the proxy", func() bool { return !nodes[0].hasPrevious() })
		r.watchURL = direct
		r.expect("", "doubt mark", "doubt product")

		r.awaitReserve(nodes...)
		proxy.Cut() // the owner lives, but cannot reach the database
		r.Exec("INSERT INTO products (id) VALUES (1)")
		testbed.Eventually(t, "a stand-in", func() bool { s := nodes[1].stats(); return s.Up && s.Self })
		r.expect("", "product:1")

		proxy.Heal()
		r.awaitFollower(nodes[0], nodes...)
		r.expect("INSERT INTO products (id) VALUES (2)", "product:2")
	})
}

func TestHandOverWaitsForNoTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t))
	nodes, _ := r.joinTwo()
	r.expect("", "doubt mark", "doubt product")
	open, err := r.DB.BeginTx(t.Context(), nil)
	if err == nil {
		_, err = open.ExecContext(t.Context(), "INSERT INTO products (id) VALUES (1)")
	}
	nodes[0].leave()
	r.expect("INSERT INTO products (id) VALUES (2)", "product:2")
	if err = cmp.Or(err, open.Commit()); err != nil {
		t.Fatal(err)
	}
	r.expect("", "product:1")
}
