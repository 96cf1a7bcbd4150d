package upstream

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"tiercache/internal/change"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// maxIdle bounds the borrowed connections that one master keeps for reuse.
const maxIdle = 64

// Private is a connection that one client has to itself, for commands that
// block, hold state, or are too large or too strange to share one.
type Private struct {
	pipe  *pipe
	epoch uint64
}

// Borrow lends a connection that was made no earlier than since. With patient, its calls may wait for ever.
func (m *Master) Borrow(db int, proto resp.Protocol, patient bool, since local.Time) Private {
	return m.BorrowAs(Login{}, db, proto, patient, since)
}

// ErrNoSuchLogin is the reply to a call on a connection from BorrowAs that Redis would not have.
var ErrNoSuchLogin = resp.Error("NOPERM the node cannot see what a script or a module's command does, so for a restricted user each Redis server needs a user of the same name and password (ACL SETUSER), other than default")

// LoginRefused reports a call that failed because Redis does not accept its connection's login, or lets it choose no database.
func LoginRefused(err error) bool {
	refusal, _ := errors.AsType[handshakeRefused](err)
	return isLoginRefused(err) || strings.Contains(string(refusal), "NOPERM")
}

// BorrowAs is Borrow under a client's login, in place of the node's.
func (m *Master) BorrowAs(login Login, db int, proto resp.Protocol, patient bool, since local.Time) Private {
	fits := func(p *pipe) bool {
		return p.login == login && p.db == db && p.proto == proto && p.patient == patient && p.made >= since
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.idle = slices.DeleteFunc(m.idle, (*pipe).closed)
	var p *pipe
	if i := slices.IndexFunc(m.idle, fits); i >= 0 {
		p = m.idle[i]
		m.idle = slices.Delete(m.idle, i, i+1)
	} else {
		p = m.newPipe(db, proto)
		p.patient, p.login = patient, login
		p.start()
	}
	m.borrowed[p] = true
	return Private{p, m.Epoch()}
}

// Borrowed counts the connections that are open for clients: on loan, or kept for the next.
func (r *Redis) Borrowed() (count int) {
	for _, m := range r.routes.Load().all() {
		m.mu.Lock()
		count += len(m.borrowed) + len(m.idle)
		m.mu.Unlock()
	}
	return count
}

// CloseIdle closes the connections that are kept for the next borrower.
func (r *Redis) CloseIdle() {
	for _, m := range r.routes.Load().all() {
		m.closeIdle()
	}
}

// Send queues a call.
func (c Private) Send(call *Call) { c.pipe.Send(call) }

// Upload sends the next part of a request, whose last part will be a call. No call may be waiting.
// Redis runs none of it until then, so an error means that it was not applied.
func (c Private) Upload(part []byte) error {
	p := c.pipe
	select {
	case <-p.ready:
	case <-p.ctx.Done():
	}
	for piece := range slices.Chunk(part, slowestUpload) {
		if p.closed() {
			break
		}
		_ = p.conn.SetWriteDeadline(time.Now().Add(p.master.redis.cfg.DeadAfter))
		if _, err := p.conn.Write(piece); errors.Is(err, os.ErrDeadlineExceeded) {
			p.close(errSilent)
		} else if err != nil {
			<-p.ctx.Done() // the reader meets the end too, and may have Redis's reason before it
		}
		_ = p.conn.SetWriteDeadline(time.Time{})
	}
	p.uploaded.Add(int64(len(part)))
	if !p.closed() {
		return nil
	}
	p.close(errClosed)
	return p.err
}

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
	change.Poke(c.pipe.work)
}

// Return gives back a connection on which no call waits and no state is left.
func (c Private) Return() {
	m := c.pipe.master
	m.mu.Lock()
	// In a new epoch, or for a connection that is older than the link, the address may lead to another server.
	unwanted := c.pipe
	if m.borrowed[c.pipe] && !m.retired() && c.epoch == m.Epoch() && int64(c.pipe.made) >= m.witnessSince.Load() {
		// The one that has waited longest makes room, or a burst of one kind would keep the others out for good.
		if unwanted, m.idle = nil, append(m.idle, c.pipe); len(m.idle) > maxIdle {
			unwanted = m.idle[0]
			m.idle = slices.Delete(m.idle, 0, 1)
		}
	}
	delete(m.borrowed, c.pipe)
	m.mu.Unlock()
	if unwanted != nil {
		unwanted.close(errClosed)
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
