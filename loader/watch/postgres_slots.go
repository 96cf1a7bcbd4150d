package watch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
)

// A replication connection takes no parameters, so these statements are written out. A slot's name has only letters, digits and _.

// slot is one that a connection makes or moves.
type slot struct {
	conn *pgconn.PgConn
	name string
}

func newSlotName() string { return "tiercache_" + strings.ToLower(rand.Text()) }

// ask returns the first value of the last statement's result, or "".
func (s slot) ask(ctx context.Context, format string, args ...any) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, slotLimit)
	defer cancel()
	results, err := s.conn.Exec(ctx, fmt.Sprintf(format, args...)).ReadAll()
	if err != nil || len(results[len(results)-1].Rows) == 0 {
		return "", err
	}
	return string(results[len(results)-1].Rows[0][0]), nil
}

// copyOfOurs makes the slot a copy of the one that is nearest to offset, if possible before it, among those of
// which condition holds. Unlike a new slot, a copy waits for no transaction. It returns where the copy is, or 0.
func (s slot) copyOfOurs(ctx context.Context, temporary bool, lasting string, offset uint64, condition string) (uint64, error) {
	at, err := s.ask(ctx, `SELECT (pg_copy_logical_replication_slot(slot_name, '%s', %t)).lsn FROM (
		SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput'
		AND (temporary AND starts_with(slot_name, 'tiercache_') OR slot_name = '%s') AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL AND %s
		ORDER BY confirmed_flush_lsn > '%s', abs(confirmed_flush_lsn - '%[5]s') LIMIT 1) nearest`, s.name, temporary, lasting, condition, pglogrepl.LSN(offset))
	if err != nil || at == "" {
		return 0, err
	}
	lsn, err := pglogrepl.ParseLSN(at)
	return uint64(lsn), err
}

// copyForReplay reports whether it has made a temporary slot that has the log from offset on.
func copyForReplay(ctx context.Context, conn *pgconn.PgConn, name, lasting string, offset uint64) (made bool, err error) {
	s := slot{conn, name}
	for range 3 { // the original may move or end meanwhile
		at, err := s.copyOfOurs(ctx, true, lasting, offset, fmt.Sprintf("confirmed_flush_lsn <= '%s'", pglogrepl.LSN(offset)))
		if err == nil && at <= offset {
			return at != 0, nil
		}
		if err == nil {
			_, err = s.ask(ctx, "SELECT pg_drop_replication_slot('%s')", name)
		}
		if err != nil && !refusesStatement(err) {
			return false, err
		}
	}
	return false, nil
}

// refusesStatement tells the server's refusal from the end of the connection.
func refusesStatement(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.SeverityUnlocalized == "ERROR"
}

// holdsLittle is the condition on a slot that may be the reserve.
const holdsLittle = walEnd + " - restart_lsn < pg_size_bytes('1GB')"

// makeReserve leaves a slot free for a hand-over, and makes none that would outlast a frozen node.
func (s slot) makeReserve(ctx context.Context, lasting string, near *checkpoint) error {
	at, err := s.copyOfOurs(ctx, true, lasting, cmp.Or(near, &checkpoint{}).Position.Offset, holdsLittle+`
		AND current_setting('idle_session_timeout', true) IS NOT NULL
		AND (SELECT count(*) + 2 FROM pg_replication_slots) <= current_setting('max_replication_slots')::int`)
	if err == nil && at == 0 {
		return errors.New("that needs Postgres 14, two of max_replication_slots free beside the follower's, and under 1 GB of WAL to keep")
	}
	return err
}

const boundsWAL = "current_setting('max_slot_wal_keep_size') <> '-1'"

// makeLasting first drops a slot that the server has given up, or no longer bounds.
func (s slot) makeLasting(ctx context.Context) error {
	const ours = "FROM pg_replication_slots WHERE slot_name = '%[1]s' AND database = current_database() AND plugin = 'pgoutput'"
	exists, err := s.ask(ctx, "SELECT pg_drop_replication_slot(slot_name) "+ours+" AND (wal_status = 'lost' OR NOT "+boundsWAL+"); SELECT 1 "+ours, s.name)
	if err != nil || exists != "" {
		return err
	}
	at, err := s.copyOfOurs(ctx, false, "", 1<<63, boundsWAL)
	if err == nil && at == 0 {
		return errors.New("watch_slot is refused unless max_slot_wal_keep_size is set")
	}
	return err
}

// position fails unless the slot is there, and condition holds.
func (s slot) position(ctx context.Context, condition string) (uint64, error) {
	text, err := s.ask(ctx, "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '%s' AND wal_status <> 'lost' AND %s", s.name, condition)
	if err == nil && text == "" {
		return 0, errors.New("the slot is gone, or would keep too much WAL")
	}
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(text, 10, 64)
}

func (s slot) advance(ctx context.Context, to uint64) error {
	_, err := s.ask(ctx, "SELECT pg_replication_slot_advance('%s', '%s')", s.name, pglogrepl.LSN(to))
	return err
}

// inspectLastingSlot finds what keeps watch_slot from being made.
func (p *postgres) inspectLastingSlot(ctx context.Context, found *catalog) error {
	name := p.plan.database.WatchSlot
	if name == "" {
		return nil
	}
	var bounded, taken bool
	err := p.db.QueryRowContext(ctx, "SELECT "+boundsWAL+`, EXISTS (SELECT FROM pg_replication_slots
		WHERE slot_name = $1 AND (database, plugin) IS DISTINCT FROM (current_database(), 'pgoutput'))`, name).Scan(&bounded, &taken)
	found.require(bounded, degrades, "the WAL that a slot may keep is bounded",
		"watch_slot is refused, since max_slot_wal_keep_size is not set and the slot of a stopped cache would fill the disk",
		"ALTER SYSTEM SET max_slot_wal_keep_size = '10GB';\nSELECT pg_reload_conf(); -- one at a time; the bound holds for every slot, those of standbys too")
	found.require(!taken, degrades, "the name in watch_slot is free or ours", "the slot "+name+" belongs to another database or program", "choose another name")
	return err
}

// closeSession waits until the server has let go of a slot that was still being made.
func closeSession(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), heartbeat)
	defer cancel()
	_ = conn.Close(ctx) // a temporary slot goes however the connection ends
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}
