package watch

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	driver "github.com/go-sql-driver/mysql"

	"tiercache/loader/connect"
)

// mysql reads the row binlog of MySQL or MariaDB. The server keeps that log
// whoever reads it, so a stream can begin where another ended.
type mysql struct {
	plan     *plan
	sessions connect.MySQL
	db       *sql.DB
	server   atomic.Pointer[mysqlServer]

	events *events
	at     position
	// layoutsFrom is the greatest describedBy that rows may have been read with, by this stream or the one that it resumes.
	layoutsFrom uint64
}

// mysqlSession overrides the server's defaults where they would mislead an inspection, or let it get in the way.
var mysqlSession = map[string]string{
	"autocommit":            "1", // or one transaction would hold its locks, and show the same catalog, for ever
	"lock_wait_timeout":     "2", // so that a query ends on the server before it is given up here
	"sql_mode":              "''",
	"sql_quote_show_create": "1",
	"sql_select_limit":      "18446744073709551615",
}

func newMySQL(p *plan) source {
	sessions := connect.MySQL{Connector: p.login, Options: []driver.Option{func(config *driver.Config) error {
		config.InterpolateParams = true // one round trip for each query
		return nil
	}}}
	for name, value := range mysqlSession {
		sessions.Options = append(sessions.Options, driver.AddParam(name, value))
	}
	return &mysql{plan: p, sessions: sessions, db: sessions.DB()}
}

func (m *mysql) side() *sql.DB { return m.db }

func (m *mysql) close() {
	m.closeEvents()
	_ = m.db.Close()
}

func (m *mysql) closeEvents() {
	if m.events != nil {
		m.events.close()
		m.events = nil
	}
}

// A binlog position's offset is the file's number, followed by 32 bits for the place in the file.
func binlogOffset(file string, place uint64) (uint64, error) {
	number, err := strconv.ParseUint(file[strings.LastIndexByte(file, '.')+1:], 10, 32)
	if err != nil {
		return 0, fmt.Errorf("binlog file %q has no number", file)
	}
	return number<<32 | uint64(uint32(place)), nil
}

func (m *mysql) open(ctx context.Context, resume *position, _ bool) (start position, resumed bool, err error) {
	server := m.server.Load()
	present := server.end
	if server.mariaDB {
		// Start no later than what is visible, or the first purge could precede a commit that it stands for.
		if present, err = query(ctx, m.visibleOffset); err != nil {
			return start, false, err
		}
		present = min(present, server.end) // nor after an ALTER that the inspection has not seen
	}
	if resume != nil && resume.Log == server.log {
		from := resume.Offset
		if server.mariaDB && from>>32 == present>>32 && from <= server.end {
			from = min(from, present)
		}
		err := m.dump(ctx, from)
		if err == nil && m.at.FileBorn == resume.FileBorn {
			m.layoutsFrom = server.describedBy
			return m.at, true, nil
		}
		if err != nil && !unreplayable(err) {
			return start, false, err
		}
		m.closeEvents()
	}
	err = m.dump(ctx, present)
	return m.at, false, err
}

// dump asks for the log from offset on, and reads as far as the description of its file.
func (m *mysql) dump(ctx context.Context, offset uint64) error {
	server := m.server.Load()
	d, err := openDump(ctx, m.sessions, server.mariaDB, fmt.Sprintf("%s.%06d", server.basename, offset>>32), uint32(offset))
	if err != nil {
		return server.explain(err)
	}
	m.events = newEvents(d, server.mariaDB, uint32(offset))
	for {
		event, err := m.events.next()
		if err != nil {
			return server.explain(err)
		}
		if event.Header.EventType == replication.FORMAT_DESCRIPTION_EVENT {
			m.at = position{Log: server.log, Offset: offset, FileBorn: event.Header.Timestamp}
			return nil
		}
	}
}

// explain adds the remedy to a refusal to send the log.
func (s *mysqlServer) explain(err error) error {
	refusal, ok := errors.AsType[*protocol.MyError](err)
	if ok && !turnedAway(err) && (refusal.Code == protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR || refusal.Code == protocol.ER_ACCESS_DENIED_ERROR) {
		return &fault{cause: "the user lacks the REPLICATION SLAVE privilege", remedy: grantReplication(s.account), err: err}
	}
	return err
}

// unreplayable tells a fault in the log from one in the connection.
func unreplayable(err error) bool {
	if refusal, ok := errors.AsType[*protocol.MyError](err); ok {
		return refusal.Code == protocol.ER_MASTER_FATAL_ERROR_READING_BINLOG
	}
	_, network := errors.AsType[net.Error](err)
	return !network && !turnedAway(err) && !errors.Is(err, protocol.ErrBadConn) && !errors.Is(err, context.Canceled)
}

func (m *mysql) read(ctx context.Context, out receiver) error {
	decoder := &binlog{source: m, out: out, prepared: map[string]changes{}}
	for {
		event, err := m.events.next()
		if err != nil {
			if unreplayable(err) {
				return fmt.Errorf("%w: %w", errUnreplayable, err)
			}
			return err
		}
		if err := decoder.handle(ctx, event); err != nil {
			return err
		}
	}
}

// committing lists the GTIDs that have been given out and are not yet visible. On MariaDB, open begins before such commits.
func (m *mysql) committing(ctx context.Context) ([]string, error) {
	if m.server.Load().mariaDB {
		return nil, nil
	}
	var owned string // "uuid:5#thread:6#thread,uuid:…"
	if err := m.db.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_owned").Scan(&owned); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(strings.FieldsFunc(owned, func(r rune) bool { return r == ':' || r == ',' }),
		func(part string) bool { return !strings.Contains(part, "#") }), nil
}

// visible needs only the last commit, since both servers commit in the order of the binlog.
func (m *mysql) visible(ctx context.Context, commits []commit) (visible bool, err error) {
	last := commits[len(commits)-1]
	switch {
	case m.server.Load().mariaDB:
		offset, err := m.visibleOffset(ctx)
		return offset >= last.number, err
	case last.gtid == "":
		return true, nil // there is no way to ask, as the inspection has warned
	}
	err = m.db.QueryRowContext(ctx, "SELECT GTID_SUBSET(?, @@GLOBAL.gtid_executed)", last.gtid).Scan(&visible)
	return visible, err
}

// visibleOffset is the end of the last transaction that MariaDB's engines have committed.
func (m *mysql) visibleOffset(ctx context.Context) (uint64, error) {
	status, err := m.namedValues(ctx, "SHOW SESSION STATUS LIKE 'Binlog_snapshot_%'")
	if err != nil {
		return 0, err
	}
	place, err := strconv.ParseUint(status["binlog_snapshot_position"], 10, 64)
	if err != nil {
		return 0, err
	}
	return binlogOffset(status["binlog_snapshot_file"], place)
}

// namedValues runs a SHOW statement with two columns.
func (m *mysql) namedValues(ctx context.Context, show string) (map[string]string, error) {
	rows, err := m.texts(ctx, show)
	values := map[string]string{}
	for _, row := range rows {
		values[strings.ToLower(row[0])] = row[1]
	}
	return values, err
}

// texts returns a whole result, with NULL as "".
func (m *mysql) texts(ctx context.Context, statement string, args ...any) ([][]string, error) {
	rows, err := m.db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, into := make([]sql.NullString, len(names)), make([]any, len(names))
	for i := range values {
		into[i] = &values[i]
	}
	var all [][]string
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = value.String
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
