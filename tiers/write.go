package tiers

import (
	"cmp"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The write path. A command that writes nothing takes it too, with nothing to invalidate.

// forward sends a command to Redis, once, after deleting the fences of its loader keys.
func (t *Tiers) forward(c *Command, account *quota.Account, done Notifier) {
	c.t, c.done = t, done
	c.call = upstream.Call{Wire: c.Wire, Count: c.Count, Receiver: c, Stay: c.Stay || c.Uploaded, Account: account}
	if !c.Whole {
		c.call.Largest, c.call.Streams = largestHeld, true
	}
	c.calls.Store(2) // the command's, and one until all the others are sent
	if c.Unsent {
		c.Through = unreachable{}
	}
	c.classify()
	c.guardValue()
	c.deleteFences()
	cmp.Or(c.Through, c.Via).Send(&c.call)
	if !c.AsUser() {
		c.limitTTLs(c.senderFor)
	}
	c.callEnded()
}

// Received invalidates the keys on this node, whatever the outcome.
func (c *Command) Received(replies []resp.Value, err error) {
	c.takeReply(replies, err)
	c.mark()
	if c.Asked.Question != nil {
		c.storeReply(replies)
	}
	if c.call.Detoured || c.AsUser() { // TTLs that were sent behind it would not be on its connection
		c.limitTTLs(func(key local.Key) upstream.Sender { return c.t.link(key).Writes() })
	}
	switch {
	case c.changedNothing():
		c.keys, c.Computed, c.Flush = nil, nil, false
	case c.Flush:
		c.t.outdate(everything)
	}
	if c.hasLoaderKeys && c.Effect != Deletes {
		for _, k := range c.keys {
			k.binding.index(k.key, local.Never, always)
		}
	}
	if !c.storeValue() {
		c.invalidateHere()
	}
	c.callEnded()
}

// callEnded counts down the calls to Redis. After the last, it has the other
// nodes invalidate the keys (see notes.go), and then lets the client have its reply.
func (c *Command) callEnded() {
	if c.calls.Add(-1) > 0 {
		return
	}
	c.noteChanges()
	c.rememberDeletes()
	c.announceDeletes()
	c.waits.Store(1)
	if handed := c.handed(); handed || c.Undeclared && !c.Failed {
		c.awaitReports(handed)
	}
	switch {
	case len(c.keys) == 0 && !c.Flush || c.t.Peers.Alone():
		c.finish()
	case !c.hasLoaderKeys && !c.Flush:
		c.t.lastRound(func() {
			c.dropBorrowed()
			c.invalidateElsewhere(c.finish)
		})
	default:
		// Why loader keys are invalidated twice:
		//	B:     invalidates the key in the first round, and at once asks its owner again
		//	owner: has not had its invalidation yet, and hands B the old answer
		// See TestSecondRoundTakesBackTheOwnersOldAnswer.
		c.invalidateElsewhere(func() {
			c.t.lastRound(func() {
				if c.Flush {
					c.t.outdate(everything)
				}
				c.invalidateHere()
				c.invalidateElsewhere(c.finish)
			})
		})
	}
}
