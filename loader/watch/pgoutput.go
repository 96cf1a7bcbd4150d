package watch

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
)

// pgoutput turns the messages of a replication connection into transactions.
type pgoutput struct {
	source    *postgres
	out       receiver
	relations map[uint32]*pglogrepl.RelationMessage
	begin     *pglogrepl.BeginMessage // nil between transactions
	changes   changes
}

func (d *pgoutput) decode(data []byte) error {
	switch {
	case len(data) == 0:
		return errors.New("an empty message")
	case data[0] == pglogrepl.PrimaryKeepaliveMessageByteID:
		alive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err == nil && d.begin == nil {
			d.source.at.Offset = max(d.source.at.Offset, uint64(alive.ServerWALEnd))
			d.out.reached(d.source.at)
		}
		return err
	case data[0] == pglogrepl.XLogDataByteID:
		record, err := pglogrepl.ParseXLogData(data[1:])
		if err != nil {
			return err
		}
		message, err := pglogrepl.Parse(record.WALData)
		if err != nil {
			return err
		}
		return d.handle(message, record.ServerTime)
	}
	return nil
}

func (d *pgoutput) handle(message pglogrepl.Message, sent time.Time) error {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		d.relations[m.RelationID] = m
	case *pglogrepl.BeginMessage:
		d.begin = m
	case *pglogrepl.InsertMessage:
		return d.row(m.RelationID, nil, m.Tuple, false)
	case *pglogrepl.UpdateMessage:
		return d.row(m.RelationID, m.OldTuple, m.NewTuple, true)
	case *pglogrepl.DeleteMessage:
		return d.row(m.RelationID, m.OldTuple, nil, true)
	case *pglogrepl.TruncateMessage:
		for _, oid := range m.RelationIDs {
			for _, table := range (*d.source.tables.Load())[oid] {
				d.changes.purge(table.rules, purgeEmptied)
			}
		}
	case *pglogrepl.CommitMessage:
		if d.begin == nil {
			return errors.New("a commit with no begin")
		}
		// Both times are the server's, so the clocks need not agree.
		id := commit{number: uint64(d.begin.Xid), at: time.Now().Add(-max(sent.Sub(m.CommitTime), 0))}
		done := d.changes
		d.begin, d.changes = nil, changes{}
		d.source.at.Offset = max(d.source.at.Offset, uint64(m.TransactionEndLSN))
		return d.out.committed(done, id, d.source.at)
	}
	return nil
}

// row records a change. A row that existed comes with no tuple before if its replica identity did not change.
func (d *pgoutput) row(oid uint32, before, after *pglogrepl.TupleData, existed bool) error {
	relation := d.relations[oid]
	if relation == nil {
		return fmt.Errorf("a change to relation %d, which was not described", oid)
	}
	for _, table := range (*d.source.tables.Load())[oid] {
		old := func(column string) cell {
			switch {
			case !table.identity[column]:
				return cell{}
			case before != nil:
				return tupleCell(relation, before, column)
			default:
				return tupleCell(relation, after, column)
			}
		}
		current := func(column string) cell {
			value := tupleCell(relation, after, column)
			if !value.known && existed {
				return old(column) // a large value that the update left alone is not sent again
			}
			return value
		}
		switch {
		case !existed:
			d.changes.addRow(table.rules, current)
		case after == nil:
			d.changes.addRow(table.rules, old)
		default:
			d.changes.addUpdate(table.rules, old, current, func(column string) bool {
				return !table.full || before == nil || tupleDiffers(relation, before, after, column)
			})
		}
	}
	return nil
}

func placeOf(relation *pglogrepl.RelationMessage, column string) int {
	return slices.IndexFunc(relation.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == column })
}

// tupleDiffers needs the whole old row.
func tupleDiffers(relation *pglogrepl.RelationMessage, before, after *pglogrepl.TupleData, column string) bool {
	i := placeOf(relation, column)
	if i < 0 || i >= len(before.Columns) || i >= len(after.Columns) {
		return true
	}
	was, is := before.Columns[i], after.Columns[i]
	return is.DataType != pglogrepl.TupleDataTypeToast && (was.DataType != is.DataType || !bytes.Equal(was.Data, is.Data))
}

func tupleCell(relation *pglogrepl.RelationMessage, tuple *pglogrepl.TupleData, column string) cell {
	i := placeOf(relation, column)
	if i < 0 || tuple == nil || i >= len(tuple.Columns) {
		return cell{}
	}
	switch value := tuple.Columns[i]; {
	case value.DataType == pglogrepl.TupleDataTypeNull:
		return cell{known: true, null: true}
	case value.DataType != pglogrepl.TupleDataTypeText:
		return cell{}
	case relation.Columns[i].DataType == pgtype.BPCharOID:
		return cell{known: true, text: strings.TrimRight(string(value.Data), " ")} // padding counts for nothing in char(n)
	default:
		return cell{known: true, text: string(value.Data)}
	}
}
