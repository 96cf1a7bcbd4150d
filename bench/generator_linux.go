package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"tiercache/internal/testbed"
)

// A poller is the generator as one epoll loop, with one write and one read for
// each pipeline. A generator that costs more than the server measures itself.
type poller struct {
	generator
	epoll     int
	clients   []client
	turn      int
	buffer    []byte
	latencies []time.Duration
}

type client struct {
	socket *socket
	stream io.ReadWriter // the socket, or TLS over it
	want   []byte        // what is still to arrive
	since  time.Duration
}

func (g generator) connect(s *scope) player {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.check(err)
	s.Cleanup(func() { unix.Close(epoll) })
	p := &poller{generator: g, epoll: epoll, buffer: make([]byte, 1<<20), latencies: make([]time.Duration, 0, 1<<20)}
	for i := range g.conns {
		c := g.dialClient(s, i)
		s.check(unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, c.socket.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}))
		p.clients = append(p.clients, c)
	}
	return func(length time.Duration, rate float64) tally {
		t, err := p.play(length, rate)
		s.check(err)
		return t
	}
}

func (g generator) dialClient(s *scope, i int) client {
	server := g.servers[i%len(g.servers)]
	if server.Certs == nil {
		raw := &socket{Conn: g.dial(s, i)}
		raw.detach(s)
		return client{socket: raw, stream: raw}
	}
	raw, config := &socket{Conn: testbed.Dial(s, server.Addr).Conn}, server.Certs.ClientConfig()
	config.ServerName = "localhost"
	secure := tls.Client(raw, config)
	s.check(secure.Handshake())
	raw.detach(s)
	return client{socket: raw, stream: secure}
}

// play times a paced pipeline from when it was due, so that a stall counts
// against every request that it delays. It returns once all are answered.
func (p *poller) play(length time.Duration, rate float64) (t tally, err error) {
	var gap, due time.Duration
	if rate > 0 {
		gap = time.Duration(float64(p.script.pipeline) / rate * float64(time.Second))
	}
	idle := make(chan *client, len(p.clients))
	for i := range p.clients {
		idle <- &p.clients[i]
	}
	events, start := make([]unix.EpollEvent, 256), time.Now()
	t.latencies = p.latencies[:0]
	sendWhatIsDue := func(now time.Duration) (err error) {
		for ; err == nil && len(idle) > 0 && due <= now && now < length; due += gap {
			if gap == 0 {
				due = now
			}
			err = p.send(<-idle, due)
		}
		return err
	}
	for now := time.Duration(0); now < length || len(idle) < len(p.clients); now = time.Since(start) {
		if now > length+testbed.Patience {
			return t, fmt.Errorf("%d connections got no reply", len(p.clients)-len(idle))
		}
		wereIdle, turnBegan := len(idle), now
		if err := sendWhatIsDue(now); err != nil {
			return t, err
		}
		ready := p.wait(events)
		worked := len(ready) > 0 || len(idle) < wereIdle
		for _, event := range ready {
			c := &p.clients[event.Fd]
			if complete, err := p.receive(c); err != nil {
				return t, err
			} else if !complete {
				continue
			}
			now = time.Since(start)
			t.latencies = append(t.latencies, now-c.since)
			idle <- c
			if err := sendWhatIsDue(now); err != nil {
				return t, err
			}
		}
		if worked && p.spin {
			t.working += time.Since(start) - turnBegan
		}
	}
	t.requests, t.elapsed = len(t.latencies)*p.script.pipeline, time.Since(start)
	return t, nil
}

func (p *poller) wait(events []unix.EpollEvent) []unix.EpollEvent {
	var milliseconds uintptr
	if !p.spin {
		milliseconds = 1
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), milliseconds, 0, 0)
	if errno != 0 { // interrupted
		return nil
	}
	return events[:n]
}

func (p *poller) send(c *client, since time.Duration) error {
	b := p.script.batches[p.turn]
	p.turn = (p.turn + 1) % len(p.script.batches)
	c.want, c.since = b.reply, since
	_, err := c.stream.Write(b.request)
	return err
}

func (p *poller) receive(c *client) (complete bool, err error) {
	for c.socket.readable = true; !complete; complete = len(c.want) == 0 {
		n, err := c.stream.Read(p.buffer)
		if errors.Is(err, errDrained) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		if c.want, err = consume(c.want, p.buffer[:n]); err != nil {
			return false, err
		}
	}
	return true, nil
}

// errDrained is a temporary net.Error, which a TLS connection survives.
var errDrained error = unix.EAGAIN

// A socket is an ordinary connection until it is detached. From then on it
// bypasses Go's scheduler, and reads once each time that it is marked readable.
type socket struct {
	net.Conn
	fd                 int
	detached, readable bool
}

func (k *socket) detach(s *scope) {
	raw, err := k.Conn.(*net.TCPConn).SyscallConn()
	s.check(err)
	s.check(raw.Control(func(fd uintptr) { k.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }))
	s.check(err)
	s.Cleanup(func() { unix.Close(k.fd) })
	s.check(k.Close())
	k.detached = true
}

func (k *socket) Read(b []byte) (int, error) {
	if !k.detached {
		return k.Conn.Read(b)
	}
	if !k.readable {
		return 0, errDrained
	}
	k.readable = false
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(k.fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	switch {
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.ErrUnexpectedEOF
	}
	return int(n), nil
}

func (k *socket) Write(b []byte) (int, error) {
	if !k.detached {
		return k.Conn.Write(b)
	}
	for rest := b; len(rest) > 0; {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(k.fd), uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), unix.MSG_NOSIGNAL, 0, 0)
		if errno == 0 {
			rest = rest[n:]
		} else if errno != unix.EAGAIN && errno != unix.EINTR {
			return 0, errno
		}
	}
	return len(b), nil
}
