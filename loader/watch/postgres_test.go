package watch

import (
	"crypto/rand"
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

func TestSnapshotSeesAcrossWraparound(t *testing.T) {
	const snapshot = "4294967290:4294967300:4294967290,4294967298"
	for xid, want := range map[uint64]bool{4294967289: true, 4294967290: false, 4294967295: true, 2: false, 3: true, 4: false, 5: false} {
		if got, err := snapshotSees(snapshot, []commit{{number: 4294967200}, {number: xid}}); got != want || err != nil {
			t.Errorf("transaction %d: got %t, %v", xid, got, err)
		}
	}
}
