package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	driver "github.com/go-sql-driver/mysql"

	"tiercache/loader"
)

// mysqlServer is what one inspection found.
type mysqlServer struct {
	mariaDB  bool
	account  string        // user@host
	log      string        // for position.Log
	basename string        // of the binlog's files
	end      uint64        // of the binlog
	behind   time.Duration // its clock, from ours
	// describedBy is where the binlog ended once the tables had been described.
	describedBy uint64
	tables      []*mysqlTable
	cascades    []cascade
	// logsCascades says that the binlog has the rows that a foreign key changes, as it does from MySQL 9.6 on.
	logsCascades bool
}

// mysqlTable is a watched table. Its columns come from information_schema, not
// from the binlog, which by default does not name them. They may thus be newer
// than a row being read, but then the DDL follows in the log, and purges if it moved them.
type mysqlTable struct {
	schema, name string
	rules        []*rule
	columns      map[string]mysqlColumn // by name, in lower case
	undecodable  bool
	// versioned says that MariaDB logs its deletes as updates of a hidden column.
	versioned bool
}

// isTable ignores case, as some servers do. At worst that deletes too much.
func isTable(mapped *replication.TableMapEvent, schema, name string) bool {
	return strings.EqualFold(name, string(mapped.Table)) && strings.EqualFold(schema, string(mapped.Schema))
}

func (s *mysqlServer) tablesOf(mapped *replication.TableMapEvent) (tables []*mysqlTable) {
	for _, t := range s.tables {
		if isTable(mapped, t.schema, t.name) {
			tables = append(tables, t)
		}
	}
	return tables
}

func (s *mysqlServer) cascadesFrom(mapped *replication.TableMapEvent) (cascades []cascade) {
	for _, c := range s.cascades {
		if isTable(mapped, c.schema, c.parent) {
			cascades = append(cascades, c)
		}
	}
	return cascades
}

func splitName(table, defaultSchema string) (schema, name string) {
	schema, name, qualified := strings.Cut(table, ".")
	if !qualified {
		schema, name = defaultSchema, table
	}
	return strings.Trim(schema, "`\""), strings.Trim(name, "`\"")
}

func (m *mysql) inspect(ctx context.Context) (*catalog, error) {
	found, server := newCatalog(), &mysqlServer{}
	for _, name := range m.plan.tableNames() {
		table := &mysqlTable{rules: m.plan.tables[name], columns: map[string]mysqlColumn{}}
		table.schema, table.name = splitName(name, m.sessions.Session().Database)
		server.tables = append(server.tables, table)
	}
	if err := m.inspectServer(ctx, found, server); err != nil {
		return nil, err
	}
	for i, name := range m.plan.tableNames() {
		if err := m.inspectTable(ctx, found, server, name, server.tables[i]); err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
	}
	if found.end = server.end; server.end > 0 {
		var err error
		if _, server.describedBy, err = m.binlogEnd(ctx); err != nil {
			return nil, err
		}
	}
	m.server.Store(server)
	return found, nil
}

func (m *mysql) inspectServer(ctx context.Context, found *catalog, server *mysqlServer) error {
	settings, err := m.namedValues(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'hostname',
		'log_bin', 'binlog_format', 'binlog_row_image', 'gtid_mode', 'binlog_order_commits', 'read_only', 
		'log_slave_updates', 'log_replica_updates', 'wsrep_on', 'innodb_native_foreign_keys')`)
	if err != nil {
		return err
	}
	var (
		account string
		clock   float64
	)
	if err := m.db.QueryRowContext(ctx, "SELECT CURRENT_USER(), @@timestamp").Scan(&account, &clock); err != nil {
		return err
	}
	server.behind = time.Since(time.UnixMicro(int64(clock * 1e6)))
	server.mariaDB = strings.Contains(settings["version"], "MariaDB")
	server.logsCascades = settings["innodb_native_foreign_keys"] == "OFF"
	set := func(name, value string) string {
		return fmt.Sprintf("SET GLOBAL %s = '%s'; -- and %[1]s = %[2]s under [mysqld]; open connections keep the old value", name, value)
	}
	logging := found.require(settings["log_bin"] == "ON", stops, "the binlog is on", "log_bin is off",
		"put log_bin = binlog, binlog_format = ROW, binlog_expire_logs_seconds = 86400 and a server_id that no other server has under [mysqld], "+
			"then restart the server; if the application creates functions or triggers, it needs log_bin_trust_function_creators = ON too")
	found.require(settings["binlog_format"] == "ROW", stops, "binlog_format is ROW",
		"binlog_format is "+settings["binlog_format"], set("binlog_format", "ROW")+"; do this on its replicas first, or they may stop")
	found.require(settings["binlog_row_image"] != "MINIMAL", degrades, "binlog_row_image has whole rows",
		"binlog_row_image is MINIMAL, so a change purges unless watch names only the primary key", set("binlog_row_image", "FULL"))
	unlogged, err := m.hasUnloggedWriters(ctx, settings)
	if err != nil {
		return err
	}
	found.require(!unlogged, blinds, "the binlog has the changes of other servers", "the server does not log what it replicates",
		"point watch_url at the only server that takes writes, or put log_slave_updates = ON under [mysqld] and restart the server")
	if !server.mariaDB {
		// Turned on at once, GTIDs would refuse some statements and stop replicas. WARN only logs those statements.
		found.require(settings["gtid_mode"] == "ON", degrades, "a commit can be seen to be visible",
			"gtid_mode is not ON, so a delete may run ahead of its commit",
			`SET GLOBAL enforce_gtid_consistency = WARN; -- if the application then causes no warnings, follow "Enabling GTID Transactions Online" in MySQL's manual`)
		found.require(settings["binlog_order_commits"] == "ON", degrades, "commits become visible in the binlog's order",
			"binlog_order_commits is off, so a delete may run ahead of its commit", set("binlog_order_commits", "ON"))
	}
	if !logging {
		return nil
	}
	server.log = settings["hostname"] + "/" + settings["server_id"] + "/" + settings["server_uuid"]
	return m.inspectBinlog(ctx, found, server, account)
}

// hasUnloggedWriters reports whether the server takes changes from a primary or a Galera cluster, and leaves them out of its binlog.
func (m *mysql) hasUnloggedWriters(ctx context.Context, settings map[string]string) (bool, error) {
	if cmp.Or(settings["log_replica_updates"], settings["log_slave_updates"]) != "OFF" {
		return false, nil
	}
	if settings["read_only"] != "OFF" || settings["wsrep_on"] == "ON" {
		return true, nil
	}
	if strings.Contains(settings["version"], "MariaDB") { // whose SHOW REPLICA STATUS needs another privilege
		status, err := m.namedValues(ctx, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
		return cmp.Or(status["slaves_running"], "0") != "0", err
	}
	sources, err := m.texts(ctx, "SHOW REPLICA STATUS")
	if refusedWith(err, protocol.ER_PARSE_ERROR, protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
		return false, nil // before MySQL 8.0.22, or for want of a privilege that is reported below
	}
	return len(sources) > 0, err
}

// binlogEnd also returns the server's status: the file, the place, and the databases that are logged and ignored.
func (m *mysql) binlogEnd(ctx context.Context) (status []string, end uint64, err error) {
	rows, err := m.texts(ctx, "SHOW MASTER STATUS")
	if refusedWith(err, protocol.ER_PARSE_ERROR) {
		rows, err = m.texts(ctx, "SHOW BINARY LOG STATUS") // its name from MySQL 8.4 on
	}
	if err != nil {
		return nil, 0, err
	}
	if len(rows) == 0 || len(rows[0]) < 4 {
		return nil, 0, errors.New("the server reports no binlog")
	}
	place, err := strconv.ParseUint(rows[0][1], 10, 64)
	if err == nil {
		end, err = binlogOffset(rows[0][0], place)
	}
	return rows[0], end, err
}

func (m *mysql) inspectBinlog(ctx context.Context, found *catalog, server *mysqlServer, account string) error {
	status, end, err := m.binlogEnd(ctx)
	if !found.require(!refusedWith(err, protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR), stops, "the user may see the binlog's position",
		"the user lacks the REPLICATION CLIENT privilege", grantReplication(account)) {
		return nil
	}
	if err != nil {
		return err
	}
	file, only, ignored := status[0], strings.Split(status[2], ","), strings.Split(status[3], ",")
	server.end = end
	server.basename, server.account = file[:max(strings.LastIndexByte(file, '.'), 0)], account
	server.log += "/" + server.basename
	left := slices.ContainsFunc(server.tables, func(t *mysqlTable) bool {
		return slices.Contains(ignored, t.schema) || only[0] != "" && !slices.Contains(only, t.schema)
	})
	found.require(!left, blinds, "the binlog has the watched databases", "binlog_do_db or binlog_ignore_db leaves out a watched table",
		"make sure that each replica has the watched databases or ignores them; "+
			"then let binlog_do_db and binlog_ignore_db under [mysqld] admit them, and restart the server")
	return nil
}

func grantReplication(account string) string {
	at := max(strings.LastIndexByte(account, '@'), 0)
	quote := strings.NewReplacer("'", "''", `\`, `\\`).Replace
	return fmt.Sprintf("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '%s'@'%s';", quote(account[:at]), quote(strings.TrimPrefix(account[at:], "@")))
}

func refusedWith(err error, codes ...uint16) bool {
	refusal, ok := errors.AsType[*driver.MySQLError](err)
	return ok && slices.Contains(codes, refusal.Number)
}

// description is a table as the user may see it. It is empty if there is none.
type description struct {
	definition string
	columns    [][]string // name, place, data type, column type, character set, bytes, collation, expression, nullable
}

func (d description) isTable() bool { return strings.HasPrefix(d.definition, "CREATE TABLE") }

func (d description) find(column string) int {
	return slices.IndexFunc(d.columns, func(c []string) bool { return strings.EqualFold(c[0], column) })
}

func (m *mysql) describe(ctx context.Context, schema, table string) (d description, err error) {
	quote := strings.NewReplacer("`", "``").Replace
	created, err := m.texts(ctx, fmt.Sprintf("SHOW CREATE TABLE `%s`.`%s`", quote(schema), quote(table)))
	if refusedWith(err, protocol.ER_NO_SUCH_TABLE, protocol.ER_BAD_DB_ERROR, protocol.ER_TABLEACCESS_DENIED_ERROR) {
		return d, nil
	}
	if err != nil || len(created) == 0 {
		return d, err
	}
	d.definition = created[0][1]
	d.columns, err = m.texts(ctx, `SELECT column_name, ordinal_position, data_type, column_type, character_set_name, character_octet_length,
		collation_name, generation_expression, is_nullable FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`, schema, table)
	return d, err
}

var (
	// The library cannot read MariaDB's compressed columns, and the binlog does not give the size of its old fractional times.
	undecodableType = regexp.MustCompile(`COMPRESSED[^']*\*/$|\([1-6]\) /\* mariadb-5\.3 \*/$`)
	borrowingEngine = regexp.MustCompile(`(?im)^\) ENGINE=(MRG_MyISAM|FEDERATED|CONNECT|SPIDER)\b`)
)

func (m *mysql) inspectTable(ctx context.Context, found *catalog, server *mysqlServer, name string, table *mysqlTable) error {
	d, err := m.describe(ctx, table.schema, table.name)
	if err != nil {
		return err
	}
	defined := found.beginTable(name, table.rules)
	defined.caseless, defined.holds = true, func(read loader.TableRead) bool {
		return strings.EqualFold(read.Schema, table.schema) && strings.EqualFold(read.Name, table.name)
	}
	if !found.require(d.isTable(), blinds, "table "+name+" exists", "there is no table "+name+" that the user may read",
		"name a table on which the user has SELECT; for a view, watch the tables that it reads") {
		return nil
	}
	table.versioned = strings.Contains(d.definition, "WITH SYSTEM VERSIONING")
	var undecodable []string
	absent := slices.DeleteFunc(columnsOf(table.rules), func(wanted string) bool { return d.find(wanted) >= 0 })
	for _, c := range d.columns {
		table.columns[strings.ToLower(c[0])] = newMySQLColumn(c[1], c[2], c[3], c[4], c[5])
		defined.columns = append(defined.columns, columnDefinition{c[0], fmt.Sprint(c[2:])})
		if undecodableType.MatchString(c[3]) {
			undecodable = append(undecodable, c[0]+" "+c[3])
		}
	}
	found.require(len(absent) == 0, degrades, "table "+name+" has the columns that watch names",
		fmt.Sprintf("table %s has no column %s, so each change purges", name, strings.Join(absent, ", ")), "name columns that exist")
	table.undecodable = !found.require(len(undecodable) == 0, degrades, "the rows of "+name+" can be decoded",
		fmt.Sprintf("table %s has %s, which is unreadable in the binlog, so each change purges its loaders", name, strings.Join(undecodable, ", ")),
		"accept the purges, or plan a migration that stores those columns uncompressed and in the current time format")
	found.require(!borrowingEngine.MatchString(d.definition), degrades, "table "+name+" holds its own rows",
		"table "+name+" shows rows that are kept elsewhere, and changes made there are not seen", "watch the tables that hold the rows as well")
	if server.logsCascades {
		return nil
	}
	cascades, err := m.inspectCascades(ctx, found, name, table, d.definition)
	server.cascades = append(server.cascades, cascades...)
	return err
}
