package server

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

const (
	inputBuffer = 16 << 10
	firstOutput = 2 << 10
	// fullOutput is how much is gathered before it is written, and how much may wait behind a slow reply.
	fullOutput = 128 << 10
	// fullInput is how far a connection reads ahead of a command that has to wait.
	fullInput = 1 << 20
	// briefWait is how long a connection waits for replies before it goes back to reading as well.
	briefWait = 10 * time.Millisecond
	// briefHold takes its place while earlier replies are ready to be written.
	briefHold         = 2 * time.Millisecond
	requestBeforeAuth = 16 << 10
)

// How far a connection is from its end.
const (
	open      int32 = iota
	finishing       // what has arrived is answered first
	killed
)

// conn is one client. Its goroutine reads its requests and writes its replies, or a
// poller does while that waits, so it needs no lock; others reach it through the last group of fields.
type conn struct {
	srv   *Server
	tiers *tiers.Tiers
	cache *tiers.Client
	sock  socket
	wire  io.ReadWriter // sock, or TLS over it

	*buffers // nil while there is nothing in them
	parser   resp.Parser
	request  request
	queue

	db     int
	proto  resp.Protocol
	authed bool
	// anonymous says that the node asked it for no password.
	anonymous bool
	// special says that reads need more than a lookup: see updateMode.
	special bool
	polled  bool // a poller is running it, so nothing may block
	begun   bool // the clock was read for the requests at hand
	stalled bool // nothing more runs until the queue is empty
	retry   bool // the command at hand has to wait, and is not consumed
	ran     uint64
	eof     bool // nothing more will be read
	quit    bool // nothing more will be run
	cut     bool // nothing more will be written, since it would pass for the rest of an unfinished reply

	writeLog    writeLog
	patience    patience
	transaction *transaction
	watch       *watch
	subscriber  *subscriber
	tracking    *tracking

	id        int64
	identity  sharedIdentity
	inbox     inbox
	fate      atomic.Int32
	commands  atomic.Uint64
	blockedOn atomic.Pointer[upstream.Private]
}

// buffers are lent to a connection while it works, so idle ones cost little and busy ones share warm memory.
type buffers struct {
	in      []byte
	start   int    // in[start:] has not been consumed
	out     []byte // where replies are appended
	spare   []byte // see queue
	names   [getBatch][]byte
	hashes  [getBatch]uint64
	sizes   [getBatch]int
	scratch []tiers.Answer
}

var bufferPool = sync.Pool{New: func() any {
	return &buffers{in: make([]byte, 0, inputBuffer), out: make([]byte, 0, firstOutput)}
}}

func newConn(s *Server, id int64, nc *net.TCPConn) *conn {
	c := &conn{srv: s, tiers: s.tiers, id: id, proto: resp.RESP2}
	c.signal, c.window = make(chan struct{}, 1), firstWindow
	c.identity.identity = identity{since: time.Now(), proto: c.proto}
	c.resetAuth()
	c.sock = socket{c: c, local: nc.LocalAddr(), remote: nc.RemoteAddr()}
	if secure := s.tls.Load(); secure != nil {
		c.sock.transport, c.wire = netTransport{nc}, tls.Server(underTLS{nc, &c.sock}, secure)
	} else {
		c.sock.transport, c.wire = s.pollers.adopt(nc, c), &c.sock
	}
	return c
}

func (c *conn) serve() {
	host, _, _ := net.SplitHostPort(c.sock.remote.String())
	c.cache = c.tiers.NewClient(host)
	defer c.close()
	if secure, ok := c.wire.(*tls.Conn); ok && !shakeHands(secure) {
		return
	}
	for more := true; more; more = c.step() {
		if c.rest(); c.sock.awaitInput() {
			c.receive()
		}
	}
}

func (c *conn) close() {
	c.reset()
	if blocked := c.blockedOn.Load(); blocked != nil {
		blocked.Close() // at once, or Redis would hand it the next job
	}
	c.abandon()
	c.cache.Close()
	c.srv.forget(c)
	c.sock.finish()
}

// receive reads once into the input buffer.
func (c *conn) receive() {
	n, err := c.wire.Read(c.room())
	c.in = c.in[:len(c.in)+n]
	c.eof = c.eof || err != nil && !errors.Is(err, os.ErrDeadlineExceeded)
}

// receiveLast takes in what has arrived, and ends the input there.
func (c *conn) receiveLast() {
	c.sock.readAhead()
	for c.sock.spoolOnly = true; !c.eof; {
		c.receive()
	}
}

// room is where input goes. It grows with what has arrived, never with what a request declares.
func (c *conn) room() []byte {
	if c.buffers == nil {
		c.buffers = bufferPool.Get().(*buffers)
	}
	unread := c.in[c.start:]
	switch {
	case len(unread) > cap(c.in)*3/4:
		c.in, c.start = append(make([]byte, 0, 2*cap(c.in)), unread...), 0
	case c.start > 0 && (len(unread) < inputBuffer || len(c.in) == cap(c.in)):
		c.in, c.start = append(c.in[:0], unread...), 0
	}
	return c.in[len(c.in):cap(c.in)]
}

// rest gives the buffers back if they are empty.
func (c *conn) rest() {
	if c.buffers == nil || c.start < len(c.in) || len(c.out)+len(c.spare) > 0 {
		return
	}
	if max(cap(c.in), cap(c.out), cap(c.spare)) <= 4*fullOutput {
		c.in, c.start = c.in[:0], 0
		bufferPool.Put(c.buffers)
	}
	if c.buffers = nil; c.request.args != nil { // they would pin a large buffer
		if clear(c.parser.Args[:cap(c.parser.Args)]); cap(c.parser.Args) > 256 {
			c.parser.Args, c.request.keys = nil, nil
		}
		c.request.args = nil
	}
}

// step runs what has arrived and writes what is ready. It returns once there is
// nothing to do but wait for input or for an interruption; false if the connection is over.
func (c *conn) step() bool {
	c.stopListening()
	if c.buffers == nil {
		c.room()
	}
	for {
		c.collect()
		c.execute()
		fate := c.fate.Load()
		if fate == finishing && !c.eof {
			c.receiveLast()
			continue
		}
		ending := c.eof || c.quit || fate != open
		waiting := len(c.pending) > 0
		leavesBlocked := ending && c.blockedOn.Load() != nil && !c.headReady()
		switch {
		case leavesBlocked && fate == finishing && c.unblocksForShutdown():
			continue
		case leavesBlocked || fate == killed:
			c.flush()
			return false
		case !waiting && c.stalled, waiting && (c.headReady() || c.waitBriefly()):
			continue
		}
		c.flush()
		switch {
		case !waiting && ending:
			return false
		case !waiting && c.subscriber == nil && c.tracking == nil:
			return true
		case !c.listen():
		case ending || c.stalled && len(c.in)-c.start > fullInput:
			if !c.awaitSignal() {
				return false
			}
		default:
			return true
		}
	}
}

// execute runs the requests in the input buffer, until one has to wait.
func (c *conn) execute() {
	c.deliverPushes()
	if c.stalled = c.stalled && len(c.pending) > 0; c.stalled {
		return
	}
	c.followLock()
	for c.begun = c.polled; c.start < len(c.in) && !c.stalled && !c.quit; {
		if c.special || !c.parser.Idle() || !c.serveGets() {
			if c.polled || !c.executeOne() {
				break
			}
		}
		c.relieve()
	}
	c.cache.End()
	if c.ran > 0 {
		c.commands.Add(c.ran)
		c.ran = 0
	}
}

// executeOne reports false if no whole request is at hand.
func (c *conn) executeOne() bool {
	limit := requestBeforeAuth
	if c.authed {
		limit = int(c.tiers.Config().Limits.MaxRequest)
	}
	n, err := c.parser.Next(c.in[c.start:], limit)
	if err != nil {
		c.fail("ERR " + err.Error())
		c.quit = true
	}
	if n == 0 {
		return false
	}
	if len(c.parser.Args) > 0 {
		c.dispatch(c.parser.Args)
	}
	c.consume(n)
	return true
}

// consume ends the command at hand, unless it is to be tried again.
func (c *conn) consume(n int) {
	if c.retry {
		c.retry = false
		return
	}
	c.start += n
	c.ran++
}

// later has the command at hand run again once every earlier one is answered.
func (c *conn) later() { c.stalled, c.retry = true, true }

// relieve keeps the output and the queue within their bounds.
func (c *conn) relieve() {
	switch {
	case len(c.pending) > 0 || c.polled:
		c.stalled = c.stalled || len(c.out) > fullOutput || c.weight >= c.window
	case len(c.out) > fullOutput:
		c.flush()
	}
}

// begin readies the cache for reads.
func (c *conn) begin() {
	if !c.begun {
		c.cache.Begin()
		c.begun = true
	}
}

// updateMode follows each change to the state that it looks at.
func (c *conn) updateMode() {
	c.special = !c.authed || c.transaction != nil || c.watch != nil || c.tracking != nil || c.subscriber != nil
}

// write blocks until the client has taken p. If it cannot, the connection is over.
func (c *conn) write(p []byte) {
	if len(p) == 0 || c.cut {
		return
	}
	c.begun = false // it may take long
	if _, err := c.wire.Write(p); err != nil {
		c.quit, c.cut = true, true
		c.end(killed)
	}
}

// end may be called from any goroutine.
func (c *conn) end(fate int32) {
	if fate == killed {
		c.fate.Store(killed)
	} else {
		c.fate.CompareAndSwap(open, fate)
	}
	c.wake(true)
}
