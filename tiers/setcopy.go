package tiers

import (
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// How a plain SET leaves its value as a copy, for an outage.

// ownValue is what a SET or a read needs to leave a copy.
type ownValue struct {
	link    *upstream.Link
	guard   *guard
	reports uint32 // the guard's, before the command was sent
	// unapplied says that a write never reached Redis: see notApplied.
	unapplied bool
}

// guardValue comes before the command is sent.
func (c *Command) guardValue() {
	switch {
	case c.Asked.Question != nil:
		c.holdGuard(c.Asked.Key)
	case c.Value != nil && len(c.keys) == 1 && !c.keys[0].binding.computes() && (c.hasLoaderKeys || c.t.Caches(c.keys[0].key.Name())):
		c.Master.Link(c.DB).Track(c.keys[0].key.Name())
		c.holdGuard(c.keys[0].key)
	}
}

func (c *Command) holdGuard(key local.Key) {
	s := c.t.shardOf(key)
	s.Lock()
	defer s.Unlock()
	c.link, c.guard = c.Master.Link(c.DB), s.hold(key)
	c.reports = c.guard.reports
}

// storeValue keeps the value of a SET for an outage, unless an invalidation or another write came since it was sent.
// The copy is not fresh: Redis reports the SET too, and that report may stand for a later write as well.
func (c *Command) storeValue() (stored bool) {
	g := c.guard
	if g == nil {
		return false
	}
	stored = string(c.Reply) == string(resp.OK) && !c.call.Detoured
	b, facts := c.firstKey[0].binding, local.Facts{Born: c.call.Sent, Expires: local.Never, Kind: value.String}
	hearing := c.link.Hears(g.key.Name(), c.call.Sent)
	stored = stored && hearing != upstream.Deaf
	facts.Source, facts.Unconfirmed = c.link.Source(), hearing != upstream.Untracked
	refreshAt := local.Never
	if c.TTLMillis > 0 {
		facts.Expires = upstream.ExpiryAfter(c.call.Sent, c.TTLMillis)
	}
	if stored {
		c.link.KeepTracking(g.key.Name(), facts.Expires)
	}
	if b != nil {
		c.t.Filters.Add(b.Loader, g.key.Name())
		facts.Loader, refreshAt = b.number, facts.Expires.Add(-b.refreshWindow(time.Duration(facts.Expires-facts.Born)))
	}

	g.shard.Lock()
	reports := g.reports - c.reports
	// A replica may apply this SET and any later writes at once, so no report is taken for its echo.
	// See TestOneReportOfASetAndALaterWriteIsNoEcho.
	echoes := !c.link.ReportsLate()
	if stored = stored && !g.detached && (reports == 0 || echoes && reports == 1); stored {
		g.shard.detach(g.key)
		old := c.t.L1.Peek(g.key)
		if e := c.t.L1.Put(g.key, c.Value, facts, refreshAt); e != nil {
			c.t.L1.Succeed(old, e)
			e.MarkSet(echoes && reports == 0 && hearing == upstream.Complete)
		}
	}
	g.release()
	g.shard.Unlock()
	if stored {
		c.t.observer.Changed(g.key.Name())
	}
	return stored
}
