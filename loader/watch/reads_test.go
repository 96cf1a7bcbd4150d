package watch

import (
	"slices"
	"strings"
	"testing"

	"tiercache/internal/check"
	"tiercache/internal/testbed"
)

const brandedLoader = `
  branded:
    key: branded:<id:int>
    query: SELECT * FROM branded WHERE id = :id
    watch:
      - {table: products, params: {id: id}}
`

const brandedView = "CREATE VIEW branded AS SELECT p.id, p.name, b.name AS brand FROM products p JOIN brands b ON b.id = p.brand_id"

func (r *rig) showOldRows(table string) {
	if r.Engine == "postgres" {
		r.Exec("ALTER TABLE " + table + " REPLICA IDENTITY FULL")
	}
}

func (r *rig) notes() (all string) {
	Check(r.t.Context(), r.set(), func(result check.Result) { all += result.Note })
	return all
}

func TestCheckNotesRulesThatTheJoinsContradict(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	const own, parent = "{table: products, params: {id: id}}", `{table: products, keys: "SELECT id FROM products WHERE brand_id = :id"}`
	for rules, want := range map[string]string{own: parent, "{table: products, params: {id: brand_id}}": own, own + ", " + parent: "", "{table: products}": ""} {
		r.loaders = "  p: {key: 'p:<id:int>', query: 'SELECT b.name FROM products a JOIN products b ON b.id = a.brand_id WHERE a.id = :id', watch: [" + rules + "]}\n"
		if notes := r.notes(); !strings.Contains(notes, want) || want == "" && notes != "" {
			t.Errorf("%s: got %q, want %s", rules, notes, want)
		}
	}
}

func TestCheckPrintsRulesThatWork(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.Exec(brandedView + "; INSERT INTO products VALUES (1, 7, 'a'), (2, 8, 'b')")
		r.loaders = brandedLoader
		lines := strings.Split(r.expectRemedies("add to loaders.branded.watch:"), "\n")
		if len(lines) != 4 {
			t.Fatalf("want a rule, and the way to ignore the table: %q", lines)
		}
		r.loaders = brandedLoader + "    " + lines[3] + "\n"
		r.expectRemedies()
		r.loaders = brandedLoader + "    " + lines[1] + "\n"
		r.expectRemedies()
		r.follow()
		r.expect("INSERT INTO brands VALUES (7, 'acme')", "branded:1")
	})
}

func TestLoaderWithAnUnlistedTableIsLateAndOthersAreNot(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.Exec(brandedView)
		r.loaders, r.settings = productLoader+brandedLoader, "watch_max_lag: 1s"
		n := r.join("")
		r.awaitDown(n, "loader branded reads table brands")
		testbed.Eventually(t, "only that loader is late", func() bool { return slices.Equal(n.stats().Late, []string{"branded"}) })
		r.expect("INSERT INTO products VALUES (1, 7, 'a')", "branded:1", "product:1", "doubt branded", "doubt product", "doubt mark")

		r.loaders += "      - {table: brands, ignore: true}\n"
		n.SetLoaders(r.set())
		testbed.Eventually(t, "none is late", func() bool { return n.stats().Up && n.stats().Late == nil })
		r.expect("")
	})
}

func TestUpdateOfUnreadColumnsDeletesNothing(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.Exec("ALTER TABLE products ADD views int DEFAULT 0, ADD story text; INSERT INTO products VALUES (1, 7, 'a', 0, repeat('long', 15000))")
		r.showOldRows("products")
		r.loaders += `
  story: {key: 'story:<id:int>', query: 'SELECT story FROM products WHERE id = :id', watch: [{table: products, params: {id: id}}]}
  whole: {key: 'whole:<id:int>', query: 'SELECT * FROM products WHERE id = :id', watch: [{table: products, params: {id: id}}]}
  named: {key: 'named:<id:int>', query: 'SELECT * FROM products WHERE id = :id', watch: [{table: products, params: {id: id}, columns: [name]}]}
computed:
  card: {key: 'card:<brand:int>', watch: [{table: products, params: {brand: brand_id}, columns: [story]}]}
`
		r.follow()
		r.expect("UPDATE products SET views = views + 1", "whole:1")
		r.expect("UPDATE products SET name = NULL", "product:1", "whole:1", "named:1")
		r.expect("UPDATE products SET story = concat(story, '.')", "story:1", "whole:1", "card:7")
		r.expect("UPDATE products SET brand_id = 8", "whole:1", "card:7", "card:8")
	})
}

func TestCheckSaysHowPostgresCanShowUnreadColumns(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.Postgres(t))
	r.loaders = "  product: {key: 'product:<id:int>', query: 'SELECT name FROM products WHERE id = :id', watch: [{table: products, params: {id: id}}]}\n"
	r.Exec("INSERT INTO products VALUES (1, 7, 'a')")
	n := r.follow()
	r.expect("UPDATE products SET brand_id = 8", "product:1")
	r.Exec(advisedSQL.FindString(r.notes()))
	r.inspect(n)
	r.expect("", "doubt product")
	if r.expect("UPDATE products SET brand_id = 9"); r.notes() != "" {
		t.Errorf("check still says %s", r.notes())
	}
}

func TestOnlyASchemaChangeOfWhatIsReadPurges(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.Exec(brandedView)
		r.loaders = productLoader + brandedLoader + "      - {table: brands, ignore: true}\n"
		n := r.follow()
		alter := func(postgres, mysql string, want ...string) {
			r.t.Helper()
			r.Exec(map[string]string{"postgres": postgres, "mysql": mysql}[r.Engine])
			r.inspect(n)
			r.expect("", want...)
		}
		both := func(statement string, want ...string) { r.t.Helper(); alter(statement, statement, want...) }
		alter("ALTER TABLE products ADD views int DEFAULT 5, ADD code int", "ALTER TABLE products ADD views int DEFAULT 5 FIRST, ADD code int")
		r.expect("INSERT INTO products (id) VALUES (1)", "product:1", "branded:1")
		alter("ALTER TABLE products ALTER views TYPE bigint", "ALTER TABLE products MODIFY views bigint")
		both("ALTER TABLE products RENAME COLUMN views TO looks")
		both("ALTER TABLE products ADD CONSTRAINT name UNIQUE (id, code)")
		both("ALTER TABLE products DROP COLUMN looks")
		r.expect("UPDATE products SET name = 'a'", "product:1", "branded:1")
		both(strings.Replace(brandedView, "CREATE", "CREATE OR REPLACE", 1)+" WHERE p.id > 0", "doubt branded")
		both("DROP VIEW branded", "doubt branded")
		alter("ALTER TABLE products ALTER name TYPE text USING upper(name)", "ALTER TABLE products DROP INDEX name, DROP name, ADD name text", "doubt product", "doubt branded")
	})
}

// The stream that replays the insert has the columns' places from after the ALTER.
func TestRowsReadWithALaterLayoutPurge(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	proxy := testbed.StartProxy(t, r.Addr)
	r.watchURL = r.URLAt(proxy.Addr)
	n := r.follow()
	during := func(statements string) {
		proxy.Cut()
		r.awaitDown(n, "")
		r.Exec(statements)
		proxy.Heal()
		r.awaitUp(n)
	}
	during("INSERT INTO products VALUES (1, NULL, 'a'); ALTER TABLE products ADD views int")
	r.expect("", "product:1")
	during("INSERT INTO products VALUES (2, NULL, 'a', 0); ALTER TABLE products ADD code int FIRST")
	r.expect("", "doubt product")
}

func TestAlterationsThatSpareAColumn(t *testing.T) {
	for text, want := range map[string]string{
		"ALTER TABLE shop.t ADD a decimal(5, 2) DEFAULT 1, ADD INDEX name (name, id), ALGORITHM = INSTANT": "spares",
		"ALTER ONLINE TABLE t DROP INDEX name, RENAME KEY name TO b, COMMENT 'name'":                       "spares",
		"ALTER TABLE t MODIFY a bigint, ENGINE=InnoDB":                                                     "spares",
		"ALTER TABLE t ADD a int AFTER name":                                                               "moves",
		"ALTER TABLE t DROP `index`":                                                                       "moves",
		"ALTER TABLE t CHANGE a `Name` int":                                                                "touches",
		"ALTER TABLE t ADD b int, DROP COLUMN name":                                                        "touches",
		"ALTER TABLE t COMMENT 'a' ENGINE = BLACKHOLE":                                                     "unsure",
		"ALTER IGNORE TABLE t ADD UNIQUE (a)":                                                              "unsure",
		"ALTER TABLE t CONVERT TO CHARACTER SET latin1":                                                    "unsure",
		"ALTER TABLE t ADD a int, RENAME TO u":                                                             "unsure",
		"ALTER TABLE t DROP PARTITION p":                                                                   "unsure",
		"ALTER TABLE t DROP SYSTEM VERSIONING":                                                             "unsure",
		"ALTER TABLE":                                                                                      "unsure",
	} {
		got := "spares"
		switch a, understood := readStatement(text).alteration(); {
		case !understood:
			got = "unsure"
		case a.mentions("NAME"):
			got = "touches"
		case a.moves:
			got = "moves"
		}
		if got != want {
			t.Errorf("%s: %s, want %s", text, got, want)
		}
	}
}

func TestMySQLChangesThatLookLikeNone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	r.Exec(`CREATE TABLE priced (id int PRIMARY KEY, name text, price int); CREATE TABLE keyless (id int, name varchar(9));
		CREATE TABLE parents (a int, b int, name text, PRIMARY KEY (a, b));
		CREATE TABLE children (a int, b int, FOREIGN KEY (a, b) REFERENCES parents (a, b) ON UPDATE CASCADE);
		CREATE TABLE documents (id int PRIMARY KEY, body json); INSERT INTO documents VALUES (1, '{"a": 1}');
		INSERT INTO parents VALUES (1, 1, 'a'); INSERT INTO children VALUES (1, 1); INSERT INTO products VALUES (1, 7, 'a');` +
		dialect("ALTER TABLE products ADD SYSTEM VERSIONING", "DO 1"))
	r.loaders += `
  priced: {key: 'priced:<id:int>', query: 'SELECT name, price FROM priced WHERE id = :id', watch: [{table: priced, params: {id: id}, columns: [price]}]}
  keyless: {key: 'keyless:<id:int>', query: 'SELECT name FROM keyless WHERE id = :id', watch: [{table: keyless, params: {id: id}}]}
  document: {key: 'document:<id:int>', query: 'SELECT body FROM documents WHERE id = :id', watch: [{table: documents, params: {id: id}}]}
  family:
    key: family:<id:int>
    query: SELECT c.b, p.name FROM children c JOIN parents p ON p.a = c.a WHERE c.a = :id
    watch: [{table: children, params: {id: a}}, {table: parents, params: {id: a}}]
`
	r.follow()
	r.expect("DELETE FROM products", "product:1")
	r.expect("UPDATE parents SET b = 2", "family:1")
	for _, body := range []string{"JSON_OBJECT('a', 1.5)", `'{"a": "1.5"}'`} {
		r.expect("UPDATE documents SET body = "+body, "document:1")
	}
	r.expect("ALTER TABLE priced DROP name, ADD name text", "doubt priced")
	r.expect("ALTER TABLE keyless ADD PRIMARY KEY (id, name)", "doubt keyless") // which may turn NULL into ''
}
