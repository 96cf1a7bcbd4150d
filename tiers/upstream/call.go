package upstream

import (
	"bytes"
	"errors"
	"sync/atomic"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Call is one or more commands that go to Redis together. It holds one command,
// one transaction, or only reads. A write is sent again only when Redis Cluster has refused it as a whole.
type Call struct {
	Wire     []byte // the encoded commands; unchanged from Send on
	Count    int    // how many there are
	Receiver Receiver
	// Stay keeps the call on its master, and hands redirections to the Receiver.
	Stay bool

	// Largest, unless 0, is the most bytes of replies that are held whole, and Account pays for them.
	// Past either, the last reply comes through Rest if the call Streams, and otherwise the call fails.
	Largest int
	Account *quota.Account
	Streams bool

	// Sent is no later than the moment at which the call left.
	Sent local.Time
	// Dialled is when the connection that answered it was begun.
	Dialled local.Time
	// Detoured is set once a redirection has taken the call off its link, where
	// its reply comes from a master whose reports do not reach its copy.
	Detoured bool
	// AtReplica says that upstream.replica has answered it.
	AtReplica bool
	// Rest, if set, follows the last reply, of which the Receiver got only the start.
	Rest *Rest

	by        *pipe      // which has answered it
	queued    local.Time // at its first Send
	redirects uint8
	written   bool
	moved     bool // from behind a large reply
	logsIn    bool // see LogIn
	noRetry   bool // it does not wait for a slot to finish moving
	next      *Call
}

// Receiver learns what became of a call. It runs on a connection's reader, and never blocks.
type Receiver interface {
	// Received runs once, and may run within Send. replies are valid until it
	// returns, unless given to Keep.
	Received(replies []resp.Value, err error)
}

// StallReceiver is a Receiver that has somewhere else to turn when Redis is slow.
type StallReceiver interface {
	Receiver
	// Stalled runs again and again before Received, while the link is down or the call has waited the timeout.
	Stalled()
}

// Sender carries calls to Redis, in order.
type Sender interface {
	Send(call *Call)
}

// Keep makes a reply safe to use after Received.
func Keep(reply resp.Value) resp.Value {
	if len(reply) >= largeBuffer { // such a buffer is never reused
		return reply
	}
	return bytes.Clone(reply)
}

// Failure is a call that got no reply.
type Failure struct {
	// Written is false if the call certainly did not reach Redis.
	Written bool
	Cause   error
}

func (f *Failure) Error() string { return f.Cause.Error() }
func (f *Failure) Unwrap() error { return f.Cause }

// MayHaveRun reports whether Redis may have run the call that failed with err.
func MayHaveRun(err error) bool {
	failure, ok := errors.AsType[*Failure](err)
	return ok && failure.Written
}

// The failures of a call that does not stream.
var (
	ErrTooLarge = errors.New("the reply is too large to hold")
	ErrNoRoom   = errors.New("there is no room for the reply now")
)

var (
	errClosed   = errors.New("the connection was closed")
	errSilent   = errors.New("no answer within upstream.dead_after")
	errStalled  = errors.New("no answer within upstream.timeout")
	errRetired  = errors.New("the master has changed")
	errNoMaster = errors.New("no master is known")
)

// NotServing reports a reply by which Redis says that it is down for now.
func NotServing(reply resp.Value) bool {
	switch reply.Code() {
	case "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN":
		return true
	}
	return false
}

// ReceiverFunc makes a function a Receiver.
type ReceiverFunc func(replies []resp.Value, err error)

// Received calls f.
func (f ReceiverFunc) Received(replies []resp.Value, err error) { f(replies, err) }

// Do runs one command and waits for it. An error reply is returned as an error.
func Do(via Sender, args ...string) (resp.Value, error) {
	return begin(via, Call{Wire: resp.AppendCommand(nil, args...), Count: 1}, keepWaiting).result()
}

// DoEncoded is Do for any number of commands. It returns no replies if the call fails.
func DoEncoded(via Sender, wire []byte, count int) []resp.Value {
	a := begin(via, Call{Wire: wire, Count: count}, keepWaiting)
	<-a.done
	return a.replies
}

// askAboutKey is Do for a key of ours in database 0.
func (r *Redis) askAboutKey(stalled onStall, command, key string, args ...string) (resp.Value, error) {
	wire := resp.AppendCommand(nil, append([]string{command, key}, args...)...)
	return begin(r.Master(key).Link(0).Writes(), Call{Wire: wire, Count: 1}, stalled).result()
}

// onStall says what becomes of a call that is waited for, once it has stalled.
type onStall bool

const keepWaiting, giveUp onStall = false, true

// awaited is a call with a goroutine that waits for it.
type awaited struct {
	call    Call
	onStall onStall
	over    atomic.Bool
	done    chan struct{}
	replies []resp.Value
	err     error
}

func begin(via Sender, call Call, stalled onStall) *awaited {
	a := &awaited{call: call, onStall: stalled, done: make(chan struct{})}
	a.call.Receiver = a
	via.Send(&a.call)
	return a
}

func (a *awaited) Stalled() {
	if a.onStall == giveUp {
		a.Received(nil, errStalled)
	}
}

func (a *awaited) Received(replies []resp.Value, err error) {
	if a.over.Swap(true) {
		return
	}
	a.replies, a.err = make([]resp.Value, len(replies)), err
	for i, reply := range replies {
		a.replies[i] = Keep(reply)
	}
	close(a.done)
}

// result is the reply to a call of one command, as from Do.
func (a *awaited) result() (resp.Value, error) {
	if <-a.done; a.err != nil {
		return nil, a.err
	}
	return a.replies[0], orReplyError(a.replies, nil)
}

func orReplyError(replies []resp.Value, err error) error {
	if err == nil && replies[0].IsError() {
		return errors.New(replies[0].String())
	}
	return err
}
