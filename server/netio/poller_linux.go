//go:build amd64 || arm64

package netio

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A poller waits for input on its share of the connections, and answers their hits
// itself. That spares waking a goroutine whose stack has left the CPU's caches, and
// keeps the order of arrival. Anything that could block goes to the connection's goroutine.
type poller struct {
	epoll   *os.File // so that Go's own poller does the sleeping, and no thread is held
	fd      int
	stopped sync.WaitGroup

	mu         sync.Mutex
	transports map[int32]*polledTransport

	// The goroutine's own.
	events []unix.EpollEvent
	ready  []*polledTransport
	sole   *polledTransport // the only one that was ready,
	streak int              // in this many rounds in a row
}

// soleAfter is the streak from which a connection is read before the poll, so that
// a lone client that waits for each reply does not wait for that system call too.
const soleAfter = 4

// pollers has one for each core.
type pollers []*poller

func startPollers() (all pollers, err error) {
	for range runtime.GOMAXPROCS(0) {
		p, err := startPoller()
		if err != nil {
			all.close()
			return nil, fmt.Errorf("cannot poll connections: %w", err)
		}
		all = append(all, p)
	}
	return all, nil
}

func startPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	_ = unix.SetNonblock(fd, true) // or os.NewFile would not poll it
	p := &poller{epoll: os.NewFile(uintptr(fd), "epoll"), fd: fd, transports: make(map[int32]*polledTransport), events: make([]unix.EpollEvent, 128)}
	raw, err := p.epoll.SyscallConn()
	if err == nil {
		err = p.epoll.SetReadDeadline(time.Time{}) // which fails unless Go's poller has taken it
	}
	if err != nil {
		_ = p.epoll.Close()
		return nil, err
	}
	p.stopped.Go(func() {
		_ = raw.Read(func(uintptr) bool { // until the file is closed
			p.serveRound()
			return false
		})
	})
	return p, nil
}

// close comes after the last connection has ended.
func (all pollers) close() {
	for _, p := range all {
		_ = p.epoll.Close()
		p.stopped.Wait()
	}
}

func (p *poller) serveRound() {
	if p.streak >= soleAfter {
		p.sole.readable.Store(true)
		p.sole.serve()
	}
	p.gather()
	for _, s := range p.ready {
		s.serve()
	}
	switch {
	case len(p.ready) == 1 && p.ready[0] == p.sole:
		p.streak++
	case len(p.ready) > 0:
		p.sole, p.streak = p.ready[0], 0
	}
	clear(p.ready)
	p.ready = p.ready[:0]
}

// gather takes every event there is, since only a new one would start another round.
func (p *poller) gather() {
	n := p.poll(p.events)
	for n == len(p.events) {
		p.events = append(p.events, make([]unix.EpollEvent, n)...)
		n += p.poll(p.events[n:])
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, event := range p.events[:n] {
		if s := p.transports[event.Fd]; s != nil {
			s.note(event.Events)
			p.ready = append(p.ready, s)
		}
	}
}

// poll does not wait, so it cannot be interrupted, and it skips the scheduler's bookkeeping.
func (p *poller) poll(into []unix.EpollEvent) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), 0, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// adopt takes a connection away from Go's poller, which would otherwise hear of each request too.
// If it cannot, as when the connection took the last descriptor, the goroutine serves it alone.
func (all pollers) adopt(nc *net.TCPConn, id int64, c Client) transport {
	s := &polledTransport{poller: all[id%int64(len(all))], client: c, news: make(chan struct{}, 1)}
	var err error
	if closed := control(nc, func(fd int) { s.fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return netTransport{nc}
	}
	s.turn.Lock()
	s.poller.mu.Lock()
	s.poller.transports[int32(s.fd)] = s
	s.poller.mu.Unlock()
	const events = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET
	if err := unix.EpollCtl(s.poller.fd, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: events, Fd: int32(s.fd)}); err != nil {
		_ = s.Close()
		return netTransport{nc}
	}
	_ = nc.Close()
	return s
}

func (p *poller) forget(s *polledTransport) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.transports, int32(s.fd))
}
