package upstream

import (
	"errors"
	"io"
	"strings"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
)

// Others on a shared connection wait behind so many bytes at most: of one reply that is held, and of unwanted ones.
const longestHeld, longestSkipped = 4 << 20, 1 << 20

// Unasked is a reply that no call waits for, such as Redis's refusal of an upload.
type Unasked resp.Value

func (u Unasked) Error() string { return "a reply that nothing asked for" }

// inbound cuts what a pipe reads into replies and pushes.
type inbound struct {
	buf     []byte
	start   int // buf[start:] has not been delivered
	scanned int // how much of that is whole values
	scanner resp.Scanner

	call    *Call // the call whose replies are being collected
	ends    []int // where each whole value ends, from start
	missing int   // how many more replies call needs
	paid    int   // bytes of them, by its account
	replies []resp.Value

	passing *passage
	skipped int // bytes of unwanted replies, since the last wanted one
	// leaving says that the pipe ends with its last call, and over that it has come to that.
	leaving, over bool
}

// passage is replies that go by without being held.
type passage struct {
	resp.Cutter
	to *Rest // nil if nobody wants them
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
	for more := true; more; {
		next := in.collect
		if in.passing != nil {
			next = in.pass
		}
		var err error
		if more, err = next(p); err != nil {
			return err
		}
		if in.over {
			return errReplaced
		}
	}
	return nil
}

// collect scans the next value, and reports whether there may be more to do.
func (in *inbound) collect(p *pipe) (more bool, err error) {
	rest := in.buf[in.start+in.scanned:]
	size, err := in.scanner.Next(rest)
	if err != nil || len(rest) == 0 {
		return false, err
	}
	isReply := p.stream == nil && rest[0] != '>'
	if isReply && in.call == nil {
		if in.call = p.awaited(); in.call == nil {
			if size == 0 {
				return false, nil
			}
			return false, Unasked(Keep(rest[:size]))
		}
		in.missing = in.call.Count
	}
	known := size
	if size == 0 {
		known = max(in.scanner.Need(), len(rest))
	}
	if isReply && in.scanned+known > max(in.paid, quota.Free) && !in.holds(p, rest, known, size > 0) {
		return true, nil
	}
	if size == 0 {
		return false, nil
	}
	in.scanned += size
	in.ends = append(in.ends, in.scanned)
	if isReply {
		if in.missing--; in.call.logsIn && in.missing == 1 && isHelloReply(rest) { // AUTH has had none
			in.missing = 0
		}
	}
	if in.missing == 0 {
		in.skipped = 0
		in.deliver(p)
		in.over = in.leaving && p.spent()
	}
	return true, nil
}

// holds reports whether the reply that begins rest, and has at least known bytes, is to be held
// whole. If not, its call has been answered, and the reply is passing.
func (in *inbound) holds(p *pipe, rest []byte, known int, whole bool) bool {
	const slack = 64 // for a short reply that follows
	call, total := in.call, in.scanned+known
	tooLarge := call.Largest > 0 && total > call.Largest
	canStream := !whole && in.missing == 1 && known > quota.Free && strings.IndexByte("$=*%~", rest[0]) >= 0
	switch due := total + slack - in.paid; {
	case !tooLarge && call.Account.Admit(due):
	case call.Largest == 0 || call.Streams && !canStream:
		call.Account.Charge(due)
	case call.Streams:
		in.handOver(p)
		in.stream(p, rest)
		return false
	default:
		if in.skipped += total; in.skipped > longestSkipped {
			in.handOver(p)
		}
		in.refuse(p, tooLarge)
		return false
	}
	if in.paid = total + slack; total > longestHeld && !whole {
		in.handOver(p)
	}
	return true
}

func (in *inbound) handOver(p *pipe) {
	if !in.leaving && p.shared != nil {
		in.leaving = true
		p.handOver(in.call)
	}
}

// stream answers the call with what has come of its last reply.
func (in *inbound) stream(p *pipe, rest []byte) {
	in.passing = &passage{resp.Cutter{Left: 1}, newRest(in.call)}
	n, _, _ := in.passing.Next(rest) // the scanner has found no fault in it
	in.call.Rest, in.scanned = in.passing.to, in.scanned+n
	in.ends = append(in.ends, in.scanned)
	in.deliver(p)
}

// refuse fails the call, and has its replies skipped.
func (in *inbound) refuse(p *pipe, tooLarge bool) {
	call, cause := in.call, ErrNoRoom
	if tooLarge {
		cause = ErrTooLarge
	}
	in.passing = &passage{Cutter: resp.Cutter{Left: in.missing}}
	in.next()
	p.dequeue(call)
	call.Receiver.Received(nil, cause)
}

// pass hands on what has come of the passing replies, and reports whether that ended them.
func (in *inbound) pass(p *pipe) (ended bool, err error) {
	passage, arrived := in.passing, in.buf[in.start:]
	n, ended, err := passage.Next(arrived)
	in.start += n
	wanted := passage.to != nil && passage.to.put(arrived[:n])
	switch {
	case ended && wanted:
		passage.to.finish(io.EOF)
	case wanted:
		p.keepPace(passage.to)
	}
	if ended {
		in.passing = nil
	}
	in.over = (ended || !wanted) && in.leaving && p.spent()
	return ended, err
}

// cutShort follows the connection's end.
func (in *inbound) cutShort(cause error) {
	if in.passing != nil && in.passing.to != nil {
		in.passing.to.finish(&Failure{Written: true, Cause: errors.New(cause.Error())}) // an EOF here is no end of the reply
	}
	*in = inbound{} // a sender may keep the pipe for long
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
		default:
			if f, ok := p.keeper.(*feed); ok {
				f.pushed(p, value)
			}
		}
		from = end
	}
	if in.call != nil {
		p.answer(in.call, in.replies)
	}
	clear(in.replies)
	in.replies = in.replies[:0]
	in.next()
}

// next moves on from the values that have been scanned.
func (in *inbound) next() {
	in.start += in.scanned
	in.call, in.scanned, in.ends, in.missing, in.paid, in.scanner = nil, 0, in.ends[:0], 0, 0, resp.Scanner{}
}
