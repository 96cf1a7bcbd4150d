package tiers

import (
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// A command, and the steps of the write path.

// Effect is what a write does to its keys, as far as that matters here.
type Effect uint8

// The effects.
const (
	Changes  Effect = iota // may leave a value with no TTL
	Expiring               // leaves a value with a TTL
	Deletes
	SetsTTL
	Anything // a script or a transaction, which may change or delete
)

// Command is a request on its way to Redis.
type Command struct {
	// Call holds the request. Of several replies, the last is the client's.
	Call upstream.Call
	Via  upstream.Sender
	DB   int

	// ReadOnly says that it does not matter whether a lost command was run.
	ReadOnly bool
	Writes   []local.Key
	Effect   Effect
	// Flush says that any key may change.
	Flush bool
	// Value, if set, is what a plain SET on the tracked link stores, encoded. It lives for TTLMillis, unless that is 0.
	Value     []byte
	TTLMillis int64

	// Reply is Redis's, or an error reply of our own. It is set once Done reports true.
	Reply resp.Value
	// Failed says that Redis gave no reply.
	Failed bool
	// Redirected says that Redis Cluster ran none of it, since its slot has moved.
	Redirected bool

	t             *Tiers
	done          Notifier
	keys          []writtenKey
	firstKey      [1]writtenKey
	hasLoaderKeys bool
	guard         *guard
	mayHaveRun    bool
	repeated      bool        // it is the second delete that settle asks for
	refused       atomic.Bool // Redis did not take all of the write
	calls         atomic.Int32
	finished      atomic.Bool
}

type writtenKey struct {
	key     local.Key
	binding *binding
}

// Done reports whether Reply is set.
func (c *Command) Done() bool { return c.finished.Load() }

// classify keeps the keys that some node may have a copy of.
func (c *Command) classify() {
	rules := c.t.rules.Load()
	c.keys = c.firstKey[:0]
	for _, key := range c.Writes {
		// Not Caches: a node with its L1 turned off may have peers that do not.
		if b := rules.bindingOf(key.DB(), key.Name()); b != nil || covered(&rules.cfg.L1, key.Name()) {
			c.keys = append(c.keys, writtenKey{key, b})
			c.hasLoaderKeys = c.hasLoaderKeys || b != nil
		}
	}
	if c.Value != nil && len(c.keys) == 1 {
		s := c.t.lock(c.keys[0].key)
		c.guard = s.hold(c.keys[0].key)
		s.Unlock()
	}
}

// senderFor keeps a call about key in order with the command, where that can be.
func (c *Command) senderFor(key local.Key) upstream.Sender {
	if key.DB() != c.DB {
		return c.t.link(key)
	}
	return c.Via
}

// sendBeside sends a call that belongs to the write.
func (c *Command) sendBeside(via upstream.Sender, args ...string) {
	c.calls.Add(1)
	via.Send(&upstream.Call{Wire: resp.AppendCommand(nil, args...), Count: 1, Receiver: upstream.ReceiverFunc(func(replies []resp.Value, err error) {
		if err != nil || notTaken(replies[0]) {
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
	del := []string{"DEL"}
	for _, k := range c.keys {
		if k.binding == nil {
			continue
		}
		// While a slot moves, Redis Cluster puts off a DEL of several keys, and the command would overtake it.
		if fence := c.t.Redis.FenceOf(k.key.Name()); k.key.DB() != c.DB || c.t.Redis.Clustered() {
			c.sendBeside(c.senderFor(k.key), "DEL", fence)
		} else {
			del = append(del, fence)
		}
	}
	if len(del) > 1 {
		c.sendBeside(c.Via, del...)
	}
}

// limitTTLs gives the loader's TTL to each loader key that the command leaves without one.
func (c *Command) limitTTLs(via func(local.Key) upstream.Sender) {
	if !c.hasLoaderKeys || c.Effect != Changes && c.Effect != Anything {
		return
	}
	for _, key := range c.Writes {
		if b := c.t.bindingOf(key); b != nil {
			c.sendBeside(via(key), "PEXPIRE", key.Name(), strconv.FormatInt(LifeMillis(b.Loader), 10), "NX")
		}
	}
}

// notTaken reports an error that is about Redis's state, and not about the command.
func notTaken(reply resp.Value) bool {
	switch reply.Code() {
	case "", "ERR", "WRONGTYPE", "NOSCRIPT", "BUSYKEY", "CROSSSLOT", "NOPERM":
		return false
	}
	return true
}

// clientsReply is the last. But clients take EXECABORT for a fault of their own, so a
// transaction that Redis's state made it refuse gets the error that they know to retry on.
func clientsReply(replies []resp.Value) resp.Value {
	last := replies[len(replies)-1]
	if last.Code() != "EXECABORT" {
		return last
	}
	return replies[slices.IndexFunc(replies, func(reply resp.Value) bool { return notTaken(reply) && !upstream.IsRedirection(reply) })]
}

func (c *Command) takeReply(replies []resp.Value, err error) {
	c.Failed, c.mayHaveRun = err != nil, err == nil || upstream.MayHaveRun(err)
	switch {
	case err == nil && string(replies[len(replies)-1]) == string(resp.OK):
		c.Reply = resp.OK
	case err == nil:
		c.Reply = upstream.Keep(clientsReply(replies))
	case c.ReadOnly:
		c.Reply = errUnread
	case c.mayHaveRun:
		c.Reply = ErrUncertain
	default:
		c.Reply = ErrNotApplied
	}
	c.Redirected = slices.ContainsFunc(replies, upstream.IsRedirection)
	if c.Failed || notTaken(c.Reply) {
		c.refused.Store(true)
	}
}

// changedNothing reports the two failures whose drops would only cost copies: a
// TTL that was not set, and a flush that Redis would not run for any client.
func (c *Command) changedNothing() bool {
	if c.Flush {
		return c.Reply.IsError() && !notTaken(c.Reply)
	}
	return c.Effect == SetsTTL && (!c.mayHaveRun || !c.Failed && c.Reply.IsError())
}

// storeValue keeps the value of a SET, unless a drop or another write came since it was sent.
func (c *Command) storeValue() (stored bool) {
	g := c.guard
	if g == nil {
		return false
	}
	stored = string(c.Reply) == string(resp.OK) && !c.Call.Detoured
	b, facts := c.firstKey[0].binding, local.Facts{Born: c.Call.Sent, Expires: local.Never, Kind: local.String}
	if link, tracked := c.Via.(*upstream.Link); tracked {
		facts.Source = link.Source()
	} else {
		stored = false
	}
	refreshAt := local.Never
	if c.TTLMillis > 0 {
		facts.Expires = upstream.ExpiryAfter(c.Call.Sent, c.TTLMillis)
	}
	if b != nil {
		c.t.Filters.Add(b.Loader, g.key.Name())
		facts.Loader, refreshAt = b.number, facts.Expires.Add(-b.refreshWindow(time.Duration(facts.Expires-facts.Born)))
	}

	g.shard.Lock()
	if stored = stored && !g.detached; stored {
		g.shard.detach(g.key)
		c.t.L1.Put(g.key, c.Value, facts, refreshAt)
	}
	g.release()
	g.shard.Unlock()
	if stored {
		c.t.observer.Changed(g.key.Name())
	}
	return stored
}

// reportUncached tells the observer of the keys that need no drop, since NOLOOP hides their pushes.
func (c *Command) reportUncached() {
	if len(c.keys) < len(c.Writes) {
		for _, key := range c.Writes {
			c.t.observer.Changed(key.Name())
		}
	}
}

func (c *Command) dropHere() {
	for _, k := range c.keys {
		c.t.drop(k.key, k.binding)
	}
}

// rememberDeletes notes the loader keys that must be deleted later: once Redis is back, or once a replica has caught up.
func (c *Command) rememberDeletes() {
	for _, k := range c.keys {
		if k.binding != nil && c.refused.Load() {
			c.t.owe(k.key, k.binding)
		}
		if k.binding != nil && k.binding.Conf.Settle > 0 && (c.Effect == Deletes || c.Effect == Anything) && !c.repeated {
			c.t.settles.add(k.key, k.binding)
		}
	}
}

// dropElsewhere runs then once every other node has dropped the keys.
// See TestWriteWaitsForEveryNodesDrop.
func (c *Command) dropElsewhere(then func()) {
	if c.Flush {
		c.t.Peers.Broadcast(cluster.Tiers, []byte{noteFlush}, then)
		return
	}
	var space [128]byte
	note := append(space[:0], noteDrop)
	for _, k := range c.keys {
		if len(note) > maxNote { // notes are acknowledged in order, so the last speaks for all
			c.t.Peers.Broadcast(cluster.Tiers, note, nil)
			note = note[:1]
		}
		note = appendDrop(note, k.key, dropKind(k.binding != nil, c.refused.Load()))
	}
	c.t.Peers.Broadcast(cluster.Tiers, note, then)
}

func (c *Command) finish() {
	done := c.done
	c.t.counts.forwards.observe(local.Now().Sub(c.Call.Sent))
	c.finished.Store(true)
	done.Notify()
}
