package testbed

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/internal/resp"
)

// Endpoint is anything that speaks the Redis protocol: a Redis or a node.
type Endpoint struct {
	Addr     string
	Password string
	Certs    *Certs // nil without TLS
	t        TB
}

// At is the endpoint at addr, for a server that the test bed did not start or
// one behind a [Proxy]. It takes [Password] and [TLS].
func At(t TB, addr string, opts ...Option) Endpoint {
	o := collect(opts)
	return Endpoint{Addr: addr, Password: o.password, Certs: o.certs, t: t}
}

// Dial opens a raw connection to addr and sends nothing.
func Dial(t TB, addr string) *Conn {
	t.Helper()
	return At(t, addr).Dial()
}

// Dial opens a raw connection, authenticated if the endpoint has a password.
func (e Endpoint) Dial() *Conn {
	e.t.Helper()
	c, err := e.TryDial()
	check(e.t, err)
	e.t.Cleanup(func() { c.Close() })
	return c
}

// Do sends one command on a connection of its own. An error reply is a value like any other.
func (e Endpoint) Do(args ...string) resp.Value {
	e.t.Helper()
	reply, err := e.Try(args...)
	check(e.t, err)
	return reply
}

// Try is [Endpoint.Do] for a server that may be down, and for other goroutines than the test's.
func (e Endpoint) Try(args ...string) (resp.Value, error) {
	c, err := e.TryDial()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Try(args...)
}

// InfoSection returns the fields of one section of INFO.
func (e Endpoint) InfoSection(section string) map[string]string {
	e.t.Helper()
	reply := e.Do("INFO", section)
	if reply.IsError() {
		e.t.Fatalf("testbed: INFO %s on %s: %s", section, e.Addr, reply)
	}
	fields := map[string]string{}
	for line := range strings.Lines(reply.String()) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// Client returns a go-redis client that never retries, so that a test sees
// every failure. Each adjust may change its options first.
func (e Endpoint) Client(adjust ...func(*redis.Options)) *redis.Client {
	o := &redis.Options{
		Addr: e.Addr, Password: e.Password, TLSConfig: e.Certs.ClientConfig(),
		MaxRetries: -1, DialerRetries: 1, ReadTimeout: Patience, ContextTimeoutEnabled: true,
	}
	for _, f := range adjust {
		f(o)
	}
	client := redis.NewClient(o)
	e.t.Cleanup(func() { client.Close() })
	return client
}

// TryDial is [Endpoint.Dial] for a server that may be down. The caller closes the connection.
func (e Endpoint) TryDial() (*Conn, error) {
	conn, err := net.DialTimeout("tcp", e.Addr, Patience)
	if err != nil {
		return nil, err
	}
	if config := e.Certs.ClientConfig(); config != nil {
		config.ServerName = "localhost"
		conn = tls.Client(conn, config)
	}
	c := &Conn{Conn: conn, t: e.t}
	if e.Password != "" {
		if err := replyError(c.Try("AUTH", e.Password)); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

type errorReply string

func (e errorReply) Error() string { return string(e) }

func replyError(reply resp.Value, err error) error {
	if err == nil && reply.IsError() {
		return errorReply(reply.String())
	}
	return err
}

func accepts(addr string) error {
	conn, err := net.DialTimeout("tcp", addr, Patience)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Conn is a raw RESP connection. A reply is its exact bytes: string(reply) is
// the wire form, and reply.String() the content. The Try methods return errors,
// and so suit any goroutine; the others fail the test.
type Conn struct {
	net.Conn
	t       TB
	unread  []byte
	scanner resp.Scanner
}

// Do sends a command and returns the next reply.
func (c *Conn) Do(args ...string) resp.Value {
	c.t.Helper()
	c.Send(args...)
	return c.Receive()
}

// Send writes a command without waiting for its reply.
func (c *Conn) Send(args ...string) {
	c.t.Helper()
	check(c.t, c.TrySend(args...))
}

// SendRaw writes bytes as they are.
func (c *Conn) SendRaw(text string) {
	c.t.Helper()
	check(c.t, c.TrySendRaw([]byte(text)))
}

// Receive returns the next reply or push.
func (c *Conn) Receive() resp.Value {
	c.t.Helper()
	reply, err := c.TryReceive(Patience)
	check(c.t, err)
	return reply
}

// Try sends a command and returns the next reply.
func (c *Conn) Try(args ...string) (resp.Value, error) {
	if err := c.TrySend(args...); err != nil {
		return nil, err
	}
	return c.TryReceive(Patience)
}

// TrySend writes a command without waiting for its reply.
func (c *Conn) TrySend(args ...string) error { return c.TrySendRaw(resp.AppendCommand(nil, args...)) }

// TryReceive returns the next reply or push. After os.ErrDeadlineExceeded the
// connection is still usable.
func (c *Conn) TryReceive(timeout time.Duration) (resp.Value, error) {
	if err := c.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	for {
		n, err := c.scanner.Next(c.unread)
		if err != nil {
			return nil, err
		}
		if n > 0 {
			reply := c.unread[:n:n]
			c.unread = c.unread[n:]
			return reply, nil
		}
		if err := c.readMore(); err != nil {
			return nil, err
		}
	}
}

func (c *Conn) readMore() error {
	c.unread = slices.Grow(c.unread, max(1024, c.scanner.Need()-len(c.unread)))
	n, err := c.Read(c.unread[len(c.unread):cap(c.unread)])
	if c.unread = c.unread[:len(c.unread)+n]; n > 0 {
		return nil
	}
	return err
}

// AwaitBytes returns once the first n bytes of the next reply have come. They are left for [Conn.Receive].
func (c *Conn) AwaitBytes(n int) {
	c.t.Helper()
	check(c.t, c.SetReadDeadline(time.Now().Add(Patience)))
	for len(c.unread) < n {
		if err := c.readMore(); err != nil {
			c.t.Fatalf("testbed: %d bytes of the reply have come, want %d: %v", len(c.unread), n, err)
		}
	}
}

// ReceiveUntilClosed returns all that has not been received yet, once the server has closed the connection.
func (c *Conn) ReceiveUntilClosed() []byte {
	c.t.Helper()
	err := c.SetReadDeadline(time.Now().Add(Patience))
	for err == nil {
		err = c.readMore()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("testbed: the connection is still open after %v and %d bytes", Patience, len(c.unread))
	}
	return c.unread
}

// Upload is bytes that are being sent in the background.
type Upload struct {
	t    TB
	sent atomic.Int64
	done chan error
}

// Upload starts to write b, for a server that may hold the client back.
func (c *Conn) Upload(b []byte) *Upload {
	u := &Upload{t: c.t, done: make(chan error, 1)}
	go func() {
		defer close(u.done)
		for piece := range slices.Chunk(b, 64<<10) {
			_ = c.SetWriteDeadline(time.Now().Add(Patience)) // Write fails too, if this does
			if _, err := c.Write(piece); err != nil {
				u.done <- err
				return
			}
			u.sent.Add(int64(len(piece)))
		}
	}()
	return u
}

// Sent is how many bytes the socket has taken so far.
func (u *Upload) Sent() int { return int(u.sent.Load()) }

// Wait returns once all is sent.
func (u *Upload) Wait() {
	u.t.Helper()
	check(u.t, <-u.done)
}

// TrySendRaw writes bytes as they are.
func (c *Conn) TrySendRaw(b []byte) error {
	// A TLS handshake reads during the first write.
	if err := c.SetDeadline(time.Now().Add(Patience)); err != nil {
		return err
	}
	_, err := c.Write(b)
	return err
}
