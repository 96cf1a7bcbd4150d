package server

import (
	"sync"
	"sync/atomic"
)

// maxInbox is Redis's own limit for a subscriber that does not keep up.
const maxInbox = 32 << 20

// inbox holds what is sent to a client unasked: messages and invalidations.
type inbox struct {
	waiting atomic.Bool
	mu      sync.Mutex
	pushes  []byte
}

// push never blocks, and may be called from any goroutine.
func (c *conn) push(message []byte) {
	c.inbox.mu.Lock()
	full := len(c.inbox.pushes) > maxInbox
	if !full {
		c.inbox.pushes = append(c.inbox.pushes, message...)
		c.inbox.waiting.Store(true)
	}
	c.inbox.mu.Unlock()
	if !full {
		c.wake(false)
	} else if c.fate.Load() != killed {
		c.end(killed)
		c.srv.evicted(c, "32 MB of messages are waiting for it")
	}
}

// deliverPushes puts pushes behind the replies under way, since an invalidation
// must not overtake the reply that holds the old value.
func (c *conn) deliverPushes() {
	if !c.inbox.waiting.Load() {
		return
	}
	c.inbox.mu.Lock()
	pushes := c.inbox.pushes
	c.inbox.pushes = nil
	c.inbox.waiting.Store(false)
	c.inbox.mu.Unlock()
	if c.overtakable {
		out := c.writable()
		*out = append(*out, pushes...)
	} else {
		c.send(pushes)
	}
}
