package server

import (
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
)

// A connection may have this many keys and commands in flight. The window
// shrinks when replies are large, since the links' readers never wait for a client,
// and a large request takes several places in it.
const (
	firstWindow = 64
	leastWindow = 2
	mostWindow  = 1024
	windowBytes = 4 << 20
	// largeReply is the size from which a reply is written from where it is, and not copied.
	largeReply = 32 << 10
)

// pendingReply is the reply to a command that is still under way.
type pendingReply interface {
	ready() bool
	// render appends the reply to c.out.
	render(c *conn)
}

// queue keeps a pipeline's replies in order while its misses and forwarded commands are in flight together.
//
// Commands that are answered at once always append to c.out. While pending is not
// empty, that is held back, and c.spare has what may be written.
type queue struct {
	pending   []queued
	storage   []queued // pending's array
	released  int      // how much of the held output has moved on
	rendering bool
	weight    int // the keys and commands in flight
	window    int
	largest   int  // reply since the queue was last empty
	slow      bool // a brief wait was not enough
	// overtakable says that pushes need not wait for the one pending reply.
	overtakable bool
	order

	timer       *time.Timer
	outstanding atomic.Int32 // Notify calls to come
	listening   atomic.Bool  // each of them should interrupt the read
	mayListen   bool         // spares the hit path a look at listening
	signal      chan struct{}
}

type queued struct {
	pendingReply
	after  int // the held output that comes before it
	weight int
}

// enqueue gives a reply its place. It will cause the given number of Notify calls, none of them yet.
func (c *conn) enqueue(reply pendingReply, notifications int) {
	if len(c.pending) == 0 {
		c.out, c.spare = c.spare, c.out
		c.pending = c.storage[:0]
	}
	grows := len(c.pending) == cap(c.pending)
	c.pending = append(c.pending, queued{reply, len(c.out), max(notifications, 1)})
	if grows {
		c.storage = c.pending
	}
	c.weight += max(notifications, 1)
	c.outstanding.Add(int32(notifications))
}

// weigh counts a request's bytes against the last reply's place, so that
// one client's large writes cannot fill the backlog of a link that all share.
func (c *conn) weigh(request []byte) {
	places := len(request) / (windowBytes / mostWindow)
	c.pending[len(c.pending)-1].weight += places
	c.weight += places
}

// Notify is called, from any goroutine, as each part of a pending reply is done.
func (c *conn) Notify() {
	if c.outstanding.Add(-1) == 0 || c.listening.Load() {
		c.wake(false)
	}
}

func (c *conn) wake(always bool) {
	select {
	case c.signal <- struct{}{}:
	default:
	}
	if always || c.listening.Load() && c.listening.Swap(false) {
		c.sock.interrupt()
	}
}

// listen asks to be woken by any news, and reports false if there is some already.
func (c *conn) listen() bool {
	c.mayListen = true
	c.listening.Store(true)
	return (len(c.pending) == 0 || !c.headReady()) && !c.inbox.waiting.Load() && c.fate.Load() != killed
}

func (c *conn) stopListening() {
	if c.mayListen {
		c.mayListen = false
		c.listening.Store(false)
	}
}

func (c *conn) headReady() bool { return c.pending[0].ready() }

// waitBriefly reports whether there may be news. Most replies come within it,
// and a channel is much cheaper to wake than a read.
func (c *conn) waitBriefly() bool {
	if c.slow {
		return false
	}
	limit := briefWait
	if len(c.spare) > 0 {
		limit = briefHold
	}
	if c.timer == nil {
		c.timer = time.NewTimer(limit)
	} else {
		c.timer.Reset(limit)
	}
	select {
	case <-c.signal:
		c.timer.Stop()
	case <-c.timer.C:
		c.slow = true
	}
	return true
}

// collect renders the replies whose turn has come.
func (c *conn) collect() {
	if len(c.pending) == 0 {
		return
	}
	c.out, c.spare, c.rendering = c.spare, c.out, true
	for len(c.pending) > 0 {
		head := c.pending[0]
		c.release(head.after)
		if !head.ready() {
			c.out, c.spare, c.rendering = c.spare, c.out, false
			return
		}
		c.pending[0] = queued{}
		c.pending, c.weight = c.pending[1:], c.weight-head.weight
		if head.render(c); len(c.out) > fullOutput {
			c.flush()
		}
		if f, ok := head.pendingReply.(*forwarded); ok {
			f.recycle()
		}
	}
	c.release(len(c.spare))
	c.spare, c.released, c.rendering = c.spare[:0], 0, false
	c.slow, c.overtakable, c.lane = false, false, noLane
	c.window = min(max(windowBytes/(c.largest+1), leastWindow), 2*c.window, mostWindow)
	c.largest = 0
}

func (c *conn) release(upTo int) {
	c.out = append(c.out, c.spare[c.released:upTo]...)
	c.released = upTo
}

// writable is the output that no pending reply comes before.
func (c *conn) writable() *[]byte {
	if len(c.pending) > 0 && !c.rendering {
		return &c.spare
	}
	return &c.out
}

func (c *conn) flush() {
	out := c.writable()
	c.write(*out)
	*out = (*out)[:0]
}

// send appends a reply, or a part of one, that nobody will change.
func (c *conn) send(reply []byte) {
	if c.rendering {
		c.largest = max(c.largest, len(reply))
	}
	switch {
	case len(reply) < largeReply && len(c.out) <= 2*fullOutput:
		c.out = append(c.out, reply...)
	case c.writable() != &c.out || c.polled:
		c.enqueue(finishedReply(reply), 0)
	case len(reply) < largeReply:
		c.flush()
		c.out = append(c.out, reply...)
	default:
		c.flush()
		c.write(reply)
	}
}

func (c *conn) fail(text string) { c.send(resp.Error(text)) }

type finishedReply []byte

func (finishedReply) ready() bool      { return true }
func (r finishedReply) render(c *conn) { c.send(r) }

// abandon frees what the pending replies hold in Redis, once the client is gone.
func (c *conn) abandon() {
	for _, q := range c.pending {
		if f, ok := q.pendingReply.(*forwarded); ok && f.private != nil {
			f.private.Close()
		}
	}
}
