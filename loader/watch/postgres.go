package watch

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"tiercache/loader/connect"
)

const (
	publication     = "tiercache"
	applicationName = "tiercache_watch"
	// slotLimit is long because a new slot waits for the write transactions that are running.
	slotLimit = 10 * time.Minute
	// senderTimeout is when Postgres drops the slot of a node that has frozen. A
	// busy sender answers heartbeats at half of it, which must be within silenceLimit.
	senderTimeout = "7s"
)

// postgres reads logical replication from a temporary slot. The slot ends with
// the connection, so it cannot fill the disk, and a replay needs a bookmark to copy.
type postgres struct {
	plan     *plan
	sessions connect.Postgres
	db       *sql.DB
	tables   atomic.Pointer[map[uint32][]*postgresTable] // by the OID of each table and of its partitions
	conn     *pgconn.PgConn
	at       position
	resumed  bool
	progress progress
}

// postgresSessions opens connections that are all to one server, whichever of the URL's hosts that is.
func postgresSessions(login *connect.Connector) connect.Postgres {
	return connect.Postgres{Connector: login, Pin: new(connect.Pin), Settings: map[string]string{
		"application_name": applicationName, "client_encoding": "UTF8", "timezone": "UTC", "datestyle": "ISO", "jit": "off",
		"bytea_output": "hex", "extra_float_digits": "1",
	}}
}

func openSession(ctx context.Context, sessions connect.Postgres) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	return sessions.Connect(ctx)
}

func newPostgres(p *plan) source {
	sessions := postgresSessions(p.login)
	// This ends on the server what is given up here.
	side := sessions.With(map[string]string{"statement_timeout": strconv.FormatInt(silenceLimit.Milliseconds(), 10)})
	return &postgres{plan: p, sessions: sessions, db: side.DB()}
}

func (p *postgres) side() *sql.DB { return p.db }

func (p *postgres) close() {
	if p.conn != nil {
		closeSession(p.conn)
	}
	_ = p.db.Close()
}

func (p *postgres) open(ctx context.Context, resume *position, beside bool) (start position, resumed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, slotLimit)
	defer cancel()
	if p.conn, err = openSession(ctx, p.sessions.With(map[string]string{"replication": "database", "wal_sender_timeout": senderTimeout})); err != nil {
		f := asFault(causeRefused, err)
		f.remedy = cmp.Or(f.remedy, "point watch_url at Postgres itself, not at a pooler, and leave room in max_wal_senders")
		return start, false, f
	}
	if err := prepareSession(ctx, p.conn); err != nil {
		return start, false, err
	}
	system, err := pglogrepl.IdentifySystem(ctx, p.conn)
	if err != nil {
		return start, false, err
	}
	// A server that is restored from a copy of its disk writes other commits at the same offsets, and only its start tells.
	started, err := slot{conn: p.conn}.ask(ctx, "SELECT extract(epoch FROM pg_postmaster_start_time())")
	if err != nil {
		return start, false, err
	}
	name := newSlotName()
	p.at.Log = fmt.Sprintf("%s/%d/%s/%s", system.SystemID, system.Timeline, system.DBName, started)
	replays, copied := resume != nil && resume.Log == p.at.Log, false
	if p.at.Offset = uint64(system.XLogPos); replays {
		p.at.Offset = resume.Offset
	}
	if replays || beside { // a hand-over must not wait for a long transaction
		if copied, err = copyForReplay(ctx, p.conn, name, p.plan.database.WatchSlot, p.at.Offset); err != nil {
			return start, false, err
		}
	}
	if p.resumed = replays && copied; !copied {
		if p.at.Offset, err = p.createSlot(ctx, name); err != nil {
			return start, false, err
		}
	}
	p.progress.begin(p.at.Offset)
	return p.at, p.resumed, pglogrepl.StartReplication(ctx, p.conn, name, pglogrepl.LSN(p.at.Offset), pglogrepl.StartReplicationOptions{
		PluginArgs: []string{"proto_version '1'", "publication_names '" + publication + "'"},
	})
}

func (p *postgres) createSlot(ctx context.Context, name string) (start uint64, err error) {
	slot, err := pglogrepl.CreateReplicationSlot(ctx, p.conn, name, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if err != nil {
		return 0, &fault{cause: "a replication slot cannot be made", err: err,
			remedy: "leave three of max_replication_slots free, and end long-running write transactions; before Postgres 16, point watch_url at the primary"}
	}
	lsn, err := pglogrepl.ParseLSN(slot.ConsistentPoint)
	return uint64(lsn), err
}

// prepareSession has the slot end with its node before streaming has begun, which is where wal_sender_timeout takes over.
// It also lets through the bytes of a SQL_ASCII database, where one row that is not UTF-8 would end the stream.
func prepareSession(ctx context.Context, conn *pgconn.PgConn) error {
	for _, statements := range []string{
		`SELECT set_config(name, '` + senderTimeout + `', false) FROM pg_settings WHERE name = 'idle_session_timeout';
		SELECT set_config('client_encoding', 'SQL_ASCII', false) WHERE current_setting('server_encoding') = 'SQL_ASCII'`,
		// This ends a slot that still waits for transactions when its node has died. The second statement starts the timer.
		"SET client_connection_check_interval = '1s'; SELECT",
	} {
		_, err := conn.Exec(ctx, statements).ReadAll()
		// Postgres 13 lacks the last setting, and on some systems it must be 0.
		if refusal, ok := errors.AsType[*pgconn.PgError](err); err != nil && (!ok || refusal.Code != "42704" && refusal.Code != "22023") {
			return err
		}
	}
	return nil
}

func (p *postgres) read(ctx context.Context, out receiver) error {
	decoder := &pgoutput{source: p, out: out, relations: map[uint32]*pglogrepl.RelationMessage{}}
	socket := p.conn.Conn()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	heard := time.Now()
	for ctx.Err() == nil {
		if time.Since(heard) > silenceLimit {
			return &fault{cause: "the database has fallen silent"}
		}
		some, err := p.readUntilHeartbeat(ctx, socket, decoder)
		if p.resumed && refusesStatement(err) { // such as a publication that did not exist then
			return fmt.Errorf("%w: %w", errUnreplayable, err)
		}
		if err != nil {
			return err
		}
		if some {
			heard = time.Now()
		}
	}
	return ctx.Err()
}

// readUntilHeartbeat reports what was read, and asks for a sign of life.
func (p *postgres) readUntilHeartbeat(ctx context.Context, socket net.Conn, decoder *pgoutput) (heard bool, err error) {
	_ = socket.SetWriteDeadline(time.Now().Add(silenceLimit)) // a closed socket fails below
	_ = socket.SetReadDeadline(time.Now().Add(heartbeat))
	if err := p.progress.report(p.conn, p.at.Offset); err != nil {
		return false, err
	}
	for ctx.Err() == nil {
		message, err := p.conn.ReceiveMessage(context.Background()) //nolint:contextcheck // watching a context for each message is slow
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return heard, err
		}
		heard = true
		switch m := message.(type) {
		case *pgproto3.CopyData:
			if err := decoder.decode(m.Data); err != nil {
				return heard, err
			}
		case *pgproto3.ErrorResponse:
			return heard, pgconn.ErrorResponseToPgError(m)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return heard, errors.New("the server ended it")
		}
	}
	return heard, nil
}

// committing lists every transaction that has written, since Postgres does not tell which have logged their commits.
func (p *postgres) committing(ctx context.Context) ([]string, error) {
	var ids string
	err := p.db.QueryRowContext(ctx, `SELECT array_to_string(ARRAY(
		SELECT backend_xid::text FROM pg_stat_activity WHERE datname = current_database()
		UNION ALL SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()), ' ')`).Scan(&ids)
	return strings.Fields(ids), err
}

func (p *postgres) visible(ctx context.Context, commits []commit) (bool, error) {
	var text string
	if err := p.db.QueryRowContext(ctx, "SELECT pg_current_snapshot()::text").Scan(&text); err != nil {
		return false, err
	}
	return snapshotSees(text, commits)
}

// snapshotSees reads "xmin:xmax:running,…". The stream has only the low 32 bits of a transaction ID.
func snapshotSees(snapshot string, commits []commit) (bool, error) {
	var ids []uint32
	for field := range strings.FieldsFuncSeq(snapshot, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return false, err
		}
		ids = append(ids, uint32(id))
	}
	if len(ids) < 2 {
		return false, fmt.Errorf("%q is not a snapshot", snapshot)
	}
	unfinished, running := ids[1], ids[2:]
	return !slices.ContainsFunc(commits, func(c commit) bool {
		return int32(uint32(c.number)-unfinished) >= 0 || slices.Contains(running, uint32(c.number))
	}), nil
}
