// Package databases tests the built program on database URLs, TLS and credentials that change.
package databases

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

const items = `CREATE TABLE items (id int PRIMARY KEY, price int); INSERT INTO items VALUES (1, 10), (2, 10), (3, 10)`

// config has no Redis, so a copy that is lost costs a query.
func config(database string) string {
	return fmt.Sprintf(`
l1: {max_age: 1h}
databases:
  shop: {timeout: 10s, %s}
loaders:
  item:
    key: item:<id:int>
    format: value
    ttl: 1h
    query: SELECT price FROM items WHERE id = :id
    watch: [{table: items, params: {id: id}}]
`, database)
}

func onBothEngines(t *testing.T, test func(*testing.T, *testbed.Database)) {
	t.Parallel()
	for name, create := range map[string]func(testbed.TB) *testbed.Database{"postgres": testbed.Postgres, "mysql": testbed.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := create(t)
			if db.Exec(items); db.Engine == "postgres" {
				db.Exec("CREATE PUBLICATION tiercache FOR TABLE items")
			}
			test(t, db)
		})
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func awaitInfo(t *testing.T, n *testbed.Node, field, part string) {
	t.Helper()
	testbed.Eventually(t, field+" has "+part, func() bool { return strings.Contains(n.Info()["tiercache_"+field], part) })
}

// follows checks that a change to a cached row arrives.
func follows(t *testing.T, n *testbed.Node, db *testbed.Database, table, price string) {
	t.Helper()
	awaitInfo(t, n, "watch_shop", "up=1")
	shop.Do(t, n, "GET", "item:2")
	db.Exec("UPDATE " + table + " SET price = " + price + " WHERE id = 2")
	shop.Await(t, n, price, "GET", "item:2")
}

func TestReloadedPasswordDisturbsNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		user, proxy := db.Name+"_app", testbed.StartProxy(t, db.Addr)
		with := func(password, more string) string {
			return config(fmt.Sprintf("url: '%s://%s:%s@%s/%s', %s", db.Engine, user, password, proxy.Addr, db.Name, more))
		}
		db.SetLogin(user, "secret-0")
		n := testbed.StartNode(t, with("secret-0", ""))
		follows(t, n, db, "items", "11")
		shop.Want(t, n, "10", "GET", "item:1")
		streams := func() int {
			if db.Engine == "postgres" {
				return db.Int("SELECT sum(active_pid) FROM pg_replication_slots WHERE database = current_database()")
			}
			return db.Int("SELECT sum(id) FROM information_schema.processlist WHERE user = ? AND command = 'Binlog Dump'", user)
		}
		stream, loads := streams(), shop.Sum("loads", n)

		for i, more := range []string{"", "max_concurrency: 7"} {
			password := fmt.Sprint("secret-", i+1)
			db.SetLogin(user, password)
			n.Reload(with(password, more))
			testbed.Eventually(t, "the reload", func() bool { return strings.Count(n.Log(), "msg=reloaded") > i })
			shop.Want(t, n, "10", "GET", "item:1")
			if now := shop.Sum("loads", n); now != loads && now != 0 { // another budget counts anew
				t.Errorf("%q: the copy was lost", more)
			}
		}
		if follows(t, n, db, "items", "12"); streams() != stream {
			t.Error("the stream was opened again")
		}
		awaitInfo(t, n, "watch_shop", "purges=1,")

		proxy.Reset()
		shop.Want(t, n, "10", "GET", "item:3")
		follows(t, n, db, "items", "13")
	})
}

func TestSidecarSuppliesThePassword(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		user, proxy := db.Name+"_app", testbed.StartProxy(t, db.Addr)
		db.SetLogin(user, "secret/1%")
		file := write(t, filepath.Join(t.TempDir(), "password"), "secret/1%\n")
		n := testbed.StartNode(t, config(fmt.Sprintf("url: '%s://%s@%s/%s', password: '${file:%s}'", db.Engine, user, proxy.Addr, db.Name, file)))
		follows(t, n, db, "items", "11")

		const refused = "the database refused the login"
		write(t, file, "secret/2%\n")
		db.SetLogin(user, "secret/2%")
		proxy.Reset()
		shop.Want(t, n, "10", "GET", "item:1")
		if follows(t, n, db, "items", "12"); strings.Contains(n.Log(), refused) {
			t.Errorf("a login that was mended at once is in the log:\n%s", n.Log())
		}

		db.SetLogin(user, "secret/3%")
		proxy.Reset()
		for range 2 {
			if reply := shop.Do(t, n, "GET", "item:3").String(); !strings.Contains(reply, refused) {
				t.Errorf("got %s", reply)
			}
		}
		awaitInfo(t, n, "database_shop", "reachable=0")
		awaitInfo(t, n, "database_shop", "cause="+refused)
		awaitInfo(t, n, "watch_shop", "cause="+refused)

		write(t, file, "secret/3%\n")
		awaitInfo(t, n, "database_shop", "reachable=1")
		follows(t, n, db, "items", "13")
		if log := n.Log(); strings.Count(log, `msg="`+refused) != 1 || strings.Contains(log, "secret/") || strings.Contains(log, "database cannot be reached") {
			t.Errorf("log:\n%s", log)
		}
	})
}

func check(t *testing.T, url string) string {
	file := write(t, filepath.Join(t.TempDir(), "node.yaml"), config("url: '"+url+"'"))
	output, _ := exec.Command(testbed.NodeBinary(t), "check", "--config", file).CombinedOutput() // it says how it ended
	return string(output)
}

func TestCheckTriesEachHost(t *testing.T) {
	t.Parallel()
	db, gone := testbed.Postgres(t), testbed.FreeAddr(t)
	db.Exec(items + "; CREATE PUBLICATION tiercache FOR TABLE items")
	// The test bed's servers are copies of one, so this one has to feign an identifier of its own.
	stranger := testbed.StartPostgres(t)
	stranger.Exec(items + `; CREATE PUBLICATION tiercache FOR TABLE items; SET allow_system_table_mods = on;
		ALTER FUNCTION pg_catalog.pg_control_system RENAME TO pg_control_original;
		CREATE FUNCTION pg_catalog.pg_control_system() RETURNS TABLE (system_identifier int) LANGUAGE sql AS 'SELECT 1'`)
	stranger.DB.Close()
	renamer, err := sql.Open("pgx", strings.Replace(stranger.URL, stranger.Name, "postgres", 1))
	if err == nil {
		defer renamer.Close()
		_, err = renamer.Exec("ALTER DATABASE " + stranger.Name + " RENAME TO " + db.Name)
	}
	if err != nil {
		t.Fatal(err)
	}
	text := check(t, db.URLAt(db.Addr+","+gone+","+stranger.Addr)+"&load_balance_hosts=random")
	for _, want := range []string{
		"No faults found", "the host " + gone + " gives no connection", "not one primary and its standbys", "give each watched loader a settle",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestCheckNamesTheFault(t *testing.T) {
	onBothEngines(t, func(t *testing.T, db *testbed.Database) {
		db.SetLogin(db.Name+"_app", "secret")
		url := fmt.Sprintf("%s://%s_app:secret@%s/%[2]s", db.Engine, db.Name, db.Addr)
		for option, want := range map[string]string{
			"?sslmode=preferred":  "No faults found",
			"?no_such_setting=1":  "no_such_setting",
			"?password=secret-2":  "correct the user and password of databases.shop.url",
			"?sslmode=verify-ca":  "do not agree on TLS",
			"?sslidentity=id.p12": "the option sslidentity is not supported",
		} {
			if text := check(t, url+option); !strings.Contains(text, want) || strings.Contains(text, "is running") || strings.Contains(text, "secret") {
				t.Errorf("%s: want %q in:\n%s", option, want, text)
			}
		}
	})
}

func TestPrismaURLThroughPgBouncerAndSeveralHostsForWatch(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec(`CREATE SCHEMA "Shop's"; CREATE TABLE "Shop's".items (id int PRIMARY KEY, price int); INSERT INTO "Shop's".items VALUES (2, 20);
		CREATE PUBLICATION tiercache FOR ALL TABLES;` + items)
	const options = "&schema=Shop%27s&pgbouncer=true&connection_limit=1"
	n := testbed.StartNode(t, config(fmt.Sprintf("url: '%s', watch_url: '%s'",
		testbed.StartPgBouncer(t, db).URL+options, db.URLAt(testbed.FreeAddr(t)+","+db.Addr)+options)))
	shop.Want(t, n, "20", "GET", "item:2")
	follows(t, n, db, `"Shop's".items`, "21")
}

func TestSwitchoverThatEndsNoSessionIsFollowed(t *testing.T) {
	t.Parallel()
	old := testbed.StartPostgres(t)
	old.Exec(items + "; CREATE PUBLICATION tiercache FOR TABLE items")
	addr := testbed.StartStandby(t, old)
	next, err := sql.Open("pgx", old.URLAt(addr))
	if err != nil {
		t.Fatal(err)
	}
	defer next.Close()
	n := testbed.StartNode(t, config(fmt.Sprintf("url: '%s&target_session_attrs=read-write'", old.URLAt(old.Addr+","+addr))))
	follows(t, n, old, "items", "11")

	old.Exec("ALTER SYSTEM SET default_transaction_read_only = on")
	old.Exec("SELECT pg_reload_conf()")
	for _, statement := range []string{"SELECT pg_promote()", "UPDATE items SET price = 12 WHERE id = 2"} {
		if _, err := next.ExecContext(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	testbed.Eventually(t, "the stream is on the new primary", func() bool {
		var streams int
		err := next.QueryRowContext(t.Context(), "SELECT count(*) FROM pg_replication_slots WHERE active").Scan(&streams)
		return err == nil && streams > 0
	})
	shop.Await(t, n, "12", "GET", "item:2")
}
