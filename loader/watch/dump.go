package watch

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"tiercache/loader/connect"
)

// dump is a connection on which the server sends its binlog. The library's
// BinlogSyncer would hold a compressed transaction in memory whole, and would
// register as a replica, which failover tools then try to manage.
type dump struct {
	conn   *client.Conn
	hangUp func() bool // stops ctx from closing conn
	in     *bufio.Reader

	left      int  // unread bytes of the current packet
	continues bool // the message goes on in another packet
}

// openDump asks for the log from a place in a file on. The connection ends with ctx.
func openDump(ctx context.Context, sessions connect.MySQL, mariaDB bool, file string, place uint32) (*dump, error) {
	conn, err := sessions.Raw(ctx, silenceLimit)
	if err != nil {
		return nil, err
	}
	socket := conn.Conn.Conn
	d := &dump{conn: conn, hangUp: context.AfterFunc(ctx, func() { _ = socket.Close() })}
	if err := d.request(mariaDB, file, place); err != nil {
		d.close()
		return nil, err
	}
	d.in = bufio.NewReaderSize(impatient{socket}, 64<<10)
	return d, nil
}

func (d *dump) request(mariaDB bool, file string, place uint32) error {
	// These say that we understand checksums and MariaDB's GTIDs.
	if _, err := d.conn.Execute(fmt.Sprintf(`SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
		@mariadb_slave_capability = 4, @master_heartbeat_period = %[1]d, @source_heartbeat_period = %[1]d`, heartbeat)); err != nil {
		return err
	}
	var flags uint16
	if mariaDB {
		flags = replication.BINLOG_SEND_ANNOTATE_ROWS_EVENT // no event is left out, so sizes add up to positions
	}
	command := []byte{4: protocol.COM_BINLOG_DUMP} // after room for the packet's header
	command = binary.LittleEndian.AppendUint32(command, place)
	command = binary.LittleEndian.AppendUint16(command, flags)
	// The server cuts off the older of two readers that share an ID.
	command = binary.LittleEndian.AppendUint32(command, 1<<31|rand.Uint32()) //nolint:gosec // not a secret
	d.conn.ResetSequence()
	return d.conn.WritePacket(append(command, file...))
}

func (d *dump) close() {
	d.hangUp()
	_ = d.conn.Close()
}

// next skips to the next event, which Read then gives.
func (d *dump) next() error {
	if _, err := io.Copy(io.Discard, d); err != nil {
		return err
	}
	d.continues = true
	var kind [1]byte
	if _, err := io.ReadFull(d, kind[:]); err != nil || kind[0] == protocol.OK_HEADER {
		return err
	}
	rest, err := io.ReadAll(io.LimitReader(d, 4<<10))
	const codeAndState = 8
	if err != nil || kind[0] != protocol.ERR_HEADER || len(rest) < codeAndState {
		return fmt.Errorf("the server ended it: %w", protocol.ErrBadConn)
	}
	return d.conn.HandleErrorPacket(append(kind[:], rest...))
}

// Read joins the packets of one message, and returns io.EOF at its end.
func (d *dump) Read(into []byte) (int, error) {
	for d.left == 0 {
		if !d.continues {
			return 0, io.EOF
		}
		var header [4]byte
		if _, err := io.ReadFull(d.in, header[:]); err != nil {
			return 0, err
		}
		d.left = int(protocol.FixedLengthInt(header[:3]))
		d.continues = d.left == protocol.MaxPayloadLen
	}
	n, err := d.in.Read(into[:min(len(into), d.left)])
	d.left -= n
	return n, err
}

// impatient fails a read after silenceLimit. Each of its errors is an ErrBadConn, and none is io.EOF.
type impatient struct{ socket net.Conn }

func (r impatient) Read(into []byte) (int, error) {
	_ = r.socket.SetReadDeadline(time.Now().Add(silenceLimit)) // a closed socket fails below
	n, err := r.socket.Read(into)
	if err != nil {
		err = fmt.Errorf("%w: %s", protocol.ErrBadConn, err.Error())
	}
	return n, err
}
