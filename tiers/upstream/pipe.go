package upstream

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

const (
	// maxBacklog bounds the bytes of the calls that wait on one shared connection.
	maxBacklog = 64 << 20
	// largeBuffer is the size from which a read buffer is given up after use.
	largeBuffer = 1 << 20
	// slowestUpload is the bytes a second at which a request may be on its way, with no word from Redis.
	// Its progress cannot be watched, since the kernel and any proxy take megabytes at once.
	slowestUpload = 64 << 10
)

// pipe is one pipelined connection, from dial to close. It takes calls from the
// moment it is made. Its reader also keeps its time, so replies, pushes and
// time-outs all happen in one order.
type pipe struct {
	master *Master
	db     int
	proto  resp.Protocol
	link   *Link // set on a link's pipes
	feed   *feed // set on a feed's
	// patient pipes carry a blocking command, so silence is no fault.
	patient bool
	// stream takes what arrives when no call waits, on a subscriber's pipe.
	stream func(resp.Value)

	mu           sync.Mutex
	oldest, last *Call
	unsent       *Call
	backlog      int
	err          error // why it is closed
	draining     bool
	hangingUp    bool // the sending side is closed after the calls so far
	conn         net.Conn

	id     atomic.Int64 // Redis's number for the connection
	work   chan struct{}
	ctx    context.Context
	cancel context.CancelFunc

	// The reader's own.
	began, heard, ticked local.Time
}

func (m *Master) newPipe(db int, proto resp.Protocol) *pipe {
	p := &pipe{master: m, db: db, proto: proto, work: make(chan struct{}, 1)}
	p.ctx, p.cancel = context.WithCancel(m.redis.ctx)
	return p
}

// Send queues a call.
func (p *pipe) Send(call *Call) {
	call.Sent, call.written, call.next = local.Now(), false, nil
	p.mu.Lock()
	err := p.err
	if err == nil && p.backlog > maxBacklog {
		err = errBacklog
	}
	if err != nil {
		p.mu.Unlock()
		call.Receiver.Received(nil, &Failure{Cause: err})
		return
	}
	if p.oldest == nil {
		p.oldest = call
	} else {
		p.last.next = call
	}
	p.last = call
	p.backlog += len(call.Wire)
	idle := p.unsent == nil
	if idle {
		p.unsent = call
	}
	p.mu.Unlock()
	if idle {
		p.wakeWriter()
	}
}

func (p *pipe) wakeWriter() {
	select {
	case p.work <- struct{}{}:
	default:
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

// run is the pipe's reader, and returns why it ended.
func (p *pipe) run() error {
	defer context.AfterFunc(p.ctx, func() { p.close(errClosed) })()
	p.heard, p.ticked = local.Now(), local.Now()
	var writer sync.WaitGroup
	conn, err := p.connect()
	if err == nil {
		p.began = local.Now()
		if p.link != nil {
			p.link.connected(p)
		} else if p.feed != nil {
			p.feed.connected(p)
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
	if p.link != nil {
		p.link.lost(p, cause)
	} else if p.feed != nil {
		p.feed.lost(p, cause)
	}
	for waiting != nil {
		call := waiting
		waiting = call.next
		call.Receiver.Received(nil, &Failure{Written: call.written, Cause: cause})
	}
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
	size := 64 << 10
	if p.link == nil {
		size = 4 << 10
	}
	out := bufio.NewWriterSize(conn, size)
	var wires [][]byte
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.work:
		}
		runtime.Gosched() // let the other clients that are ready add to this write
		p.mu.Lock()
		for call := p.unsent; call != nil; call = call.next {
			call.written, wires = true, append(wires, call.Wire)
		}
		p.unsent = nil
		hangingUp := p.hangingUp
		if p.stream != nil { // its calls get no replies of their own
			p.oldest, p.last, p.backlog = nil, nil, 0
		}
		p.mu.Unlock()
		for _, wire := range wires {
			_, _ = out.Write(wire) // Flush repeats the error
		}
		clear(wires)
		wires = wires[:0]
		if err := out.Flush(); err != nil {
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
	var in inbound
	deadline := func() error { return conn.SetReadDeadline(time.Now().Add(p.interval())) }
	err := deadline()
	for err == nil {
		var n int
		n, err = conn.Read(in.room())
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = errors.Join(p.tick(), deadline())
		}
		if n > 0 {
			p.heard = local.Now()
			err = errors.Join(in.consume(p, n), err)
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

func (p *pipe) answer(call *Call, replies []resp.Value) {
	p.mu.Lock()
	p.oldest, call.next = call.next, nil
	if p.oldest == nil {
		p.last = nil
	}
	p.backlog -= len(call.Wire)
	p.mu.Unlock()
	call.Sent = max(call.Sent, p.began)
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
	if p.link != nil && NotServing(reply) {
		p.link.heardRefusal(p, call, reply)
	}
	return p.master.redis.redirect(p, call, reply)
}

func (p *pipe) interval() time.Duration {
	cfg := p.master.redis.cfg
	if p.link != nil || p.feed != nil {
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
	var silence, upload time.Duration
	if p.oldest != nil {
		silence = now.Sub(max(p.oldest.Sent, p.heard))
		if p.began != 0 {
			upload = time.Duration(len(p.oldest.Wire)) * (time.Second / slowestUpload)
		}
	} else if p.began == 0 {
		silence = now.Sub(p.heard)
	}
	drained := p.draining && p.oldest == nil
	p.mu.Unlock()

	switch {
	case drained:
		return errClosed
	case silence-upload >= cfg.DeadAfter && (!p.patient || p.began == 0):
		return errSilent
	case p.link != nil:
		p.link.tick(p, silence, upload)
	case p.feed != nil:
		return p.feed.tick(p)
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
