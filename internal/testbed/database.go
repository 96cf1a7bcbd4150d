package testbed

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	_ "github.com/ncruces/go-sqlite3/driver" // registers "sqlite3"
)

// DatabasePassword is in the URL of every Postgres and MariaDB database, so a
// test can look for it where no secret belongs.
const DatabasePassword = "testbed-db-password"

// Database is an empty SQL database that belongs to one test.
type Database struct {
	// Engine is "postgres", "mysql" or "sqlite".
	Engine string
	// URL is for databases.*.url. Its user may do anything.
	URL string
	// Name is the database's name, or SQLite's file. Addr is the server's address.
	Name, Addr string
	// DB is the test's own pool. Placeholders are the engine's: $1 or ?.
	DB *sql.DB
	// Process is the server, for a database that has one to itself; otherwise nil.
	*Process

	t        TB
	countSQL string
}

// Exec runs a statement, or several separated by semicolons if there are no args.
func (d *Database) Exec(query string, args ...any) {
	d.t.Helper()
	if _, err := d.DB.Exec(query, args...); err != nil {
		d.t.Fatalf("testbed: %s: %v", query, err)
	}
}

// Int returns the one number that query selects.
func (d *Database) Int(query string, args ...any) int {
	d.t.Helper()
	var n int
	if err := d.DB.QueryRow(query, args...).Scan(&n); err != nil {
		d.t.Fatalf("testbed: %s: %v", query, err)
	}
	return n
}

// Executions is the server's own count of statements run in this database whose
// text contains fragment, such as "FROM products WHERE". Keep constants and
// placeholders out of fragment, since servers rewrite them.
//
// Postgres counts a statement once it succeeds, whoever sent it. MariaDB counts
// it as it starts, if it came through URL. SQLite keeps no count.
func (d *Database) Executions(fragment string) int {
	d.t.Helper()
	if d.countSQL == "" {
		d.t.Fatalf("testbed: %s does not count executions", d.Engine)
	}
	return d.Int(d.countSQL, fragment)
}

// Series is SQL for a table of the numbers 1 to n, in the column seq, on Postgres or MySQL.
func (d *Database) Series(n int) string {
	if d.Engine == "postgres" {
		return fmt.Sprintf("generate_series(1, %d) seq", n)
	}
	if OracleMySQL() {
		return fmt.Sprintf("(WITH RECURSIVE n(seq) AS (SELECT 1 UNION ALL SELECT seq + 1 FROM n WHERE seq < %d) SELECT seq FROM n) series", n)
	}
	return fmt.Sprintf("seq_1_to_%d", n)
}

// URLAt is URL with another address, such as a [Proxy]'s.
func (d *Database) URLAt(addr string) string {
	if d.Engine == "postgres" {
		return postgresURL(addr, d.Name)
	}
	return fmt.Sprintf("mysql://%s:%s@%s/%[1]s", d.Name, DatabasePassword, addr)
}

// SetLogin makes sure of a user who may do anything, and gives it a password that the server checks. The
// name is the server's, so derive it from Name.
func (d *Database) SetLogin(user, password string) {
	d.t.Helper()
	if d.Engine != "postgres" {
		d.Exec(fmt.Sprintf(`CREATE USER IF NOT EXISTS %[1]s@'127.0.0.1'; ALTER USER %[1]s@'127.0.0.1' IDENTIFIED BY '%[2]s';
			GRANT ALL ON *.* TO %[1]s@'127.0.0.1'`, user, password))
		return
	}
	if d.Int("SELECT count(*) FROM pg_roles WHERE rolname = $1", user) == 0 {
		d.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN SUPERUSER IN ROLE %s", user, passwordGroup))
	}
	d.Exec(fmt.Sprintf("ALTER ROLE %s PASSWORD '%s'", user, password))
}

// SQLite creates a database file in WAL mode.
func SQLite(t TB) *Database {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.db")
	d := &Database{Engine: "sqlite", URL: "sqlite:" + path, Name: path, t: t}
	d.DB = openSQL(t, "sqlite3", "file:"+path+"?_pragma=busy_timeout(30000)&_pragma=synchronous(off)")
	d.Exec("PRAGMA journal_mode = WAL")
	return d
}

func openSQL(t TB, driver, source string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, source)
	check(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

// sqlServer is a running Postgres or MariaDB.
type sqlServer struct {
	*Process
	addr  string
	admin *sql.DB
}

// sharedServer is started by the first test that needs it, and left to the reaper.
type sharedServer struct {
	mu     sync.Mutex
	server *sqlServer
}

func (s *sharedServer) get(t TB, start func(TB, options) *sqlServer) *sqlServer {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server == nil {
		s.server = start(forever{t}, options{})
	}
	return s.server
}

var databaseCount atomic.Int64

func newDatabaseName() string { return fmt.Sprintf("test%d", databaseCount.Add(1)) }

// copyTemplate makes data a copy of what initialise would create there. That
// takes seconds, so the result is kept in the user's cache directory for as
// long as the command and its program stay the same.
func copyTemplate(t TB, data string, initialise *exec.Cmd) {
	t.Helper()
	info, err := os.Stat(initialise.Path)
	check(t, err)
	cache, err := os.UserCacheDir()
	check(t, err)
	cache = filepath.Join(cache, "tiercache-testbed")
	id := sha256.Sum256(fmt.Append(nil, initialise.Args, info.ModTime().Unix(), os.Geteuid()))
	template := filepath.Join(cache, fmt.Sprintf("%s-%x", info.Name(), id[:8]))
	if _, err := os.Stat(template); err == nil {
		run(t, exec.Command("cp", "-Rp", template, data))
		return
	}

	initialise.Dir = filepath.Dir(data)
	run(t, initialise)
	check(t, os.MkdirAll(cache, 0o700))
	staging, err := os.MkdirTemp(cache, "staging-")
	check(t, err)
	defer os.RemoveAll(staging)
	run(t, exec.Command("cp", "-Rp", data, staging))
	_ = os.Rename(filepath.Join(staging, filepath.Base(data)), template) // another process may have been first
}

// unprivileged hands dir to the postgres user if this process is root, as which
// Postgres and PgBouncer refuse to run, and returns whom to run them as.
func unprivileged(t TB, dir string) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := user.Lookup("postgres")
	check(t, err)
	uid, err := strconv.Atoi(account.Uid)
	check(t, err)
	gid, err := strconv.Atoi(account.Gid)
	check(t, err)
	check(t, os.Chown(dir, uid, gid))
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// owning lets the test stop and restart the database's server.
func (d *Database) owning(server *sqlServer) *Database {
	d.Process = server.Process
	d.DB.SetMaxIdleConns(0) // an idle connection would be dead after a restart
	return d
}
