package server

import (
	"time"

	"tiercache/tiers/upstream"
)

// A blocking command takes a job from Redis, which is lost if its client is not there to get it.

// blocking is a command that waits in Redis, on a connection of its own.
type blocking struct {
	upstream.Private
	command *forwarded // the session's own
}

// awaitNews waits while the input buffer takes no more. It reports false if a blocked client hangs up.
func (c *conn) awaitNews() bool {
	if c.blocked.Load() == nil {
		<-c.out.Rung()
		return true
	}
	return c.sock.AwaitUnlessHungUp(c.out.Rung()) || c.out.HeadReady()
}

// unblocksForShutdown ends the wait of a blocked client, and reports whether Redis answered it first.
func (c *conn) unblocksForShutdown() bool {
	blocked := c.blocked.Load()
	blocked.HangUp()
	for limit := time.After(c.tiers.Config().Timeout()); !blocked.command.Done(); {
		select {
		case <-c.out.Rung():
		case <-limit:
			if !blocked.command.Answered() { // or else its job is only waiting for the replica or the peers
				return false
			}
		}
	}
	return !blocked.command.Failed
}

// claimBlocked returns the connection that the client is blocked on, if any. It will
// never be lent again, so a CLIENT UNBLOCK that reaches Redis late hits nobody else.
func (c *client) claimBlocked() *blocking {
	blocked := c.blocked.Load()
	if blocked == nil {
		return nil
	}
	blocked.Spoil()
	if c.blocked.Load() != blocked { // it may have been returned first
		return nil
	}
	return blocked
}
