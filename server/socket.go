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
	// While a client takes no output or is blocked, its input is read ahead every spoolInterval, up to maxSpooled for all clients.
	spoolInterval = 20 * time.Millisecond
	maxSpooled    = 32 << 20
	// A client that takes no output for stuckAfter is closed.
	stuckAfter     = time.Minute
	handshakeLimit = 10 * time.Second
	lingerLimit    = time.Second
)

// socket is a client's transport, with something that net.Conn lacks: a client may
// send a whole pipeline before it reads any of the replies.
type socket struct {
	transport
	c             *conn
	spool         [][]byte
	spooled       int64 // its bytes
	spoolOnly     bool  // the input ends with it
	local, remote net.Addr
}

// underTLS is a socket as crypto/tls wants it.
type underTLS struct {
	net.Conn
	socket *socket
}

func (u underTLS) Read(p []byte) (int, error)  { return u.socket.Read(p) }
func (u underTLS) Write(p []byte) (int, error) { return u.socket.Write(p) }

func shakeHands(secure *tls.Conn) bool {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeLimit)
	defer cancel()
	return secure.HandshakeContext(ctx) == nil
}

func (s *socket) awaitInput() bool { return len(s.spool) > 0 || s.transport.awaitInput() }

func (s *socket) Read(p []byte) (int, error) {
	if n := s.unspool(p); n > 0 {
		return n, nil
	}
	if s.spoolOnly {
		return 0, io.EOF
	}
	return s.transport.Read(p)
}

// Write blocks until all of p is taken. Many clients send a whole pipeline
// before they read, so it goes on reading meanwhile, or both sides would wait for ever.
func (s *socket) Write(p []byte) (written int, err error) {
	var progressed time.Time
	for {
		n, err := s.writeWithin(p[written:], spoolInterval)
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) || s.c.fate.Load() == killed {
			return written, err
		}
		if n > 0 || progressed.IsZero() {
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
	var chunk *buffers
	for total := &s.c.srv.spooled; s.maySpool(total.Load()) && s.c.authed; { // a stranger gets none of the room that all clients share
		if chunk == nil {
			chunk = bufferPool.Get().(*buffers)
			defer bufferPool.Put(chunk)
		}
		n, err := s.readNow(chunk.in[:cap(chunk.in)])
		if err != nil {
			return !errors.Is(err, syscall.EAGAIN) // the ordinary read will meet the end too
		}
		s.spool = append(s.spool, append([]byte(nil), chunk.in[:n]...))
		s.spooled += int64(n)
		total.Add(int64(n))
	}
	return false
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
		s.linger()
	}
	_ = s.Close()
}

func (s *socket) linger() {
	unwanted := make([]byte, inputBuffer)
	for end, left := time.Now().Add(lingerLimit), 4*fullInput; left > 0 && time.Now().Before(end); {
		n, err := s.readNow(unwanted)
		if left -= n; errors.Is(err, syscall.EAGAIN) {
			time.Sleep(spoolInterval)
		} else if err != nil {
			return
		}
	}
}
