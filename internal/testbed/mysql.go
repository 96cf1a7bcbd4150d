package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	_ "github.com/go-sql-driver/mysql" // registers "mysql"
)

var sharedOracle sharedServer

// OracleMySQL reports whether [MySQL] and [StartMySQL] run Oracle's server, which
// they do if TIERCACHE_TEST_MYSQLD names it. Otherwise they run MariaDB.
func OracleMySQL() bool { return oracleProgram() != "" }

func oracleProgram() string { return os.Getenv("TIERCACHE_TEST_MYSQLD") }

// MySQL creates a database on a server that the process's tests share.
func MySQL(t TB) *Database {
	t.Helper()
	if !OracleMySQL() {
		return MariaDB(t)
	}
	return mysqlDatabase(t, sharedOracle.get(t, startOracle))
}

// StartMySQL creates a database on a server of its own, which the test may
// kill, freeze or set up differently, as with [TLS].
func StartMySQL(t TB, opts ...Option) *Database {
	t.Helper()
	if !OracleMySQL() {
		return StartMariaDB(t, opts...)
	}
	server := startOracle(t, collect(opts))
	return mysqlDatabase(t, server).owning(server)
}

// The general log has no column for the database, so each gets a user of its name.
func mysqlDatabase(t TB, server *sqlServer) *Database {
	t.Helper()
	d := &Database{Engine: "mysql", Name: newDatabaseName(), Addr: server.addr, t: t}
	_, err := server.admin.Exec(fmt.Sprintf(
		"CREATE DATABASE %[1]s; CREATE USER %[1]s@'127.0.0.1' IDENTIFIED BY '%[2]s'; GRANT ALL ON *.* TO %[1]s@'127.0.0.1'", d.Name, DatabasePassword))
	check(t, err)
	d.URL = d.URLAt(d.Addr)
	d.DB = openSQL(t, "mysql", mysqlRoot(d.Addr, d.Name))
	d.countSQL = fmt.Sprintf(`SELECT count(*) FROM mysql.general_log
		WHERE command_type IN ('Query', 'Execute') AND user_host LIKE '%%[%s]%%' AND instr(argument, ?) > 0`, d.Name)
	return d
}

func mysqlRoot(addr, database string) string {
	return fmt.Sprintf("root@tcp(%s)/%s?multiStatements=true", addr, database)
}

// mysqlFlags are for making the data directory as well as for serving it.
func mysqlFlags(more ...string) []string {
	flags := append([]string{"--no-defaults", "--innodb-flush-log-at-trx-commit=2"}, more...)
	if os.Geteuid() == 0 {
		flags = append(flags, "--user=root")
	}
	return flags
}

func startOracle(t TB, o options) *sqlServer {
	t.Helper()
	dir, mysqld := scratchDir(t, "mysql"), program(t, oracleProgram())
	common := mysqlFlags("--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF", "--innodb-flush-method=nosync", "--sync-binlog=0")
	data := filepath.Join(dir, "data")
	initialise := exec.Command(mysqld, slices.Concat(common, []string{"--initialize-insecure", "--datadir=./data"})...)
	copyTemplate(t, data, initialise)
	root := filepath.Join(dir, "root.sql")
	writeFile(t, root, "CREATE USER IF NOT EXISTS root@'127.0.0.1';\nGRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;\n")
	return serveMySQL(t, dir, slices.Concat([]string{mysqld}, common, []string{
		"--init-file=" + root, "--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--cte-max-recursion-depth=10000000",
	}), o)
}

func serveMySQL(t TB, dir string, argv []string, o options) *sqlServer {
	t.Helper()
	port := FreePorts(t, 1)
	if o.certs != nil {
		argv = append(argv, "--ssl-ca="+o.certs.CA, "--ssl-cert="+o.certs.Cert, "--ssl-key="+o.certs.Key)
	}
	s := &sqlServer{addr: loopback(port)}
	s.admin = openSQL(t, "mysql", mysqlRoot(s.addr, ""))
	s.admin.SetMaxIdleConns(0)
	s.Process = start(t, launch{
		name: filepath.Base(argv[0]) + " " + s.addr, dir: dir, ready: s.admin.Ping, options: o,
		argv: append(argv,
			"--datadir="+filepath.Join(dir, "data"), "--tmpdir="+dir, "--socket=mysql.sock", "--bind-address=127.0.0.1", "--port="+strconv.Itoa(port),
			"--skip-name-resolve", "--max-connections=500", "--character-set-server=utf8mb4", "--default-time-zone=+00:00",
			"--server-id=1", "--log-bin=binlog", "--general-log", "--log-output=TABLE"),
	})
	return s
}
