package resp

import "fmt"

// longestKept is the size past which a Relay does not show an argument.
const longestKept = 64 << 10

// Head returns up to most whole, short arguments from the start of an unfinished request in which a Parser has
// found no fault, the bytes that they take, and how many arguments it declares. An inline request has none.
func Head(buf []byte, most int) (args [][]byte, n, count int) {
	if buf[0] != '*' {
		return nil, 0, 0
	}
	count, n, _ = length(buf, 1)
	for n > 0 && n < len(buf) && len(args) < most {
		size, start, _ := length(buf, n+1)
		if start == 0 || size > longestKept || start+size+2 > len(buf) {
			break
		}
		args, n = append(args, buf[start:start+size]), start+size+2
	}
	return args, n, count
}

// Relay follows the arguments of a request that is passed on as it arrives.
type Relay struct {
	// At is the position of the next argument, and End of the first that is not wanted.
	At, End int
	// Limit is the bytes that they may take.
	Limit int
	// Show gets each argument that Wanted reports, or nil if it is very long. It may not keep it.
	Wanted func(at int) bool
	Show   func(arg []byte)

	body   int // bytes of the present argument still to come
	inside bool
}

// Next returns how much of buf may be passed on. The next call gets what follows that. With ended,
// only the last argument's CRLF is left, which is in buf too: without it, Redis runs nothing.
func (r *Relay) Next(buf []byte) (n int, ended bool, err error) {
	for {
		if !r.inside {
			header, err := r.begin(buf[n:])
			if header == 0 {
				return n, false, err
			}
			n += header
		}
		arrived := min(r.body, len(buf)-n)
		n, r.body = n+arrived, r.body-arrived
		switch {
		case r.body > 0 || len(buf)-n < 2:
			return n, false, nil
		case string(buf[n:n+2]) != "\r\n":
			return n, false, errNoCRLF
		}
		if r.At, r.inside = r.At+1, false; r.At == r.End {
			return n, true, nil
		}
		n += 2
	}
}

// begin returns the length of the argument's first line, or 0 if more is needed.
func (r *Relay) begin(buf []byte) (header int, err error) {
	if len(buf) == 0 {
		return 0, nil
	}
	if buf[0] != '$' {
		return 0, errNoBulk(buf[0])
	}
	size, start, ok := length(buf, 1)
	switch {
	case !ok || size < 0 || size > r.Limit-start:
		return 0, errBulkLength
	case start == 0:
		return 0, nil
	case !r.Wanted(r.At):
	case size > longestKept:
		r.Show(nil)
	case start+size > len(buf):
		return 0, nil
	default:
		r.Show(buf[start : start+size])
	}
	r.body, r.inside, r.Limit = size, true, r.Limit-start-size-2
	return start, nil
}

const (
	errBulkLength = ProtocolError("invalid bulk length")
	errNoCRLF     = ProtocolError("expected CRLF after a bulk string")
)

func errNoBulk(got byte) error {
	return ProtocolError(fmt.Sprintf("expected '$', got '%s'", []byte{got}))
}
