package upstream

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/change"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const (
	// ShortWire is the size up to which a call's Wire is copied, and so may be reused once the call has been answered.
	ShortWire = 1 << 10
	// largeBuffer is the size from which a read buffer is given up after use.
	largeBuffer = 256 << 10
	// slowestUpload is the bytes a second at which a request may be on its way, with no word from Redis.
	// Its progress cannot be watched, since the kernel and any proxy take megabytes at once.
	slowestUpload = 64 << 10
	mostOnItsWay  = 16 << 20
)

// keeper is what a connection is kept for: a link, a feed, or a link's other shared connections.
// Its methods run on the pipe's reader.
type keeper interface {
	connected(p *pipe)
	// tick is told how long a call has waited with no word from Redis. An error closes the pipe.
	tick(p *pipe, silence time.Duration) error
	// heardRefusal follows a reply which says that Redis is down.
	heardRefusal(call *Call, reply resp.Value)
	lost(p *pipe, cause error)
}

// pipe is one pipelined connection, from dial to close. It takes calls from the
// moment it is made; their senders' windows bound how many. Its reader also keeps
// its time, so replies, pushes and time-outs all happen in one order.
type pipe struct {
	master *Master
	db     int
	proto  resp.Protocol
	made   local.Time
	// shared is set if all clients use it.
	shared *shared
	// patient pipes carry a blocking command, so silence is no fault.
	patient bool
	// login is a client's user, on a borrowed pipe that does not have the node's.
	login Login
	// stream takes what arrives when no call waits, on a subscriber's pipe.
	stream func(resp.Value)

	mu           sync.Mutex
	oldest, last *Call
	unsent       *Call
	err          error // why it is closed
	draining     bool  // it is closed once no call waits
	replaced     bool  // see handOver
	hangingUp    bool  // the sending side is closed after the calls so far
	conn         net.Conn

	// loggedIn is the node's login that it has, or nil on a client's. See renewLogin.
	loggedIn   atomic.Pointer[Login]
	renewAfter atomic.Int64 // a local.Time

	server   atomic.Pointer[string] // see runID
	id       atomic.Int64           // Redis's number for the connection
	uploaded atomic.Int64           // bytes of the oldest call that went ahead of it
	next     atomic.Pointer[pipe]   // see successor
	stalled  atomic.Bool            // a call has waited the timeout
	work     chan struct{}
	joined   chan struct{} // a call has been queued
	ready    chan struct{} // closed once it is connected
	ctx      context.Context
	cancel   context.CancelFunc

	// The reader's own.
	keeper               keeper // nil on a borrowed pipe
	in                   inbound
	isMaster             bool
	began, heard, ticked local.Time
}

func (m *Master) newPipe(db int, proto resp.Protocol) *pipe {
	p := &pipe{master: m, db: db, proto: proto, made: local.Now(), work: make(chan struct{}, 1), joined: make(chan struct{}, 1), ready: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(m.redis.ctx)
	return p
}

// Send queues a call.
func (p *pipe) Send(call *Call) {
	call.Sent, call.written, call.next = local.Now(), false, nil
	call.queued = cmp.Or(call.queued, call.Sent)
	p.mu.Lock()
	// A write stays behind those that are here, which may be its client's.
	passOn, err := p.replaced && (!p.shared.writes || errors.Is(p.err, errReplaced)), p.err
	idle, mayBeStreaming := p.unsent == nil, p.replaced || p.shared == nil
	if !passOn && err == nil {
		p.enqueue(call)
	}
	p.mu.Unlock()
	switch {
	case passOn:
		p.successor().Send(call)
	case err != nil:
		call.Receiver.Received(nil, &Failure{Cause: err})
	case idle:
		change.Poke(p.work)
	}
	if mayBeStreaming {
		change.Poke(p.joined)
	}
}

// enqueue needs the lock.
func (p *pipe) enqueue(call *Call) {
	if p.oldest == nil {
		p.oldest = call
	} else {
		p.last.next = call
	}
	if p.last = call; p.unsent == nil {
		p.unsent = call
	}
}

// close ends the pipe. Its waiting calls fail soon after, on the reader.
func (p *pipe) close(cause error) {
	p.mu.Lock()
	if p.err == nil {
		p.err = cause
	}
	conn := p.conn
	p.mu.Unlock()
	p.cancel()
	if conn != nil {
		_ = conn.Close()
	}
}

// drain closes the pipe once no call waits on it.
func (p *pipe) drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.draining = true
}

func (p *pipe) closed() bool { return p.ctx.Err() != nil }

func (p *pipe) start() { p.master.redis.spawn(func() { _ = p.run() }) }

// run is the pipe's reader, and returns why it ended.
func (p *pipe) run() error {
	defer context.AfterFunc(p.ctx, func() { p.close(errClosed) })()
	p.heard, p.ticked = local.Now(), local.Now()
	var writer sync.WaitGroup
	conn, err := p.connect()
	if err == nil {
		p.began = local.Now()
		if close(p.ready); p.keeper != nil {
			p.keeper.connected(p)
		}
		writer.Go(func() { p.write(conn) })
		err = p.read(conn)
	}
	p.close(err)
	writer.Wait()

	p.mu.Lock()
	waiting, cause := p.oldest, p.err
	p.oldest, p.last, p.unsent = nil, nil, nil
	p.mu.Unlock()
	if p.keeper != nil {
		p.keeper.lost(p, cause)
	}
	p.in.cutShort(cause)
	for waiting != nil {
		call := waiting
		waiting = call.next
		call.Receiver.Received(nil, &Failure{Written: call.written, Cause: cause})
	}
	p.master.redis.events.Delivered()
	return cause
}

// connect dials and shakes hands, and keeps time meanwhile.
func (p *pipe) connect() (conn net.Conn, err error) {
	connected := make(chan struct{})
	go func() {
		defer close(connected)
		conn, err = p.dial()
	}()
	ticker := time.NewTicker(p.interval())
	defer ticker.Stop()
	for {
		select {
		case <-connected:
			p.mu.Lock()
			defer p.mu.Unlock()
			p.conn = conn
			return conn, errors.Join(err, p.err)
		case <-ticker.C:
			if fault := p.tick(); fault != nil {
				p.close(fault)
			}
		}
	}
}

func (p *pipe) write(conn net.Conn) {
	var out outbound
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.work:
		}
		runtime.Gosched() // let the other clients that are ready add to this write
		p.mu.Lock()
		for call := p.unsent; call != nil; call = call.next {
			call.written = true
			out.add(call.Wire)
		}
		p.unsent = nil
		hangingUp := p.hangingUp
		if p.stream != nil { // its calls get no replies of their own
			p.oldest, p.last = nil, nil
		}
		p.mu.Unlock()
		if err := out.flush(conn); err != nil {
			p.close(err)
			return
		}
		if hangingUp {
			_ = conn.(interface{ CloseWrite() error }).CloseWrite() // TCP, TLS and unix sockets all have it
			return
		}
	}
}

func (p *pipe) read(conn net.Conn) error {
	deadline := func() error { return conn.SetReadDeadline(time.Now().Add(p.interval())) }
	err := deadline()
	for err == nil {
		var n int
		n, err = conn.Read(p.in.room())
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = errors.Join(p.tick(), deadline())
		}
		if n > 0 {
			if p.heard = local.Now(); p.stalled.Load() || p.uploaded.Load() > 0 {
				p.stalled.Store(false)
				p.uploaded.Store(0)
			}
			err = cmp.Or(p.in.consume(p, n), err)
			p.master.redis.events.Delivered()
		}
	}
	return err
}

// awaited is the call that the next reply belongs to.
func (p *pipe) awaited() *Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.oldest == p.unsent {
		return nil
	}
	return p.oldest
}

// dequeue takes the oldest call off the pipe.
func (p *pipe) dequeue(call *Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.oldest, call.next = call.next, nil; p.oldest == nil {
		p.last = nil
	}
}

func (p *pipe) answer(call *Call, replies []resp.Value) {
	p.dequeue(call)
	call.Sent, call.Dialled, call.by = max(call.Sent, p.began), p.made, p
	for _, reply := range replies {
		if reply.IsError() && p.refused(call, reply) {
			return
		}
	}
	call.Receiver.Received(replies, nil)
}

// refused draws conclusions from an error reply, and reports whether it sent the call elsewhere.
func (p *pipe) refused(call *Call, reply resp.Value) bool {
	if code := reply.Code(); code == "READONLY" || code == "MOVED" {
		p.master.redis.lookAgain()
	}
	if p.keeper != nil && NotServing(reply) {
		p.keeper.heardRefusal(call, reply)
	}
	return p.master.redis.redirect(p, call, reply)
}

func (p *pipe) interval() time.Duration {
	cfg := p.master.redis.cfg
	if p.keeper != nil {
		return max(cfg.Timeout/5, time.Millisecond)
	}
	return max(cfg.DeadAfter/5, time.Millisecond)
}

// tick judges the silence so far, and returns a fault that should close the pipe.
func (p *pipe) tick() error {
	now, cfg := local.Now(), p.master.redis.cfg
	if now.Sub(p.ticked) > 3*p.interval() { // it was this node that stood still
		p.heard = now
	}
	p.ticked = now

	p.mu.Lock()
	var silence time.Duration
	midReply := p.in.passing != nil
	switch {
	case p.began == 0 || midReply:
		silence = now.Sub(p.heard)
	case p.oldest != nil:
		onItsWay := len(p.oldest.Wire) + int(min(p.uploaded.Load(), mostOnItsWay))
		silence = now.Sub(max(p.oldest.Sent, p.heard)) - time.Duration(onItsWay/slowestUpload)*time.Second
	}
	drained, replaced := p.draining && p.oldest == nil && !midReply, p.replaced
	p.mu.Unlock()

	switch {
	case drained && replaced && p.spent():
		return errReplaced
	case drained && !replaced:
		return errClosed
	case silence >= cfg.DeadAfter && (!p.patient || p.began == 0 || midReply):
		return errSilent
	case p.keeper != nil:
		if p.began != 0 && !replaced {
			p.keepLoggedIn(now)
		}
		defer p.master.redis.events.Delivered()
		return p.keeper.tick(p, silence)
	}
	return nil
}

// stall tells the calls that were sent before the given time that they are late.
func (p *pipe) stall(before local.Time) {
	var stalled []StallReceiver
	p.mu.Lock()
	for call := p.oldest; call != nil && call.Sent < before; call = call.next {
		if receiver, ok := call.Receiver.(StallReceiver); ok {
			stalled = append(stalled, receiver)
		}
	}
	p.mu.Unlock()
	for _, receiver := range stalled {
		receiver.Stalled()
	}
}
