package watch

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/replication"
)

// claiming is an event whose header gives size, whatever its body has.
func claiming(kind replication.EventType, size uint32, body []byte) []byte {
	header := make([]byte, replication.EventHeaderSize)
	header[4] = byte(kind)
	binary.LittleEndian.PutUint32(header[9:], size)
	return append(header, body...)
}

func eventOf(kind replication.EventType, body []byte) []byte {
	return claiming(kind, uint32(replication.EventHeaderSize+len(body)), body)
}

// compressed is a transaction in a zstd frame that asks for a window of 1<<windowLog, and has one raw block.
func compressed(windowLog byte, inner []byte) []byte {
	block := binary.LittleEndian.AppendUint32(nil, uint32(len(inner))<<3|1)[:3]
	frame := slices.Concat([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, (windowLog - 10) << 3}, block, inner)
	return eventOf(replication.TRANSACTION_PAYLOAD_EVENT, append([]byte{
		replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD, 1, replication.ZSTD,
		replication.OTW_PAYLOAD_SIZE_FIELD, 1, byte(len(frame)), replication.OTW_PAYLOAD_HEADER_END_MARK,
	}, frame...))
}

// packets is what a server sends for a file with these events, and no checksums.
func packets(events ...[]byte) (stream []byte) {
	version := make([]byte, 50)
	copy(version, "8.4.0")
	description := eventOf(replication.FORMAT_DESCRIPTION_EVENT,
		slices.Concat([]byte{4, 0}, version, []byte{4: replication.EventHeaderSize}, bytes.Repeat([]byte{10}, 41), make([]byte, 5)))
	for _, event := range append([][]byte{description}, events...) {
		stream = append(binary.LittleEndian.AppendUint32(stream, uint32(1+len(event))), 0)
		stream = append(stream, event...)
	}
	return stream
}

// readEvents goes on until the first error, and counts the bytes that it allocates.
func readEvents(stream []byte) (read []*replication.BinlogEvent, allocated uint64, err error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e := newEvents(&dump{conn: &client.Conn{}, in: bufio.NewReader(bytes.NewReader(stream))}, false, 4)
	for {
		event, err := e.next()
		if err != nil {
			runtime.ReadMemStats(&after)
			return read, after.TotalAlloc - before.TotalAlloc, err
		}
		if query, ok := event.Event.(*replication.QueryEvent); ok {
			schemasReached(query.StatusVars)
			readStatement(string(query.Query)).effectOn(string(query.Schema), "shop", "products")
		}
		read = append(read, event)
	}
}

// It is not parallel, since it weighs the heap.
func TestCorruptSizeIsNotAllocated(t *testing.T) {
	xid := eventOf(replication.XID_EVENT, make([]byte, 8))
	short, huge := claiming(replication.QUERY_EVENT, maxEventSize, []byte("only this")), claiming(replication.QUERY_EVENT, maxEventSize+1, nil)
	for _, c := range []struct {
		event []byte
		want  string
	}{
		{short, "cut short"}, {compressed(10, short), "cut short"},
		{huge, "the limit is 1 GiB"}, {compressed(10, huge), "the limit is 1 GiB"},
		{compressed(28, xid), "window size exceeded"},
		{compressed(10, compressed(10, xid)), "holds another"},
		{eventOf(replication.MARIADB_GTID_LIST_EVENT, []byte{0, 0, 0, 1}), "EOF"},
	} {
		if _, allocated, err := readEvents(packets(c.event)); allocated > 16<<20 || !strings.Contains(err.Error(), c.want) || !unreplayable(err) {
			t.Errorf("want %q: got %v, after allocating %d bytes", c.want, err, allocated)
		}
	}
}

func TestLargeEventAndWidestWindowAreRead(t *testing.T) {
	large := eventOf(replication.IGNORABLE_EVENT, bytes.Repeat([]byte("seven b"), firstChunk))
	xid := eventOf(replication.XID_EVENT, make([]byte, 8))
	read, _, err := readEvents(packets(large, compressed(27, xid)))
	if len(read) != 3 || !bytes.Equal(read[1].RawData, large) || !bytes.Equal(read[2].RawData, xid) {
		t.Errorf("read %d events, and then: %v", len(read), err)
	}
}

func FuzzBinlog(f *testing.F) {
	query := eventOf(replication.QUERY_EVENT, []byte("\x00\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x07\x00\x0c\x01shop\x00shop\x00DELETE FROM products"))
	table := eventOf(replication.TABLE_MAP_EVENT, []byte("\x01\x00\x00\x00\x00\x00\x00\x00\x04shop\x00\x01t\x00\x01\x03\x00\x00"))
	rows := eventOf(replication.WRITE_ROWS_EVENTv2, []byte("\x01\x00\x00\x00\x00\x00\x01\x00\x02\x00\x01\x01\x00\x07\x00\x00\x00"))
	f.Add(packets(query, table, rows, eventOf(replication.ROTATE_EVENT, []byte("\x04\x00\x00\x00\x00\x00\x00\x00binlog.000002"))))
	f.Add(packets(compressed(10, slices.Concat(query, table, rows))))
	f.Add(packets(eventOf(replication.MARIADB_GTID_EVENT, make([]byte, 19)), eventOf(replication.MARIADB_GTID_LIST_EVENT, make([]byte, 20))))
	f.Add([]byte("\x0d\x00\x00\x00\xff\xd4\x04#HY000gone"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		read, allocated, _ := readEvents(stream)
		if allocated > 4*maxWindow {
			t.Errorf("%d bytes made it allocate %d", len(stream), allocated)
		}
		for _, event := range read {
			if len(event.RawData) != int(event.Header.EventSize) {
				t.Errorf("an event of %d bytes has %d", event.Header.EventSize, len(event.RawData))
			}
		}
	})
}
