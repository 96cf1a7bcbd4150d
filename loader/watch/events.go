package watch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxEventSize is the most that a server can be set to send.
	maxEventSize = 1 << 30
	// maxWindow is what MySQL's highest level of compression needs.
	maxWindow = 128 << 20
	// firstChunk is how much of an event's size is taken on trust.
	firstChunk = 64 << 10
)

// events parses a dump. It holds one event at a time, also within a compressed transaction.
type events struct {
	dump *dump
	// The events within a compressed transaction have no checksums, so they need a parser of their own.
	outer, inner *replication.BinlogParser
	unpacker     *zstd.Decoder
	unpacking    bool
	end          uint32 // of the latest outer event, in its file
	rows         *rowsEvent
	// counting says that a MariaDB transaction has begun in this file. From 11.4 on, its events may not say where they end.
	counting bool
}

// rowsEvent is decoded only if its table is watched.
type rowsEvent struct {
	*replication.RowsEvent
	data  []byte
	start int
}

func (e *rowsEvent) decodeRows() error { return e.DecodeData(e.start, e.data) }

func newEvents(d *dump, mariaDB bool, place uint32) *events {
	e := &events{dump: d, end: place}
	e.outer, e.inner = e.newParser(mariaDB), e.newParser(mariaDB)
	return e
}

func (e *events) newParser(mariaDB bool) *replication.BinlogParser {
	p := replication.NewBinlogParser()
	if mariaDB {
		p.SetFlavor(protocol.MariaDBFlavor)
	}
	p.SetTimestampStringLocation(time.UTC)
	p.SetRenderJSONAsMySQLText(true) // or 1 and 1.0 would be the same
	// The catalog says all that this does, and a fault in it would stop the stream for a table that nobody watches.
	p.SetTableMapOptionalMetaDecodeFunc(func([]byte) error { return nil })
	p.SetRowsEventDecodeFunc(func(header *replication.RowsEvent, data []byte) (err error) {
		e.rows = &rowsEvent{RowsEvent: header, data: data}
		e.rows.start, err = header.DecodeHeader(data)
		return err
	})
	return p
}

func (e *events) close() {
	e.dump.close()
	if e.unpacker != nil {
		e.unpacker.Close()
	}
}

// next returns an event whose LogPos is where it ends, or where its compressed transaction does.
func (e *events) next() (*replication.BinlogEvent, error) {
	for {
		if e.unpacking {
			raw, header, err := readHeader(e.unpacker)
			if err == nil {
				return e.nextInner(raw, header)
			}
			if e.unpacking = false; !errors.Is(err, io.EOF) {
				return nil, err
			}
		}
		if err := e.dump.next(); err != nil {
			return nil, err
		}
		raw, header, err := readHeader(e.dump)
		if err != nil {
			return nil, err
		}
		if header.EventType != replication.TRANSACTION_PAYLOAD_EVENT {
			return e.nextOuter(raw, header)
		}
		e.end = header.LogPos
		if err := e.unpack(); err != nil {
			return nil, err
		}
	}
}

func (e *events) nextInner(raw []byte, header replication.EventHeader) (*replication.BinlogEvent, error) {
	if header.EventType == replication.TRANSACTION_PAYLOAD_EVENT { // which the library would unpack whole
		return nil, errors.New("a compressed transaction holds another")
	}
	event, err := e.parse(e.inner, e.unpacker, raw, header)
	if err == nil {
		event.Header.LogPos = e.end
	}
	return event, err
}

func (e *events) nextOuter(raw []byte, header replication.EventHeader) (*replication.BinlogEvent, error) {
	event, err := e.parse(e.outer, e.dump, raw, header)
	if err != nil {
		return nil, err
	}
	switch body := event.Event.(type) {
	case *replication.RotateEvent:
		e.end = uint32(body.Position)
	case *replication.FormatDescriptionEvent:
		e.end, e.counting = max(e.end, header.LogPos), false
		unchecked := slices.Clone(event.RawData)
		unchecked[len(unchecked)-replication.BinlogChecksumLength-1] = byte(replication.BINLOG_CHECKSUM_ALG_OFF)
		_, err = e.inner.Parse(unchecked)
	default:
		e.counting = e.counting || header.EventType == replication.MARIADB_GTID_EVENT
		if e.counting && header.LogPos == 0 && header.Flags&replication.LOG_EVENT_ARTIFICIAL_F == 0 {
			event.Header.LogPos = e.end + header.EventSize
		}
		e.end = max(e.end, event.Header.LogPos)
	}
	return event, err
}

func readHeader(from io.Reader) (raw []byte, header replication.EventHeader, err error) {
	raw = make([]byte, replication.EventHeaderSize)
	if _, err = io.ReadFull(from, raw); err == nil {
		err = header.Decode(raw)
	}
	return raw, header, err
}

// readBody grows raw as the bytes arrive, since the size in the header may be corrupt.
func readBody(from io.Reader, raw []byte, header replication.EventHeader) ([]byte, error) {
	if header.EventSize > maxEventSize {
		return nil, fmt.Errorf("a %s claims %d bytes, and the limit is 1 GiB", header.EventType, header.EventSize)
	}
	for size := int(header.EventSize); len(raw) < size; {
		have := len(raw)
		raw = append(raw, make([]byte, min(size-have, max(have, firstChunk)))...)
		if _, err := io.ReadFull(from, raw[have:]); err != nil {
			return nil, fmt.Errorf("a %s of %d bytes is cut short: %w", header.EventType, size, err)
		}
	}
	return raw, nil
}

// parse reads the rest of an event. Its errors leave out the library's, which quote rows.
func (e *events) parse(p *replication.BinlogParser, from io.Reader, raw []byte, header replication.EventHeader) (event *replication.BinlogEvent, err error) {
	if raw, err = readBody(from, raw, header); err != nil {
		return nil, err
	}
	if header.EventType == replication.MARIADB_GTID_LIST_EVENT { // of no use here, and the library allocates whatever count it claims
		return &replication.BinlogEvent{RawData: raw, Header: new(header), Event: &replication.GenericEvent{}}, nil
	}
	defer func() {
		if recover() != nil || err != nil {
			event, err = nil, fmt.Errorf("a %s cannot be decoded", header.EventType)
		}
	}()
	if event, err = p.Parse(raw); err == nil && e.rows != nil {
		event.Event, e.rows = e.rows, nil
	}
	return event, err
}

// unpack reads the fields before a compressed transaction, each a type, a length and a value.
func (e *events) unpack() (err error) {
	in := bufio.NewReader(e.dump)
	var size, compression uint64
	for {
		field, err := readPackedInt(in)
		if err != nil {
			return err
		}
		if field == replication.OTW_PAYLOAD_HEADER_END_MARK {
			break
		}
		length, err := readPackedInt(in)
		switch {
		case err != nil:
		case field == replication.OTW_PAYLOAD_SIZE_FIELD:
			size, err = readPackedInt(in)
		case field == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD:
			compression, err = readPackedInt(in)
		default:
			_, err = in.Discard(int(length))
		}
		if err != nil {
			return err
		}
	}
	if compression != replication.ZSTD {
		return fmt.Errorf("a transaction has the unknown compression %d", compression)
	}
	if e.unpacker == nil {
		if e.unpacker, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)); err != nil {
			return err
		}
	}
	e.unpacking = true
	return e.unpacker.Reset(io.LimitReader(in, int64(size)))
}

func readPackedInt(in *bufio.Reader) (uint64, error) {
	const longest = 9 // and more than that follows each field
	packed, err := in.Peek(longest)
	if err != nil {
		return 0, err
	}
	value, _, n := protocol.LengthEncodedInt(packed)
	_, err = in.Discard(n)
	return value, err
}
