package server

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
	// writeWithin returns os.ErrDeadlineExceeded if the client has not taken all of p in time.
	writeWithin(p []byte, limit time.Duration) (int, error)
	CloseWrite() error
}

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

func (s netTransport) writeWithin(p []byte, limit time.Duration) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(limit))
	return s.Write(p)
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
