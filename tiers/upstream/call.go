package upstream

import (
	"bytes"
	"errors"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Call is one or more commands that go to Redis together. It is sent once, and
// again only when Redis Cluster has refused it as a whole. So it holds one
// command, one transaction, or only reads.
type Call struct {
	Wire     []byte // the encoded commands; unchanged from Send on
	Count    int    // how many there are
	Receiver Receiver
	// Stay keeps the call on its connection, and hands redirections to the Receiver.
	Stay bool

	// Sent is no later than the moment at which the call left.
	Sent local.Time
	// Detoured is set once a redirection has taken the call off its link, where
	// its reply comes from a master whose reports do not reach its copy.
	Detoured bool

	redirects uint8
	written   bool
	next      *Call
}

// Receiver learns what became of a call. It runs on a link's reader, and never blocks.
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

var (
	errClosed   = errors.New("the connection was closed")
	errSilent   = errors.New("no answer within upstream.dead_after")
	errStalled  = errors.New("no answer within upstream.timeout")
	errBacklog  = errors.New("too many commands are waiting for Redis")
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
func Do(via Sender, args ...string) (resp.Value, error) { return start(via, args)() }

func start(via Sender, args []string) (wait func() (resp.Value, error)) {
	var (
		reply   resp.Value
		failure error
		done    = make(chan struct{})
	)
	via.Send(&Call{Wire: resp.AppendCommand(nil, args...), Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if failure = orReplyError(replies, err); err == nil {
			reply = Keep(replies[0])
		}
		close(done)
	})})
	return func() (resp.Value, error) {
		<-done
		return reply, failure
	}
}

func orReplyError(replies []resp.Value, err error) error {
	if err == nil && replies[0].IsError() {
		return errors.New(replies[0].String())
	}
	return err
}
