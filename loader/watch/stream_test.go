package watch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
	"tiercache/loader"
)

func TestEachKindOfChangeOutdatesItsKeys(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		n := r.join("")
		testbed.Eventually(t, "ready", n.Ready)
		if !r.sink.has("doubt product") {
			t.Error("ready before the first purge")
		}
		r.expect("", "doubt mark", "doubt product")
		r.expect("INSERT INTO products VALUES (1, 7, 'a'), (2, 7, 'b'), (3, 8, 'c')", "product:1", "product:2", "product:3")
		r.expect("UPDATE products SET name = 'x' WHERE id = 2", "product:2")
		r.expect("UPDATE products SET id = 4 WHERE id = 3", "product:3", "product:4")
		r.expect("INSERT INTO brands VALUES (7, 'acme')", "product:1", "product:2")
		r.expect("UPDATE brands SET id = 8", "product:1", "product:2", "product:4")
		r.expect("BEGIN; DELETE FROM products; ROLLBACK")
		r.expect("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1); TRUNCATE other")
		r.expect("DELETE FROM products WHERE id = 1", "product:1")
		r.expect("TRUNCATE TABLE products", "purge product")

		testbed.Eventually(t, "the counters", func() bool { return n.stats().Keys == uint64(12+r.marks) })
		if s := n.stats(); !s.Self || s.Follower != n.cluster.Name() || s.Purges != 3 || s.Changes != uint64(8+r.marks) {
			t.Errorf("stats: %+v", s)
		}
	})
}

func TestSchemaChangeNeedsNoRestart(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.follow()
		r.expect(map[string]string{
			"postgres": "ALTER TABLE products ADD price int, ALTER id TYPE bigint",
			"mysql":    "ALTER TABLE products ADD price int FIRST, MODIFY id bigint",
		}[r.Engine], "doubt product")
		r.expect("INSERT INTO products (id, price) VALUES (5000000000, 9)", "product:5000000000")
	})
}

func TestTooManyKeysPurgeInstead(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		n := r.follow()
		r.expect("INSERT INTO brands (id) SELECT seq FROM "+r.Series(maxLookups+1), "purge product")
		r.Exec("INSERT INTO products (id) SELECT seq FROM " + r.Series(2*keysPerDelete+1))
		r.drain()
		if got := len(r.sink.take()); got != 2*keysPerDelete+1 || n.stats().Purges != 3 {
			t.Errorf("deleted %d keys; %+v", got, n.stats())
		}
	})
}

func TestKeysAreBoundedAcrossTransactions(t *testing.T) {
	product := &target{}
	var all changes
	for i := range maxKeys + 10 {
		var one changes
		one.of(product).addKey(loader.Group{Values: fmt.Sprint(i)})
		all.merge(one)
	}
	if o := all.of(product); o.purge != purgeTooMany || len(o.keys) > 0 {
		t.Errorf("%d keys wait, with the purge %+v", len(o.keys), o.purge)
	}
}

func TestFailedKeysQueryPurges(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.loaders = strings.Replace(productLoader, "WHERE brand_id", "WHERE no_such_column", 1)
		r.follow()
		r.expect("BEGIN; INSERT INTO brands VALUES (1, 'a'); INSERT INTO products (id) VALUES (2); COMMIT", "doubt product", "product:2")
	})
}

func TestReloadPurgesOnlyWhatIsNew(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		n := r.follow()
		r.loaders = strings.Replace(productLoader, "    watch:", "    ttl: 1h\n    watch:", 1)
		n.SetLoaders(r.set())
		r.expect("INSERT INTO products VALUES (1, 7, 'a')", "product:1")

		r.loaders = strings.Replace(productLoader, "SELECT name", "SELECT name, brand_id", 1)
		n.SetLoaders(r.set())
		r.expect("", "doubt product")
		r.expect("UPDATE products SET brand_id = 6; UPDATE products SET brand_id = 7", "product:1")

		r.loaders += loaderOf("brand", "int", "brands", "id")
		n.SetLoaders(r.set())
		r.expect("INSERT INTO products VALUES (2, 8, 'a')", "product:2", "doubt brand")
		r.expect("INSERT INTO brands VALUES (7, 'a')", "product:1", "brand:7")

		r.loaders = loaderOf("brand", "int", "brands", "id")
		n.SetLoaders(r.set())
		r.expect("UPDATE brands SET name = 'b'; DELETE FROM products", "brand:7")
	})
}

// afterGap is what a stream does about product 1, which was inserted while it was down.
func (r *rig) afterGap() []string {
	if r.Engine == "postgres" {
		return []string{"doubt mark", "doubt product"}
	}
	return []string{"product:1"}
}

func TestCutStreamIsReplayedOrPurged(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		proxy := testbed.StartProxy(t, r.Addr)
		r.watchURL = r.URLAt(proxy.Addr)
		n := r.follow()
		proxy.Cut()
		r.awaitDown(n, "")
		r.Exec("INSERT INTO products (id) VALUES (1)")
		if cause := n.stats().Cause; strings.Contains(cause, "127.0.0.1") || strings.Contains(cause, testbed.DatabasePassword) {
			t.Errorf("the cause tells too much: %s", cause)
		}
		proxy.Heal()
		r.awaitUp(n)
		r.expect("", r.afterGap()...)
	})
}

func TestFrozenStreamIsNoticed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		proxy := testbed.StartProxy(t, r.Addr)
		r.watchURL = r.URLAt(proxy.Addr)
		n := r.follow()
		hold := proxy.Hold(testbed.ToClient)
		r.Exec("INSERT INTO products (id) VALUES (1)")
		r.awaitDown(n, "")
		hold.Release()
		r.awaitUp(n)
		r.expect("", r.afterGap()...)
	})
}

// withAbsentStandby gives test the statements that make a commit wait for a standby, one that
// counts the commits which do, and one that lets them through.
func withAbsentStandby(t *testing.T, test func(t *testing.T, r *rig, hold, held, allow string)) {
	t.Helper()
	t.Parallel()
	semiSync := dialect("rpl_semi_sync_master", "rpl_semi_sync_source")
	for name, c := range map[string]struct {
		start             func(testbed.TB, ...testbed.Option) *testbed.Database
		args              []string
		hold, held, allow string
	}{
		"postgres": {
			testbed.StartPostgres, []string{"-c", "synchronous_standby_names=absent", "-c", "synchronous_commit=local"},
			"SET LOCAL synchronous_commit = on;", "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
			"SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
		},
		"mysql": {
			testbed.StartMySQL,
			[]string{dialect("--rpl-semi-sync-master-wait-point=AFTER_SYNC", "--plugin-load-add=semisync_source.so"), "--" + semiSync + "_timeout=60000"},
			"SET GLOBAL " + semiSync + "_enabled = ON;", "SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'",
			"SET GLOBAL " + semiSync + "_enabled = OFF",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, c.start(t, testbed.Args(c.args...))), c.hold, c.held, c.allow)
		})
	}
}

func TestDeleteWaitsUntilTheCommitIsVisible(t *testing.T) {
	withAbsentStandby(t, func(t *testing.T, r *rig, hold, _, allow string) {
		n := r.follow()
		committed := r.background("BEGIN; " + hold + " INSERT INTO products (id) VALUES (1); COMMIT")
		testbed.Eventually(t, "the commit is held back, and shows as lag", func() bool {
			return n.stats().Lag > heartbeat || r.sink.has("product:1")
		})
		if deleted, rows := r.sink.has("product:1"), r.Int("SELECT count(*) FROM products"); deleted || rows != 0 {
			t.Fatalf("deleted: %t, with %d rows visible", deleted, rows)
		}
		r.Exec(allow)
		committed()
		r.expect("", "product:1")
	})
}

func TestFirstPurgeWaitsUntilEarlierCommitsAreVisible(t *testing.T) {
	withAbsentStandby(t, func(t *testing.T, r *rig, hold, held, allow string) {
		var committed func()
		commit := func() {
			committed = r.background("BEGIN; " + hold + " INSERT INTO products (id) VALUES (1); COMMIT")
			testbed.Eventually(t, "the commit is held back", func() bool { return r.Int(held) == 1 })
		}
		var n node
		if r.Engine == "postgres" {
			n = r.joinAround(commit)
		} else {
			commit()
			n = r.join("")
		}
		testbed.Eventually(t, "the stream has been open for a while", func() bool {
			s := n.stream()
			if s == nil {
				return false
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.pending.end.Position.Log != "" && time.Since(s.started) > 2*heartbeat
		})
		r.sink.take() // whatever came before the commit was visible is of no use
		r.Exec(allow)
		committed()
		testbed.Eventually(t, "the row is outdated", func() bool { return r.sink.has("doubt product") || r.sink.has("product:1") })
	})
}

// joinAround starts a node whose slot neither waits for what commit does nor streams it.
// A new slot waits for two generations of transactions, and commit is in the third.
func (r *rig) joinAround(commit func()) node {
	r.t.Helper()
	awaited := func() (xid int) {
		return r.Int("SELECT coalesce(max(transactionid::text::bigint), 0) FROM pg_locks WHERE NOT granted")
	}
	endFirst, n := r.openWriter(), r.join("")
	testbed.Eventually(r.t, "the slot waits for the first", func() bool { return awaited() > 0 })
	xid, endSecond := awaited(), r.openWriter()
	endFirst()
	testbed.Eventually(r.t, "the slot waits for the second", func() bool { return awaited() > xid })
	commit()
	endSecond()
	return n
}

func TestStreamThatIsBehindIsNotCurrent(t *testing.T) {
	long := time.Now().Add(-time.Minute)
	s := &stream{wake: make(chan struct{}, 1), ahead: &milestone{1000, long}}
	for _, offset := range []uint64{900, 1000, 1100} {
		_ = s.committed(changes{}, commit{at: time.Now()}, position{Offset: offset}) // as one that lay in a buffer seems
		if s.reached(position{Offset: offset + 1}); s.pending.current.After(long) {
			t.Fatalf("current at offset %d", offset)
		}
	}
	s.ahead = &milestone{1200, time.Now().Add(time.Minute)} // however slow this test is
	if s.reached(position{Offset: 1200}); !s.prompt() {
		t.Error("it has caught up, and does not know")
	}
}
