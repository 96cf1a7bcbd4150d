package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"
)

const maxRedialPause = 100 * time.Millisecond

// session is our two connections to one peer. When either ends, both do.
type session struct {
	notes, calls *conn

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan frame
}

func (s *session) lastHeard() time.Duration { return min(s.notes.lastHeard(), s.calls.lastHeard()) }

// keepSession dials p for as long as it is a member.
func (c *Cluster) keepSession(p *peer) {
	for p.ctx.Err() == nil {
		began := c.now()
		err := c.runSession(p)
		// Only a refusal shows that p is not running. After a reset it may be, and still trusts
		// its copies; so that, like silence, is for the monitor to judge once the timeout has passed.
		if errors.Is(err, syscall.ECONNREFUSED) {
			c.mu.Lock()
			c.markLagging(p, err.Error())
			c.mu.Unlock()
		}
		select {
		case <-time.After(began + min(c.beat(), maxRedialPause) - c.now()):
		case <-p.redial:
		case <-p.ctx.Done():
		}
	}
}

// runSession takes p on, and serves the session until it ends. It returns an
// error only if p would not open one.
func (c *Cluster) runSession(p *peer) error {
	ctx, hangUp := context.WithCancel(p.ctx)
	defer hangUp()

	c.mu.Lock()
	if c.closing {
		c.mu.Unlock()
		return nil
	}
	p.hangUp = hangUp
	greeting := hello{To: p.name, Session: c.sessions.Add(1), Lagged: p.lagging || p.missed, Peers: map[string]string{}}
	for _, other := range c.view.Load().owners {
		greeting.Peers[other.name] = other.addr
	}
	c.mu.Unlock()

	s := &session{waiting: map[uint64]chan frame{}}
	var err error
	if s.notes, err = c.dial(ctx, p, forNotes, greeting); err == nil {
		s.calls, err = c.dial(ctx, p, forCalls, greeting)
	}
	c.mu.Lock()
	if ctx.Err() != nil {
		c.mu.Unlock()
		return nil
	}
	if err != nil {
		c.mu.Unlock()
		return err
	}
	if !p.awaited {
		p.awaited, p.acked = true, c.notes.end
	}
	p.session = s
	missed := p.missed
	p.sessionChanged.Notify()
	c.mu.Unlock()

	var parts sync.WaitGroup
	parts.Go(func() { defer hangUp(); c.sendNotes(p, s) })
	parts.Go(func() { defer hangUp(); c.readAcks(p, s) })
	parts.Go(func() { defer hangUp(); c.readReplies(p, s) })
	parts.Go(func() { defer hangUp(); c.sendTraits(p, s) })
	if _, err := s.call(ctx, frame{kind: kindHandover, payload: c.handover(missed)}); err == nil {
		c.markCaughtUp(p, s)
	} else {
		hangUp()
	}
	<-ctx.Done()

	c.mu.Lock()
	p.session, p.heard = nil, s.lastHeard()
	c.mu.Unlock()
	parts.Wait()
	return nil
}

func (c *Cluster) dial(ctx context.Context, p *peer, use purpose, greeting hello) (*conn, error) {
	greeting.Purpose = use
	cn, answer, err := c.greet(ctx, p.addr, greeting)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case answer.Name != p.name:
		c.meet(answer.Name, answer.Addr)
		err = errAnotherNode
	case answer.Parted:
		c.part(p, "it has parted from this node; its log says why")
		err = errParted
	default:
		c.learn(p, answer)
	}
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return cn, c.open(p, cn)
}

var errAnotherNode = errors.New("another node answers at its address")

// greet exchanges hellos with the node at a gossip address. The connection ends with ctx.
func (c *Cluster) greet(ctx context.Context, addr string, greeting hello) (cn *conn, answer hello, err error) {
	dialer := net.Dialer{Timeout: patience(c.Timeout())}
	raw, err := dialer.DialContext(ctx, "tcp", nextPort(addr))
	if err == nil {
		cn, err = c.newConn(ctx, raw, tls.Client)
	}
	if err == nil {
		err = c.writeHello(cn, greeting)
	}
	if err == nil {
		answer, err = readHello(cn.reader)
	}
	if err == nil {
		_, err = answer.version()
	}
	return cn, answer, err
}

// markLagging stops waiting for p and moves its keys to others, until a new session has taken it on.
func (c *Cluster) markLagging(p *peer, why string) {
	if !p.awaited || c.peers[p.addr] != p {
		return
	}
	c.noticePause()
	c.stopAwaiting(p)
	p.hangUp()
	if !p.lagging && !c.closing {
		c.log.Warn("member is lagging", "member", p.name, "addr", p.addr, "reason", why)
	}
	p.lagging = true
	p.sessionChanged.Notify()
	c.publish()
}

func (c *Cluster) markCaughtUp(p *peer, s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.session != s || !p.awaited {
		return
	}
	p.missed = false
	if p.lagging {
		p.lagging = false
		c.publish()
		c.log.Info("member caught up", "member", p.name, "addr", p.addr)
	}
}
