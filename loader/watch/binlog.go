package watch

import (
	"context"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
)

// A prepared XA transaction beyond these bounds is forgotten, so its commit purges.
const maxPrepared, maxPreparedRows = 1000, 1000

var (
	purgePrepared    = purge{reason: "an XA transaction committed whose rows are not known"}
	purgeUndecodable = purge{reason: "a watched table has rows in an unreadable form"}
	purgeIndirect    = purge{reason: "a change was logged as a statement, and may have reached a watched table through a view, trigger or function"}
)

// binlog turns the events of a binlog into transactions.
type binlog struct {
	source *mysql
	out    receiver

	inGroup  bool // between a transaction's first event and its last
	explicit bool // it began with BEGIN, so a statement does not end it
	gtid     string
	changes  changes

	stopped  bool // the last file ended with a clean shutdown
	xid      string
	prepared map[string]changes // XA logs the rows when it prepares, and later only a name
}

func (b *binlog) handle(ctx context.Context, event *replication.BinlogEvent) error {
	header := event.Header
	switch e := event.Event.(type) {
	case *replication.RotateEvent:
		offset, err := binlogOffset(string(e.NextLogName), e.Position)
		b.source.at.Offset = offset // announced once the file's description has come
		return err
	case *replication.FormatDescriptionEvent:
		return b.newFile(header, e)
	case *replication.MariadbGTIDEvent:
		b.inGroup, b.explicit = true, !e.IsStandalone()
	case *replication.GTIDEvent:
		b.beginGroup(e)
	case *replication.GtidTaggedLogEvent:
		b.beginGroup(&e.GTIDEvent)
	case *rowsEvent:
		b.rows(e)
	case *replication.QueryEvent:
		return b.statement(ctx, header, e)
	case *replication.ExecuteLoadQueryEvent:
		b.changes.purgeAll(b.source.plan.targets, purgeStatement) // LOAD DATA, into a table that the library does not name
	case *replication.XIDEvent:
		return b.commit(header)
	default:
		return b.other(event)
	}
	return nil
}

func (b *binlog) other(event *replication.BinlogEvent) error {
	switch event.Header.EventType {
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		if !b.inGroup {
			b.out.reached(b.source.at)
		}
	case replication.STOP_EVENT:
		b.stopped = true
	case replication.INCIDENT_EVENT:
		b.changes.purgeAll(b.source.plan.targets, purgeGap)
		return b.commit(event.Header)
	case replication.XA_PREPARE_LOG_EVENT:
		if e, ok := event.Event.(*replication.GenericEvent); ok && len(e.Data) > 0 && e.Data[0] == 0 { // not ONE PHASE
			if len(b.prepared) < maxPrepared && b.changes.rows <= maxPreparedRows {
				b.prepared[b.xid] = b.changes
			}
			b.changes = changes{}
		}
		return b.commit(event.Header)
	default:
		if !b.inGroup {
			b.advance(event.Header)
			b.out.reached(b.source.at)
		}
	}
	return nil
}

// newFile purges after a crash, which may have cost the log commits that the
// tables kept, or the tables commits that the cache has seen.
func (b *binlog) newFile(header *replication.EventHeader, e *replication.FormatDescriptionEvent) error {
	crashed := e.CreateTimestamp != 0 && !b.stopped
	b.source.at.FileBorn, b.stopped = header.Timestamp, false
	b.changes = changes{}
	if crashed {
		b.changes.purgeAll(b.source.plan.targets, purgeGap)
	}
	return b.commit(header)
}

func (b *binlog) beginGroup(e *replication.GTIDEvent) {
	b.inGroup, b.explicit, b.gtid = true, false, ""
	if e.GNO == 0 {
		return // gtid_mode is off
	}
	if next, err := e.GTIDNext(); err == nil {
		b.gtid = next.String()
	}
}

func (b *binlog) endOf(header *replication.EventHeader) uint64 {
	at := b.source.at.Offset
	return max(at, at&^math.MaxUint32|uint64(header.LogPos))
}

func (b *binlog) advance(header *replication.EventHeader) { b.source.at.Offset = b.endOf(header) }

func (b *binlog) commit(header *replication.EventHeader) error {
	b.advance(header)
	// The log has whole seconds, so only a delay beyond the next one is certain.
	latest := time.Unix(int64(header.Timestamp)+1, 0).Add(b.source.server.Load().behind)
	id := commit{number: b.source.at.Offset, gtid: b.gtid, at: time.Now().Add(-max(time.Since(latest), 0))}
	done := b.changes
	b.inGroup, b.explicit, b.gtid, b.changes = false, false, "", changes{}
	return b.out.committed(done, id, b.source.at)
}

// rows lets a table that cannot be decoded purge its own loaders, and disturb no others.
func (b *binlog) rows(e *rowsEvent) {
	server := b.source.server.Load()
	tables, cascades := server.tablesOf(e.Table), server.cascadesFrom(e.Table)
	if len(tables) == 0 && len(cascades) == 0 {
		return
	}
	b.source.layoutsFrom = max(b.source.layoutsFrom, server.describedBy)
	if slices.ContainsFunc(tables, func(t *mysqlTable) bool { return t.undecodable }) || e.decodeRows() != nil {
		e.Rows = nil
		for _, table := range tables {
			b.changes.purge(table.rules, purgeUndecodable)
		}
	}
	for _, c := range cascades {
		if c.firedBy(e.RowsEvent) {
			b.changes.purge(c.rules, purgeCascade)
		}
	}
	b.addRows(tables, e.RowsEvent)
}

func (b *binlog) addRows(tables []*mysqlTable, e *replication.RowsEvent) {
	// Whatever is not an insert or a delete is an update, MySQL's partial one included.
	isUpdate := e.Type() != replication.EnumRowsEventTypeInsert && e.Type() != replication.EnumRowsEventTypeDelete
	for _, table := range tables {
		imageOf := func(i int) image {
			return func(name string) cell {
				column, exists := table.columns[strings.ToLower(name)]
				if !exists {
					return cell{}
				}
				if isUpdate && i%2 == 1 && slices.Contains(e.SkippedColumns[i], column.index) {
					return column.cell(e.Rows[i-1], e.SkippedColumns[i-1]) // left out because it did not change
				}
				return column.cell(e.Rows[i], e.SkippedColumns[i])
			}
		}
		for i := range e.Rows {
			switch {
			case !isUpdate:
				b.changes.addRow(table.rules, imageOf(i))
			case i%2 == 1:
				b.changes.addUpdate(table.rules, imageOf(i-1), imageOf(i), func(name string) bool {
					column, exists := table.columns[strings.ToLower(name)]
					return table.versioned || !exists || updateChanged(e, i, column.index)
				})
			}
		}
	}
}

// updateChanged is false if the column at a place is seen to be the same in the row after as in the one before it.
func updateChanged(e *replication.RowsEvent, after, place int) bool {
	switch {
	case place < 0 || place >= len(e.Rows[after]):
		return true
	case slices.Contains(e.SkippedColumns[after], place):
		return false
	}
	return slices.Contains(e.SkippedColumns[after-1], place) || !reflect.DeepEqual(e.Rows[after-1][place], e.Rows[after][place])
}

func (b *binlog) statement(ctx context.Context, header *replication.EventHeader, e *replication.QueryEvent) error {
	text := string(e.Query)
	switch {
	case text == "BEGIN" || strings.HasPrefix(text, "XA START "):
		b.inGroup, b.explicit = true, true
	case text == "COMMIT" || text == "ROLLBACK": // a rollback is logged only if some of its changes stay
		b.explicit = false
	case strings.HasPrefix(text, "XA END "):
		b.xid = strings.TrimPrefix(text, "XA END ")
	case strings.HasPrefix(text, "XA ROLLBACK "):
		delete(b.prepared, strings.TrimPrefix(text, "XA ROLLBACK "))
		b.explicit = false
	case strings.HasPrefix(text, "XA COMMIT "):
		xid := strings.TrimPrefix(text, "XA COMMIT ")
		prepared, known := b.prepared[xid]
		delete(b.prepared, xid)
		if b.changes, b.explicit = prepared, false; !known {
			b.changes.purgeAll(b.source.plan.targets, purgePrepared)
		}
	default:
		if err := b.purgeChanged(ctx, header, e); err != nil {
			return err
		}
	}
	if b.explicit {
		return nil
	}
	return b.commit(header)
}

// purgeChanged deals with DDL, and with changes from a session that does not log rows.
func (b *binlog) purgeChanged(ctx context.Context, header *replication.EventHeader, e *replication.QueryEvent) error {
	s, currentSchema := readStatement(string(e.Query)), string(e.Schema)
	server, named := b.source.server.Load(), false
	altered, understood := s.alteration()
	// Earlier rows may have been read with the columns in the places that this statement gives them.
	// See TestRowsReadWithALaterLayoutPurge.
	misread := (altered.moves || !understood) && b.source.layoutsFrom >= b.endOf(header)
	for _, table := range server.tables {
		if p := s.effectOn(currentSchema, table.schema, table.name); p.reason != "" {
			named = true
			b.changes.purge(slices.DeleteFunc(slices.Clone(table.rules), func(r *rule) bool {
				return understood && !misread && (len(altered.words) == 0 || !r.altered.any(altered.mentions))
			}), p)
		}
	}
	if s.changesRows() && !s.changesServerTable() {
		b.purgeReached(e.StatusVars)
	}
	for _, c := range server.cascades {
		if s.effectOn(currentSchema, c.schema, c.parent).reason != "" {
			if named = true; misread && !s.changesRows() {
				b.changes.purge(c.rules, purgeCascade)
			}
		}
	}
	if !named || s.changesRows() {
		return nil
	}
	return b.out.refresh(ctx)
}
