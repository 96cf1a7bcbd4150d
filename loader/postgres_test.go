package loader

import (
	"database/sql"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func TestOneKeysErrorFailsThatKeyAlone(t *testing.T) {
	t.Parallel()
	f := start(t, testbed.Postgres(t).URL, "", spec("d", "<n:int>", "SELECT 12 / :n", "format: value"))
	f.want("d:1", "12")
	want := []string{"6", failure(errFailed), "0", "4", failure(errFailed), "3"}
	if got := f.together("d:2", "d:0", "d:99999999999", "d:3", "d:0", "d:4"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if n := f.stats().Statements; n != 7 {
		t.Errorf("%d statements, want one for each key", n)
	}
}

func TestParameterTypesFollowMigrations(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int, m mood, day date); INSERT INTO t VALUES (1, 'ok', '2024-02-29')")
	f := start(t, db.URL, "",
		spec("id", "<id:int>", "SELECT * FROM t WHERE id = :id"),
		spec("mood", "<m:text>", "SELECT id FROM t WHERE m = :m", "format: value"),
		spec("day", "<d:text>", "SELECT id FROM t WHERE day = :d", "format: value"))
	for _, key := range []string{"mood:sad", "day:2023-02-29", "day:today"} {
		f.want(key, "nil")
	}
	f.want("day:2024-02-29", "1")
	f.want("id:5000000000", "nil")

	db.Exec("ALTER TYPE mood ADD VALUE 'sad'")
	db.Exec("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (5000000000, 'sad', NULL)")
	f.want("id:5000000000", `{"id":5000000000,"m":"sad","day":null}`)
	f.want("mood:sad", "5000000000")
	db.Exec("DELETE FROM t WHERE id > 1; ALTER TABLE t ALTER id TYPE smallint")
	f.want("id:5000000000", "nil")
	db.Exec("ALTER TABLE t DROP day, ADD moods mood[] DEFAULT '{ok}'")
	f.want("id:1", `{"id":1,"m":"ok","moods":["ok"]}`)
}

func TestRowLevelSecurityThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	role := db.Name + "_reader"
	db.Exec(`CREATE TABLE notes (tenant int, note text); INSERT INTO notes VALUES (1, 'one'), (2, 'two'); CREATE TABLE private (n int);
		ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON notes USING (tenant = current_setting('app.tenant')::int);
		CREATE ROLE ` + role + `; GRANT SELECT ON notes TO ` + role)
	bouncer := testbed.StartPgBouncer(t, db, "default_pool_size = 1")
	settings := `settings: {app.tenant: ":tenant", role: ` + role + "}"
	f := start(t, bouncer.URL, "",
		spec("note", "<tenant:text>", "SELECT note FROM notes", "format: value", settings),
		spec("private", "<tenant:text>", "SELECT n FROM private", settings),
		spec("sets", "1", "SELECT set_config('work_mem', '77MB', false)", "format: value"),
		spec("who", "1", "SELECT current_user || coalesce(current_setting('app.tenant', true), '')", "format: value"))
	f.want("note:1", "one")
	want := []string{"two", "one", "nil", failure(errFailed), "two"}
	if got := f.together("note:2", "note:1", "note:3", "note:x", "note:2"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	f.want("sets:1", "77MB")
	f.want("who:1", "postgres")
	if faults, _ := f.faults(); !slices.Equal(faults, []string{"loader private: prepare query"}) {
		t.Errorf("check finds %q", faults)
	}

	app, err := sql.Open("pgx", bouncer.URL+"&default_query_exec_mode=simple_protocol")
	if err != nil {
		t.Fatal(err)
	}
	defer app.Close()
	var state string
	if err := app.QueryRow(`WITH changed AS (UPDATE notes SET note = 'new' RETURNING 1)
		SELECT concat_ws(' ', count(*), current_user, current_setting('statement_timeout'), current_setting('work_mem'),
			(SELECT count(*) FROM pg_prepared_statements)) FROM changed`).Scan(&state); err != nil || state != "2 postgres 0 4MB 0" {
		t.Errorf("the application then finds %q, %v", state, err)
	}
	f.want("note:1", "new")
}

// Each slow key waits until the others are running too, which in one pipeline they never are.
func TestSlowKeysLeaveTheirPipeline(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	open := gate(t, db)
	f := start(t, db.URL, "timeout: 3s", spec("k", "<n:int>", "SELECT CASE WHEN :n > 9 THEN gate(:n) ELSE :n END", "format: value"))
	f.want("k:1", "1")
	results := make(chan []string)
	go func() { results <- f.together("k:2", "k:10", "k:11", "k:12", "k:3") }()
	waitAtGate(t, db, 3)
	open()
	if got := strings.Join(<-results, " "); got != "2 10 11 12 3" {
		t.Errorf("got %s", got)
	}
}

// The fence protocol relies on this order:
//
//	first:  its statement starts, sees "old", and waits
//	writer: commits "new"
//	second: asks for the same key, and must not get the first one's answer
func TestALoadNeverJoinsARunningStatement(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec("CREATE TABLE t AS SELECT 1 AS id, 'old' AS v")
	open := gate(t, db)
	f := start(t, db.URL, "max_concurrency: 1", spec("k", "<n:int>", "SELECT v FROM t WHERE id = gate(:n)", "format: value"))
	first := f.async("k:1", Waiting)
	waitAtGate(t, db, 1)
	db.Exec("UPDATE t SET v = 'new'")
	second := f.async("k:1", Waiting)
	f.waitFor(1, 1)
	open()
	if a, b := first(), second(); a != "old" || b != "new" {
		t.Errorf("got %s and then %s", a, b)
	}
}

func TestValuesBeyondAParametersType(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec(products + "; CREATE FUNCTION name_of(n int) RETURNS text LANGUAGE sql AS 'SELECT name FROM products WHERE id = n'")
	f := start(t, db.URL, "",
		spec("before", "<n:int>", "SELECT max(id) FROM products WHERE id < :n", "format: value"),
		spec("count", "<n:int>", "SELECT count(*) FROM products WHERE id = :n", "format: value"),
		spec("call", "<n:int>", "SELECT name_of(:n)", "format: value"),
		spec("under", "<n:text>", "SELECT id FROM products WHERE id <= :n", "format: rows"))
	f.want("before:9999999999", "4")
	f.want("count:9999999999", "0")
	f.want("call:9999999999", "nil")
	f.want("under:1.5", failure(errIncomparable))
	if got := strings.Join(f.together("before:2", "before:9999999999", "before:-9999999999", "before:3"), " "); got != "1 4 nil 2" {
		t.Errorf("in a pipeline: %s", got)
	}
}

func TestTextThatTheDatabasesEncodingLacksIsNoRow(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	db.Exec("CREATE DATABASE " + db.Name + "_latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
	f := start(t, strings.Replace(db.URL, "/"+db.Name, "/"+db.Name+"_latin", 1), "",
		spec("is", "<s:text>", "SELECT 1 WHERE 'é' = :s", "format: value", "bloom: {keys: SELECT 'é'}"),
		spec("bad", "<s:text>", "SELECT 1 WHERE '😀' = :s"))
	f.want("is:é", "1")
	f.want("is:😀", "nil")
	f.want("bad:😀", failure(errFailed))
	if _, err := f.Named("is").Spelling(t.Context()); err != nil {
		t.Error(err)
	}
}
