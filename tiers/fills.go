package tiers

import (
	"slices"
	"time"

	"tiercache/cluster"
	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// What the write path adds for the SETs and deletes of computed keys.

// Act is one of those. Nodes exchange these numbers.
type Act uint8

// The acts.
const (
	ActSet Act = iota
	ActSetIfAbsent
	ActDelete
	ActMayDelete // as a script does
)

// ComputedChange is what a command does to one computed key.
type ComputedChange struct {
	Key local.Key
	Act Act
	// The rest is for a SET. TTL is 0 for none.
	Verdict lease.Verdict
	Hash    uint64
	TTL     time.Duration
	// ReadsBack says that its client reads the key next, and computes nothing then.
	ReadsBack bool
	// Value, encoded, is set if the nodes are to keep it, since Redis is not given it.
	Value []byte
}

func (c *ComputedChange) sets() bool { return c.Act <= ActSetIfAbsent }

// Judge says how a SET of a computed key is to be treated, given HashOfValue.
func (c *Client) Judge(key local.Key, value uint64) lease.Verdict {
	c.t.awaitStep()
	v := c.t.leases.Judge(key, c.caller.host, value, local.Now())
	if !v.Answers && c.t.Peers.Deaf() { // see TestNodeThatHearsNoNilsKeepsNoSet
		v.Open, v.Void = true, true
	}
	return v
}

// Distrusts reports a key of which Redis is up, and may hold a value that has been replaced.
func (t *Tiers) Distrusts(key local.Key) bool {
	return t.awaitsDelete(key, t.bindingOf(key)) && !t.link(key).Down()
}

// CutOff reports a node that has peers, and reaches none of them.
func (t *Tiers) CutOff() bool {
	return t.inGroup && t.budget.Expected() > 1 &&
		!slices.ContainsFunc(t.Peers.Members(), func(m cluster.Member) bool { return !m.Self && !m.Lagging })
}

// changeNote is a ComputedChange as every node applies it.
type changeNote struct {
	key  local.Key
	act  Act
	owed bool // Redis has yet to delete the key
	set  lease.Set
	// replaces lets a SET NX take the place of the value that an early nil hid.
	replaces bool
	value    []byte
}

// noteChanges applies the command's changes on this node, and sends them ahead of its invalidations.
func (c *Command) noteChanges() {
	refused := c.refused.Load()
	c.absorbed = refused && c.InOutage != nil && (c.Failed || upstream.NotServing(c.Reply)) && !c.t.CutOff()
	// One that was refused may be sent again, so its nil is still unanswered.
	taken := c.absorbed || !c.Failed && !c.Reply.IsError() && (c.Count == 1 || !c.Reply.IsNull()) // as from a broken WATCH
	for i := range c.Computed {
		change := &c.Computed[i]
		if change.sets() && !taken {
			c.t.invalidate(change.Key, nil)
			c.doubtsSets = true
			continue
		}
		note := changeNote{
			key: change.Key, act: change.Act, value: change.Value, replaces: change.Verdict.Hidden != "",
			owed: refused && (change.Act == ActDelete || change.Act == ActSet),
			set:  lease.Set{Host: c.host, Value: change.Hash, TTL: change.TTL, Discarded: change.Verdict.Void, IfAbsent: change.Act == ActSetIfAbsent},
		}
		b := c.t.applyChange(&note, c.call.Sent)
		if !c.t.Peers.Alone() {
			c.t.Peers.Broadcast(cluster.Tiers, encodeChange(&note), nil)
		}
		switch {
		case b == nil:
		case change.Verdict.Void:
			b.leases[FillsDiscarded].Add(1)
		case change.Value != nil:
			b.leases[FillsInMemory].Add(1)
		case !change.sets() && b.Conf.Settle > 0 && !c.repeated:
			c.t.repeats.add(change.Key, b.Loader)
		}
	}
}

// acknowledgeFromMemory gives the client its reply in Redis's place, now that every node has the changes.
func (c *Command) acknowledgeFromMemory() {
	if c.Reply = c.InOutage; c.t.CutOff() {
		c.Reply = ErrUncertain
	}
}

// applyChange returns the key's binding, unless it is no computed key here. A value's TTL counts from since.
func (t *Tiers) applyChange(n *changeNote, since local.Time) *binding {
	b := t.bindingOf(n.key)
	if !b.computes() {
		return nil
	}
	if n.owed {
		t.pendingDeletes.add(n.key)
	}
	s := t.shardOf(n.key)
	s.Lock()
	s.detach(n.key)
	keep := false
	if n.act >= ActDelete {
		t.leases.Void(n.key)
	} else {
		keep = t.answerNil(n.key, b, n.set)
	}
	switch old := t.copyOf(n.key, b, standIn); {
	case n.act == ActSetIfAbsent && n.value != nil && old != nil && old.Unheld() && (!keep || !n.replaces):
	case keep && n.value != nil:
		life := t.Config().L1.StaleIfError // nothing in Redis leads a SCAN to it
		if n.set.TTL > 0 {
			life = min(life, n.set.TTL)
		}
		t.keepLoaded(n.key, b, &loaded{kind: value.String, body: n.value, born: since, expires: since.Add(life)}, true)
	default:
		t.L1.Remove(n.key)
	}
	s.Unlock()
	t.observer.Changed(n.key.Name())
	return b
}

func (t *Tiers) answerNil(key local.Key, b *binding, set lease.Set) (keep bool) {
	keep, took := t.leases.Answer(key, set, local.Now())
	if took > 0 && took < b.Computed.Lease {
		b.fillTook(took)
	}
	if keep {
		b.index(key, local.Never, always)
	}
	if now := local.Now(); keep && t.L1.MaxAgeOf(b.number, now) > 0 {
		t.verified.note(key, &loaded{verified: now.Add(-took), outcome: upstream.Stored})
	}
	return keep
}

// changedByPeer applies another node's change.
func (t *Tiers) changedByPeer(from string, n *changeNote) {
	if !t.Peers.Sharing(peers.SameRedis).Includes(from) {
		n.value = nil
	}
	b := t.applyChange(n, local.Now())
	if b != nil && n.act >= ActDelete && t.settlesLater(from, b) {
		t.repeats.add(n.key, b.Loader)
	}
}

// invalidateSecondHand is the invalidation that follows a change. It spares the value that the
// change has left in memory, or readers would miss between a key's two fills, and compute it again.
func (t *Tiers) invalidateSecondHand(key local.Key) {
	s := t.shardOf(key)
	s.Lock()
	s.detach(key)
	if e := t.L1.Peek(key); e != nil && !e.Is(local.Own) {
		t.L1.Remove(key)
	}
	s.Unlock()
	t.observer.Changed(key.Name())
}

// servesFromMemory reports whether a value that only the nodes hold still answers, now that Redis is up. It does for
// a moment, while each node makes the deletes that it owes: the last of those would void a computation begun before.
func (t *Tiers) servesFromMemory(e *local.Entry, now local.Time) bool {
	return e.Unheld() && now.Sub(max(e.Born, local.Time(t.redisReturned.Load()))) < 2*t.timeout
}

// FillAlone is a SET of a computed key on a node with no upstream. It runs within Update.
func (c *Client) FillAlone(key local.Key, content []byte, ttl time.Duration, ifAbsent bool, verdict lease.Verdict) (keep bool) {
	b := c.t.bindingOf(key)
	if !b.computes() {
		return true
	}
	keep = c.t.answerNil(key, b, lease.Set{Host: c.caller.host, Value: HashOfValue(content), TTL: ttl, IfAbsent: ifAbsent, Discarded: verdict.Void})
	if !keep {
		b.leases[FillsDiscarded].Add(1)
	}
	return keep
}

// HasCopy reports whether this node holds a value of the key.
func (t *Tiers) HasCopy(key local.Key) bool { return t.copyOf(key, t.bindingOf(key), standIn) != nil }
