package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// transport carries a client's bytes. Only interrupt may be called while another goroutine runs the connection.
type transport interface {
	// awaitInput comes before Read. If it reports false, there is other news and nothing to read.
	awaitInput() bool
	// Read may end with os.ErrDeadlineExceeded, if it is interrupted or has nothing after all.
	io.ReadCloser
	// interrupt ends the present or the next wait for input.
	interrupt()
	// readNow returns syscall.EAGAIN rather than wait.
	readNow(p []byte) (int, error)
	// writeNow is for a poller, and does not wait either.
	writeNow(p []byte) (int, error)
	// writeSome returns os.ErrDeadlineExceeded if there may be input or other news before the client has taken all of p.
	writeSome(p []byte) (int, error)
	// awaitNews reports true if other comes first, and false once there may be input, or after longestQuiet at most.
	awaitNews(other <-chan struct{}) bool
	CloseWrite() error
}

const (
	longestQuiet = time.Second
	// lookInterval is how often a netTransport looks for input while it waits for
	// something else, since a net.Conn cannot wait for both on one goroutine.
	lookInterval = 20 * time.Millisecond
)

// netTransport is the transport for TLS, and for any other connection that no poller has.
type netTransport struct{ *net.TCPConn }

var longAgo = time.Unix(1, 0)

func (netTransport) awaitInput() bool { return true }

func (s netTransport) interrupt() { _ = s.SetReadDeadline(longAgo) }

func (s netTransport) Read(p []byte) (int, error) {
	n, err := s.TCPConn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.SetReadDeadline(time.Time{})
	}
	return n, err
}

func (s netTransport) readNow(p []byte) (n int, err error) {
	if closed := control(s.TCPConn, func(fd int) { n, err = readResult(syscall.Read(fd, p)) }); closed != nil {
		return 0, closed
	}
	return n, err
}

func (netTransport) writeNow([]byte) (int, error) { return 0, syscall.EAGAIN }

func (s netTransport) writeSome(p []byte) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(lookInterval))
	return s.Write(p)
}

func (netTransport) awaitNews(other <-chan struct{}) bool {
	select {
	case <-other:
		return true
	case <-time.After(lookInterval):
		return false
	}
}

// control runs f on the connection's descriptor.
func control(nc *net.TCPConn, f func(fd int)) error {
	raw, err := nc.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { f(int(fd)) })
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
