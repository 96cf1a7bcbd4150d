package upstream

import "net"

// outbound is what a pipe is about to write. A read that is moved to another pipe can be answered, and
// its Wire reused for a write, while this one still waits to send it. So short wires are copied at once.
// See TestAMovedCallsWireMayBeReused.
type outbound struct {
	parts  net.Buffers
	copies []byte
	from   int // copies[from:] are in no part yet
}

func (o *outbound) add(wire []byte) {
	if len(wire) <= ShortWire {
		o.copies = append(o.copies, wire...)
	} else {
		o.endCopies()
		o.parts = append(o.parts, wire)
	}
}

func (o *outbound) endCopies() {
	if o.from < len(o.copies) {
		o.parts, o.from = append(o.parts, o.copies[o.from:]), len(o.copies)
	}
}

func (o *outbound) flush(conn net.Conn) (err error) {
	if o.endCopies(); len(o.parts) == 1 {
		_, err = conn.Write(o.parts[0])
	} else {
		_, err = new(o.parts).WriteTo(conn)
	}
	clear(o.parts)
	if o.parts, o.copies, o.from = o.parts[:0], o.copies[:0], 0; cap(o.copies) > largeBuffer {
		o.copies = nil
	}
	return err
}
