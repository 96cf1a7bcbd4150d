package server

import (
	"sync"
	"sync/atomic"
)

// maxInbox lies between Redis's soft and hard limits for a subscriber that does not keep up.
const maxInbox = 16 << 20

// inbox holds what is sent to a client unasked: messages and invalidations.
type inbox struct {
	waiting atomic.Bool
	mu      sync.Mutex
	pushes  [][]byte // in chunks, since one buffer would be copied as it grows
	size    int
}

// push never blocks, and may be called from any goroutine.
func (c *conn) push(message []byte) {
	c.inbox.mu.Lock()
	full := c.inbox.size > maxInbox
	if !full {
		if n := len(c.inbox.pushes); n == 0 || len(c.inbox.pushes[n-1]) >= largeReply {
			c.inbox.pushes = append(c.inbox.pushes, nil)
		}
		last := &c.inbox.pushes[len(c.inbox.pushes)-1]
		*last = append(*last, message...)
		c.inbox.size += len(message)
		c.inbox.waiting.Store(true)
	}
	c.inbox.mu.Unlock()
	if !full {
		c.wake(false)
	} else if c.fate.Load() != killed {
		c.end(killed)
		c.srv.evicted(c, "16 MB of messages are waiting for it")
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
	c.inbox.pushes, c.inbox.size = nil, 0
	c.inbox.waiting.Store(false)
	c.inbox.mu.Unlock()
	for _, chunk := range pushes {
		if c.overtakable {
			out := c.writable()
			*out = append(*out, chunk...)
		} else {
			c.send(chunk)
		}
	}
}
