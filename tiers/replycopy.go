package tiers

import (
	"math/rand/v2"
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// How a forwarded read of a plain key leaves its reply in that key's copy, and so ends with it.

// Asked is such a read.
type Asked struct {
	Key      local.Key
	Question value.Question
	OfList   bool
	// Fields are those of a hash that it reads, each of which may have a TTL of its own.
	Fields [][]byte
	// At is where the command begins in its request's wire, after those that say how long its reply lasts.
	At int
}

// Reply is the quick way to a reply that is kept. If there is none, room says whether the key's copy could take it.
func (c *Client) Reply(db int, name []byte, hash uint64, q value.Question) (reply []byte, room bool) {
	e, fresh := c.Hit(db, name, hash)
	if e == nil {
		return nil, true
	}
	if reply = e.Replies().Find(q); reply == nil {
		c.Useless(e, hash)
		return nil, worthGrowing(e)
	}
	c.tally.count(0, originOf(e, fresh))
	if weight := c.Draw(); weight > 0 {
		c.Sample(local.Sample{Key: e.Key(), Weight: weight, Outcome: outcomeOf(reply)}, len(e.Body())+len(e.Notes()))
	}
	if c.replyHits++; c.replyHits%upstream.HitsPerCredit == 0 {
		c.t.link(e.Key()).Credit(e.Key().Name())
	}
	return reply, false
}

// worthGrowing keeps the cost of a miss flat, though each reply copies the rest: the larger
// they are, the less often one is added. So a question that is often asked still gets in.
func worthGrowing(e *local.Entry) bool {
	const fewReplies, fewBytes = 16, 16 << 10
	kept, size := e.Replies(), len(e.Body())+len(e.Replies())
	return !kept.Full() && len(e.Body()) <= value.LargestReply && (kept.Len() < fewReplies || rand.IntN(size) < fewBytes)
}

// StandIn is a kept reply that may take the place of a Redis that is down or slow, or nil.
func (t *Tiers) StandIn(key local.Key, q value.Question) []byte {
	if e := t.copyOf(key, nil, standIn); e != nil {
		return e.Replies().Find(q)
	}
	return nil
}

// Ask has the command's reply kept, unless Redis is not to report on the key.
// It comes before the command is appended to the wire, and keeps no reference to the question or the fields.
func (c *Client) Ask(cmd *Command, asked Asked) {
	key := asked.Key
	if c.t.mayMove(&asked) || !cmd.Master.Link(cmd.DB).TrackIfWorthIt(key.Name()) {
		return
	}
	if e := c.t.L1.Peek(key); e != nil && e.Kind == value.String && !c.t.L1.Fresh(e, c.Now()) { // no reply may replace it, nor join it until it is fresh
		c.Read(&Read{Key: key, Want: value.WantString}, Unawaited{})
	}
	cmd.Wire, cmd.Count = value.AppendFetch(cmd.Wire, key.Name(), value.WantTTL, false)
	if len(asked.Fields) > 0 && c.t.Redis.FieldsExpire() {
		cmd.Wire, cmd.Count = value.AppendFieldTTLs(cmd.Wire, key.Name(), asked.Fields), cmd.Count+1
	}
	cmd.Asked = Asked{Key: key, Question: slices.Clone(asked.Question), OfList: asked.OfList, At: len(cmd.Wire)}
}

func (t *Tiers) mayMove(a *Asked) bool { return a.OfList && t.destinations.has(a.Key.Name()) }

// storeReply keeps it, unless the key may have changed since it was sent. See TestReplyThatAWriteOvertookIsNotKept.
func (c *Command) storeReply(replies []resp.Value) {
	g, t := c.guard, c.t
	c.guard = nil
	g.shard.Lock()
	defer g.shard.Unlock()
	defer g.release()
	if c.Failed || c.Rest != nil || c.call.Detoured || g.detached || g.reports != c.reports || t.bindingOf(g.key) != nil || t.mayMove(&c.Asked) ||
		c.link.Hears(g.key.Name(), c.call.Sent) < upstream.Complete || slices.ContainsFunc(replies, resp.Value.IsError) ||
		len(replies) > 2 && value.AnyFieldExpires(replies[1]) {
		return
	}
	found, old := c.call.Found(value.WantTTL, replies), t.L1.Peek(g.key)
	facts := local.Facts{Born: found.Sent, Expires: found.Expires, Source: c.link.Source(), Kind: found.Kind}
	var body []byte
	var kept value.Replies
	switch {
	case t.extends(old, found.Kind):
		facts, body, kept = old.Facts, old.Body(), old.Replies()
		facts.Expires = min(facts.Expires, found.Expires)
	case t.outweighsTTL(old, nil, c.link):
		return
	}
	if kept = kept.With(c.Asked.Question, c.Reply); kept != nil && t.L1.Fits(g.key, len(body)+len(kept)) {
		t.L1.Succeed(old, t.L1.PutNoted(g.key, body, kept, facts, local.Never))
	}
}

// extends reports a plain key's copy, which may be nil, that still holds beside what Redis has just said of the key.
func (t *Tiers) extends(e *local.Entry, found value.Kind) bool {
	return e != nil && e.Loader == 0 && t.L1.Fresh(e, local.Now()) && (e.Kind == value.Absent) == (found == value.Absent)
}

// outweighsTTL reports a value, which is worth more than a copy of the key's TTL, above all in an outage.
func (t *Tiers) outweighsTTL(e *local.Entry, b *binding, link *upstream.Link) bool {
	return e != nil && e.Kind != value.Absent && !e.Kind.OnlyTTL() &&
		link.Source() == e.Source && t.worthOf(e, b, local.Now()) >= standIn && !e.Unheld() && t.L1.Heard(e)
}
