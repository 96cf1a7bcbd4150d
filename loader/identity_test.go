package loader

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

func identityOf(t *testing.T, url string) string {
	t.Helper()
	cfg, err := conf.Parse("test", []byte("databases: {shop: {timeout: 20s, url: '"+url+"'}}"), conf.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	set, err := New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer set.CloseUnshared(nil)
	identity, err := set.Databases()[0].Identify(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

func wantSameDatabase(t *testing.T, want bool, a, b string) {
	t.Helper()
	if same := identityOf(t, a) == identityOf(t, b); same != want {
		t.Errorf("%s and %s: the same is %v, want %v", a, b, same, want)
	}
}

func TestPostgresIdentity(t *testing.T) {
	t.Parallel()
	db := testbed.Postgres(t)
	role := "reader_of_" + db.Name
	db.Exec("CREATE SCHEMA staging; CREATE TABLE items (id int); CREATE ROLE " + role + " LOGIN")
	asReader := strings.Replace(db.URL, "//postgres:", "//"+role+":", 1)
	wantSameDatabase(t, true, db.URL, testbed.StartPgBouncer(t, db).URL)
	wantSameDatabase(t, true, db.URL, asReader)
	wantSameDatabase(t, false, db.URL, db.URL+"&search_path=staging")
	wantSameDatabase(t, false, db.URL, testbed.Postgres(t).URL)

	db.Exec("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")
	wantSameDatabase(t, false, asReader, asReader+"&search_path=pg_catalog")
	db.Exec("GRANT EXECUTE ON FUNCTION pg_control_system TO PUBLIC; ALTER TABLE items ENABLE ROW LEVEL SECURITY")
	wantSameDatabase(t, false, db.URL, asReader)
}

func TestMySQLIdentity(t *testing.T) {
	t.Parallel()
	db := testbed.MySQL(t)
	wantSameDatabase(t, true, db.URL, db.URLAt(testbed.StartProxy(t, db.Addr).Addr))
	wantSameDatabase(t, false, db.URL, testbed.MySQL(t).URL)
}

func TestReplicaThatLagsHasItsSourcesFirstServer(t *testing.T) {
	if source, replica := firstSource("b:1-9,\na:1-5"), firstSource("a:1-5,\nb:1-7:9"); source != "a" || replica != "a" {
		t.Fatalf("got %q and %q", source, replica)
	}
}

func TestSQLiteIdentity(t *testing.T) {
	t.Parallel()
	db, link := testbed.SQLite(t), filepath.Join(t.TempDir(), "link.db")
	if err := os.Symlink(db.Name, link); err != nil {
		t.Fatal(err)
	}
	wantSameDatabase(t, true, db.URL, "sqlite:"+link)
	wantSameDatabase(t, false, db.URL, testbed.SQLite(t).URL)
}
