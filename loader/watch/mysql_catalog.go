package watch

import (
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
)

// mysqlServer is what one inspection found.
type mysqlServer struct {
	mariaDB  bool
	account  string        // user@host
	log      string        // for position.Log
	basename string        // of the binlog's files
	end      uint64        // of the binlog
	behind   time.Duration // its clock, from ours
	tables   []*mysqlTable
}

// mysqlTable is a watched table. Its columns come from information_schema, not
// from the binlog, which by default does not name them. They may thus be newer
// than a row being read, but then the DDL follows in the log, and purges.
type mysqlTable struct {
	schema, name string
	rules        []*rule
	columns      map[string]mysqlColumn // by the name that the rules use
}

// tablesOf ignores case, as some servers do. At worst that deletes too much.
func (s *mysqlServer) tablesOf(mapped *replication.TableMapEvent) []*mysqlTable {
	var tables []*mysqlTable
	for _, t := range s.tables {
		if strings.EqualFold(t.name, string(mapped.Table)) && strings.EqualFold(t.schema, string(mapped.Schema)) {
			tables = append(tables, t)
		}
	}
	return tables
}

func splitName(table, defaultSchema string) (schema, name string) {
	schema, name, qualified := strings.Cut(table, ".")
	if !qualified {
		schema, name = defaultSchema, table
	}
	return strings.Trim(schema, "`\""), strings.Trim(name, "`\"")
}

func (m *mysql) inspect(ctx context.Context) (*catalog, error) {
	found, server := &catalog{definitions: map[string]string{}}, &mysqlServer{}
	for _, name := range m.plan.tableNames() {
		table := &mysqlTable{rules: m.plan.tables[name], columns: map[string]mysqlColumn{}}
		table.schema, table.name = splitName(name, m.config.DBName)
		server.tables = append(server.tables, table)
	}
	if err := m.inspectServer(ctx, found, server); err != nil {
		return nil, err
	}
	for i, name := range m.plan.tableNames() {
		if err := m.inspectTable(ctx, found, name, server.tables[i]); err != nil {
			return nil, fmt.Errorf("table %s: %w", name, err)
		}
	}
	m.server.Store(server)
	return found, nil
}

func (m *mysql) inspectServer(ctx context.Context, found *catalog, server *mysqlServer) error {
	settings, err := m.namedValues(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_id', 'server_uuid', 'hostname',
		'log_bin', 'binlog_format', 'binlog_row_image', 'gtid_mode', 'binlog_order_commits', 'read_only', 'log_slave_updates')`)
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
	set := func(name, value string) string {
		return fmt.Sprintf("SET GLOBAL %s = '%s'; -- and %[1]s = %[2]s under [mysqld]; open connections keep the old value", name, value)
	}
	logging := found.require(settings["log_bin"] == "ON", stops, "the binlog is on", "log_bin is off",
		"put log_bin = binlog and server_id = 1 under [mysqld], then restart the server")
	found.require(settings["binlog_format"] == "ROW", stops, "binlog_format is ROW",
		"binlog_format is "+settings["binlog_format"], set("binlog_format", "ROW"))
	found.require(settings["binlog_row_image"] != "MINIMAL", degrades, "binlog_row_image has whole rows",
		"binlog_row_image is MINIMAL, so a change purges unless watch names only the primary key", set("binlog_row_image", "FULL"))
	found.require(settings["read_only"] == "OFF" || settings["log_slave_updates"] != "OFF", blinds, "the binlog has the primary's changes",
		"the server is read-only and does not log what it replicates",
		"point watch_url at the primary, or put log_slave_updates = ON under [mysqld] and restart the server")
	if !server.mariaDB {
		found.require(settings["gtid_mode"] == "ON" && settings["binlog_order_commits"] == "ON", degrades, "a commit can be seen to be visible",
			"gtid_mode or binlog_order_commits is off, so a delete may run ahead of its commit",
			"put gtid_mode = ON, enforce_gtid_consistency = ON and binlog_order_commits = ON under [mysqld], then restart the server")
	}
	if !logging {
		return nil
	}
	server.log = settings["hostname"] + "/" + settings["server_id"] + "/" + settings["server_uuid"]
	return m.inspectBinlog(ctx, found, server, account)
}

func (m *mysql) inspectBinlog(ctx context.Context, found *catalog, server *mysqlServer, account string) error {
	status, err := m.texts(ctx, "SHOW MASTER STATUS")
	if refusedWith(err, protocol.ER_PARSE_ERROR) {
		status, err = m.texts(ctx, "SHOW BINARY LOG STATUS") // its name from MySQL 8.4 on
	}
	if !found.require(!refusedWith(err, protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR), stops, "the user may see the binlog's position",
		"the user lacks the REPLICATION CLIENT privilege", grantReplication(account)) {
		return nil
	}
	if err != nil {
		return err
	}
	if len(status) == 0 || len(status[0]) < 4 {
		return errors.New("the server reports no binlog")
	}
	file, only, ignored := status[0][0], strings.Split(status[0][2], ","), strings.Split(status[0][3], ",")
	place, err := strconv.ParseUint(status[0][1], 10, 64)
	if err != nil {
		return err
	}
	if server.end, err = binlogOffset(file, place); err != nil {
		return err
	}
	server.basename, server.account = file[:max(strings.LastIndexByte(file, '.'), 0)], account
	server.log += "/" + server.basename
	left := slices.ContainsFunc(server.tables, func(t *mysqlTable) bool {
		return slices.Contains(ignored, t.schema) || only[0] != "" && !slices.Contains(only, t.schema)
	})
	found.require(!left, blinds, "the binlog has the watched databases", "binlog_do_db or binlog_ignore_db leaves out a watched table",
		"remove binlog_do_db and binlog_ignore_db from [mysqld], then restart the server")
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

func (m *mysql) inspectTable(ctx context.Context, found *catalog, name string, table *mysqlTable) error {
	quote := strings.NewReplacer("`", "``").Replace
	created, err := m.texts(ctx, fmt.Sprintf("SHOW CREATE TABLE `%s`.`%s`", quote(table.schema), quote(table.name)))
	if err != nil && !refusedWith(err, protocol.ER_NO_SUCH_TABLE, protocol.ER_BAD_DB_ERROR, protocol.ER_TABLEACCESS_DENIED_ERROR) {
		return err
	}
	isTable := len(created) > 0 && strings.HasPrefix(created[0][1], "CREATE TABLE")
	if !found.require(isTable, blinds, "table "+name+" exists", "there is no table "+name+" that the user may read",
		"name a table on which the user has SELECT; for a view, watch the tables that it reads") {
		return nil
	}
	columns, err := m.texts(ctx, `SELECT column_name, ordinal_position, data_type, column_type, character_set_name, character_octet_length
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`, table.schema, table.name)
	if err != nil {
		return err
	}
	found.definitions[name] = fmt.Sprint(columns)
	var absent []string
	for _, wanted := range columnsOf(table.rules) {
		i := slices.IndexFunc(columns, func(c []string) bool { return strings.EqualFold(c[0], wanted) })
		if i < 0 {
			absent = append(absent, wanted)
			continue
		}
		table.columns[wanted] = newMySQLColumn(columns[i][1], columns[i][2], columns[i][3], columns[i][4], columns[i][5])
	}
	found.require(len(absent) == 0, degrades, "table "+name+" has the columns that watch names",
		fmt.Sprintf("table %s has no column %s, so each change purges", name, strings.Join(absent, ", ")), "name columns that exist")
	m.inspectCascades(found, name, table, created[0][1])
	return nil
}

// Only the table's own definition shows this to a user who has no more than SELECT.
var cascadingKey = regexp.MustCompile(`REFERENCES (\S+) \(.*\).* ON (?:DELETE|UPDATE) (?:CASCADE|SET)`)

// inspectCascades looks for foreign keys that change the table, which InnoDB does without a word to the binlog.
func (m *mysql) inspectCascades(found *catalog, name string, table *mysqlTable, definition string) {
	for _, match := range cascadingKey.FindAllStringSubmatch(definition, -1) {
		parentSchema, parent := splitName(match[1], table.schema)
		// A loader that watches the parent through params names the keys of the rows that go with it.
		unaware := slices.ContainsFunc(table.rules, func(child *rule) bool {
			return !slices.ContainsFunc(child.target.rules, func(r *rule) bool {
				schema, watched := splitName(r.Table, m.config.DBName)
				return r != child && r.Keys == "" && schema == parentSchema && watched == parent
			})
		})
		found.require(!unaware, degrades, fmt.Sprintf("changes to %s that cascade from %s are seen", name, parent),
			fmt.Sprintf("a foreign key changes table %s when %s changes, and the binlog leaves that out", name, parent),
			fmt.Sprintf("make the foreign key RESTRICT, and change the rows of %s with statements of their own", name))
	}
}
