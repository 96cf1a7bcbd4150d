//go:build amd64 || arm64

package netio

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"tiercache/internal/change"
)

// polledTransport is a socket that a poller watches.
type polledTransport struct {
	fd     int
	client Client
	// turn is the right to use client. Its goroutine gives it up only while it waits for input.
	turn sync.Mutex

	readable atomic.Bool
	// readToEnd says that a short read no longer shows the socket to be empty, as when a FIN came with the data.
	readToEnd   atomic.Bool
	interrupted atomic.Bool
	news        chan struct{} // wakes the goroutine, to look at the above or to write again
	poller      *poller
}

func (s *polledTransport) note(events uint32) {
	if events&^(syscall.EPOLLIN|syscall.EPOLLOUT) != 0 {
		s.readToEnd.Store(true)
	}
	if events != syscall.EPOLLOUT {
		s.readable.Store(true)
	}
}

// serve runs on the poller.
func (s *polledTransport) serve() {
	if !s.turn.TryLock() {
		s.wake()
		return
	}
	done := !s.readable.Load() || s.client.ServeHits() && !s.readable.Load()
	s.turn.Unlock()
	if !done {
		s.interrupt()
	}
}

func (s *polledTransport) wake() {
	change.Poke(s.news)
}

func (s *polledTransport) interrupt() {
	s.interrupted.Store(true)
	s.wake()
}

func (s *polledTransport) awaitInput() bool {
	for !s.interrupted.Swap(false) && !s.readable.Load() {
		s.turn.Unlock()
		<-s.news
		s.turn.Lock()
	}
	return s.readable.Load()
}

// Read never waits. It takes a short read's word that the socket is empty, which saves a system call for each request.
func (s *polledTransport) Read(p []byte) (int, error) {
	s.readable.Store(false)
	n, err := s.readNow(p)
	if n == len(p) || n > 0 && s.readToEnd.Load() {
		s.readable.Store(true)
	}
	if err != nil && errors.Is(err, syscall.EAGAIN) {
		return 0, os.ErrDeadlineExceeded
	}
	return n, err
}

func (s *polledTransport) readNow(p []byte) (int, error) {
	return readResult(s.transfer(syscall.SYS_RECVFROM, p, 0))
}

func (s *polledTransport) writeNow(p []byte) (int, error) {
	return s.transfer(syscall.SYS_SENDTO, p, syscall.MSG_NOSIGNAL)
}

func (s *polledTransport) writeSome(p []byte) (int, error) {
	n, err := s.writeNow(p)
	if n == len(p) || err != nil && !errors.Is(err, syscall.EAGAIN) {
		return n, err
	}
	s.awaitNews(nil)
	return n, os.ErrDeadlineExceeded
}

func (s *polledTransport) awaitNews(other <-chan struct{}) bool {
	select {
	case <-other:
		return true
	case <-s.news:
	case <-time.After(longestQuiet):
	}
	return false
}

// transfer skips the scheduler's bookkeeping, since the socket never blocks; and
// recvfrom and sendto skip the file layer that read and write go through.
func (s *polledTransport) transfer(call uintptr, p []byte, flags uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (s *polledTransport) CloseWrite() error { return syscall.Shutdown(s.fd, syscall.SHUT_WR) }

// Close keeps the turn, so that a late event cannot use the descriptor's next owner.
func (s *polledTransport) Close() error {
	s.poller.forget(s)
	s.client = nil // the poller may remember s
	return syscall.Close(s.fd)
}
