package watch

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/check"
	"tiercache/internal/testbed"
)

// expectRemedies requires exactly these failures, by the start of their remedies, and returns the remedies.
func (r *rig) expectRemedies(want ...string) string {
	r.t.Helper()
	var got []string
	Check(r.t.Context(), r.set(), func(result check.Result) {
		if result.Err != nil {
			got = append(got, result.Remedy)
			r.t.Logf("%s: %v", result.What, result.Err)
		}
	})
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		r.t.Fatalf("got %q\nwant %q", got, want)
	}
	return strings.Join(got, "\n")
}

func TestCheckGivesRemediesThatWorkOnPostgres(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartPostgres(t, testbed.Args("-c", "wal_level=replica")))
	r.expectRemedies("ALTER SYSTEM SET wal_level = logical;")

	r = newRig(t, testbed.Postgres(t))
	role := "reader_" + r.Name
	r.Exec("DROP PUBLICATION tiercache; CREATE TABLE tags (id int PRIMARY KEY, product int); CREATE ROLE " + role + " LOGIN")
	r.watchURL = strings.Replace(r.URL, "//postgres:", "//"+role+":", 1)
	r.Exec(r.expectRemedies("ALTER ROLE "+role+" REPLICATION;", "CREATE PUBLICATION tiercache FOR TABLE brands, marks, products;"))
	r.expectRemedies()

	r.loaders += loaderOf("tags", "int", "tags", "product")
	r.Exec("ALTER PUBLICATION tiercache SET (publish = 'insert'); ALTER PUBLICATION tiercache SET TABLE marks, brands, products WHERE (id > 5)")
	r.Exec(r.expectRemedies("ALTER PUBLICATION tiercache SET (publish", "ALTER PUBLICATION tiercache DROP TABLE products;",
		"ALTER TABLE tags REPLICA IDENTITY FULL;", "ALTER PUBLICATION tiercache ADD TABLE tags;"))
	r.expectRemedies()

	r.Exec("ALTER PUBLICATION tiercache SET TABLES IN SCHEMA public")
	r.expectRemedies()

	r.Exec("ALTER PUBLICATION tiercache SET TABLE marks (id), brands, products (name)")
	r.loaders = loaderOf("a", "int", "absent", "id") + loaderOf("b", "int", "brands", "absent") + loaderOf("c", "int", "products", "id")
	r.expectRemedies("name a table", "name columns", "name columns")
}

func TestCheckGivesRemediesThatWorkOnMariaDB(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMariaDB(t, testbed.Args("--binlog-format=MIXED", "--binlog-row-image=MINIMAL")))
	r.Exec(fmt.Sprintf("CREATE USER reader@'127.0.0.1' IDENTIFIED BY '%s'; GRANT SELECT ON %s.* TO reader@'127.0.0.1'", testbed.DatabasePassword, r.Name))
	r.watchURL = strings.Replace(r.URL, "//"+r.Name+":", "//reader:", 1)
	const grant = "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'reader'@'127.0.0.1';"
	r.Exec(r.expectRemedies("SET GLOBAL binlog_format = 'ROW';", "SET GLOBAL binlog_row_image = 'FULL';", grant))
	r.expectRemedies()
	r.Exec("REVOKE REPLICATION SLAVE ON *.* FROM reader@'127.0.0.1'")
	r.Exec(r.expectRemedies(grant))

	r.Exec("ALTER TABLE products ADD FOREIGN KEY (brand_id) REFERENCES brands (id) ON DELETE CASCADE")
	r.loaders += loaderOf("a", "int", "absent", "id")
	r.expectRemedies("name a table", "make the foreign key RESTRICT")
}

func TestNodeIsReadyAndSaysWhyWhenTheStreamCannotStart(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec("DROP PUBLICATION tiercache")
	n := r.join("")
	testbed.Eventually(t, "ready", n.Ready)
	r.awaitDown(n, "no publication")
	r.Exec("CREATE PUBLICATION tiercache FOR ALL TABLES")
	r.awaitUp(n)
	r.expect("", "doubt mark", "doubt product")
}

func TestValidateWantsAWayToTheKeys(t *testing.T) {
	r := &rig{t: t, Database: &testbed.Database{URL: "postgres://127.0.0.1:1/shop"}, watchURL: "postgres://127.0.0.1:1/shop"}
	r.loaders = productLoader + "  all: {key: all, query: SELECT 1, watch: [{table: products}]}\n"
	if err := Validate(r.compile()); err != nil {
		t.Error(err)
	}
	r.loaders = strings.Replace(productLoader, ", params: {id: id}", "", 1)
	if err := Validate(r.compile()); err == nil || !strings.Contains(err.Error(), "test.yaml:10: loaders.product.watch[0]") {
		t.Errorf("got %v", err)
	}
}

func TestInspectionWaitsForNoTableLock(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		conn, err := r.DB.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		lock := map[string]string{"postgres": "BEGIN; LOCK TABLE products", "mysql": "LOCK TABLES products WRITE"}[r.Engine]
		n := r.follow() // first, since a new slot would wait for the lock's transaction
		if _, err := conn.ExecContext(t.Context(), lock); err != nil {
			t.Fatal(err)
		}
		n.mu.Lock()
		current := n.followers["shop"].current
		n.mu.Unlock()
		if err := current.refresh(t.Context()); err != nil {
			t.Error(err)
		}
		if _, err := conn.ExecContext(t.Context(), map[string]string{"postgres": "ROLLBACK", "mysql": "UNLOCK TABLES"}[r.Engine]); err != nil {
			t.Fatal(err)
		}
	})
}
