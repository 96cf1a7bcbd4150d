package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"tiercache/internal/change"
)

// maxHandshakes bounds the connections that have not yet proved the secret.
const maxHandshakes = 256

func (c *Cluster) accept() {
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		handshakes <- struct{}{}
		raw, err := c.listener.Accept()
		if err != nil {
			<-handshakes
			select {
			case <-c.ctx.Done():
				return
			case <-time.After(c.beat()): // out of descriptors, most likely
				continue
			}
		}
		c.running.Go(func() {
			cn, err := c.newConn(c.ctx, raw, tls.Server)
			<-handshakes
			if err == nil {
				err = c.serve(cn)
				cn.close()
			}
			if err != nil {
				c.log.Debug("refused a cluster connection", "from", raw.RemoteAddr().String(), "error", err)
			}
		})
	}
}

// serve answers a peer's hello, and then serves its connection until it ends.
func (c *Cluster) serve(cn *conn) error {
	greeting, err := readHello(cn.reader)
	if err != nil {
		return err
	}
	if greeting.Purpose == forProbe {
		return c.answerProbe(cn, greeting)
	}
	p, err := c.admit(greeting, cn)
	if err != nil {
		return errors.Join(err, c.writeHello(cn, hello{Parted: errors.Is(err, errParted)})) // our name and versions tell the dialler why
	}
	defer context.AfterFunc(p.ctx, cn.close)()

	if greeting.Purpose == forNotes {
		defer c.clearInbound(p, cn)
		// If we lagged, the services hear of it before the peer waits for us again.
		c.announce()
		p.applying.Lock()
		defer p.applying.Unlock()
	}
	if err := c.writeHello(cn, hello{}); err != nil {
		return err
	}
	if err := c.open(p, cn); err != nil {
		return err
	}
	if greeting.Purpose == forNotes {
		c.applyNotes(p, cn)
	} else {
		c.serveCalls(p, cn, greeting.Session)
	}
	return nil
}

func (c *Cluster) admit(greeting hello, cn *conn) (*peer, error) {
	if _, err := greeting.version(); err != nil {
		return nil, err
	}
	if greeting.Purpose != forNotes && greeting.Purpose != forCalls {
		return nil, fmt.Errorf("unknown kind of connection %q", greeting.Purpose)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noticePause()
	p := c.meet(greeting.Name, greeting.Addr)
	switch {
	case c.isOutsider(greeting.Name, greeting.Addr):
		return nil, errParted
	case p == nil:
		return nil, errors.New("this node is closing, or the dialler advertises this node's address")
	case greeting.To != c.name:
		return nil, errors.New("the dialler expected an earlier run of this node")
	}
	c.learn(p, greeting)
	switch {
	case greeting.Purpose == forCalls:
		return p, nil
	case greeting.Session < p.inboundSession:
		return nil, errors.New("a later session overtook this one")
	}
	if p.inbound != nil {
		p.inbound.close()
	}
	p.inbound, p.inboundSession, p.metInbound = cn, greeting.Session, true
	if greeting.Lagged {
		c.expectHandover(p)
	}
	c.returnTo(p)
	if !c.step.established {
		for name, addr := range greeting.Peers {
			c.hearOf(name, addr)
		}
	}
	if p.lagging && greeting.Lagged {
		change.Poke(p.redial)
	}
	return p, nil
}

func (c *Cluster) clearInbound(p *peer, cn *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.noticePause(); p.inbound == cn {
		p.inbound = nil
		c.deaf.Store(c.deaf.Load() || p.awaited) // if its next dial is refused, it stops waiting for us at once
		change.Poke(c.changed)
	}
}
