package loader

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// maxConnAge lets connections follow a name that has moved to another server.
const maxConnAge = 30 * time.Minute

// A pool keeps the connections that slots are not using. Only a slot adds
// one, so there are never more than the most slots that were in use at once.
type pool struct {
	dial    dialer
	timeout time.Duration
	maxAge  time.Duration // unless 0, in place of maxConnAge

	mu     sync.Mutex
	idle   []pooledConn
	closed bool
}

type pooledConn struct {
	conn
	expires time.Time
	reused  bool
}

// connectLimit keeps a short query timeout from making a TLS and password handshake impossible.
func (p *pool) connectLimit() time.Duration { return max(p.timeout, time.Second) }

// connect opens a connection of the caller's own, with its own statement timeout.
func (p *pool) connect(ctx context.Context, statementTimeout time.Duration) (conn, error) {
	ctx, cancel := context.WithTimeout(ctx, p.connectLimit())
	defer cancel()
	c, err := p.dial(ctx, statementTimeout)
	if err != nil {
		return nil, unconnected(err)
	}
	return c, nil
}

func (p *pool) get() (pooledConn, error) {
	for c, ok := p.pop(); ok; c, ok = p.pop() {
		if time.Now().Before(c.expires) {
			c.reused = true
			return c, nil
		}
		c.close()
	}
	c, err := p.connect(context.Background(), p.timeout)
	return pooledConn{conn: c, expires: time.Now().Add(cmp.Or(p.maxAge, maxConnAge))}, err
}

func (p *pool) pop() (c pooledConn, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle[last] = p.idle[last], c
		p.idle = p.idle[:last]
		return c, true
	}
	return c, false
}

// put takes back a connection with the error that its run returned.
func (p *pool) put(c pooledConn, lost error) {
	p.mu.Lock()
	keep := lost == nil && !p.closed
	if keep {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !keep {
		c.close()
	}
	if isOutage(lost) { // whatever ended this one has probably ended the others
		p.trim(0)
	}
}

// trim closes idle connections until at most keep are left.
func (p *pool) trim(keep int) {
	p.mu.Lock()
	keep = min(keep, len(p.idle))
	surplus := p.idle[keep:]
	p.idle = append([]pooledConn(nil), p.idle[:keep]...)
	p.mu.Unlock()
	for _, c := range surplus {
		c.close()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.trim(0)
}
