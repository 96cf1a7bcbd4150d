package loader

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

const people = `CREATE TABLE u (id int, name varchar(20) %s, email varchar(20) %[1]s, ci %s, ts timestamp);
	INSERT INTO u VALUES (1, 'Bob', 'Bob@X', 'Bob@Y', '2024-03-01 05:30:00');
	CREATE VIEW uv AS SELECT id, name, lower(email) AS email FROM u;
	CREATE VIEW uvv AS SELECT email AS address FROM uv`

// A usageCase is a query that finds the row of people by key, given the columns that keys come from.
type usageCase struct {
	engines, query, columns, key string
	unknown                      bool // otherwise key is the row's one key
}

var usageCases = []usageCase{
	{query: ":k = lower(email)", columns: "email", key: "bob@x"},
	{query: "lower(email) = lower(trim(:k))", columns: "email", key: "bob@x"},
	{query: "lower(email) = lower(CAST(:k AS text))", columns: "email", key: "bob@x", engines: "postgres sqlite"},
	{query: "lower(email) IN (:k)", columns: "email", key: "bob@x"},
	{query: "lower(email) LIKE :k", columns: "email", key: "bob@x"},
	{query: "lower(trim(u.email)) /* or */ =:k AND id > 0", columns: "email", key: "bob@x"},
	{query: "email LIKE :k", columns: "email", key: "bob@x", engines: "sqlite"},
	{query: "email::citext = :k", columns: "email", key: "bob@x", engines: "postgres"},
	{query: "ci = :k::citext", columns: "ci", key: "bob@y", engines: "postgres"},
	{query: "name = :k OR email = :k", columns: "name email", key: "Bob"},
	{query: "lower(name) = lower(:k) OR lower(email) = lower(:k)", columns: "name email", key: "bob"},
	{query: "SELECT 'found' FROM uv JOIN (SELECT 1 AS id) one USING (id) WHERE (uv.name = :k)", columns: "name", key: "Bob"},
	{query: "SELECT coalesce('found', lower(:k)) FROM u WHERE name = :k", columns: "name", key: "Bob"},
	{query: "SELECT (SELECT 'found' FROM u WHERE lower(name) = :k)", columns: "name", key: "bob"},
	{query: "SELECT by_name(:k)", columns: "name", key: "Bob", engines: "postgres"},
	{query: "date_trunc('day', ts) = :k", columns: "ts::date", key: "2024-03-01", engines: "postgres"},
	{query: "upper(name) = :k", columns: "upper(name)", key: "BOB"},

	{unknown: true, query: "upper(name) = :k", columns: "name", key: "BOB"},
	{unknown: true, query: "substr(name, 2) = :k", columns: "name", key: "ob", engines: "postgres mysql"},
	{unknown: true, query: "lower(name) = replace(:k, '-', '')", columns: "name", key: "b-ob"},
	{unknown: true, query: "SELECT 'found' FROM uv WHERE email = :k", columns: "email", key: "bob@x"},
	{unknown: true, query: "SELECT 'found' FROM uvv WHERE address = :k", columns: "email", key: "bob@x"},
	{unknown: true, query: "SELECT 'found' FROM (SELECT lower(email) e FROM u) s WHERE e = :k", columns: "email", key: "bob@x"},
	{unknown: true, query: "SELECT by_email(:k)", columns: "email", key: "bob@x", engines: "postgres"},
	{unknown: true, query: "SELECT by_ci(:k)", columns: "ci", key: "bob@y", engines: "postgres"},
	{unknown: true, query: "name = :k OR ci = :k::citext", columns: "name ci", key: "bob@y", engines: "postgres"},
	{unknown: true, query: "ci = :k OR name = :k", columns: "name ci", key: "Bob"},
	{unknown: true, query: "name = :k OR email = lower(:k)", columns: "name email", key: "Bob"},
	{unknown: true, query: "ci = :k OR id = :k", columns: "ci id", key: "bob@y", engines: "mysql"},
	{unknown: true, query: "name ~* :k", columns: "name", key: "bob", engines: "postgres"},
}

func TestASpellingIsKnownOnlyWhereAllUsesAgree(t *testing.T) {
	eachEngine(t, func(t *testing.T, db *testbed.Database) {
		switch db.Engine {
		case "postgres":
			db.Exec("CREATE EXTENSION citext;" + fmt.Sprintf(people, "", "citext"))
			for name, where := range map[string]string{"name": "name = k", "email": "lower(email) = k", "ci": "ci = k::citext"} {
				db.Exec(fmt.Sprintf("CREATE FUNCTION by_%s(k text) RETURNS text LANGUAGE sql AS $$SELECT 'found' FROM u WHERE %s$$", name, where))
			}
		case "mysql":
			db.Exec(fmt.Sprintf(people, "COLLATE utf8mb4_bin", "varchar(20) COLLATE utf8mb4_general_ci"))
		default:
			db.Exec(fmt.Sprintf(people, "", "text COLLATE NOCASE"))
		}
		var loaders []string
		cases := map[string]usageCase{}
		for i, c := range usageCases {
			if c.engines != "" && !strings.Contains(c.engines, db.Engine) {
				continue
			}
			if !strings.HasPrefix(c.query, "SELECT") {
				c.query = "SELECT 'found' FROM u WHERE " + c.query
			}
			var selects, watches []string
			for column := range strings.FieldsSeq(c.columns) {
				selects = append(selects, "SELECT "+column+" FROM u")
				if oneWord.MatchString(column) {
					watches = append(watches, "{table: u, params: {k: "+column+"}}")
				} else {
					watches = append(watches, fmt.Sprintf("{table: u, keys: 'SELECT %s FROM u WHERE id = :id'}", column))
				}
			}
			more := fmt.Sprintf("format: value, params: {k: {regex: .+}}, warm: {keys: %q}", strings.Join(selects, " UNION "))
			if db.Engine != "sqlite" {
				more += ", watch: [" + strings.Join(watches, ", ") + "]"
			}
			name := fmt.Sprint("l", i)
			cases[name], loaders = c, append(loaders, spec(name, "<k:text>", c.query, more))
		}
		f := start(t, db.URL, "", loaders...)
		for name, c := range cases {
			l, key, scanned := f.Named(name), name+":"+c.key, false
			err := l.ScanKeys(t.Context(), l.Conf.Warm.Keys, func(k string) error { scanned = scanned || k == key; return nil })
			if unknown := l.LastSpelling().Unknown; err != nil || c.unknown != (unknown != nil) || !c.unknown && !scanned {
				t.Errorf("%s: the scan gives %s: %t, %v; unknown: %v", c.query, c.key, scanned, err, unknown)
			}
			if got := f.get(key); got != "found" {
				t.Errorf("%s: %s gives %s", c.query, c.key, got)
			}
		}
	})
}

func TestTrimGivesARowOneKey(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec("CREATE TABLE t (c text); INSERT INTO t VALUES (' Bob ')")
	f := start(t, db.URL, "", spec("t", "<k:text>", "SELECT 1 FROM t WHERE trim(c) = trim(:k)",
		"format: value, params: {k: {regex: .+}}, watch: [{table: t, params: {k: c}}]"))
	f.want("t:Bob", "1")
	f.want("t: Bob ", failure(errMisspelt))
}

func TestCheckGivesTheGrantForAWatchedColumn(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	db.Exec(fmt.Sprintf(`CREATE TABLE t (c varchar(9)); CREATE VIEW v AS SELECT c FROM t;
		CREATE USER viewer_%s@'127.0.0.1' IDENTIFIED BY 'x'; GRANT SELECT ON v TO viewer_%[1]s@'127.0.0.1'`, db.Name))
	address, err := url.Parse(db.URL)
	if err != nil {
		t.Fatal(err)
	}
	address.User = url.UserPassword("viewer_"+db.Name, "x")
	l := start(t, address.String(), "", spec("s", "<k:text>", "SELECT 1 FROM v WHERE c = :k",
		"params: {k: {regex: .+}}, watch: [{table: t, params: {k: c}}]")).Named("s")
	result := l.checkSpelling(t.Context())
	grant := regexp.MustCompile(`GRANT [^;]+`).FindString(result.Remedy)
	if grant == "" {
		t.Fatalf("the remedy for %v is %q", result.Err, result.Remedy)
	}
	db.Exec(grant)
	l.DoubtSpelling()
	if result := l.checkSpelling(t.Context()); result.Err != nil {
		t.Error(result.Err)
	}
}
