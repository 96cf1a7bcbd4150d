package tiers

import (
	"slices"
	"strconv"
	"sync/atomic"

	"tiercache/cluster"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// A command, and the steps that write.go takes.

// Command is a request on its way through the write path.
type Command struct {
	Request
	// Ticket is set by Reserve. Through, if set, is given the call in place of its connection.
	route.Ticket
	Through upstream.Sender
	// Result is set once Done reports true.
	Result
	// Abroad is what other regions are not to be told of it.
	Abroad Abroad

	t       *Tiers
	host    string // its client's
	done    Notifier
	call    upstream.Call
	written route.Written
	invalidation
	ownValue

	refused atomic.Bool  // Redis did not take all of the write
	calls   atomic.Int32 // to Redis, still unanswered
	waits   atomic.Int32 // for nodes, before the reply
	ends    atomic.Int32 // of finish and Abandon, how many have come
}

// invalidation is the copies that a command outdates.
type invalidation struct {
	keys          []writtenKey
	firstKey      [1]writtenKey
	hasLoaderKeys bool // or computed ones
	absorbed      bool // the nodes' memory has taken it, in Redis's place
	doubtsSets    bool // Redis has not taken its SETs of computed keys, and nor has memory
	repeated      bool // it is the second delete that settle asks for
	nodesOwn      bool // no client sent it, so other regions are not told of it here
	// earlierSets are the keys of its client's unanswered SETs, whose reports could hide an undeclared change.
	earlierSets []local.Key
}

type writtenKey struct {
	key     local.Key
	binding *binding
	// changed says that it is among Computed, and deleted that it may be deleted there.
	changed, deleted bool
}

// Done reports whether the Result is set.
func (c *Command) Done() bool { return c.ends.Load() > 0 }

// Answered reports that Redis has had its say, so that only waits with a limit are left.
func (c *Command) Answered() bool { return c.calls.Load() == 0 }

// Sent is no later than the moment at which it left.
func (c *Command) Sent() local.Time { return c.call.Sent }

// Dialled is when the connection that answered it was begun.
func (c *Command) Dialled() local.Time { return c.call.Dialled }

// Abandon says that nobody will take the Result.
func (c *Command) Abandon() { c.end() }

func (c *Command) end() {
	if c.ends.Add(1) == 2 && c.Rest != nil {
		c.Rest.Discard()
	}
}

// classify keeps the keys that some node may have a copy of.
func (c *Command) classify() {
	rules := c.t.rules.Load()
	c.keys = c.firstKey[:0]
	for _, key := range c.Writes {
		// Not Caches: other nodes may have other settings. See TestWriteIsSeenByANodeThatExcludesLess.
		if b := rules.bindingOf(key.DB(), key.Name()); b != nil || cacheable(key.Name()) {
			c.keys = append(c.keys, writtenKey{key: key, binding: b})
			c.hasLoaderKeys = c.hasLoaderKeys || b != nil
		}
	}
	if len(c.Computed) == 0 {
		return
	}
	deleted := make(map[local.Key]bool, len(c.Computed))
	for _, change := range c.Computed {
		deleted[change.Key] = deleted[change.Key] || !change.sets()
	}
	for i := range c.keys {
		k := &c.keys[i]
		k.deleted, k.changed = deleted[k.key]
	}
}

// senderFor keeps a call about key in order with the command, where that can be.
func (c *Command) senderFor(key local.Key) upstream.Sender {
	if c.Unsent {
		return unreachable{}
	}
	if key.DB() != c.DB {
		return c.t.link(key).Writes()
	}
	return c.Via
}

// sendBeside sends a call that belongs to the write.
func (c *Command) sendBeside(via upstream.Sender, args ...string) {
	c.calls.Add(1)
	via.Send(&upstream.Call{Wire: resp.AppendCommand(nil, args...), Count: 1, Receiver: upstream.ReceiverFunc(func(replies []resp.Value, err error) {
		if err != nil || replies[0].IsError() {
			c.refused.Store(true)
		}
		c.callEnded()
	})})
}

// deleteFences voids the loads under way. See TestFenceRefusesTheFillThatADeleteOvertook.
func (c *Command) deleteFences() {
	if !c.hasLoaderKeys {
		return
	}
	// Its own connection may be in the middle of the request, or that of a user who may not touch fences.
	redis, apart := c.t.Redis, c.Uploaded || c.AsUser()
	var together []string
	for _, k := range c.keys {
		if !k.binding.queries() && !k.deleted { // a computed key's second SET is as good as its first
			continue
		}
		// While a slot moves, Redis Cluster puts off a DEL of several keys, and the command would overtake it. Shards may refuse one.
		if k.key.DB() != c.DB || (redis.Clustered() || redis.Shape() != upstream.Unsharded) && !apart {
			for _, fence := range redis.AppendFences(nil, k.key.Name()) {
				c.sendBeside(c.senderFor(k.key), "DEL", fence)
			}
		} else {
			together = redis.AppendFences(together, k.key.Name())
		}
	}
	switch {
	case len(together) == 0 || c.Unsent:
	case !apart:
		c.sendBeside(c.Via, append([]string{"DEL"}, together...)...)
	case c.Master.Link(c.DB).Unlink(together) != nil:
		c.refused.Store(true)
	}
}

// limitTTLs gives the loader's TTL to each loader key that the command leaves without one.
func (c *Command) limitTTLs(via func(local.Key) upstream.Sender) {
	if !c.hasLoaderKeys || c.Effect != Alters && c.Effect != Anything {
		return
	}
	for _, key := range c.Writes {
		if b := c.t.bindingOf(key); b.queries() {
			c.sendBeside(via(key), "PEXPIRE", key.Name(), strconv.FormatInt(LifeMillis(b.Loader), 10), "NX")
		}
	}
}

// NotTaken reports an error that is about Redis's state, and not about the command.
func NotTaken(reply resp.Value) bool {
	switch reply.Code() {
	case "", "ERR", "WRONGTYPE", "NOSCRIPT", "BUSYKEY", "CROSSSLOT", "NOPERM":
		return false
	}
	return true
}

// clientsReply is the last. But clients take EXECABORT for a fault of their own, so a
// transaction that Redis's state made it refuse gets the error that they know to retry on.
// One that a user's rights in Redis made it refuse gets that error, since the node has said QUEUED.
func clientsReply(replies []resp.Value, asUser bool) resp.Value {
	last := replies[len(replies)-1]
	if last.Code() != "EXECABORT" {
		return last
	}
	return replies[slices.IndexFunc(replies, func(reply resp.Value) bool {
		return NotTaken(reply) && !upstream.IsRedirection(reply) || asUser && reply.Code() == "NOPERM"
	})]
}

func (c *Command) takeReply(replies []resp.Value, err error) {
	c.Failed, c.Rest, c.Redirected = err != nil, c.call.Rest, slices.ContainsFunc(replies, upstream.IsRedirection)
	switch {
	case c.Uploaded && c.Redirected && c.t.Redis.Clustered(): // it cannot be sent again
		if c.Reply, c.Failed = ErrNotApplied, true; c.Effect == Anything { // a script may have made that up
			c.Reply = ErrUncertain
		}
	case err == nil && string(replies[len(replies)-1]) == string(resp.OK):
		c.Reply = resp.OK
	case err == nil:
		c.Reply = upstream.Keep(clientsReply(replies, c.AsUser()))
	case c.AsUser() && upstream.LoginRefused(err):
		c.Reply, c.Failed = upstream.ErrNoSuchLogin, false
	case c.ReadOnly:
		c.Reply = errUnread
	case upstream.MayHaveRun(err):
		c.Reply = ErrUncertain
	default:
		c.Reply = ErrNotApplied
	}
	if c.Rest != nil {
		c.t.largeReplies.add(c.t.hashOfStart(c))
	}
	if c.Failed || NotTaken(c.Reply) || c.Effect == Deletes && c.Reply.IsError() {
		c.refused.Store(true)
	}
}

// changedNothing reports the two failures whose invalidations would only cost copies: a
// TTL that was not set, and a flush that Redis would not run for any client.
func (c *Command) changedNothing() bool {
	if c.Flush {
		return c.Effect != Anything && c.Reply.IsError() && !NotTaken(c.Reply)
	}
	return c.Effect == SetsTTL && (c.Reply.IsNull() && c.Rest == nil || c.Reply.IsError() && string(c.Reply) != string(ErrUncertain))
}

func (c *Command) invalidateHere() {
	for _, k := range c.keys {
		if k.changed {
			c.t.invalidateSecondHand(k.key)
		} else {
			c.t.invalidate(k.key, k.binding)
		}
	}
}

// rememberDeletes notes the loader keys that must be deleted later: in other regions, once Redis is back, or once a replica has caught up.
func (c *Command) rememberDeletes() {
	if (c.hasLoaderKeys && len(c.keys) > 0 || c.Flush) && !c.nodesOwn {
		c.t.TellRegions(&c.Changes, &c.Abroad)
	}
	for _, k := range c.keys {
		if k.binding.queries() && c.refused.Load() {
			c.t.deleteLater(k.key, k.binding)
		}
		if k.binding.queries() && k.binding.Conf.Settle > 0 && (c.Effect == Deletes || c.Effect == Anything) && !c.repeated {
			c.t.repeats.add(k.key, k.binding.Loader)
		}
	}
}

// announceDeletes tells the nodes outside the cluster of the loader keys that Redis may have lacked.
func (c *Command) announceDeletes() {
	if !c.hasLoaderKeys || c.Effect != Deletes && c.Effect != Anything {
		return
	}
	var keys []local.Key
	for _, k := range c.keys {
		if k.binding.queries() {
			keys = append(keys, k.key)
		}
	}
	c.t.announceDeletes(c.t.link(c.Writes[0]), keys)
}

// invalidateElsewhere runs then once every other node has invalidated the keys.
// See TestWriteWaitsForEveryNodesInvalidation.
func (c *Command) invalidateElsewhere(then func()) {
	if c.Flush {
		c.t.Peers.Broadcast(cluster.Tiers, c.flushNote(), then)
		return
	}
	var space [128]byte
	note := append(space[:0], noteInvalidate)
	for _, k := range c.keys {
		if len(note) > maxNote { // notes are acknowledged in order, so the last speaks for all
			c.t.Peers.Broadcast(cluster.Tiers, note, nil)
			note = note[:1]
		}
		note = appendInvalidation(note, k.key, c.invalidationKind(k))
	}
	c.t.Peers.Broadcast(cluster.Tiers, note, then)
}

func (c *Command) invalidationKind(k writtenKey) byte {
	switch {
	case k.changed && !c.doubtsSets:
		return changeNoted
	case k.binding == nil && c.unapplied:
		return notApplied
	case !k.binding.queries():
		return noFence
	case c.refused.Load():
		return deleteOwed
	}
	return fenceDeleted
}

// finish ends one of the waits. The last lets the client have its reply.
func (c *Command) finish() {
	if c.waits.Add(-1) > 0 {
		return
	}
	if c.absorbed {
		c.acknowledgeFromMemory()
	}
	done := c.done
	c.t.counts.forwards.observe(local.Now().Sub(c.call.Sent))
	c.end()
	done.Notify()
}
