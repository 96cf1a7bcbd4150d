package cluster

import (
	"context"
	"errors"
	"time"
)

// outsiderMemory is how long an outsider is remembered before gossip has to confirm that it is running.
const outsiderMemory = time.Minute

var errParted = errors.New("the nodes have parted")

// outsider is a node that has the secret and the name, but has turned out not to
// belong here. It is no member. Only probes pass between it and this node.
type outsider struct {
	name  string
	until time.Duration
}

func (c *Cluster) isOutsider(name, addr string) bool {
	o := c.outsiders[addr]
	return o != nil && o.name == name
}

// Outsiders names the nodes that this one has parted from, or that have parted from it.
func (c *Cluster) Outsiders() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range c.outsiders {
		names = append(names, o.name)
	}
	return names
}

// Part makes a member an outsider, and logs why. That node does the same when it next dials.
func (c *Cluster) Part(node, why string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.peerNamed(node); p != nil {
		c.part(p, why)
	}
}

func (c *Cluster) part(p *peer, why string) {
	c.log.Warn("parting from a node that does not belong in this cluster", "member", p.name, "addr", p.addr, "reason", why)
	c.remove(p, parted)
	c.outsiders[p.addr] = &outsider{p.name, c.now() + outsiderMemory}
}

// Rejoin undoes Part. The other node must have done so too, or they part again.
func (c *Cluster) Rejoin(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if addr := c.outsiderAddr(node); addr != "" {
		delete(c.outsiders, addr)
		c.meet(node, addr)
	}
}

func (c *Cluster) outsiderAddr(node string) string {
	for addr, o := range c.outsiders {
		if o.name == node {
			return addr
		}
	}
	return ""
}

// Probe puts a question to the [Vetter] of a member or an outsider, on a
// connection of its own. The answer is empty if that node has no such thing.
func (c *Cluster) Probe(ctx context.Context, node string, question []byte) ([]byte, error) {
	c.mu.Lock()
	addr := c.outsiderAddr(node)
	if p := c.peerNamed(node); p != nil {
		addr = p.addr
	}
	c.mu.Unlock()
	if addr == "" {
		return nil, ErrUnreachable
	}
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	_, answer, err := c.greet(ctx, addr, hello{To: node, Purpose: forProbe, Probe: question})
	if err == nil && answer.Name != node {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.meet(answer.Name, answer.Addr)
		return nil, errAnotherNode
	}
	return answer.Probe, err
}

func (c *Cluster) answerProbe(cn *conn, greeting hello) error {
	var answer hello
	if c.vetter.OnProbe != nil && greeting.To == c.name {
		answer.Probe = c.vetter.OnProbe(greeting.Name, greeting.Probe)
	}
	return c.writeHello(cn, answer)
}
