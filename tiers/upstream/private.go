package upstream

import (
	"slices"

	"tiercache/internal/resp"
)

// maxIdle bounds the borrowed connections that one master keeps for reuse.
const maxIdle = 64

// Private is a connection that one client has to itself, for commands that
// block, hold state, or are too large or too strange to share one.
type Private struct{ pipe *pipe }

// Borrow lends a connection. With patient, its calls may wait for ever.
func (m *Master) Borrow(db int, proto resp.Protocol, patient bool) Private {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.idle = slices.DeleteFunc(m.idle, (*pipe).closed)
	var p *pipe
	if i := slices.IndexFunc(m.idle, func(p *pipe) bool { return p.db == db && p.proto == proto && p.patient == patient }); i >= 0 {
		p = m.idle[i]
		m.idle = slices.Delete(m.idle, i, i+1)
	} else {
		p = m.newPipe(db, proto)
		p.patient = patient
		m.start(p)
	}
	m.borrowed[p] = true
	return Private{p}
}

// Send queues a call.
func (c Private) Send(call *Call) { c.pipe.Send(call) }

// Master is the server at the other end.
func (c Private) Master() *Master { return c.pipe.master }

// ID is Redis's number for the connection, or 0 until it is made.
func (c Private) ID() int64 { return c.pipe.id.Load() }

// Spoil has Return close the connection, if it is on loan now. Any goroutine may call it.
func (c Private) Spoil() {
	m := c.pipe.master
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.borrowed[c.pipe] {
		m.borrowed[c.pipe] = false
	}
}

// HangUp tells Redis that the client is leaving, but still takes a reply that is on its way.
func (c Private) HangUp() {
	c.Spoil()
	c.pipe.mu.Lock()
	c.pipe.hangingUp = true
	c.pipe.mu.Unlock()
	c.pipe.wakeWriter()
}

// Return gives back a connection on which no call waits and no state is left.
func (c Private) Return() {
	m := c.pipe.master
	m.mu.Lock()
	kept := m.borrowed[c.pipe] && len(m.idle) < maxIdle && !m.retired()
	delete(m.borrowed, c.pipe)
	if kept {
		m.idle = append(m.idle, c.pipe)
	}
	m.mu.Unlock()
	if !kept {
		c.pipe.close(errClosed)
	}
}

// Unwatch is Return for a connection that watches keys.
func (c Private) Unwatch() {
	c.Send(&Call{Wire: resp.AppendCommand(nil, "UNWATCH"), Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if orReplyError(replies, err) != nil {
			c.Close()
		} else {
			c.Return()
		}
	})})
}

// Close ends the connection, and with it whatever Redis holds for it.
func (c Private) Close() {
	m := c.pipe.master
	m.mu.Lock()
	delete(m.borrowed, c.pipe)
	m.mu.Unlock()
	c.pipe.close(errClosed)
}

// Stream is a subscriber's connection, on which replies do not match commands one for one.
type Stream struct{ Private }

// Stream opens one. Everything that Redis sends goes to receive, and then why it ended to ended.
func (m *Master) Stream(proto resp.Protocol, receive func(resp.Value), ended func(error)) Stream {
	p := m.newPipe(0, proto)
	p.patient, p.stream = true, receive
	m.mu.Lock()
	m.borrowed[p] = false
	m.mu.Unlock()
	m.redis.spawn(func() { ended(p.run()) })
	return Stream{Private{p}}
}

// Write sends commands. If they cannot be sent, the stream ends.
func (s Stream) Write(wire []byte) {
	s.Send(&Call{Wire: wire, Receiver: ReceiverFunc(func(_ []resp.Value, err error) { s.pipe.close(err) })})
}
