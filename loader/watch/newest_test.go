//go:build newest

// These tests need Postgres 18 and Oracle's MySQL: see make test-newest.

package watch

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"

	"tiercache/internal/testbed"
)

func TestAdviceLetsTheApplicationWriteGeneratedColumns(t *testing.T) {
	t.Parallel()
	const (
		stored  = "; ALTER TABLE t ADD folded text GENERATED ALWAYS AS (lower(slug)) STORED"
		virtual = "; ALTER TABLE t ADD folded text GENERATED ALWAYS AS (lower(slug)) VIRTUAL"
	)
	adviceIsSafe(t, []setUp{
		{name: "stored", tables: keyed + stored, column: "slug", mendable: true},
		{name: "stored, published", tables: keyed + stored + ours + ", t", column: "slug", mendable: true},
		{name: "stored, no key", tables: keyless + stored + ours, column: "slug", mendable: true},
		{name: "stored, in the key", tables: keyless + stored + ", ADD PRIMARY KEY (id, folded)" + ours, column: "id", mendable: true},
		{name: "stored, in another's publication", tables: keyed + stored + "; CREATE PUBLICATION other FOR TABLE t", column: "slug"},
		{name: "virtual", tables: keyed + virtual, column: "slug"},
		{name: "virtual, no key", tables: keyless + virtual, column: "slug"},
		{name: "virtual, full", tables: keyed + virtual + ", REPLICA IDENTITY FULL" + ours, column: "slug"},
	})
}

func TestPublishedGeneratedColumn(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec(`CREATE TABLE users (id int PRIMARY KEY, email text, folded text GENERATED ALWAYS AS (lower(email)) STORED);
		ALTER PUBLICATION tiercache SET (publish_generated_columns = stored)`)
	r.loaders = loaderOf("user", "text", "users", "folded")
	n := r.follow()
	r.expect("INSERT INTO users VALUES (1, 'Ann'), (2, 'Bob')", "user:ann", "user:bob")
	r.expect("DELETE FROM users WHERE id = 1", "doubt user")
	r.Exec(r.expectRemedies(briefly + "ALTER TABLE users REPLICA IDENTITY FULL;"))
	r.inspect(n)
	r.expect("", "doubt user")
	r.expect("UPDATE users SET email = 'Rob'", "user:bob", "user:rob")
}

func TestGTIDAdviceRefusesNoStatement(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMySQL(t, testbed.Args("--gtid-mode=OFF", "--enforce-gtid-consistency=OFF")))
	r.Exec(r.expectRemedies("SET GLOBAL enforce_gtid_consistency = WARN;"))
	r.Exec("CREATE TABLE plain (id int) ENGINE MyISAM")
	r.follow()
	r.expect("BEGIN; INSERT INTO products (id) VALUES (1); INSERT INTO plain VALUES (1); COMMIT", "product:1")
}

func TestCompressedTransactionsOverTLS(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	r.watchURL += "?tls=skip-verify" // MySQL makes its own certificate
	r.follow()
	const compress = "SET binlog_transaction_compression = ON; "
	r.expect(compress+"BEGIN; INSERT INTO products VALUES (1, 7, 'a'); INSERT INTO products VALUES (2, 8, 'b'); COMMIT", "product:1", "product:2")
	r.expect(compress+"XA START 'c'; UPDATE products SET id = 3 WHERE id = 2; XA END 'c'; XA PREPARE 'c'; XA COMMIT 'c'", "product:2", "product:3")
}

// It is not parallel, since it weighs the heap.
func TestCompressedTransactionIsNeverHeldWhole(t *testing.T) {
	const rows, rowSize = 64 << 10, 1 << 10
	r := newRig(t, testbed.MySQL(t))
	r.Exec("CREATE TABLE noise (bytes blob)")
	src := newMySQL(plans(r.set(), nil)["shop"])
	defer src.close()
	if _, err := src.inspect(t.Context()); err != nil {
		t.Fatal(err)
	}
	r.Exec(fmt.Sprintf("SET binlog_transaction_compression = ON; INSERT INTO noise SELECT random_bytes(%d) FROM %s", rowSize, r.Series(rows)))
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	if _, _, err := src.open(t.Context(), nil, false); err != nil {
		t.Fatal(err)
	}
	for read := 0; read < rows*rowSize/2; {
		event, err := src.(*mysql).events.next()
		if err != nil {
			t.Fatal(err)
		}
		if event.Header.EventType == replication.WRITE_ROWS_EVENTv2 {
			read += len(event.RawData)
		}
	}
	if grown := heap() - before; grown > rows*rowSize/4 {
		t.Errorf("halfway through a transaction of %d bytes, the heap has grown by %d", rows*rowSize, grown)
	}
}
