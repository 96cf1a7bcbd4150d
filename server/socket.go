package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

const (
	// A connection waits only so long on the word of a short read. The time grows with
	// each use, so that nc sees its end at once, and thousands of pooled connections cost little.
	firstRecheck = 50 * time.Millisecond
	lastRecheck  = 4 * time.Second
	// While a client takes no output or is blocked, its input is read ahead every spoolInterval, up to maxSpooled for all clients.
	spoolInterval = 20 * time.Millisecond
	maxSpooled    = 32 << 20
	// A client that takes no output for stuckAfter is closed.
	stuckAfter     = time.Minute
	handshakeLimit = 10 * time.Second
	lingerLimit    = time.Second
)

var longAgo = time.Unix(1, 0)

// socket is a client's TCP connection, with two things that net.Conn lacks: a
// request costs two system calls and not three, and a client may send a whole
// pipeline before it reads any of the replies.
type socket struct {
	*net.TCPConn
	raw syscall.RawConn
	c   *conn

	fd      int // valid within pump, and otherwise -1
	recheck time.Duration
	armed   bool
	wrote   bool
	spool   [][]byte
	spooled int64 // its bytes

	onReadable func(uintptr) bool
	more       bool
	err        error
}

func newSocket(nc *net.TCPConn, c *conn) (*socket, error) {
	raw, err := nc.SyscallConn()
	s := &socket{TCPConn: nc, raw: raw, c: c, fd: -1}
	s.onReadable = s.readable
	return s, err
}

// pump reads and serves requests until the connection is over, or the read fails or is interrupted.
func (s *socket) pump() (more bool, err error) {
	s.more, s.err = true, nil
	err = s.raw.Read(s.onReadable)
	s.fd = -1
	return s.more, errors.Join(err, s.err)
}

// readable returns false to wait for more input.
//
// net.Conn reads until EAGAIN before it waits. But a short read already shows that
// the socket is empty, and as long as we stay inside one RawConn.Read, the
// runtime keeps the event for whatever comes after it. Only a FIN that came with
// the data goes unseen, so the wait has a deadline.
func (s *socket) readable(fd uintptr) bool {
	s.fd = int(fd)
	for c := s.c; ; {
		room := c.room()
		n, drained := s.unspool(room), false
		if n == 0 {
			n, s.err = readNow(s.fd, room)
			drained = n < len(room)
		}
		if s.err != nil {
			if !errors.Is(s.err, syscall.EAGAIN) {
				return true
			}
			s.err = nil
			c.rest()
			return false
		}
		c.in, s.wrote = c.in[:len(c.in)+n], false
		if s.more = c.step(); !s.more {
			return true
		}
		if drained && s.wrote && !c.mayListen && len(s.spool) == 0 {
			if !s.armed {
				s.armed, s.recheck = true, min(max(4*s.recheck, firstRecheck), lastRecheck)
				_ = s.SetReadDeadline(time.Now().Add(s.recheck))
				if c.fate.Load() != open || c.inbox.waiting.Load() { // that may have undone an interrupt
					s.interrupt()
				}
			}
			c.rest()
			return false
		}
	}
}

// interrupt makes the read return. Any goroutine may call it.
func (s *socket) interrupt() { _ = s.SetReadDeadline(longAgo) }

// resume undoes interrupt. The caller must look for news afterwards.
func (s *socket) resume() {
	s.armed = false
	_ = s.SetReadDeadline(time.Time{})
}

func (s *socket) shakeHands(secure *tls.Conn) bool {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeLimit)
	defer cancel()
	return secure.HandshakeContext(ctx) == nil
}

// Read serves TLS.
func (s *socket) Read(p []byte) (int, error) {
	if n := s.unspool(p); n > 0 {
		return n, nil
	}
	return s.TCPConn.Read(p)
}

// Write blocks until all of p is taken. Many clients send a whole pipeline
// before they read, so it goes on reading meanwhile, or both sides would wait for ever.
func (s *socket) Write(p []byte) (written int, err error) {
	s.wrote = true
	if s.fd >= 0 {
		if written = writeNow(s.fd, p); written == len(p) {
			return written, nil
		}
	}
	for progressed := time.Now(); ; {
		_ = s.SetWriteDeadline(time.Now().Add(spoolInterval))
		n, err := s.TCPConn.Write(p[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) || s.c.fate.Load() == killed {
			return written, err
		}
		if n > 0 {
			progressed = time.Now()
		} else if time.Since(progressed) > stuckAfter {
			s.c.srv.evicted(s.c, "it has taken no reply for a minute")
			return written, err
		}
		s.readAhead()
	}
}

// maySpool lets a client have no more than it leaves free, so that one that never reads cannot take the room of those that will.
func (s *socket) maySpool(total int64) bool { return s.spooled < maxSpooled-total }

// readAhead spools the input that has arrived, and reports whether it came to the end of it.
func (s *socket) readAhead() (ended bool) {
	_ = s.raw.Control(func(fd uintptr) {
		err := s.fillSpool(int(fd)) // the ordinary read will meet the end too
		ended = err != nil && !errors.Is(err, syscall.EAGAIN)
	})
	return ended
}

func (s *socket) fillSpool(fd int) error {
	var chunk *buffers
	for total := &s.c.srv.spooled; s.maySpool(total.Load()) && s.c.authed; { // a stranger gets none of the room that all clients share
		if chunk == nil {
			chunk = bufferPool.Get().(*buffers)
			defer bufferPool.Put(chunk)
		}
		n, err := readNow(fd, chunk.in[:cap(chunk.in)])
		if err != nil {
			return err
		}
		s.spool = append(s.spool, append([]byte(nil), chunk.in[:n]...))
		s.spooled += int64(n)
		total.Add(int64(n))
	}
	return nil
}

func (s *socket) unspool(p []byte) int {
	if len(s.spool) == 0 {
		return 0
	}
	n := copy(p, s.spool[0])
	if s.spool[0] = s.spool[0][n:]; len(s.spool[0]) == 0 {
		s.spool[0] = nil
		s.spool = s.spool[1:]
	}
	s.spooled -= int64(n)
	s.c.srv.spooled.Add(int64(-n))
	return n
}

// finish closes the socket. Closing with input unread resets the connection, which
// can take the last reply with it, so the client first gets a moment to see the end.
func (s *socket) finish() {
	s.c.srv.spooled.Add(-s.spooled)
	if s.c.quit && s.c.fate.Load() == open && s.CloseWrite() == nil {
		_ = s.SetReadDeadline(time.Now().Add(lingerLimit))
		_, _ = io.CopyN(io.Discard, s.TCPConn, 4*fullInput)
	}
	_ = s.Close()
}

// readResult gives a system call's result the form of io.Reader's.
func readResult(n int, err error) (int, error) {
	switch {
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}
