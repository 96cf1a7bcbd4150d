package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"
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
			l, err := c.newLink(c.ctx, raw, tls.Server)
			<-handshakes
			if err == nil {
				err = c.serve(l)
				l.close()
			}
			if err != nil {
				c.log.Debug("refused a cluster connection", "from", raw.RemoteAddr().String(), "error", err)
			}
		})
	}
}

// serve answers a peer's hello, and then serves its link until it ends.
func (c *Cluster) serve(l *link) error {
	greeting, err := readHello(l.reader)
	if err != nil {
		return err
	}
	if greeting.Lane == laneProbe {
		return c.answerProbe(l, greeting)
	}
	p, err := c.admit(greeting, l)
	if err != nil {
		return errors.Join(err, c.writeHello(l, hello{Parted: errors.Is(err, errParted)})) // our name and versions tell the dialler why
	}
	defer context.AfterFunc(p.ctx, l.close)()

	if greeting.Lane == laneNotes {
		defer c.dropInbound(p, l)
		// If we lagged, the services hear of it before the peer waits for us again.
		c.announce()
		p.applying.Lock()
		defer p.applying.Unlock()
	}
	if err := c.writeHello(l, hello{}); err != nil {
		return err
	}
	if err := c.open(p, l); err != nil {
		return err
	}
	if greeting.Lane == laneNotes {
		c.applyNotes(p, l)
	} else {
		c.serveCalls(p, l, greeting.Session)
	}
	return nil
}

func (c *Cluster) admit(greeting hello, l *link) (*peer, error) {
	if _, err := greeting.version(); err != nil {
		return nil, err
	}
	if greeting.Lane != laneNotes && greeting.Lane != laneCalls {
		return nil, fmt.Errorf("unknown lane %q", greeting.Lane)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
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
	case greeting.Lane == laneCalls:
		return p, nil
	case greeting.Session < p.inboundSession:
		return nil, errors.New("a later session overtook this one")
	}
	if p.inbound != nil {
		p.inbound.close()
	}
	p.inbound, p.inboundSession, p.metInbound = l, greeting.Session, true
	if greeting.Lagged {
		c.expectTakeOn(p)
	}
	if !c.step.established {
		for name, addr := range greeting.Peers {
			c.hearOf(name, addr)
		}
	}
	if p.lagging && greeting.Lagged {
		poke(p.redial)
	}
	return p, nil
}

func (c *Cluster) dropInbound(p *peer, l *link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.inbound == l {
		p.inbound = nil
	}
}
