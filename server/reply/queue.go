// Package reply is one client's replies: their order, and how many may be under way. It is the only writer of output.
//
// Start with [Queue]. A command that is answered at once calls Send. One that is
// not calls Add, and Send from its Render, once every earlier reply is out.
package reply

import (
	"io"
	"sync"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
)

// A client may have a window of keys and commands in flight. It shrinks when replies are large.
const (
	firstWindow = 64
	leastWindow = 2
	MostWindow  = 1024
	windowBytes = quota.Share / 2
)

const (
	// Large is the size from which a reply is written from where it is, and not copied.
	Large = 32 << 10
	// fullOutput is how much is gathered before it is written, and how much may wait behind a slow reply.
	fullOutput  = 128 << 10
	firstOutput = 2 << 10
)

// Pending is the reply to a command that is still under way.
type Pending interface {
	Ready() bool
	// Render sends it.
	Render()
}

// Queue keeps a pipeline's replies in order while its commands are in flight together.
// Its zero value needs Init. Only what Bell and Push offer may be called from other goroutines.
type Queue struct {
	Bell
	// Failed, if set, is told of each error reply, and with nil of a Disconnect.
	Failed func(reply resp.Value)

	client  io.Writer
	account *quota.Account
	inbox   inbox

	out  *output // nil while there is nothing in it
	tail *[]byte // where Send appends: out.held while replies are pending, except in their Render

	pending []queued
	storage []queued // pending's array
	gaps    []gap    // they come before the output
	weight  int      // the keys and commands in flight
	window  int
	largest int // reply since the queue was last empty

	state state
}

// state is whether more commands may run, and what may be written.
type state struct {
	suspended   bool // nothing more runs until the queue is empty
	overtakable bool // pushes need not wait for the one pending reply
	hurried     bool // a poller is running it, so nothing may block
	pushesWait  bool // see PushesBehindGaps
	impatient   bool // see EndWaits
	muted       bool // see Mute
	closing     bool // nothing more runs at all
	cut         bool // nothing more is written, since it would pass for the rest of an unfinished reply
}

// output is lent to a queue while it works.
type output struct {
	ready    []byte // no pending reply comes before it
	held     []byte
	released int // how much of held has moved on
}

var outputs = sync.Pool{New: func() any { return &output{ready: make([]byte, 0, firstOutput)} }}

type queued struct {
	Pending
	after   int // the held output that comes before it
	weight  int
	hurried bool // see setHeadAside
}

// Init readies the queue. account pays for its replies, and is reset whenever none is pending.
// pushes pays for those, and interrupt ends the client's wait for input.
func (q *Queue) Init(client io.Writer, account, pushes *quota.Account, interrupt func()) {
	q.client, q.account, q.inbox.payer, q.window = client, account, pushes, firstWindow
	q.signal, q.interrupt = make(chan struct{}, 1), interrupt
}

// Attend comes before any other call since FreeBuffers. With hurried, none of them blocks.
func (q *Queue) Attend(hurried bool) {
	if q.stopListening(); q.out == nil {
		q.out = outputs.Get().(*output)
		q.tail = &q.out.ready
	}
	q.state.hurried = hurried
}

// FreeBuffers gives the buffers back if nothing is left to write, and reports whether that is so.
func (q *Queue) FreeBuffers() bool {
	if o := q.out; o != nil && len(q.pending)+len(q.gaps)+len(o.ready) == 0 {
		if max(cap(o.ready), cap(o.held)) <= 4*fullOutput {
			outputs.Put(o)
		}
		q.out, q.tail = nil, nil
	}
	return q.out == nil
}

// Lend gives the hit path the output, to append replies to while it stays under Large. TakeBack must be the next call.
func (q *Queue) Lend() []byte { return *q.tail }

// TakeBack ends the loan.
func (q *Queue) TakeBack(out []byte) { *q.tail = out }

// Send appends a reply, or whole elements of one, that nobody will change.
func (q *Queue) Send(reply []byte) {
	if resp.Value(reply).IsError() {
		q.fail(reply)
	}
	q.SendPart(reply)
}

// SendPart is Send for bytes that may begin within an element.
func (q *Queue) SendPart(part []byte) {
	if !q.state.muted {
		q.send(part)
	}
}

func (q *Queue) fail(reply resp.Value) {
	if q.Failed != nil {
		q.Failed(reply)
	}
	// While muted, no error can say that Redis is down, so the client is to lose its connection, as it would on Redis.
	q.state.closing = q.state.closing || q.state.muted && reply.Code() == "LOADING"
}

// Mute has the replies dropped from now on, or no longer. Pushes still go out. No reply may be pending.
func (q *Queue) Mute(muted bool) { q.state.muted = muted }

func (q *Queue) send(reply []byte) {
	inTurn := q.tail == &q.out.ready
	if inTurn && q.weight > 0 {
		q.largest = max(q.largest, len(reply))
	}
	switch {
	case len(reply) < Large && len(*q.tail) <= 2*fullOutput:
		*q.tail = append(*q.tail, reply...)
	case !inTurn || q.state.hurried:
		q.account.Charge(len(reply))
		q.Add(finished{q, reply}, 0)
	case len(reply) < Large:
		q.Flush()
		*q.tail = append(*q.tail, reply...)
	default:
		q.Flush()
		q.write(reply)
	}
}

// finished is a reply that waits where it is.
type finished struct {
	q     *Queue
	reply []byte
}

func (finished) Ready() bool { return true }
func (f finished) Render()   { f.q.send(f.reply) }

// Header sends a type byte and a length, or with ':' an integer.
func (q *Queue) Header(kind byte, n int) {
	if !q.state.muted {
		*q.tail = resp.AppendHeader(*q.tail, kind, n)
	}
}

// Rest is the end of a reply that is still arriving.
type Rest interface {
	io.WriterTo
	Discard()
}

// Stream is Send, from a Render, for the rest of a reply. It reports whether all of it was written.
func (q *Queue) Stream(rest Rest) (whole bool) {
	if q.largest = windowBytes; q.state.muted {
		rest.Discard()
		return false
	}
	q.closeGaps()
	if q.Flush(); q.state.cut {
		rest.Discard()
	} else if _, err := rest.WriteTo(q.client); err != nil {
		q.cutOff()
	}
	return !q.state.cut
}

// Add gives a reply its place. It causes the given number of Notify calls.
func (q *Queue) Add(reply Pending, notifications int) {
	if len(q.pending) == 0 {
		q.pending, q.tail = q.storage[:0], &q.out.held
	}
	grows := len(q.pending) == cap(q.pending)
	q.pending = append(q.pending, queued{Pending: reply, after: len(q.out.held), weight: max(notifications, 1)})
	if grows {
		q.storage = q.pending
	}
	q.weight += max(notifications, 1)
	q.outstanding.Add(int32(notifications))
}

// Empty reports that no reply is pending.
func (q *Queue) Empty() bool { return len(q.pending)+len(q.gaps) == 0 }

// HeadReady reports that Collect has something to do.
func (q *Queue) HeadReady() bool {
	return len(q.pending) > 0 && (q.pending[0].Ready() || q.headWaits() != nil) || q.gapReady()
}

// Collect renders the replies whose turn has come.
func (q *Queue) Collect() {
	if filled := q.fillGaps(); len(q.pending) == 0 {
		q.state.suspended = q.BehindGaps() && !filled
		return
	}
	o := q.out
	for q.tail = &o.ready; len(q.pending) > 0; {
		head := q.pending[0]
		o.release(head.after)
		ready := head.Ready()
		if !ready && !q.setHeadAside() {
			q.tail = &o.held
			return
		}
		if q.pending[0], q.pending = (queued{}), q.pending[1:]; ready {
			head.Render()
		}
		if q.weight -= head.weight; len(o.ready) > fullOutput {
			q.Flush()
		}
	}
	o.release(len(o.held))
	o.held, o.released = o.held[:0], 0
	q.state.suspended, q.state.overtakable, q.slow = false, false, false
	q.window, q.largest = min(max(windowBytes/(q.largest+1), leastWindow), 2*q.window, MostWindow), 0
	q.account.Reset()
}

func (o *output) release(upTo int) {
	o.ready = append(o.ready, o.held[o.released:upTo]...)
	o.released = upTo
}

// Admits follows each command, and reports whether another may run. It keeps the queue within its bounds.
func (q *Queue) Admits() bool {
	if len(q.pending) == 0 {
		q.account.Reset()
	}
	if len(q.pending) > 0 || q.state.hurried {
		q.state.suspended = q.state.suspended || len(*q.tail) > fullOutput || q.weight >= q.window || q.account.Full()
	} else if len(*q.tail) > fullOutput {
		q.Flush()
	}
	return !q.state.suspended && !q.state.closing
}

// Suspend keeps any more commands from running until the queue is empty.
func (q *Queue) Suspend() { q.state.suspended = true }

// Suspended reports that.
func (q *Queue) Suspended() bool { return q.state.suspended }

// Block is Suspend behind a reply that may be long in coming. With overtakable, pushes need not wait for it.
func (q *Queue) Block(overtakable bool) {
	q.state.suspended, q.state.overtakable, q.slow = true, overtakable, true
}

// Close has the connection end after the replies so far.
func (q *Queue) Close() { q.state.closing = true }

// Closing reports that.
func (q *Queue) Closing() bool { return q.state.closing }

// Disconnect is Close in place of the reply whose turn it is.
func (q *Queue) Disconnect() {
	q.fail(nil)
	q.closeGaps()
	q.Flush()
	q.cutOff()
}

func (q *Queue) cutOff() { q.state.closing, q.state.cut = true, true }

// Cut reports that nothing more is written.
func (q *Queue) Cut() bool { return q.state.cut }

// Flush writes what no pending reply comes before.
func (q *Queue) Flush() {
	q.write(q.out.ready)
	q.out.ready = q.out.ready[:0]
}

// FlushNow is Flush for a poller: write returns how much it took without waiting.
func (q *Queue) FlushNow(write func([]byte) int) {
	if o := q.out; len(o.ready) > 0 {
		o.ready = o.ready[:copy(o.ready, o.ready[write(o.ready):])]
	}
}

func (q *Queue) write(p []byte) {
	if len(p) == 0 || q.holdBehindGaps(p) || q.state.cut {
		return
	}
	if _, err := q.client.Write(p); err != nil {
		q.cutOff()
	}
}
