package server

import "time"

// A blocking command takes a job from Redis, which is lost if its client is not there to get it.

// awaitSignal waits for news while the input buffer takes no more. It reports false if a
// blocked client hangs up, which shows only behind all that it sent, so that is spooled.
func (c *conn) awaitSignal() bool {
	var look <-chan time.Time
	if c.blockedOn.Load() != nil {
		look = time.Tick(spoolInterval)
	}
	for {
		select {
		case <-c.signal:
			return true
		case <-look:
			if c.sock.readAhead() {
				return c.headReady()
			}
		}
	}
}

// unblocksForShutdown ends the wait of a blocked client, and reports whether Redis answered it first.
func (c *conn) unblocksForShutdown() bool {
	blocked := c.pending[0].pendingReply.(*forwarded)
	blocked.private.HangUp()
	for limit := time.After(c.tiers.Config().Timeout()); !blocked.Done(); {
		select {
		case <-c.signal:
		case <-limit:
			return false
		}
	}
	return !blocked.Failed
}
