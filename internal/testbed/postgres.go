package testbed

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
)

var sharedPostgres sharedServer

// Postgres creates a database on a server that the process's tests share. Roles
// and replication slots are the server's, so give them names of their own.
func Postgres(t TB) *Database {
	t.Helper()
	return postgresDatabase(t, sharedPostgres.get(t, startPostgres))
}

// StartPostgres creates a database on a server of its own, which the test may
// kill, freeze or set up differently: Args("-c", "wal_level=replica"), or [TLS].
func StartPostgres(t TB, opts ...Option) *Database {
	t.Helper()
	server := startPostgres(t, collect(opts))
	return postgresDatabase(t, server).owning(server)
}

func postgresDatabase(t TB, server *sqlServer) *Database {
	t.Helper()
	d := &Database{Engine: "postgres", Name: newDatabaseName(), Addr: server.addr, t: t}
	_, err := server.admin.Exec("CREATE DATABASE " + d.Name)
	check(t, err)
	d.URL = d.URLAt(d.Addr)
	d.DB = openSQL(t, "pgx", d.URL)
	d.Exec("CREATE SCHEMA testbed; CREATE EXTENSION pg_stat_statements SCHEMA testbed")
	d.countSQL = `SELECT coalesce(sum(calls), 0)::bigint FROM testbed.pg_stat_statements
		WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND strpos(query, $1) > 0 AND strpos(query, 'pg_stat_statements') = 0`
	return d
}

func postgresURL(addr, database string) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/%s?sslmode=disable", DatabasePassword, addr, database)
}

func startPostgres(t TB, o options) *sqlServer {
	t.Helper()
	dir := scratchDir(t, "postgres")
	account := unprivileged(t, dir)
	initdb := exec.Command(postgresProgram(t, "initdb"), "--pgdata=data", "--username=postgres", "--auth=trust",
		"--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1")
	initdb.SysProcAttr = &syscall.SysProcAttr{Credential: account}
	copyTemplate(t, filepath.Join(dir, "data"), initdb)
	writeFile(t, filepath.Join(dir, "data", "pg_hba.conf"), fmt.Sprintf(
		"host all +%s 127.0.0.1/32 scram-sha-256\nhost all,replication all 127.0.0.1/32 trust\n", passwordGroup))
	if o.certs != nil {
		// Postgres wants a key that only its own user can read.
		run(t, exec.Command("install", "-m", "600", o.certs.Cert, o.certs.Key, filepath.Join(dir, "data")))
		if account != nil {
			run(t, exec.Command("chown", "-R", "postgres", dir))
		}
		writeFile(t, filepath.Join(dir, "data", "postgresql.auto.conf"), "ssl = on\nssl_cert_file = 'cert.pem'\nssl_key_file = 'key.pem'\n")
	}
	s := servePostgres(t, dir, account, o)
	_, err := s.admin.Exec("CREATE ROLE " + passwordGroup)
	check(t, err)
	return s
}

// passwordGroup holds the roles whose passwords the server checks. It trusts any other.
const passwordGroup = "with_password"

// StartStandby starts a streaming standby of the server of d, which is from [StartPostgres], and returns its address.
func StartStandby(t TB, d *Database) (addr string) {
	t.Helper()
	dir := scratchDir(t, "standby")
	account := unprivileged(t, dir)
	backup := exec.Command(postgresProgram(t, "pg_basebackup"), "--dbname="+d.URL, "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	backup.Dir, backup.SysProcAttr = dir, &syscall.SysProcAttr{Credential: account}
	run(t, backup)
	return servePostgres(t, dir, account, options{}).addr
}

func postgresProgram(t TB, name string) string {
	t.Helper()
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // the pattern is well-formed
	slices.Reverse(debian)
	return program(t, name, debian...)
}

func servePostgres(t TB, dir string, account *syscall.Credential, o options) *sqlServer {
	t.Helper()
	port := FreePorts(t, 1)
	argv := []string{postgresProgram(t, "postgres"), "-D", "data", "-p", strconv.Itoa(port)}
	for _, setting := range []string{
		"listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300", "timezone=UTC",
		"wal_level=logical", "max_wal_senders=48", "max_replication_slots=96", "max_wal_size=1GB",
		"shared_preload_libraries=pg_stat_statements", "fsync=off", "full_page_writes=off",
		"dynamic_shared_memory_type=mmap", // kill -9 leaves nothing in /dev/shm
	} {
		argv = append(argv, "-c", setting)
	}
	s := &sqlServer{addr: loopback(port)}
	s.admin = openSQL(t, "pgx", postgresURL(s.addr, "postgres"))
	s.admin.SetMaxIdleConns(0)
	s.Process = start(t, launch{
		name: "postgres " + s.addr, dir: dir, argv: argv, user: account, ready: s.admin.Ping, options: o,
		forks: true, stop: syscall.SIGINT, discard: syscall.SIGQUIT,
	})
	return s
}

// PgBouncer is a pooler in transaction mode before one database.
type PgBouncer struct {
	*Process
	Addr, URL string
}

// StartPgBouncer pools connections to d. Each setting, such as
// "default_pool_size = 1", is a line of the [pgbouncer] section.
func StartPgBouncer(t TB, d *Database, settings ...string) *PgBouncer {
	t.Helper()
	dir, port := scratchDir(t, "pgbouncer"), FreePorts(t, 1)
	text := fmt.Sprintf(`[databases]
%s = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
`, d.Name, d.Addr[len("127.0.0.1:"):], port)
	for _, setting := range settings {
		text += setting + "\n"
	}
	writeFile(t, filepath.Join(dir, "pgbouncer.ini"), text)
	writeFile(t, filepath.Join(dir, "users.txt"), fmt.Sprintf("%q %q\n", "postgres", DatabasePassword))
	b := &PgBouncer{Addr: loopback(port), URL: d.URLAt(loopback(port))}
	b.Process = start(t, launch{
		name: "pgbouncer " + b.Addr, dir: dir, argv: []string{program(t, "pgbouncer"), "pgbouncer.ini"},
		user: unprivileged(t, dir), ready: func() error { return accepts(b.Addr) },
	})
	return b
}
