package upstream

import (
	"tiercache/internal/resp"
)

// inbound cuts what a pipe reads into replies and pushes.
type inbound struct {
	buf     []byte
	start   int // buf[start:] has not been delivered
	scanned int // how much of that is whole values
	scanner resp.Scanner

	call    *Call // the call whose replies are being collected
	ends    []int // where each whole value ends, from start
	missing int   // how many more replies call needs
	replies []resp.Value
}

// room is where the next read goes.
func (in *inbound) room() []byte {
	const least = 4 << 10
	pending := in.buf[in.start:]
	size := cap(in.buf)
	switch need := in.scanned + in.scanner.Need() + least; {
	case need > 2*size: // one large value, whose size is known
		size = need + need/64
	case need > size || len(pending)+least > size:
		size *= 2
	case len(in.buf) == size && size < 64<<10: // the last read filled it
		size *= 2
	case size >= largeBuffer && in.start > 0: // a receiver may have kept part of it
		size = max(need, len(pending)+least)
	default:
		if in.start > 0 {
			in.buf, in.start = append(in.buf[:0], pending...), 0
		}
		return in.buf[len(in.buf):size]
	}
	in.buf, in.start = append(make([]byte, 0, size), pending...), 0
	return in.buf[len(in.buf):size]
}

// consume takes n newly read bytes, and delivers whatever they complete.
func (in *inbound) consume(p *pipe, n int) error {
	in.buf = in.buf[:len(in.buf)+n]
	for {
		rest := in.buf[in.start+in.scanned:]
		size, err := in.scanner.Next(rest)
		if size == 0 {
			return err
		}
		in.scanned += size
		in.ends = append(in.ends, in.scanned)
		if p.stream == nil && rest[0] != '>' {
			if in.call == nil {
				if in.call = p.awaited(); in.call == nil {
					return resp.ProtocolError("a reply that nothing asked for")
				}
				in.missing = in.call.Count
			}
			in.missing--
		}
		if in.missing == 0 {
			in.deliver(p)
		}
	}
}

// deliver hands over the pushes that came among a call's replies, and then those.
func (in *inbound) deliver(p *pipe) {
	values, from := in.buf[in.start:], 0
	for _, end := range in.ends {
		value := resp.Value(values[from:end:end])
		switch {
		case p.stream != nil:
			p.stream(value)
		case value[0] != '>':
			in.replies = append(in.replies, value)
		case p.feed != nil:
			p.feed.pushed(value)
		}
		from = end
	}
	if in.call != nil {
		p.answer(in.call, in.replies)
	}
	clear(in.replies)
	in.start += in.scanned
	in.call, in.scanned, in.ends, in.replies = nil, 0, in.ends[:0], in.replies[:0]
}
