package watch

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/check"
	"tiercache/internal/testbed"
)

func (r *rig) remedies() (all []string) {
	r.t.Helper()
	Check(r.t.Context(), r.set(), func(result check.Result) {
		if result.Err != nil {
			all = append(all, result.Remedy)
			r.t.Logf("%s: %v\n%s", result.What, result.Err, result.Remedy)
		}
	})
	return all
}

// expectRemedies requires exactly these failures, by the start of their remedies, and returns the remedies.
func (r *rig) expectRemedies(want ...string) string {
	r.t.Helper()
	got := r.remedies()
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
	r.Exec("ALTER PUBLICATION tiercache SET TABLE marks, brands, products WHERE (id > 5)")
	r.Exec(r.expectRemedies(briefly+"ALTER PUBLICATION tiercache DROP TABLE ONLY products;",
		briefly+"ALTER TABLE tags REPLICA IDENTITY FULL;", "ALTER PUBLICATION tiercache ADD TABLE tags;"))
	r.expectRemedies()

	r.Exec("ALTER PUBLICATION tiercache SET TABLES IN SCHEMA public")
	r.expectRemedies()

	r.Exec("ALTER PUBLICATION tiercache SET TABLE marks (id), brands, products (name)")
	r.loaders = loaderOf("a", "int", "absent", "id") + loaderOf("b", "int", "brands", "absent") + loaderOf("c", "int", "products", "id")
	r.expectRemedies("name a table", "name columns", "name columns")
}

// setUp is a watched table t(…, v), as check may find it.
type setUp struct {
	name, tables string
	column       string // that watch names
	mendable     bool   // check passes after its remedies
	later        string // what the application does afterwards
}

var advisedSQL = regexp.MustCompile(`(?:CREATE|ALTER|DROP) (?:PUBLICATION|TABLE)[^;]*;`)

// adviceIsSafe follows the remedies, in their order and in the reverse, and writes after each statement.
func adviceIsSafe(t *testing.T, setUps []setUp) {
	t.Helper()
	r := newRig(t, testbed.Postgres(t))
	for _, s := range setUps {
		for _, reverse := range []bool{false, true} {
			r.Exec(`DROP PUBLICATION IF EXISTS tiercache, other; DROP TABLE IF EXISTS t CASCADE; DROP TABLE IF EXISTS u;
				CREATE TABLE u (v text); ` + s.tables + "; INSERT INTO t (id, slug) VALUES (1, 'a')")
			r.loaders = loaderOf("t", "text", "t", s.column)
			remedies := r.remedies()
			if len(remedies) == 0 {
				t.Errorf("%s: check finds nothing", s.name)
			}
			if reverse {
				slices.Reverse(remedies)
			}
			write := func(after string) {
				if _, err := r.DB.ExecContext(t.Context(), "UPDATE t SET v = 'new'; UPDATE u SET v = 'new'"); err != nil {
					t.Errorf("%s: after %s\n%v", s.name, after, err)
				}
			}
			for _, statement := range advisedSQL.FindAllString(strings.Join(remedies, "\n"), -1) {
				r.Exec(statement)
				write(statement)
			}
			if left := r.remedies(); s.mendable != (len(left) == 0) {
				t.Errorf("%s: after %q, check says %q", s.name, remedies, left)
			}
			if s.later != "" {
				r.Exec(s.later)
				write(s.later)
			}
		}
	}
}

const (
	keyless = "CREATE TABLE t (id int, slug text, v text)"
	keyed   = "CREATE TABLE t (id int PRIMARY KEY, slug text, v text)"
	ours    = "; CREATE PUBLICATION tiercache FOR TABLE marks"
)

func TestAdviceLetsTheApplicationWrite(t *testing.T) {
	t.Parallel()
	adviceIsSafe(t, []setUp{
		{name: "no key", tables: keyless, column: "slug", mendable: true},
		{name: "no key, to be added", tables: keyless + ours, column: "slug", mendable: true},
		{name: "no key, nor the column", tables: keyless, column: "absent"},
		{name: "a deferrable key", tables: "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, slug text, v text)", column: "id", mendable: true},
		{name: "identity nothing", tables: keyed + "; ALTER TABLE t REPLICA IDENTITY NOTHING", column: "id", mendable: true},
		{name: "another's column list", tables: keyed + "; CREATE PUBLICATION other FOR TABLE t (id, v)", column: "slug"},
		{name: "our column list", tables: keyed + ours + ", t (id, slug)", column: "slug"},
		{name: "only inserts, of all tables", tables: keyed + "; CREATE PUBLICATION tiercache FOR ALL TABLES WITH (publish = 'insert')", column: "id", mendable: true},
		{name: "an heir with no key", tables: keyed + "; CREATE TABLE heir () INHERITS (t)", column: "id", mendable: true},
		{name: "an unlogged heir", tables: keyed + "; CREATE UNLOGGED TABLE heir () INHERITS (t)", column: "id"},
		{
			name: "partitions with no key", tables: keyless + " PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1)",
			column: "id", mendable: true, later: "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)",
		},
	})
}

func TestAdviceThatTimesOutChangesNothing(t *testing.T) {
	t.Parallel()
	for name, tables := range map[string]string{"create": keyless, "add": keyless + ours} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, testbed.Postgres(t))
			r.Exec("DROP PUBLICATION tiercache; " + tables)
			r.loaders = loaderOf("t", "text", "t", "slug")
			remedies := strings.Join(r.remedies(), " ")
			endReader := r.openTransaction("SELECT FROM t")
			console, err := r.DB.Conn(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer console.Close()
			timedOut := false
			for statement := range strings.SplitSeq(remedies, ";") { // as psql does, whatever fails
				_, err := console.ExecContext(t.Context(), statement)
				timedOut = timedOut || err != nil && strings.Contains(err.Error(), "lock timeout")
			}
			endReader()
			if !timedOut {
				t.Errorf("nothing timed out in %s", remedies)
			}
			r.Exec("UPDATE t SET v = 'new'")
		})
	}
}

func TestCheckFindsAPublicationThatRefusesWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.Exec(keyless)
	r.loaders = "  all: {key: all, query: SELECT 1, watch: [{table: t}]}\n"
	r.Exec(r.expectRemedies(briefly + "ALTER TABLE t REPLICA IDENTITY FULL;"))
	r.Exec("UPDATE t SET v = 'new'")
	r.expectRemedies()
}

func TestCheckGivesRemediesThatWorkOnMySQL(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMySQL(t, testbed.Args("--binlog-format=MIXED", "--binlog-row-image=MINIMAL")))
	r.Exec(fmt.Sprintf("CREATE USER reader@'127.0.0.1' IDENTIFIED BY '%s'; GRANT SELECT ON %s.* TO reader@'127.0.0.1'", testbed.DatabasePassword, r.Name))
	r.watchURL = strings.Replace(r.URL, "//"+r.Name+":", "//reader:", 1)
	const grant = "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'reader'@'127.0.0.1';"
	r.Exec(r.expectRemedies("SET GLOBAL binlog_format = 'ROW';", "SET GLOBAL binlog_row_image = 'FULL';", grant))
	r.expectRemedies()
	r.Exec("REVOKE REPLICATION SLAVE ON *.* FROM reader@'127.0.0.1'")
	r.Exec(r.expectRemedies(grant))

	r.Exec("ALTER TABLE products ADD FOREIGN KEY (brand_id) REFERENCES brands (id) ON DELETE CASCADE")
	r.loaders += loaderOf("a", "int", "absent", "id")
	r.expectRemedies("name a table")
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

func TestInspectionWaitsForNoTableLock(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		conn, err := r.DB.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		lock := map[string]string{"postgres": "BEGIN; LOCK TABLE products", "mysql": "LOCK TABLES products WRITE"}[r.Engine]
		r.Exec(brandedView)
		r.loaders += brandedLoader + "      - {table: brands, ignore: true}\n"
		n := r.follow() // first, since a new slot would wait for the lock's transaction
		if _, err := conn.ExecContext(t.Context(), lock); err != nil {
			t.Fatal(err)
		}
		r.inspect(n)
		if _, err := conn.ExecContext(t.Context(), map[string]string{"postgres": "ROLLBACK", "mysql": "UNLOCK TABLES"}[r.Engine]); err != nil {
			t.Fatal(err)
		}
	})
}
