package testbed

import (
	"os/exec"
	"path/filepath"
	"slices"
)

var sharedMariaDB sharedServer

// MariaDB is [MySQL] for a test of what only MariaDB has.
func MariaDB(t TB) *Database {
	t.Helper()
	return mysqlDatabase(t, sharedMariaDB.get(t, startMariaDB))
}

// StartMariaDB is [StartMySQL] for a test of what only MariaDB has. A benchmark
// wants Args("--general-log=0"), at the price of [Database.Executions].
func StartMariaDB(t TB, opts ...Option) *Database {
	t.Helper()
	server := startMariaDB(t, collect(opts))
	return mysqlDatabase(t, server).owning(server)
}

func startMariaDB(t TB, o options) *sqlServer {
	t.Helper()
	dir := scratchDir(t, "mariadb")
	common := mysqlFlags("--innodb-log-file-size=8M", "--debug-no-sync")
	copyTemplate(t, filepath.Join(dir, "data"), exec.Command(program(t, "mariadb-install-db"),
		slices.Concat(common, []string{"--datadir=./data", "--auth-root-authentication-method=normal", "--skip-test-db"})...))
	return serveMySQL(t, dir, slices.Concat([]string{program(t, "mariadbd")}, common, []string{"--binlog-format=ROW"}), o)
}
