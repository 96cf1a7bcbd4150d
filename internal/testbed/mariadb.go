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

var sharedMariaDB sharedServer

// MariaDB creates a database on a server that the process's tests share.
func MariaDB(t TB) *Database {
	t.Helper()
	return mariaDatabase(t, sharedMariaDB.get(t, startMariaDB))
}

// StartMariaDB creates a database on a server of its own, which the test may
// kill, freeze or set up differently. A benchmark wants Args("--general-log=0"),
// at the price of [Database.Executions].
func StartMariaDB(t TB, opts ...Option) *Database {
	t.Helper()
	server := startMariaDB(t, collect(opts))
	d := mariaDatabase(t, server)
	d.Process = server.Process
	d.DB.SetMaxIdleConns(0) // an idle connection would be dead after a restart
	return d
}

// The general log has no column for the database, so each gets a user of its name.
func mariaDatabase(t TB, server *sqlServer) *Database {
	t.Helper()
	d := &Database{Engine: "mysql", Name: newDatabaseName(), Addr: server.addr, t: t}
	_, err := server.admin.Exec(fmt.Sprintf(
		"CREATE DATABASE %[1]s; GRANT ALL ON *.* TO %[1]s@'127.0.0.1' IDENTIFIED BY '%[2]s'", d.Name, DatabasePassword))
	check(t, err)
	d.URL = d.URLAt(d.Addr)
	d.DB = openSQL(t, "mysql", mariaRoot(d.Addr, d.Name))
	d.countSQL = fmt.Sprintf(`SELECT count(*) FROM mysql.general_log
		WHERE command_type IN ('Query', 'Execute') AND user_host LIKE '%%[%s]%%' AND instr(argument, ?) > 0`, d.Name)
	return d
}

func mariaRoot(addr, database string) string {
	return fmt.Sprintf("root@tcp(%s)/%s?multiStatements=true", addr, database)
}

func startMariaDB(t TB, o options) *sqlServer {
	t.Helper()
	dir, port := scratchDir(t, "mariadb"), FreePorts(t, 1)
	data := filepath.Join(dir, "data")
	common := []string{"--no-defaults", "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	copyTemplate(t, data, exec.Command(program(t, "mariadb-install-db"),
		slices.Concat(common, []string{"--datadir=./data", "--auth-root-authentication-method=normal", "--skip-test-db"})...))

	s := &sqlServer{addr: loopback(port)}
	s.admin = openSQL(t, "mysql", mariaRoot(s.addr, ""))
	s.admin.SetMaxIdleConns(0)
	s.Process = start(t, launch{
		name: "mariadb " + s.addr, dir: dir, ready: s.admin.Ping, options: o,
		argv: slices.Concat([]string{program(t, "mariadbd")}, common, []string{
			"--datadir=" + data, "--tmpdir=" + dir, "--socket=mariadb.sock", "--bind-address=127.0.0.1", "--port=" + strconv.Itoa(port),
			"--skip-name-resolve", "--max-connections=500", "--character-set-server=utf8mb4", "--default-time-zone=+00:00",
			"--server-id=1", "--log-bin=binlog", "--binlog-format=ROW", "--general-log", "--log-output=TABLE",
		}),
	})
	return s
}
