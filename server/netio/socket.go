// Package netio carries clients' bytes. It knows nothing of RESP.
//
// Start with [Socket]. Its goroutine reads and writes it, or a poller does while that waits for input.
package netio

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	firstInput     = 16 << 10
	largestKept    = 512 << 10 // input buffer
	handshakeLimit = 10 * time.Second
)

// Network is what all sockets share.
type Network struct {
	pollers pollers
	spooled atomic.Int64
}

// Start must be paired with Close, once the last socket has ended.
func Start() (*Network, error) {
	all, err := startPollers()
	return &Network{pollers: all}, err
}

// Close stops the pollers.
func (n *Network) Close() { n.pollers.close() }

// Client is what runs a socket.
type Client interface {
	// ServeHits is a poller's turn at a socket that has input. It never blocks, and reports whether it has left nothing to do.
	ServeHits() bool
	// Trusted reports a client that has logged in.
	Trusted() bool
}

// Socket is one client's connection. Only Interrupt and Kill may be called while another goroutine runs it.
type Socket struct {
	Local, Remote net.Addr

	raw  spool
	wire io.ReadWriter // raw, or TLS over it

	buffer *[]byte // lent while there is input, so idle sockets cost little and busy ones share warm memory
	in     []byte
	start  int // in[start:] has not been consumed
	ended  bool
}

var buffers = sync.Pool{New: func() any { return new(make([]byte, 0, firstInput)) }}

// Adopt takes over a connection. id spreads sockets over the pollers, and secure may be nil.
func (n *Network) Adopt(nc *net.TCPConn, id int64, secure *tls.Config, client Client) *Socket {
	s := &Socket{Local: nc.LocalAddr(), Remote: nc.RemoteAddr()}
	s.raw.client, s.raw.total = client, &n.spooled
	if secure != nil {
		s.raw.transport, s.wire = netTransport{nc}, tls.Server(underTLS{nc, &s.raw}, secure)
	} else {
		s.raw.transport, s.wire = n.pollers.adopt(nc, id, client), &s.raw
	}
	return s
}

// ShakeHands comes first, and reports whether the socket can be used.
func (s *Socket) ShakeHands() bool {
	secure, ok := s.wire.(*tls.Conn)
	if !ok {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), handshakeLimit)
	defer cancel()
	return secure.HandshakeContext(ctx) == nil
}

// Unread is the input so far. It is valid until more is received.
func (s *Socket) Unread() []byte { return s.in[s.start:] }

// Consume takes n bytes off it.
func (s *Socket) Consume(n int) { s.start += n }

// Ended reports that nothing more will be received.
func (s *Socket) Ended() bool { return s.ended }

// Await waits for input and receives it, unless it is interrupted. Meanwhile a poller may run the client.
func (s *Socket) Await() {
	if len(s.raw.chunks) > 0 || s.raw.awaitInput() {
		s.Receive()
	}
}

// Receive reads once.
func (s *Socket) Receive() {
	n, err := s.wire.Read(s.room())
	s.in = s.in[:len(s.in)+n]
	s.ended = s.ended || err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

// ReceiveLast takes in what has arrived, and ends the input there.
func (s *Socket) ReceiveLast() {
	s.raw.readAhead()
	for s.raw.last = true; !s.ended; {
		s.Receive()
	}
}

// room is where input goes. It grows with what has arrived, never with what a request declares.
func (s *Socket) room() []byte {
	if s.buffer == nil {
		s.buffer = buffers.Get().(*[]byte)
		s.in = *s.buffer
	}
	switch unread := s.Unread(); {
	case len(unread) > cap(s.in)*3/4:
		s.in, s.start = append(make([]byte, 0, 2*cap(s.in)), unread...), 0
	case s.start > 0 && cap(s.in) > largestKept && len(unread) < firstInput:
		s.in, s.start = append(make([]byte, 0, largestKept), unread...), 0
	case s.start > 0 && (len(unread) < firstInput || len(s.in) == cap(s.in)):
		s.in, s.start = append(s.in[:0], unread...), 0
	}
	return s.in[len(s.in):cap(s.in)]
}

// FreeBuffers gives the buffer back if it is empty, and reports whether the socket is without one.
func (s *Socket) FreeBuffers() bool {
	if s.buffer != nil && s.start == len(s.in) {
		if cap(s.in) <= largestKept {
			*s.buffer = s.in[:0]
		}
		buffers.Put(s.buffer)
		s.buffer, s.in, s.start = nil, nil, 0
	}
	return s.buffer == nil
}

// Write blocks until the client has taken all of p.
func (s *Socket) Write(p []byte) (int, error) { return s.wire.Write(p) }

// WriteNow is for a poller, and returns how much the client took at once. A later Write meets any error again.
func (s *Socket) WriteNow(p []byte) int {
	n, _ := s.raw.writeNow(p)
	return n
}

// HungUp reports a client that has gone, behind all that it has sent, which is read ahead.
func (s *Socket) HungUp() bool { return s.ended || s.raw.readAhead() }

// AwaitUnlessHungUp waits for signal, and reports false if the client hangs up first.
// That shows only behind all that it has sent, which is read ahead.
func (s *Socket) AwaitUnlessHungUp(signal <-chan struct{}) bool {
	for !s.raw.readAhead() {
		if s.raw.awaitNews(signal) {
			return true
		}
	}
	return false
}

// Interrupt ends the present or the next Await.
func (s *Socket) Interrupt() { s.raw.interrupt() }

// Kill also ends every Write that has to wait.
func (s *Socket) Kill() {
	s.raw.killed.Store(true)
	s.raw.interrupt()
}

// Close ends the connection: with gently, only after the client has had a moment to see the last reply.
func (s *Socket) Close(gently bool) {
	s.raw.total.Add(-s.raw.size)
	if gently && s.raw.CloseWrite() == nil {
		s.raw.linger()
	}
	_ = s.raw.Close()
}
