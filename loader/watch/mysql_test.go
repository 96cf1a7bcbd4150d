package watch

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestMySQLColumnsBecomeKeys(t *testing.T) {
	t.Parallel()
	const id, timed = "123e4567-e89b-42d3-a456-426614170000", "123e4567-e89b-12d3-a456-426614174000"
	columns := []struct{ sqlType, kind, value, want string }{
		{"tinyint unsigned", "int", "200", "200"},
		{"mediumint unsigned", "int", "16777215", "16777215"},
		{"mediumint", "int", "-5", "-5"},
		{"int unsigned", "int", "4000000000", "4000000000"},
		{"bigint", "int", "-9000000000", "-9000000000"},
		{"decimal(8,2)", "int", "7", "7"},
		{"binary(16)", "uuid", "unhex('" + strings.ReplaceAll(id, "-", "") + "')", id},
		{"uuid", "uuid", "'" + id + "'", id},
		{"uuid", "uuid", "'" + timed + "'", timed},
		{"char(36)", "uuid", "upper('" + id + "')", id},
		{"enum('it''s, a','blue')", "text", "'blue'", "blue"},
		{"varbinary(9)", "text", "'raw'", "raw"},
		{"text", "text", "'Café '", "cafe"},
	}
	r := newRig(t, testbed.StartMariaDB(t))
	var definitions, values, want []string
	for i, c := range columns {
		name := fmt.Sprint("c", i)
		definitions, values, want = append(definitions, name+" "+c.sqlType), append(values, c.value), append(want, name+":"+c.want)
		r.loaders += loaderOf(name, c.kind, r.Name+".kinds", strings.ToUpper(name))
	}
	r.Exec("CREATE TABLE kinds (" + strings.Join(definitions, ", ") + "); CREATE TABLE legacy (name text CHARSET latin1)")
	r.loaders += loaderOf("legacy", "text", "legacy", "name")
	r.follow()
	for _, settings := range []string{"binlog_row_metadata = NO_LOG", "binlog_row_metadata = FULL", "log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10"} {
		r.expect("SET GLOBAL "+settings+"; INSERT INTO kinds VALUES ("+strings.Join(values, ", ")+")", want...)
	}
	r.expect("INSERT INTO legacy VALUES ('plain'), ('café')", "legacy:plain", "doubt legacy")
}

func TestMySQLUnusualTransactions(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMySQL(t, testbed.Args(dialect(nil, []string{"--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"})...)))
	r.Exec("CREATE TABLE plain (id int PRIMARY KEY, code int) ENGINE MyISAM")
	r.loaders += loaderOf("plain", "int", "plain", "code")
	r.follow()

	r.expect("BEGIN; INSERT INTO plain VALUES (1, 10); INSERT INTO products (id) VALUES (1); ROLLBACK", "plain:10")
	r.expect("XA START 'a'; INSERT INTO products (id) VALUES (1); XA END 'a'; XA PREPARE 'a'")
	r.expect("XA COMMIT 'a'", "product:1")
	r.expect("XA START 'b'; INSERT INTO products (id) VALUES (2); XA END 'b'; XA PREPARE 'b'; XA ROLLBACK 'b'")
	r.expect("SET binlog_row_image = MINIMAL; UPDATE products SET name = 'a'", "product:1")
	r.expect("SET binlog_row_image = MINIMAL; UPDATE plain SET code = 11", "plain:11", "doubt plain")
	r.expect("SET binlog_format = STATEMENT; UPDATE products SET name = 'b'", "purge product", "doubt mark", "doubt plain")
	r.Exec("CREATE TABLE next (name text, id int); RENAME TABLE products TO old, next TO products")
	r.await("purge product")
	r.sink.forget("doubt product") // a look at the catalog may have found the new table before the log did
	r.expect("", "purge product")
	r.expect("INSERT INTO products VALUES ('a', 3); DELETE FROM old", "product:3")
}

func TestMySQLPurgesWhenItCannotReplay(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMySQL(t))
	proxy := testbed.StartProxy(t, r.Addr)
	r.watchURL = r.URLAt(proxy.Addr)
	n := r.follow()
	during := func(gap func()) {
		proxy.Cut()
		r.awaitDown(n, "")
		gap()
		proxy.Heal()
		r.awaitUp(n)
	}
	r.expect("FLUSH BINARY LOGS; INSERT INTO products (id) VALUES (1)", "product:1")
	during(func() { r.Exec("FLUSH BINARY LOGS; INSERT INTO products (id) VALUES (2)") })
	r.expect("", "product:2")
	during(func() { r.Kill(); r.Restart() })
	r.expect("", "doubt mark", "doubt product")
	during(func() {
		r.Exec("INSERT INTO products (id) VALUES (3); " + dialect("RESET MASTER", "RESET BINARY LOGS AND GTIDS"))
	})
	r.expect("", "doubt mark", "doubt product")
}

func TestServerDefaultsDoNotMisleadTheStream(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMySQL(t))
	r.DB.SetMaxIdleConns(1) // so that the test's own session stays as it is
	r.Exec("SET GLOBAL autocommit = 0, GLOBAL sql_select_limit = 1, GLOBAL sql_mode = 'ANSI'")
	r.follow()
	r.expect("ALTER TABLE products ADD stock int DEFAULT 55 FIRST")
	r.expect("INSERT INTO products (id) VALUES (1)", "product:1")
}

// A statement purges every loader on its server, so this one is not shared.
func TestStatementThatReachesATableIndirectlyPurges(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMySQL(t))
	r.Exec(`INSERT INTO products (id) VALUES (1); CREATE VIEW shown AS SELECT * FROM products; CREATE TABLE orders (product int);
		CREATE TRIGGER sold AFTER INSERT ON orders FOR EACH ROW UPDATE products SET name = 'sold' WHERE id = NEW.product;
		CREATE FUNCTION touch() RETURNS int DETERMINISTIC BEGIN UPDATE products SET name = concat(name, '!'); RETURN 1; END`)
	r.follow()
	for _, statement := range []string{"UPDATE shown SET name = 'a'", "INSERT INTO orders VALUES (1)", "DO touch()"} {
		r.expect("SET binlog_format = STATEMENT; "+statement, "doubt mark", "doubt product")
	}
	r.Exec(`CREATE DATABASE far; CREATE TABLE far.beats (n int); CREATE TABLE far.orders (n int);
		CREATE TRIGGER far.sold AFTER INSERT ON far.orders FOR EACH ROW UPDATE ` + r.Name + ".products SET name = 'far'")
	r.expect("USE far; SET binlog_format = STATEMENT; INSERT INTO orders VALUES (1)", "doubt mark", "doubt product")
	r.expect("USE far; SET binlog_format = STATEMENT; INSERT INTO beats VALUES (1)", dialect([]string{"doubt mark", "doubt product"}, nil)...)
	r.expect("CREATE VIEW other AS SELECT touch(); BEGIN; INSERT INTO orders VALUES (1); SAVEPOINT a; COMMIT", "product:1")
}

func TestCascadeIsNotMissed(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	r.Exec(`CREATE TABLE owners (name text, id int PRIMARY KEY);
		CREATE TABLE shops (id int PRIMARY KEY, owner int, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE tills (id int PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE);
		INSERT INTO owners VALUES ('a', 1), ('b', 2); INSERT INTO shops VALUES (1, 1), (2, 2); INSERT INTO tills VALUES (7, 1)`)
	r.loaders = loaderOf("shop", "int", "shops", "id") + loaderOf("till", "int", "tills", "id")
	r.follow()
	r.expect("UPDATE owners SET name = 'c'; INSERT INTO owners VALUES ('d', 4)")
	// The tested MySQL logs the rows that a foreign key changes.
	r.expect("UPDATE owners SET id = 3 WHERE id = 2", dialect([]string{"doubt shop", "doubt till"}, []string{"shop:2"})...)
	r.expect("DELETE FROM owners WHERE id = 1", dialect([]string{"doubt shop", "doubt till"}, []string{"shop:1", "till:7"})...)
}

func TestCascadeIsExemptOnlyIfTheParentNamesItsKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	r.Exec(`CREATE TABLE users (id int PRIMARY KEY, code int, UNIQUE (code, id));
		CREATE TABLE posts (author int, FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE);
		CREATE TABLE follows (a int, b int,
			FOREIGN KEY (a) REFERENCES users (id) ON DELETE CASCADE, FOREIGN KEY (b) REFERENCES users (id) ON DELETE CASCADE);
		CREATE TABLE badges (code int, holder int, FOREIGN KEY (code, holder) REFERENCES users (code, id) ON DELETE CASCADE);
		INSERT INTO users VALUES (1, 10), (2, 20); INSERT INTO posts VALUES (2); INSERT INTO follows VALUES (1, 2); INSERT INTO badges VALUES (20, 2)`)
	r.loaders = ""
	for name, child := range map[string]string{
		"post": "posts, params: {id: Author}", "follow": "follows, params: {id: a}", "query": "posts, keys: 'SELECT :author + 5'",
		"holder": "badges, params: {id: holder}", "code": "badges, params: {id: code}",
	} {
		r.loaders += "  " + name + ": {key: '" + name + ":<id:int>', query: 'SELECT :id', watch: [{table: users, params: {id: id}}, {table: " + child + "}]}\n"
	}
	r.follow()
	r.expect("DELETE FROM users WHERE id = 2", append(
		dialect([]string{"doubt follow", "doubt query", "doubt code"}, []string{"follow:1", "query:7", "code:20"}),
		"post:2", "follow:2", "query:2", "holder:2", "code:2")...)
}

func TestUndecodableTableAffectsOnlyItsOwnLoaders(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.StartMariaDB(t))
	r.Exec(`CREATE TABLE posts (id int PRIMARY KEY, body text COMPRESSED); CREATE TABLE notes (title varchar(400) COMPRESSED, id int);
		CREATE TABLE unwatched (title varchar(400) COMPRESSED, kind enum('a'));
		SET GLOBAL binlog_row_metadata = FULL, GLOBAL mysql56_temporal_format = OFF; CREATE TABLE visits (at datetime(1), id int)`)
	r.loaders += loaderOf("post", "int", "posts", "id") + loaderOf("note", "int", "notes", "id") + loaderOf("visit", "int", "visits", "id")
	r.expectRemedies("accept the purges", "accept the purges", "accept the purges")
	r.follow()
	r.expect(`BEGIN; INSERT INTO posts VALUES (1, 'a'); INSERT INTO notes VALUES (NULL, 1); INSERT INTO visits VALUES (now(), 1);
		INSERT INTO unwatched VALUES ('a', 'a'); INSERT INTO products (id) VALUES (1); COMMIT`, "doubt post", "doubt note", "doubt visit", "product:1")
}

func TestReplicaThatDoesNotLogIsReported(t *testing.T) {
	t.Parallel()
	primary := testbed.StartMySQL(t)
	r := newRig(t, testbed.StartMySQL(t, testbed.Args("--server-id=2", "--log-slave-updates=OFF", "--replicate-wild-ignore-table=%.%", "--slave-skip-errors=all")))
	r.expectRemedies()
	r.Exec(fmt.Sprintf(dialect("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'root', MASTER_PORT = %s; START REPLICA",
		"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_USER = 'root', SOURCE_PORT = %s; START REPLICA"),
		strings.TrimPrefix(primary.Addr, "127.0.0.1:")))
	testbed.Eventually(t, "check finds it", func() bool { return len(r.remedies()) > 0 })
	r.expectRemedies("point watch_url at")
}

func TestEventOfSeveralPackets(t *testing.T) {
	t.Parallel()
	r := newRig(t, testbed.MySQL(t))
	r.Exec("ALTER TABLE products ADD picture longblob FIRST; INSERT INTO products (id, picture) VALUES (1, repeat('x', 9000000))")
	r.follow()
	r.expect("UPDATE products SET id = 2", "product:1", "product:2")
}

func TestStatementsThatMayChangeAnyTable(t *testing.T) {
	for text, want := range map[string]bool{
		"SELECT `shop`.`touch`()":                        true,
		"CREATE OR REPLACE TABLE a AS SELECT touch()":    true,
		"ANALYZE UPDATE a SET b = 1":                     true,
		"INSERT INTO mysql.rds_heartbeat2 VALUES (1, 2)": false,
		"CREATE VIEW a AS SELECT 1":                      false,
		"CREATE TABLE a (b int)":                         false,
		"ANALYZE TABLE a UPDATE HISTOGRAM ON b":          false,
		"ROLLBACK TO `a`":                                false,
	} {
		if s := readStatement(text); (s.changesRows() && !s.changesServerTable()) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}

func TestStatementsThatPurge(t *testing.T) {
	for text, want := range map[string]purge{
		"TRUNCATE products": purgeEmptied,
		"/* it's a job */ truncate table `shop` . `Products`":     purgeEmptied,
		"DROP TABLE `a`,`products` /* generated by server */":     purgeEmptied,
		"DROP DATABASE IF EXISTS shop":                            purgeEmptied,
		"SET STATEMENT lock_wait_timeout=1 FOR TRUNCATE products": purgeEmptied,
		"ALTER TABLE products TRUNCATE PARTITION p0":              purgeEmptied,
		"/*!40000 ALTER TABLE \"products\" DROP COLUMN a */":      purgeAltered,
		"-- why\nDELETE FROM products":                            purgeStatement,
		"TRUNCATE other.products":                                 {},
		"TRUNCATE products_old":                                   {},
		"DROP DATABASE other":                                     {},
		"ALTER TABLE a COMMENT 'products' /* products */":         {},
		"ANALYZE TABLE products":                                  {},
		"GRANT SELECT ON products TO a":                           {},
	} {
		if got := readStatement(text).effectOn("shop", "shop", "products"); got != want {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}

func FuzzStatement(f *testing.F) {
	f.Add("/*!1 SET STATEMENT a='\\'' FOR */ ALTER TABLE `a``b`.\"c\" -- d")
	f.Fuzz(func(t *testing.T, text string) {
		readStatement(text).effectOn("shop", "shop", "products")
		readStatement("ALTER TABLE " + text).alteration()
		schemasReached([]byte(text))
		if got := readStatement("TRUNCATE products "+text).effectOn("shop", "shop", "products"); got != purgeEmptied {
			t.Errorf("what follows a TRUNCATE hid it: %+v", got)
		}
	})
}
