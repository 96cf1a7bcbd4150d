package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// maxSpooled bounds the input that is read ahead for all the clients that take no output, or are blocked.
	maxSpooled = 32 << 20
	// A client that takes no output for stuckAfter is closed.
	stuckAfter  = time.Minute
	lingerLimit = time.Second
	lingerBytes = 4 << 20
)

// ErrStuck ends a Write.
var ErrStuck = errors.New("it has taken no reply for a minute")

// spool is a transport with something that net.Conn lacks: a client may
// send a whole pipeline before it reads any of the replies.
type spool struct {
	transport
	client Client
	total  *atomic.Int64 // the bytes of all spools
	killed atomic.Bool

	chunks [][]byte
	size   int64
	last   bool // the input ends with it
}

// underTLS is a spool as crypto/tls wants it.
type underTLS struct {
	net.Conn
	spool *spool
}

func (u underTLS) Read(p []byte) (int, error)  { return u.spool.Read(p) }
func (u underTLS) Write(p []byte) (int, error) { return u.spool.Write(p) }

func (s *spool) Read(p []byte) (int, error) {
	switch {
	case len(s.chunks) > 0:
		return s.unspool(p), nil
	case s.last:
		return 0, io.EOF
	}
	return s.transport.Read(p)
}

// Write blocks until all of p is taken. It goes on reading meanwhile, or both sides could wait for ever.
func (s *spool) Write(p []byte) (written int, err error) {
	var progressed time.Time
	for {
		n, err := s.writeSome(p[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) || s.killed.Load() {
			return written, err
		}
		if n > 0 || progressed.IsZero() {
			progressed = time.Now()
		} else if time.Since(progressed) > stuckAfter {
			return written, ErrStuck
		}
		s.readAhead()
	}
}

// hasRoom lets a client have no more than it leaves free, so that one that never reads cannot take the room of those that will.
func (s *spool) hasRoom() bool { return s.size < maxSpooled-s.total.Load() }

// readAhead spools the input that has arrived, and reports whether it came to the end of it.
func (s *spool) readAhead() (ended bool) {
	if !s.client.Trusted() { // a stranger gets none of the room that all clients share
		return false
	}
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	for chunk := (*buffer)[:cap(*buffer)]; s.hasRoom(); {
		n, err := s.readNow(chunk)
		if err != nil {
			return !errors.Is(err, syscall.EAGAIN) // the ordinary read will meet the end too
		}
		s.chunks = append(s.chunks, append([]byte(nil), chunk[:n]...))
		s.count(n)
	}
	return false
}

func (s *spool) count(n int) {
	s.size += int64(n)
	s.total.Add(int64(n))
}

func (s *spool) unspool(p []byte) int {
	n := copy(p, s.chunks[0])
	if s.chunks[0] = s.chunks[0][n:]; len(s.chunks[0]) == 0 {
		s.chunks[0] = nil
		s.chunks = s.chunks[1:]
	}
	s.count(-n)
	return n
}

// linger gives the client a moment to see the end, since closing with input
// unread resets the connection, which can take the last reply with it.
func (s *spool) linger() {
	unwanted := make([]byte, firstInput)
	for end, left := time.Now().Add(lingerLimit), lingerBytes; left > 0 && time.Now().Before(end); {
		n, err := s.readNow(unwanted)
		if left -= n; errors.Is(err, syscall.EAGAIN) {
			s.awaitNews(nil)
		} else if err != nil {
			return
		}
	}
}
