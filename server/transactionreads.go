package server

import (
	"slices"

	"github.com/tidwall/redcon"

	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Transactions that copies can answer. rueidis reads every key as MULTI, PTTL, GET, EXEC.

func (t *transaction) onlyCachedReads() bool {
	return !slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return q.read == nil })
}

// copiesCanAnswer reports a transaction of reads that loses nothing by not running
// in Redis: its keys are all loader keys, which SQL gives no common snapshot
// anyway, or Redis is down or could not run it.
func (c *conn) copiesCanAnswer(t *transaction) bool {
	if c.watch != nil || !t.onlyCachedReads() {
		return false
	}
	if c.tiers.Redis == nil || !slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return len(q.loaderKeys) < len(q.keys) }) {
		return true
	}
	master, oneSlot := c.masterOfAll(t)
	hashes := slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return q.read.want == upstream.WantSmallHash })
	return master.Link(c.db).Down() || !oneSlot && !hashes
}

func (c *conn) execFromCopies(t *transaction) {
	// The commands that load go first, so that a PTTL before its GET tells the truth.
	answers := make([][]tiers.Answer, len(t.queued))
	for _, loads := range []bool{true, false} {
		for i := range t.queued {
			if q := &t.queued[i]; q.read.noLoad != loads {
				answers[i] = c.readAndWait(&q.request, q.keys, q.read)
			}
		}
	}
	c.out = redcon.AppendArray(c.out, len(t.queued))
	for i, q := range t.queued {
		if a := &answers[i][0]; a.Err == nil && len(q.loaderKeys) == 0 && !q.read.accepts(a) {
			c.send(tiers.ErrNotApplied)
		} else {
			c.answer(q.read, answers[i], q.afterKeys())
		}
	}
}

// soleKey reports a transaction that only reads one key, and how much of that key answers all of it.
func (t *transaction) soleKey() (name []byte, want upstream.Want, ok bool) {
	if len(t.queued) == 0 || !t.onlyCachedReads() {
		return nil, 0, false
	}
	name, want = t.queued[0].args[1], upstream.WantTTL
	for _, q := range t.queued {
		if len(q.keys) > 1 || string(q.args[1]) != string(name) {
			return nil, 0, false
		}
		if q.read.want != upstream.WantTTL {
			if want != upstream.WantTTL && want != q.read.want {
				return nil, 0, false
			}
			want = q.read.want
		}
	}
	return name, want, true
}

// execFromOneCopy reports whether it could. One copy is a snapshot, so nothing is lost.
func (c *conn) execFromOneCopy(t *transaction) bool {
	name, want, ok := t.soleKey()
	var answer tiers.Answer
	if !ok || c.watch != nil || !c.quick(&answer, name, want) || answer.FieldsExpire ||
		slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return !q.read.accepts(&answer) }) {
		return false
	}
	c.cache.Count(&answer)
	c.out = redcon.AppendArray(c.out, len(t.queued))
	for _, q := range t.queued {
		q.read.render(c, []tiers.Answer{answer}, q.afterKeys())
	}
	return true
}

// keepCopy reads such a transaction's plain key beside it, for the next time and for an outage.
func (c *conn) keepCopy(t *transaction) {
	name, want, ok := t.soleKey()
	if ok && want != upstream.WantTTL && len(t.queued[0].loaderKeys) == 0 && c.tiers.Caches(view(name)) {
		c.begin()
		c.cache.Read(local.KeyOf(c.db, name), want, new(tiers.Read), tiers.Unawaited{})
	}
}
