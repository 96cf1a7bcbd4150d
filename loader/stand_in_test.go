package loader

import (
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestAValueThatNoColumnHoldsIsNoRowOnlyWhereThatIsSure(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		url, from, values := db.URL, "t", []string{"\xff", "a\x00"}
		switch db.Engine {
		case "postgres":
			db.Exec("CREATE DATABASE " + db.Name + "_latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
			url, from = strings.Replace(url, "/"+db.Name, "/"+db.Name+"_latin", 1), "(VALUES ('ivan')) t(login)"
			values = append(values, "иван")
		case "mysql":
			db.Exec("CREATE TABLE t (login varchar(9) CHARACTER SET latin1); INSERT INTO t VALUES ('ivan')")
			values = append(values, "иван")
		default:
			db.Exec("CREATE TABLE t (login text); INSERT INTO t VALUES ('ivan')")
		}
		for query, want := range map[string]string{
			"SELECT 1 FROM @ WHERE login = :s":                             "nil",
			"SELECT count(*) FROM @ WHERE login = :s":                      failure(errIncomparable),
			"SELECT 1 FROM (SELECT 1) one LEFT JOIN @ ON login = :s":       failure(errIncomparable),
			"SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM @ WHERE login = :s)": failure(errIncomparable),
			"SELECT 1 FROM @ WHERE login > :s":                             failure(errIncomparable),
			"SELECT 1 FROM @ WHERE login = :s OR login = 'ivan'":           failure(errIncomparable),
		} {
			f := start(t, url, "", spec("k", "<s:text>", strings.Replace(query, "@", from, 1), "format: value, params: {s: {regex: .+}}"))
			for _, value := range values {
				if got := f.get("k:" + value); got != want {
					t.Errorf("%s with %q: got %s, want %s", query, value, got, want)
				}
			}
		}
	})
}

func TestAValueThatOnlyOneColumnHoldsIsNotTakenForNoRow(t *testing.T) {
	t.Parallel()
	my, pg := testbed.MySQL(t), testbed.Postgres(t)
	my.Exec(`CREATE TABLE t (login varchar(9) CHARACTER SET latin1, nick varchar(9) CHARACTER SET utf8mb4);
		INSERT INTO t VALUES ('ivan', 'иван')`)
	f := start(t, my.URL, "",
		spec("one", "<n:text>", "SELECT 1 FROM t WHERE login = :n OR nick = :n", "params: {n: {regex: .+}}"),
		spec("two", "<a:text>:<b:text>", "SELECT 1 FROM t WHERE login = :a OR nick = :b", "params: {a: {regex: .+}, b: {regex: .+}}"))
	f.want("one:иван", failure(errIncomparable))
	f.want("two:я:иван", failure(errIncomparable))

	pg.Exec("CREATE TABLE t (id int, code text); INSERT INTO t VALUES (1, 'abc')")
	f = start(t, pg.URL, "",
		spec("one", "<n:text>", "SELECT 1 FROM t WHERE id = :n OR code = :n::text"),
		spec("two", "<a:text>:<b:text>", "SELECT 1 FROM t WHERE id = :a OR code = :b"),
		spec("count", "<n:text>", "SELECT count(*) FROM t WHERE id = :n"),
		spec("not", "<n:text>", "SELECT 1 FROM t WHERE NOT (id = :n)"))
	for _, key := range []string{"one:abc", "two:x:abc", "count:abc", "not:abc"} {
		f.want(key, failure(errIncomparable))
	}
	f.want("two:x:é", "nil")
	f.want("two:\xff:x", "nil")
}
