package watch

import (
	"encoding/binary"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// maxUnconfirmed is the WAL that a slot may hold back before a new one replaces it.
const maxUnconfirmed = 64 << 20

// progress decides what to confirm to Postgres. A confirmation lets it recycle
// WAL, but a reader that sends one also counts as a standby, should
// synchronous_standby_names match it: it would acknowledge commits that no
// standby has, or take a real standby's place. So only what was read before the
// setting was last seen not to match is confirmed. While it matches, nothing
// is, and the slot is replaced from time to time instead.
//
// See TestStreamIsNeverASynchronousStandby.
type progress struct {
	mu              sync.Mutex
	read            uint64
	safe, confirmed uint64
	lastInBounds    time.Time
}

func (p *progress) begin(offset uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.read, p.safe, p.confirmed, p.lastInBounds = offset, offset, offset, time.Now()
}

func (p *progress) position() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.read
}

// sawStandbys takes the setting, and the position from before it was looked up. It reports whether the slot should be replaced.
func (p *progress) sawStandbys(names string, before uint64) (spent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !strings.Contains(names, "*") && !strings.Contains(strings.ToLower(names), applicationName) {
		p.safe = max(p.safe, before)
	}
	return before > p.safe+maxUnconfirmed
}

// report sends a status that asks for a reply. It fails if the slot has long held back too much, with none to replace it.
func (p *progress) report(conn *pgconn.PgConn, read uint64) error {
	p.mu.Lock()
	if p.read = read; read <= p.safe+maxUnconfirmed {
		p.lastInBounds = time.Now()
	}
	safe, news, overdue := p.safe, p.safe > p.confirmed, time.Since(p.lastInBounds) > slotLimit
	p.confirmed = safe
	p.mu.Unlock()
	if overdue {
		return &fault{cause: "the slot was holding back WAL", remedy: "leave three of max_replication_slots free"}
	}
	if news {
		conn.Frontend().Send(standbyStatus(safe, safe))
	}
	conn.Frontend().Send(standbyStatus(read, 0)) // with nothing flushed, a reader is no candidate for a standby
	return conn.Frontend().Flush()
}

// standbyStatus is written here because pglogrepl cannot say that nothing is flushed.
func standbyStatus(written, flushed uint64) *pgproto3.CopyData {
	const applied, askForReply = 0, 1
	clock := time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).Microseconds()
	data := []byte{pglogrepl.StandbyStatusUpdateByteID}
	for _, field := range []uint64{written, flushed, applied, uint64(clock)} {
		data = binary.BigEndian.AppendUint64(data, field)
	}
	return &pgproto3.CopyData{Data: append(data, askForReply)}
}
