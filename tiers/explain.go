package tiers

import (
	"fmt"
	"strings"
	"time"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// Explain says what a read of the key would meet in each tier. It loads nothing, and shows no value.
func (t *Tiers) Explain(key local.Key) string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-7s %s\n", label+":", fmt.Sprintf(format, args...))
	}
	line("key", "%q in database %d", key.Name(), key.DB())
	if layout := t.Slots().Layout(); layout != nil {
		slot := upstream.Slot(key.Name())
		line("slot", "%d, held by %s", slot, layout.HolderOf(slot).Addr)
	}
	b := t.bindingOf(key)
	switch {
	case b == nil:
		line("loader", "none: %s", t.Loaders().WhyPlain(key.DB(), key.Name()))
	case b.computes():
		line("loader", "%s (%s, computed by the application, holders %d)", b.Name, b.Conf.Key, b.Computed.Holders)
		line("owner", "%s", t.explainOwner(key, b))
		line("leases", "%s", t.explainLeases(key))
		line("fills", "%s", explainFills(b))
	default:
		sql, params := b.Describe(key.Name())
		line("loader", "%s (%s, format %s, database %s, ttl %v)", b.Name, b.Conf.Key, b.Conf.Format, b.Database.Name, b.Conf.TTL)
		line("sql", "%s", strings.Join(strings.Fields(sql), " "))
		line("params", "%q", params)
		line("owner", "%s", t.explainOwner(key, b))
	}
	if b != nil && len(b.Conf.Watch) > 0 {
		line("watch", "%s", t.explainWatch(key, b))
	}
	line("l1", "%s", t.explainCopy(key, b))
	line("redis", "%s", t.l2.explain(key, b))
	if t.Redis.HasReplica() {
		line("replica", "%s", t.explainReplica(key))
	}
	if t.MayBorrow(key) {
		line("peers", "%s", t.explainHolders(key))
	}
	return text.String()
}

func (t *Tiers) explainOwner(key local.Key, b *binding) string {
	return t.explainNode(t.owner(key, b, nil))
}

func (t *Tiers) explainHolders(key local.Key) string {
	w, _ := t.wishFor(Sought{Key: key, Want: value.WantTTL})
	ctx, cancel := t.borrowingTime()
	defer cancel()
	switch holders, sure := t.search(ctx, []wish{w.entire()}); {
	case holders[0] != "":
		return "a copy can be borrowed from " + t.explainNode(holders[0])
	case sure:
		return "none has a copy to lend"
	}
	return "none that answered has a copy to lend"
}

func (t *Tiers) explainNode(name string) string {
	if name == t.Peers.Name() {
		return "this node"
	}
	for _, m := range t.Peers.Members() {
		if m.Name == name {
			return m.Addr
		}
	}
	return name
}

func (t *Tiers) explainLeases(key local.Key) string {
	state, s, waiting := t.leases.State(key, local.Now()), t.shardOf(key), 0
	s.Lock()
	if g := s.find(key); g != nil && g.waiting != nil {
		waiting = len(g.waiting.reads)
	}
	s.Unlock()
	text := fmt.Sprintf("%d unanswered, %d waiting on this node", state.Unanswered, waiting)
	if state.Void {
		text += "; a delete has overtaken them, so SETs are discarded"
	}
	if state.Passing {
		text += "; it was not filled in time, so nobody waits until it is"
	}
	return text
}

func explainFills(b *binding) string {
	usual, patience := time.Duration(b.loadTime.Load()), fromClient{b}.terms().Patience
	if usual == 0 {
		return fmt.Sprintf("none timed yet, so one is awaited for %v", patience)
	}
	return fmt.Sprintf("usually in %v, so one is awaited for %v", rounded(usual), rounded(patience))
}

func (t *Tiers) explainCopy(key local.Key, b *binding) string {
	e, now := t.L1.Peek(key), local.Now()
	switch {
	case e == nil && b == nil && t.destinations.has(key.Name()):
		return "no copy: a blocking move has had this key as its destination"
	case e == nil && b == nil && !t.Caches(key.Name()):
		return "no copy: the l1 settings keep this key out of memory" + t.explainSize(key)
	case e == nil:
		return "no copy" + t.explainSize(key)
	}
	state := "stale"
	switch {
	case t.worthOf(e, b, now) == fresh:
		state = "fresh"
	case e.Doubted():
		state = "stale since a purge"
	case e.Is(local.Borrowed) && t.L1.MissedChanges(e):
		state = "not served (from a peer, in an outage that has ended)"
	case e.Is(local.Borrowed):
		state = "stale (from a peer)"
	case e.Unconfirmed:
		state = "stale (not confirmed by Redis)"
	}
	content := e.Kind.String()
	if n := e.Replies().Len(); n > 0 {
		content += fmt.Sprintf(" and %d kept replies", n)
	}
	return fmt.Sprintf("%s, %s%s, age %v, %s", state, content, t.explainSize(key), rounded(now.Sub(e.Born)), explainTTL(e.Expires, now))
}

// explainSize is empty if the node has seen none of the key's data.
func (t *Tiers) explainSize(key local.Key) string {
	size, unit := t.L1.SizeOf(key), "bytes"
	if size.Bytes == 1 {
		unit = "byte"
	}
	switch {
	case !size.AtLeast:
		return fmt.Sprintf(", %d %s", size.Bytes, unit)
	case size.Bytes > 0:
		return fmt.Sprintf(", at least %d %s", size.Bytes, unit)
	}
	return ""
}

func (t redisL2) explain(key local.Key, b *binding) string {
	link, lookup := t.link(key), &upstream.Lookup{Name: key.Name(), Want: value.WantTTL}
	if link.Down() {
		return "down"
	}
	if link.ReadAll([]*upstream.Lookup{lookup}, true); lookup.Found == nil {
		return "did not answer"
	}
	state := "no such key"
	if found := lookup.Found; found.Kind != value.Absent {
		state = "present, " + explainTTL(found.Expires, found.Sent)
	}
	if !t.trusts(link, key, b) {
		state += "; not trusted until a delete or a purge has reached it"
	}
	return state
}

func explainTTL(expires, now local.Time) string {
	switch {
	case expires == local.Never:
		return "no ttl"
	case expires <= now:
		return fmt.Sprintf("expired %v ago", rounded(now.Sub(expires)))
	}
	return fmt.Sprintf("ttl %v", rounded(expires.Sub(now)))
}

func rounded(d time.Duration) time.Duration { return d.Round(time.Millisecond) }
