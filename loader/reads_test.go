package loader

import (
	"database/sql"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader/connect"
)

const readsSchema = `
CREATE TABLE countries (id int PRIMARY KEY, name text);
CREATE TABLE brands (id int PRIMARY KEY, name text, country_id int, updated_at int);
CREATE TABLE products (id int PRIMARY KEY, name text, brand_id int, parent_id int, views int, net int, tax int,
	gross int GENERATED ALWAYS AS (net + tax) STORED);
CREATE TABLE prices (product_id int, currency varchar(3), amount int, updated_at int);
CREATE TABLE currencies (code varchar(3), symbol text);
CREATE TABLE reviews (id int, product_id int, stars int, "lock" int);
CREATE TABLE "Odd One" ("Id" int, "a""b" int, "order" int, other int);
CREATE VIEW named AS SELECT p.id AS pid, b.name AS brand FROM products p LEFT JOIN brands b ON b.id = p.brand_id;
CREATE VIEW upper_view (k, label) AS SELECT pid, brand FROM named;
CREATE VIEW rated AS SELECT product_id, avg(stars) AS stars FROM reviews GROUP BY product_id;
CREATE VIEW priced AS SELECT r.product_id, r.currency, c.symbol FROM prices r JOIN currencies c ON c.code = r.currency`

const (
	byBrand   = "SELECT id FROM products WHERE brand_id = :id"
	byProduct = "products(brand_id id) id=id"
)

// Each table of want is written as name(columns) and its rules, of which a coarse one is "all".
var readsCases = []struct{ only, query, want string }{
	{"", `SELECT p.name, b.name AS views, n.name, r.amount, c.symbol, (SELECT count(*) FROM reviews v WHERE v.product_id = p.id) AS n
		FROM products p JOIN brands b ON b.id = p.brand_id LEFT JOIN countries n ON n.id = b.country_id
		JOIN prices r ON r.product_id = p.id AND r.currency = :currency JOIN currencies c ON c.code = r.currency WHERE p.id = :id`,
		"brands(country_id id name) " + byBrand +
			"; countries(id name) SELECT t2.id FROM brands t1 JOIN products t2 ON t2.brand_id = t1.id WHERE t1.country_id = :id" +
			"; currencies(code symbol) currency=code; prices(amount currency product_id) currency=currency id=product_id" +
			"; products(brand_id id name) id=id; reviews(product_id) id=product_id"},
	{"", `SELECT count(*) FROM products`, "products() all"},
	{"", `SELECT * FROM products WHERE id IN (:id)`, "products(*) id=id"},
	{"", `SELECT b.* FROM products p, brands b WHERE (b.id = brand_id AND (p.id = :id))`, "brands(*) " + byBrand + "; " + byProduct},
	{"", `SELECT GROSS * 2 FROM products WHERE ID = :id`, "products(gross id net tax) id=id"},
	{"", `SELECT 1 FROM brands NATURAL JOIN countries WHERE id = :id`, "brands(*) all; countries(*) all"},
	{"", `SELECT amount FROM prices LEFT JOIN reviews USING (product_id) WHERE product_id = :id`,
		"prices(amount product_id) id=product_id; reviews(product_id) id=product_id"},
	{"", `SELECT amount FROM prices RIGHT JOIN reviews USING (product_id) WHERE product_id = :id`,
		"prices(amount product_id) id=product_id; reviews(product_id) id=product_id"},
	{"", `SELECT max(net) FROM products GROUP BY brand_id HAVING min(tax) > 0 ORDER BY sum(views)`, "products(brand_id net tax views) all"},
	{"", `SELECT sum(net) OVER w FROM products WHERE id = :id WINDOW w AS (PARTITION BY tax ORDER BY views)`, "products(id net tax views) id=id"},
	{"", `SELECT "a""b" FROM "Odd One" o JOIN brands b ON b.id = o."order" WHERE o."Id" = :id`,
		`"Odd One"(Id a"b order) id=Id; brands(id) SELECT "Id" AS id FROM "Odd One" WHERE "order" = :id`},
	{"", `SELECT q.name FROM products p JOIN products q ON q.id = p.parent_id WHERE p.id = :id`,
		"products(id name parent_id) id=id | SELECT id FROM products WHERE parent_id = :id"},
	{"", `SELECT 1 FROM products p WHERE id = :id AND NOT EXISTS (SELECT * FROM prices WHERE product_id = p.id)`,
		"prices(product_id) id=product_id; products(id) id=id"},
	{"", `SELECT name FROM brands WHERE id IN (SELECT brand_id FROM products WHERE id = :id)`,
		"brands(id name) " + byBrand + "; " + byProduct},
	{"", `SELECT n FROM (SELECT r.product_id k, count(*) AS n FROM reviews r GROUP BY 1) t WHERE k = :id`, "reviews(product_id) id=product_id"},
	{"", `SELECT 1 FROM products p JOIN "Odd One" o ON o."a""b" = p.brand_id WHERE p.id = :id`, `"Odd One"(a"b) all; ` + byProduct},

	// Names that are no tables.
	{"", `WITH brands AS (SELECT id FROM products) SELECT id FROM brands WHERE id = :id`, "products(id) id=id"},
	{"", `WITH brands (k) AS (SELECT id FROM brands) SELECT k FROM brands WHERE k = :id`, "brands(id) id=id"},
	{"", `SELECT (WITH brands AS (SELECT 1 AS x) SELECT x FROM brands) FROM brands`, "brands() all"},
	{"", `WITH RECURSIVE brands AS (SELECT parent_id FROM products WHERE id = :id
		UNION ALL SELECT p.parent_id FROM products p JOIN brands b ON p.id = b.parent_id) SELECT * FROM brands`, "products(id parent_id) all"},
	{"", `SELECT 'FROM prices', extract(year FROM now()), substring(name FROM id) /* JOIN reviews */ FROM countries brands -- , prices`, "countries(id name) all"},
	{"", `SELECT count(*) FROM information_schema.tables`, ""},
	{"", `SELECT concat('it''s \\', name, '-- ') AS a FROM brands WHERE name <> 'é''' AND id = :id`, "brands(id name) id=id"},

	// Views.
	{"", `SELECT label FROM upper_view WHERE k = :id`, "brands(id name) " + byBrand + "; " + byProduct},
	{"", `SELECT stars FROM products p LEFT JOIN rated r ON r.product_id = p.id WHERE p.id = :id`, "products(id) id=id; reviews(product_id stars) id=product_id"},
	{"", `SELECT price FROM offers WHERE id = :id`, "prices(amount product_id) all; products(id) id=id"},
	{"", `SELECT symbol FROM priced WHERE product_id = :id AND currency = :currency`,
		"currencies(code symbol) currency=code; prices(currency product_id) currency=currency id=product_id"},

	// Equalities that prove nothing.
	{"", `SELECT 1 FROM products WHERE id = :id AND net = 1 OR tax = 1`, "products(id net tax) all"},
	{"", `SELECT 1 FROM products WHERE NOT id = :id`, "products(id) all"},
	{"", `SELECT 1 FROM products WHERE CASE WHEN net = 1 AND id = :id AND tax = 1 THEN false ELSE true END`, "products(id net tax) all"},
	{"", `SELECT 1 FROM products p LEFT JOIN brands b ON p.id = :id AND b.id = p.brand_id`, "brands(id) all; products(brand_id id) all"},
	{"", `SELECT 1 FROM products p LEFT JOIN brands b ON b.id = :id AND p.brand_id = b.id`, "brands(id) id=id; products(brand_id) all"},
	{"", `SELECT 1 FROM products p RIGHT JOIN brands b ON b.id = :id`, "brands(id) all; products() all"},
	{"", `SELECT 1 FROM (SELECT id FROM products ORDER BY net LIMIT 3) t WHERE id = :id`, "products(id net) all"},
	{"", `SELECT r FROM (SELECT id, rank() OVER (ORDER BY net) AS r FROM products) t WHERE id = :id`, "products(id net) all"},
	{"", `SELECT 1 FROM (SELECT max(id) AS id FROM products) t WHERE id = :id`, "products(id) all"},
	{"", `SELECT 1 FROM products p WHERE EXISTS (SELECT 1 FROM brands WHERE p.id = :id)`, "brands() all; products(id) all"},
	{"", `SELECT id FROM products WHERE id = :id UNION SELECT net FROM products`, "products(id net) all"},
	{"", `SELECT 1 FROM products p LEFT JOIN brands b JOIN countries c ON c.id = :id ON b.id = p.brand_id`, "brands(id) all; countries(id) id=id; products(brand_id) all"},

	// What cannot be seen.
	{"", `SELECT name FROM products p, nowhere WHERE p.id = :id`, "products(*) all; ? table nowhere (not found, or hidden from the user)"},
	{"", `SELECT p.nothing FROM products p`, "products(*) all; ? column p.nothing (not found)"},
	{"", `SELECT 1 FROM products p q r`, "products(*) all; ? the query (its SQL is not understood)"},
	{"", `SELECT opaque(id) FROM products WHERE id = :id`, "products(*) all; ? function opaque"},
	{"", `SELECT price_of(id) FROM products WHERE id = :id`, "prices(amount product_id) all; products(id) id=id"},

	{"postgres", `SELECT to_json(p) FROM products p WHERE id = :id::int`, "products(*) id=id"},
	{"postgres", `SELECT length(values) FROM tags WHERE id = CAST(:id AS bigint)`, "tags(id values) id=id"},
	{"postgres", `SELECT n.best FROM named n`, "brands(id name) all; products(brand_id id) all; reviews(stars) all"},
	{"postgres", `SELECT (t).uses, (t).tag FROM tags t`, "brands(country_id) all; tags(*) all"},
	{"postgres", `SELECT xmin::text FROM products`, "products(*) all"},
	{"postgres", `SELECT p.title FROM products p`, "products(*) all"},
	{"postgres", `SELECT b FROM brands t (a, b) WHERE a = :id`, "brands(id name) id=id"},
	{"postgres", `SELECT j.amount FROM (prices JOIN currencies ON true) j`, "currencies(*) all; prices(*) all"},
	{"postgres", `SELECT stars IS DISTINCT FROM id, 1. FROM reviews WHERE lock IN (1) AND product_id = :id FOR SHARE OF reviews`, "reviews(id lock product_id stars) id=product_id"},
	{"postgres", `SELECT x.stars, g FROM ONLY products p, generate_series(1, p.net) WITH ORDINALITY g, LATERAL (
		SELECT stars FROM reviews WHERE product_id = p.id LIMIT 1) x WHERE p.id = :id`, "products(id net) id=id; reviews(product_id stars) id=product_id"},
	{"postgres", `SELECT 1 FROM prices FULL JOIN reviews USING (product_id) WHERE product_id = :id`, "prices(product_id) all; reviews(product_id) all"},
	{"postgres", `SELECT 1 FROM (SELECT DISTINCT ON (net) id, net FROM products) t WHERE id = :id`, "products(id net) all"},
	{"postgres", `SELECT 1 FROM (SELECT id FROM products GROUP BY ROLLUP (id)) t WHERE id = :id`, "products(id) all"},
	{"postgres", `(SELECT id FROM products) ORDER BY net`, "products(*) all"},
	{"postgres", `SELECT EXISTS (TABLE tags), brand_count()`, "brands(country_id) all; tags(*) all"},
	{"postgres", `SELECT v FROM far.parts WHERE id = :id`, "far.parts(id v) id=id"},
	{"postgres", `SELECT name FROM frozen, pg_class, products p WHERE p.id = :id`, "products(id name) id=id; ? materialized view frozen"},
	{"postgres", `WITH RECURSIVE t AS (SELECT id FROM brands UNION ALL SELECT id FROM t) SEARCH DEPTH FIRST BY id SET o CYCLE id SET c USING w SELECT 1 FROM t`, "brands(id) all"},

	{"mysql", `SELECT 1 FROM "😀", "a "."", nowhere.t`, "? table a . (not found, or hidden from the user); ? table nowhere.t (not found, or hidden from the user); ? table 😀 (not found, or hidden from the user)"},
	{"mysql", `SELECT 1 FROM DUAL`, ""},
	{"mysql", `SELECT 1 FROM brands WHERE id = 1 MINUS SELECT 1 FROM products`, "brands(*) all; ? the query (its SQL is not understood)"},
	{"mysql", `WITH Brands AS (SELECT 1) SELECT 1 FROM brands`, "? the query (its SQL is not understood)"},
	{"mysql", `SELECT net FROM products p FORCE INDEX FOR ORDER BY (PRIMARY) STRAIGHT_JOIN brands b USE INDEX () ON b.id = brand_id WHERE p.id = :id LOCK IN SHARE MODE`,
		"brands(id) " + byBrand + "; products(brand_id id net) id=id"},
	{"mysql", `SELECT 1 FROM products WHERE id = :id AND net || tax`, "products(id net tax) all"},
	{"mysql", `SELECT n FROM (SELECT id, count(*) AS n FROM products) t WHERE id = :id`, "products(id) all"},
	{"mysql", `SELECT 1 /*! , net */ FROM products`, "products(*) all; ? the query (its SQL is not understood)"},
	{"mysql", `SELECT j.x FROM products p, JSON_TABLE(p.name, '$[*]' COLUMNS (x int PATH '$')) j WHERE p.id = :id`, "products(id name) id=id"},
}

var readsExtras = map[string]string{
	"postgres": `
		CREATE FUNCTION opaque(int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
		CREATE FUNCTION price_of(int) RETURNS int LANGUAGE sql STABLE AS 'SELECT min(amount) FROM prices WHERE $1 = product_id';
		CREATE FUNCTION title(products) RETURNS text LANGUAGE sql STABLE AS 'SELECT $1.name';
		CREATE FUNCTION brand_count() RETURNS bigint STABLE BEGIN ATOMIC SELECT count(country_id) FROM brands; END;
		CREATE MATERIALIZED VIEW frozen AS SELECT amount FROM prices;
		CREATE TABLE tags (id int, tag text, values text);
		CREATE FUNCTION best(named) RETURNS int STABLE RETURN (SELECT max(stars) FROM reviews);
		CREATE FUNCTION uses(tags, n bigint DEFAULT brand_count()) RETURNS bigint STABLE RETURN n;
		CREATE SCHEMA far;
		CREATE TABLE far.parts (id int, v int, w int) PARTITION BY RANGE (id);
		CREATE TABLE far.part PARTITION OF far.parts DEFAULT`,
	"mysql": `
		CREATE FUNCTION opaque(i int) RETURNS int READS SQL DATA BEGIN DECLARE x int; RETURN x; END;
		CREATE FUNCTION price_of(i int) RETURNS int READS SQL DATA RETURN (SELECT min(amount) FROM prices WHERE product_id = i)`,
}

// readsRig is a database with readsSchema, and a connection like watch's.
type readsRig struct {
	*testbed.Database
	side *sql.DB
}

func newReadsRig(t *testing.T, d *testbed.Database) readsRig {
	r := readsRig{Database: d}
	r.side = r.connect(t, d.URL)
	d.Exec(r.dialect(readsSchema) + ";" + readsExtras[d.Engine] + "; CREATE VIEW offers AS SELECT id, price_of(id) AS price FROM products")
	return r
}

func (r readsRig) connect(t *testing.T, address string) (db *sql.DB) {
	if login := readsLogins(t, address).loads; r.Engine == "postgres" {
		db = connect.Postgres{Connector: login}.DB()
	} else {
		db = connect.MySQL{Connector: login, Options: []driver.Option{func(c *driver.Config) error { c.InterpolateParams = true; return nil }}}.DB()
	}
	t.Cleanup(func() { db.Close() })
	return db
}

// as is the URL for another user, who has the usual password.
func (r readsRig) as(user string) string {
	u, _ := url.Parse(r.URL)
	u.User = url.UserPassword(user, testbed.DatabasePassword)
	return u.String()
}

func (r readsRig) dialect(sql string) string {
	if r.Engine == "mysql" {
		return strings.NewReplacer(`a""b`, `a"b`, `a"b`, `a"b`, `"Id" AS`, "Id AS", `"`, "`").Replace(sql)
	}
	return sql
}

func (r readsRig) read(t *testing.T, query string, adjust ...func(*conf.Loader)) *Reading {
	t.Helper()
	l := readsLoader(conf.Engine(r.Engine), readsLogins(t, r.URL), r.dialect(query))
	for _, f := range adjust {
		f(l.Conf)
	}
	reading, err := l.Reads(t.Context(), r.side)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return reading
}

func (r readsRig) want(t *testing.T, query, want string, adjust ...func(*conf.Loader)) *Reading {
	t.Helper()
	reading := r.read(t, query, adjust...)
	if got := showReading(reading); got != r.dialect(want) {
		t.Errorf("%s\n got %s\nwant %s", query, got, r.dialect(want))
	}
	return reading
}

func readsLogins(t testing.TB, address string) logins {
	t.Helper()
	l, err := newLogins(config(t, address, ""), "db")
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func readsLoader(engine conf.Engine, l logins, query string) *Loader {
	return &Loader{
		Conf:     &conf.Loader{Query: query},
		Database: &Database{Conf: &conf.Database{Engine: engine}, logins: l},
		pattern:  &pattern{params: []param{{name: "id"}, {name: "currency"}}},
	}
}

func showReading(r *Reading) string {
	var all []string
	for _, table := range r.Tables {
		columns := strings.Join(table.Columns, " ")
		if table.AllColumns {
			columns = "*"
		}
		var rules []string
		for _, rule := range table.Rules {
			text := rule.Keys
			for _, name := range slices.Sorted(maps.Keys(rule.Params)) {
				text += " " + name + "=" + rule.Params[name]
			}
			if text == "" {
				text = "all"
			}
			rules = append(rules, strings.TrimSpace(text))
		}
		all = append(all, fmt.Sprintf("%s(%s) %s", table.Spelling, columns, strings.Join(rules, " | ")))
	}
	for _, name := range r.Unseen {
		all = append(all, "? "+name)
	}
	return strings.Join(all, "; ")
}

func eachWatchedEngine(t *testing.T, test func(*testing.T, readsRig)) {
	t.Parallel()
	for name, create := range map[string]func(testbed.TB) *testbed.Database{"postgres": testbed.Postgres, "mysql": testbed.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newReadsRig(t, create(t)))
		})
	}
}

func withNulls(engine, query string) string {
	t, _ := parseTemplate(conf.Engine(engine), query)
	return strings.Join(t.parts, "NULL")
}

func TestReadsFindsTablesColumnsAndRules(t *testing.T) {
	eachWatchedEngine(t, func(t *testing.T, r readsRig) {
		for _, c := range readsCases {
			if c.only != "" && c.only != r.Engine {
				continue
			}
			reading := r.want(t, c.query, c.want)
			for _, table := range reading.Tables {
				for _, rule := range table.Rules {
					if rule.Keys != "" {
						r.Exec(withNulls(r.Engine, rule.Keys))
					}
				}
			}
			// Postgres records nothing of a function whose body is a string.
			if r.Engine == "postgres" && reading.Unseen == nil && !strings.Contains(c.query, "price_of") && !strings.Contains(c.query, "offers") {
				r.agreesWithDependencies(t, c.query, reading)
			}
		}
	})
}

// agreesWithDependencies compares a reading with what Postgres records for a view of the
// query. It then reads that view, whose SQL Postgres has rewritten, and compares that too.
func (r readsRig) agreesWithDependencies(t *testing.T, query string, reading *Reading) {
	t.Helper()
	r.Exec("CREATE VIEW oracle AS SELECT 1 FROM (" + withNulls(r.Engine, query) + "\n) q")
	defer r.Exec("DROP VIEW oracle")
	rows, err := r.DB.Query(`
		WITH RECURSIVE reached (oid, attnum) AS (
			SELECT 'oracle'::regclass::oid, 0
			UNION SELECT d.refobjid, d.refobjsubid FROM reached LEFT JOIN pg_rewrite w ON w.ev_class = reached.oid
			JOIN pg_depend d ON d.objid IN (w.oid, (SELECT oid FROM pg_proc WHERE oid = reached.oid)))
		SELECT c.oid::bigint, coalesce(attname, '') FROM reached JOIN pg_class c USING (oid)
		LEFT JOIN pg_attribute a ON attrelid = c.oid AND a.attnum = reached.attnum WHERE relkind IN ('r', 'p') AND c.oid >= 16384`)
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	want := map[uint32][]string{}
	for rows.Next() {
		var oid uint32
		var column string
		if err := rows.Scan(&oid, &column); err != nil {
			t.Fatal(err)
		}
		want[oid] = append(want[oid], column)
	}
	for _, got := range []*Reading{reading, r.read(t, "SELECT 1 FROM oracle")} {
		agrees := len(got.Tables) == len(want) && got.Unseen == nil
		for _, table := range got.Tables {
			agrees = agrees && want[table.OID] != nil
			for _, column := range want[table.OID] {
				// Postgres counts the star of EXISTS (SELECT * ...), which reads nothing.
				agrees = agrees && (column == "" || table.AllColumns || slices.Contains(table.Columns, column) || strings.Contains(query, "EXISTS (SELECT *"))
			}
		}
		if !agrees {
			t.Errorf("%s\n got %s\nPostgres has %v", query, showReading(got), want)
		}
	}
}

func TestReadsFollowsAQueryAsMySQLRewritesIt(t *testing.T) {
	t.Parallel()
	r := newReadsRig(t, testbed.MySQL(t))
	for _, c := range readsCases {
		if c.only == "postgres" || strings.ContainsAny(c.want, "?*") || strings.Contains(c.query, "n.name") || strings.Contains(c.query, "SELECT *") {
			continue
		}
		r.Exec("CREATE OR REPLACE VIEW rewritten AS " + withNulls(r.Engine, r.dialect(c.query)))
		direct, got := r.read(t, c.query), r.read(t, "SELECT 1 FROM rewritten")
		if got.Unseen != nil || !slices.EqualFunc(direct.Tables, got.Tables, func(a, b TableRead) bool { return a.Name == b.Name && slices.Equal(a.Columns, b.Columns) }) {
			t.Errorf("%s\n got %s\nwant %s", c.query, showReading(got), showReading(direct))
		}
	}
}

func TestReadsHasANewVersionOnlyForWhatTheQueryUses(t *testing.T) {
	eachWatchedEngine(t, func(t *testing.T, r readsRig) {
		const query = "SELECT label, price_of(k) FROM upper_view"
		last := r.read(t, query).Version
		for _, step := range []struct {
			postgres, mysql string
			changes         bool
		}{
			{"ALTER TABLE products ADD more int; DROP VIEW rated", "", false},
			{"CREATE OR REPLACE VIEW named AS SELECT id AS pid, name AS brand FROM products", "", true},
			{
				"CREATE OR REPLACE FUNCTION price_of(int) RETURNS int LANGUAGE sql AS 'SELECT 2'",
				"DROP FUNCTION price_of; CREATE FUNCTION price_of(i int) RETURNS int NO SQL RETURN 2", true,
			},
		} {
			if r.Engine == "mysql" && step.mysql != "" {
				r.Exec(step.mysql)
			} else {
				r.Exec(step.postgres)
			}
			version := r.read(t, query).Version
			if (version != last) != step.changes {
				t.Errorf("after %s: version %s, then %s", step.postgres, last, version)
			}
			last = version
		}
	})
}

func TestReadsIncludesTheBatchQuery(t *testing.T) {
	eachWatchedEngine(t, func(t *testing.T, r readsRig) {
		r.want(t, "SELECT name FROM products WHERE id = :id", "brands() all; products(id name net) id=id", func(l *conf.Loader) {
			l.Batch = &conf.Batch{Query: "SELECT p.id, p.name FROM products p, brands WHERE p.id IN (:id) ORDER BY net"}
		})
	})
}

func TestReadsFollowsTheLoadersRoleAndPath(t *testing.T) {
	t.Parallel()
	r := newReadsRig(t, testbed.Postgres(t))
	role := r.Name + "_reader"
	r.Exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD '%s'; CREATE TABLE far.brands (id int);
		ALTER TABLE products ENABLE ROW LEVEL SECURITY;
		CREATE POLICY seen ON products USING (tax > 0 AND EXISTS (SELECT FROM reviews v WHERE v.product_id = products.id));
		CREATE POLICY others ON products TO pg_monitor USING (EXISTS (SELECT FROM prices));
		CREATE POLICY writes ON products FOR UPDATE USING (views > 0);
		CREATE VIEW owners AS SELECT id FROM products;
		CREATE VIEW callers WITH (security_invoker) AS SELECT id FROM products`, role, testbed.DatabasePassword))
	r.side = r.connect(t, r.as(role)) // which may select from nothing
	set := func(name, value string) func(*conf.Loader) {
		return func(l *conf.Loader) { l.Settings = map[string]string{name: value} }
	}
	const query, plain, guarded = "SELECT 1 FROM products WHERE id = :id", "products(id) id=id", "products(id tax) id=id; reviews(product_id) id=product_id"
	r.want(t, query, plain)
	before := r.want(t, query, guarded, set("role", role))
	r.want(t, "SELECT 1 FROM owners WHERE id = :id", plain, set("role", role))
	r.want(t, "SELECT 1 FROM callers WHERE id = :id", guarded, set("role", role))
	r.want(t, query, "prices() all; "+guarded, set("role", ":currency"))
	r.want(t, "SELECT 1 FROM brands, countries", "far.brands() all; countries() all", set("search_path", `"far", public`))
	r.want(t, "SELECT 1 FROM brands", "? table brands (not found, or hidden from the user); ? the search_path that the key sets", set("search_path", ":currency"))

	r.Exec(`CREATE SCHEMA "far-2"; CREATE TABLE "far-2".brands (id int)`)
	r.want(t, "SELECT 1 FROM brands", `"far-2".brands() all`, set("search_path", "Far-2,public"))

	open := r.read(t, "SELECT 1 FROM countries", set("role", role))
	r.Exec("ALTER TABLE countries ENABLE ROW LEVEL SECURITY")
	if r.read(t, "SELECT 1 FROM countries", set("role", role)).Version == open.Version {
		t.Error("the version outlasted the hiding of every row")
	}

	r.Exec("ALTER POLICY seen ON products USING (net > 0); ALTER ROLE " + role + " SET search_path = far, public")
	if after := r.want(t, query, "products(id net) id=id", set("role", role)); after.Version == before.Version {
		t.Error("the version outlasted a policy")
	}
	r.URL = r.as(role)
	r.want(t, "SELECT 1 FROM brands", "far.brands() all")
	// A keys query would not see all products.
	r.want(t, "SELECT 1 FROM named WHERE pid = :id", "public.brands(id name) all; "+byProduct)
}

func TestReadsNamesWhatTheUserMayNotSee(t *testing.T) {
	t.Parallel()
	r := newReadsRig(t, testbed.MySQL(t))
	user := r.Name + "_r"
	r.Exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'; GRANT SELECT, EXECUTE ON %s.* TO %[1]s", user, testbed.DatabasePassword, r.Name))
	r.side = r.connect(t, r.as(user))
	r.want(t, "SELECT price_of(1) FROM named, countries", "countries(*) all; ? function price_of; ? view named (the user lacks SHOW VIEW)")

	r.Exec(fmt.Sprintf("REVOKE EXECUTE ON %s.* FROM %s", r.Name, user))
	r.side = r.connect(t, r.as(user))
	r.want(t, "SELECT price_of(1) FROM countries", "countries(*) all; ? function price_of")
	r.want(t, `SELECT count(*) OVER (), concat(name), now(), date(id), year(id), cast(id AS char(3)), convert(id, decimal(3)), if(1, 2, 3),
		coalesce(id), json_object('a', 1), group_concat(id), trim(name), row_number() OVER (), substring(name, 1), date_add(now(), INTERVAL (1) DAY),
		ifnull(id, 1), left(name, 1), round(id), json_arrayagg(id), json_value(name, '$'), timestampdiff(DAY, id, id), date_format(id, ''), sum(id)
		FROM countries WHERE id IN (1) AND NOT (id = ANY (SELECT 1)) OR EXISTS (SELECT 1) OR MATCH (name) AGAINST ('')`, "countries(id name) all")
}

func TestReadsSeesIntoAViewWhoseTableIsGone(t *testing.T) {
	t.Parallel()
	r := newReadsRig(t, testbed.MySQL(t))
	r.Exec("DROP TABLE brands")
	r.want(t, "SELECT 1 FROM named", "products(*) all; ? table "+r.Name+".brands (not found, or hidden from the user)")
}

func TestReadsGivesUpOnALock(t *testing.T) {
	t.Parallel()
	r := newReadsRig(t, testbed.Postgres(t))
	tx, err := r.DB.BeginTx(t.Context(), nil)
	if err == nil {
		_, err = tx.Exec("LOCK TABLE brands")
	}
	if err != nil {
		t.Fatal(err)
	}
	r.want(t, "SELECT name FROM brands", "brands(name) all")
	if _, err := readsLoader(conf.Postgres, readsLogins(t, r.URL), "SELECT 1 FROM named").Reads(t.Context(), r.side); err == nil {
		t.Error("a view was shown while its table was locked")
	}
}

func TestReadsFailsWithItsConnection(t *testing.T) {
	eachWatchedEngine(t, func(t *testing.T, r readsRig) {
		r.side.Close()
		if _, err := readsLoader(conf.Engine(r.Engine), readsLogins(t, r.URL), "SELECT 1").Reads(t.Context(), r.side); err == nil {
			t.Error("no error")
		}
	})
}

// followInvented reads a query in a catalog where every name is a table, but for a view that uses itself twice.
func followInvented(engine conf.Engine, query string) *Reading {
	reading, _ := readsLoader(engine, logins{}, query).follow(sqlContext{}, func(names []catalogName) (entries []catalogEntry, _ error) {
		for _, n := range names {
			r := &relation{Name: n.name, Spelling: n.name, Kind: baseTable, Columns: []catalogColumn{{Name: "id"}, {Name: "brand_id", Generated: "id"}}}
			if n.name == "endless" {
				r.Kind, r.Definition = plainView, "SELECT * FROM endless a, endless b"
			}
			entries = append(entries, catalogEntry{Relation: r})
		}
		return entries, nil
	})
	return reading
}

func TestReadsGivesUpOnWhatIsTooLarge(t *testing.T) {
	t.Parallel()
	for _, query := range []string{
		"SELECT 1 FROM endless",
		"SELECT " + strings.Repeat("(", 10_000),
		"SELECT 1 FROM t" + strings.Repeat(" JOIN t", 10_000),
		"SELECT 1 FROM t" + strings.Repeat(", t", 10_000),
	} {
		if followInvented(conf.Postgres, query).Unseen == nil {
			t.Errorf("%.40s: nothing is unseen", query)
		}
	}
}

// These are not run: one needs a server that tells case apart, and MariaDB may never finish the other.
func TestReadsTrustsNoDoubtfulEquality(t *testing.T) {
	t.Parallel()
	for query, want := range map[string]string{
		"SELECT 1 FROM a p, b P WHERE P.id = :id": "a(id) all; b(id) id=id",
		`WITH RECURSIVE p AS (SELECT 0 AS x UNION SELECT id FROM q), q AS (SELECT a.id FROM p, a)
			SELECT 1 FROM q WHERE q.id = :id`: "a(id) all",
	} {
		if got := showReading(followInvented(conf.MySQL, query)); got != want {
			t.Errorf("%s\n got %s\nwant %s", query, got, want)
		}
	}
}

func FuzzReads(f *testing.F) {
	for _, c := range readsCases {
		f.Add(c.query, c.only == "mysql")
	}
	f.Fuzz(func(t *testing.T, query string, mysql bool) {
		engine := conf.Postgres
		if mysql {
			engine = conf.MySQL
		}
		first := followInvented(engine, query)
		if a, b := showReading(first), showReading(followInvented(engine, query)); a != b {
			t.Errorf("%s, then %s", a, b)
		}
		for _, table := range first.Tables {
			if len(table.Rules) == 0 {
				t.Errorf("%s has no rule", table.Name)
			}
		}
	})
}
