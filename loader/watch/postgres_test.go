package watch

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestPostgresRowImages(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec(`CREATE SCHEMA other; CREATE TABLE other."Products" (id int PRIMARY KEY);
		CREATE TABLE narrow (id int PRIMARY KEY, code char(8));
		CREATE TABLE wide (id int PRIMARY KEY, slug text, n int); ALTER TABLE wide REPLICA IDENTITY FULL, ALTER slug SET STORAGE EXTERNAL`)
	r.loaders += loaderOf("other", "int", `other."Products"`, "id") + loaderOf("narrow", "text", "narrow", "code") + loaderOf("wide", "text", "wide", "slug")
	r.follow()

	r.expect(`INSERT INTO other."Products" VALUES (1)`, "other:1")
	r.expect("INSERT INTO narrow VALUES (1, 'ab'), (2, NULL)", "narrow:ab")
	r.expect("UPDATE narrow SET code = 'cd' WHERE id = 1", "narrow:cd", "doubt narrow")
	r.expect("DELETE FROM narrow", "doubt narrow")
	toasted := strings.Repeat(strings.ToLower(rand.Text()), 200)
	r.expect("INSERT INTO wide VALUES (1, '"+toasted+"', 0)", "wide:"+toasted)
	r.expect("UPDATE wide SET n = 1", "wide:"+toasted)
	r.expect("UPDATE wide SET slug = 'short'", "wide:"+toasted, "wide:short")
}

func TestPostgresPartitions(t *testing.T) {
	t.Parallel()
	for _, viaRoot := range []string{"false", "true"} {
		t.Run("via root "+viaRoot, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testbed.Postgres(t))
			r.Exec(`CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id);
				CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10);
				CREATE TABLE high PARTITION OF orders FOR VALUES FROM (10) TO (20);
				DROP PUBLICATION tiercache; CREATE PUBLICATION tiercache FOR TABLE marks, orders WITH (publish_via_partition_root = ` + viaRoot + ")")
			r.loaders = loaderOf("order", "int", "orders", "id")
			n := r.follow()
			r.expect("INSERT INTO orders VALUES (1); INSERT INTO high VALUES (11)", "order:1", "order:11")
			r.expect("UPDATE orders SET id = 12 WHERE id = 1", "order:1", "order:12")
			r.expect("ALTER TABLE orders DETACH PARTITION high", "doubt order")

			r.loaders = loaderOf("low", "int", "low", "id")
			n.SetLoaders(r.set())
			r.expect("", "doubt low")
			r.expect("INSERT INTO orders VALUES (2)", "low:2")
		})
	}
}

func TestTableTakenOutOfThePublicationIsReported(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec("DROP PUBLICATION tiercache; CREATE PUBLICATION tiercache FOR TABLE products, brands, marks")
	n := r.follow()
	r.expect("ALTER PUBLICATION tiercache DROP TABLE products", "doubt product")
	r.awaitDown(n, "table products is not in the publication")
	r.expect("ALTER PUBLICATION tiercache ADD TABLE products", "doubt product")
	r.awaitUp(n)
}

func TestQuietStreamLetsPostgresRecycleItsLog(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.follow()
	r.Exec("CREATE TABLE unwatched ()")
	written := r.Int("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
	testbed.Eventually(t, "the slot advances", func() bool {
		return r.Int("SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots WHERE database = current_database() AND temporary") >= written
	})
}

func TestStreamIsNeverASynchronousStandby(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t, testbed.Args("-c", "synchronous_commit=local")))
	n := r.follow()
	r.Exec("ALTER SYSTEM SET synchronous_standby_names = '*'")
	r.Exec("SELECT pg_reload_conf()")
	const waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	testbed.Eventually(t, "the setting is in force", func() bool { return r.Int("SELECT length(current_setting('synchronous_standby_names'))") == 1 })
	r.Exec("CHECKPOINT") // the checkpointer is what makes commits wait
	committed := r.background("BEGIN; SET LOCAL synchronous_commit = on; INSERT INTO products (id) VALUES (1); COMMIT")
	testbed.Eventually(t, "the commit waits", func() bool { return r.Int("SELECT count(*) "+waiting) == 1 })
	for range 2 {
		r.inspect(n)
		r.awaitReport()
	}
	if r.Int("SELECT count(*) "+waiting) != 1 || r.Int("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") != 0 {
		t.Fatal("the stream stands in for a standby")
	}
	r.Exec("SELECT pg_cancel_backend(pid) " + waiting)
	committed()
	r.expect("", "product:1")

	// Since nothing is confirmed, a new slot has to let the WAL go.
	before := r.Int("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
	r.Exec(fmt.Sprintf("SELECT pg_logical_emit_message(true, '', repeat('x', 1 << 20)) FROM generate_series(0, %d)", maxUnconfirmed>>20))
	testbed.Eventually(t, "no slot holds the WAL", func() bool {
		return r.Int("SELECT coalesce(min(restart_lsn - '0/0'), 0)::bigint FROM pg_replication_slots") > before+maxUnconfirmed
	})
	r.expect("INSERT INTO products (id) VALUES (2)", "product:2")
}

// awaitReport waits until the stream has told Postgres that it has read all there is.
func (r *rig) awaitReport() {
	r.t.Helper()
	now := r.Int("SELECT (extract(epoch FROM now()) * 1e6)::bigint")
	end := r.Int("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint")
	testbed.Eventually(r.t, "the stream reports", func() bool {
		return r.Int(`SELECT count(*) FROM pg_stat_replication
			WHERE extract(epoch FROM reply_time) * 1e6 > $1 AND write_lsn - '0/0' >= $2`, now, end) == 1
	})
}

func (r *rig) awaitSlots(want int) {
	r.t.Helper()
	testbed.Eventually(r.t, fmt.Sprint(want, " slots"), func() bool {
		return r.Int("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == want
	})
}

func TestSlotEndsWithANodeThatFreezesBeforeStreaming(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	proxy := testbed.StartProxy(t, r.Addr)
	r.watchURL = r.URLAt(proxy.Addr)
	start := proxy.HoldOn(testbed.ToServer, "START_REPLICATION")
	r.join("")
	start.Wait()
	r.awaitSlots(0)
	start.Release()
}

func TestSlotEndsWithANodeThatDiesWhileItIsMade(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t))
	proxy := testbed.StartProxy(t, r.Addr)
	r.watchURL = r.URLAt(proxy.Addr)
	r.openWriter()
	r.join("")
	r.awaitSlots(1)
	proxy.Cut()
	r.awaitSlots(0)
}

func TestLongTransactionHoldsUpNoDelete(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t))
	var endShorter, endLonger func()
	n := r.joinAround(func() { endShorter, endLonger = r.openWriter(), r.openWriter() })
	r.awaitUp(n)
	r.expect("INSERT INTO products (id) VALUES (1)", "doubt mark", "doubt product", "product:1")

	// Either could be a commit that was logged before the stream began.
	endShorter()
	r.expect("", "doubt mark", "doubt product")
	vouches := func() bool { return n.stream().state().checkpoint.Position.Offset > 0 }
	if vouches() {
		t.Error("a successor would be spared the purge that is still pending")
	}
	endLonger()
	testbed.Eventually(t, "the checkpoint counts", vouches)
	r.expect("", "doubt mark", "doubt product")
}

func TestRenamedEnumLabelPurges(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec("CREATE TYPE colour AS ENUM ('red'); ALTER TABLE products ADD colour colour")
	r.loaders = strings.Replace(productLoader, "SELECT name", "SELECT colour", 1)
	n := r.follow()
	r.Exec("ALTER TYPE colour RENAME VALUE 'red' TO 'rust'")
	r.inspect(n)
	r.expect("", "doubt product")
}

func TestBytesThatAreNotUTF8DoNotEndTheStream(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec("CREATE DATABASE " + db.Name + "_ascii TEMPLATE template0 ENCODING 'SQL_ASCII'")
	db.Name += "_ascii"
	db.URL = db.URLAt(db.Addr)
	var err error
	if db.DB, err = sql.Open("pgx", db.URL); err != nil {
		t.Fatal(err)
	}
	defer db.DB.Close()
	r := newRig(t, db)
	r.follow()
	r.expect(`INSERT INTO products (id, name) VALUES (1, E'caf\xe9')`, "product:1")
}

func TestSnapshotSeesAcrossWraparound(t *testing.T) {
	const snapshot = "4294967290:4294967300:4294967290,4294967298"
	for xid, want := range map[uint64]bool{4294967289: true, 4294967290: false, 4294967295: true, 2: false, 3: true, 4: false, 5: false} {
		if got, err := snapshotSees(snapshot, []commit{{number: 4294967200}, {number: xid}}); got != want || err != nil {
			t.Errorf("transaction %d: got %t, %v", xid, got, err)
		}
	}
}
