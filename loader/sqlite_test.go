package loader

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/ext/fts5"
	"github.com/ncruces/go-sqlite3/ext/rtree"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// sqliteFile makes a database that nobody has open.
func sqliteFile(t *testing.T, sql string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shop #1.db")
	db, err := sqlite3.Open(path)
	must(t, err)
	must(t, fts5.Register(db), rtree.Register(db), db.Exec("PRAGMA synchronous = OFF;"+sql), db.Close())
	return path
}

func TestAReplacedFileGivesItsNewRows(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"DELETE", "WAL"} {
		holding := func(v string) string {
			return sqliteFile(t, "PRAGMA journal_mode = "+mode+"; CREATE TABLE t AS SELECT '"+v+"' AS v")
		}
		path := holding("first")
		f := start(t, "sqlite:"+path, "", spec("v", "1", "SELECT v FROM t", "format: value"))
		f.want("v:1", "first")
		must(t, os.Rename(holding("renamed"), path))
		f.want("v:1", "renamed")
		content, err := os.ReadFile(holding("copied"))
		must(t, err, os.WriteFile(path, content, 0o600))
		f.want("v:1", "copied")
		must(t, os.Remove(path))
		f.want("v:1", failure(errUnreachable))
	}
}

func TestFullTextAndSpatialTablesLoad(t *testing.T) {
	t.Parallel()
	path := sqliteFile(t, `CREATE VIRTUAL TABLE docs USING fts5(body); INSERT INTO docs VALUES ('blue mug');
		CREATE VIRTUAL TABLE box USING rtree(id, a, b); INSERT INTO box VALUES (1, 0, 5)`)
	f := start(t, "sqlite:"+path, "",
		spec("doc", "<q:text>", "SELECT body FROM docs WHERE docs MATCH :q", "format: value"),
		spec("box", "<x:int>", "SELECT id FROM box WHERE a <= :x", "format: value"))
	f.want("doc:mug", "blue mug")
	f.want("box:1", "1")
}

func TestReadingLeavesNoFileThatTheOwnerCannotWrite(t *testing.T) {
	t.Parallel()
	path, owner := sqliteFile(t, "PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1"), os.Geteuid()
	if owner == 0 {
		owner = 12345
		must(t, os.Chown(path, owner, owner))
	}
	must(t, os.Chmod(path, 0o640))
	if err := createBeside(path, "-wal", owner+1); err == nil {
		t.Error("a third user may create the file")
	}
	start(t, "sqlite:"+path, "", spec("t", "1", "SELECT * FROM t", "format: value")).want("t:1", "1")
	for _, suffix := range []string{"-wal", "-shm"} {
		info, err := os.Stat(path + suffix)
		must(t, err)
		if uid := int(info.Sys().(*syscall.Stat_t).Uid); uid != owner || info.Mode() != 0o640 {
			t.Errorf("%s belongs to %d, with the mode %v", suffix, uid, info.Mode())
		}
	}
}
