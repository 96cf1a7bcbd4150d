package watch

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	driver "github.com/go-sql-driver/mysql"

	"tiercache/loader"
)

// mysql reads the row binlog of MySQL or MariaDB. The server keeps that log
// whoever reads it, so a stream can begin where another ended.
type mysql struct {
	plan   *plan
	config *driver.Config
	db     *sql.DB
	server atomic.Pointer[mysqlServer]

	syncer *replication.BinlogSyncer
	hangUp context.CancelFunc
	events *replication.BinlogStreamer
	at     position
}

func newMySQL(p *plan) (source, error) {
	config, err := loader.MySQLConfig(string(p.database.WatchURL))
	if err != nil {
		return nil, &fault{cause: causeBadURL}
	}
	config.InterpolateParams = true // one round trip for each query
	connector, err := driver.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return &mysql{plan: p, config: config, db: sql.OpenDB(connector)}, nil
}

func (m *mysql) close() {
	m.closeSyncer()
	_ = m.db.Close()
}

func (m *mysql) closeSyncer() {
	if m.syncer != nil {
		m.hangUp()
		m.syncer.Close()
		m.syncer = nil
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

func (m *mysql) open(ctx context.Context, resume *position) (start position, resumed bool, err error) {
	server := m.server.Load()
	if resume != nil && resume.Log == server.log {
		err := m.dump(ctx, resume.Offset)
		if err == nil && m.at.FileBorn == resume.FileBorn {
			return m.at, true, nil
		}
		if err != nil && !unreplayable(err) {
			return start, false, err
		}
		m.closeSyncer()
	}
	offset := server.end
	if server.mariaDB {
		// Start no later than what is visible, or the first purge could precede a commit that it stands for.
		if offset, err = query(ctx, m.visibleOffset); err != nil {
			return start, false, err
		}
	}
	err = m.dump(ctx, offset)
	return m.at, false, err
}

// dump asks for the log from offset on, and reads as far as the description of its file.
func (m *mysql) dump(ctx context.Context, offset uint64) (err error) {
	server := m.server.Load()
	ctx, m.hangUp = context.WithCancel(ctx)
	handshake := time.AfterFunc(silenceLimit, m.hangUp)
	defer handshake.Stop()
	flavor := protocol.MySQLFlavor
	if server.mariaDB {
		flavor = protocol.MariaDBFlavor
	}
	m.syncer = replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// The server cuts off the older of two readers that share an ID.
		ServerID: 1<<31 | rand.Uint32(), //nolint:gosec // not a secret
		Flavor:   flavor, Host: m.config.Addr, User: m.config.User, Password: m.config.Passwd, TLSConfig: m.config.TLS,
		Dialer: dialOnce(ctx), HeartbeatPeriod: heartbeat, ReadTimeout: silenceLimit, DisableRetrySync: true,
		TimestampStringLocation: time.UTC, FillZeroLogPos: true, DiscardGTIDSet: true,
		EventCacheCount: 16, RowsEventDecodeFunc: m.decodeIfWatched, Logger: slog.New(slog.DiscardHandler),
	})
	from := protocol.Position{Name: fmt.Sprintf("%s.%06d", server.basename, offset>>32), Pos: uint32(offset)}
	if m.events, err = m.syncer.StartSync(from); err != nil {
		return server.explain(err)
	}
	for {
		event, err := m.events.GetEvent(ctx)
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
	if ok && (refusal.Code == protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR || refusal.Code == protocol.ER_ACCESS_DENIED_ERROR) {
		return &fault{cause: "the user lacks the REPLICATION SLAVE privilege", remedy: grantReplication(s.account), err: err}
	}
	return err
}

// dialOnce gives a connection that ends with ctx, and refuses a second. On
// closing, the library dials again to KILL its connection's ID, which after a
// restart of the server belongs to someone else.
func dialOnce(ctx context.Context) func(context.Context, string, string) (net.Conn, error) {
	var dialed atomic.Bool
	return func(_ context.Context, _, addr string) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, net.ErrClosed
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

func (m *mysql) decodeIfWatched(event *replication.RowsEvent, data []byte) error {
	rows, err := event.DecodeHeader(data)
	if err != nil || len(m.server.Load().tablesOf(event.Table)) == 0 {
		return err
	}
	return event.DecodeData(rows, data)
}

// unreplayable tells a fault in the log from one in the connection.
func unreplayable(err error) bool {
	if refusal, ok := errors.AsType[*protocol.MyError](err); ok {
		return refusal.Code == protocol.ER_MASTER_FATAL_ERROR_READING_BINLOG
	}
	_, network := errors.AsType[net.Error](err)
	return !network && !errors.Is(err, protocol.ErrBadConn) && !errors.Is(err, context.Canceled)
}

func (m *mysql) read(ctx context.Context, out receiver) error {
	decoder := &binlog{source: m, out: out, prepared: map[string]changes{}}
	for {
		event, err := m.events.GetEvent(ctx)
		if err != nil {
			if unreplayable(err) {
				return fmt.Errorf("%w: %w", errUnreplayable, withoutData(err))
			}
			return err
		}
		if err := decoder.handle(ctx, event); err != nil {
			return err
		}
	}
}

// withoutData keeps the contents of rows out of the log.
func withoutData(err error) error {
	if bad, ok := errors.AsType[*replication.EventError](err); ok {
		return fmt.Errorf("a %s cannot be decoded", bad.Header.EventType)
	}
	return err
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
