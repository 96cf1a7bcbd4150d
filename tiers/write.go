package tiers

import (
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The write path. A command that writes nothing takes it too, with nothing to invalidate.

// Forward sends a command to Redis, once, after deleting the fences of its loader keys.
func (t *Tiers) Forward(c *Command, done Notifier) {
	c.t, c.done = t, done
	c.Call.Receiver = c
	c.calls.Store(2) // the command's, and one until all the others are sent
	c.classify()
	c.deleteFences()
	c.Via.Send(&c.Call)
	c.limitTTLs(c.senderFor)
	c.callEnded()
}

// Received invalidates the keys on this node, whatever the outcome.
func (c *Command) Received(replies []resp.Value, err error) {
	c.takeReply(replies, err)
	if c.Call.Detoured { // it may have run after the TTLs were given
		c.limitTTLs(func(key local.Key) upstream.Sender { return c.t.link(key) })
	}
	switch {
	case c.changedNothing():
		c.keys, c.Flush = nil, false
	case c.Flush:
		c.t.outdate(everyKey, nil, false)
	}
	if !c.storeValue() {
		c.invalidateHere()
	}
	c.callEnded()
}

// callEnded has the other nodes invalidate the keys, and then lets the client have its reply.
func (c *Command) callEnded() {
	if c.calls.Add(-1) > 0 {
		return
	}
	c.rememberDeletes()
	c.announceDeletes()
	if c.Undeclared && !c.Failed {
		c.waits.Store(2)
		c.t.afterReportsHere(c.readEarlierSets)
		c.t.afterReportsElsewhere(c.finish)
	}
	switch {
	case len(c.keys) == 0 && !c.Flush || c.t.Peers.Alone():
		c.finish()
	case !c.hasLoaderKeys && !c.Flush:
		c.invalidateElsewhere(c.finish)
	default:
		// Why loader keys are invalidated twice:
		//	B:     invalidates the key in the first round, and at once asks its owner again
		//	owner: has not had its invalidation yet, and hands B the old answer
		// See TestSecondRoundTakesBackTheOwnersOldAnswer.
		c.invalidateElsewhere(func() {
			if c.Flush {
				c.t.outdate(everyKey, nil, false)
			}
			c.invalidateHere()
			c.invalidateElsewhere(c.finish)
		})
	}
}
