package tiers

import (
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// caller is the connections from one address, which share limits.client_load_rate.
type caller struct {
	host        string
	connections int
	loads       atomic.Pointer[rate.Limiter]
}

// maxIdleCallers bounds the addresses that are remembered with no connection,
// which keeps a client from renewing its allowance by reconnecting.
const maxIdleCallers = 10_000

type callers struct {
	mu     sync.Mutex
	byHost map[string]*caller
	idle   int
}

func (cs *callers) join(host string) *caller {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byHost[host]
	switch {
	case c == nil:
		if cs.byHost == nil {
			cs.byHost = make(map[string]*caller)
		}
		c = &caller{host: host}
		cs.byHost[host] = c
	case c.connections == 0:
		cs.idle--
	}
	c.connections++
	return c
}

func (cs *callers) leave(c *caller) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c.connections--; c.connections > 0 {
		return
	}
	if cs.idle++; cs.idle > maxIdleCallers {
		for host, other := range cs.byHost {
			if other.connections == 0 {
				delete(cs.byHost, host)
			}
		}
		cs.idle = 0
	}
}

func (c *caller) mayLoad(perSecond int) bool {
	loads := c.loads.Load()
	if loads == nil || loads.Burst() != perSecond {
		c.loads.CompareAndSwap(loads, rate.NewLimiter(rate.Limit(perSecond), perSecond))
		loads = c.loads.Load()
	}
	return loads.Allow()
}
