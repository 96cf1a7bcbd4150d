package tiers

import (
	"fmt"
	"strings"
	"time"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Explain says what a read of the key would meet in each tier. It loads nothing, and shows no value.
func (t *Tiers) Explain(key local.Key) string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-8s%s\n", label+":", fmt.Sprintf(format, args...))
	}
	line("key", "%q in database %d", key.Name(), key.DB())
	b := t.bindingOf(key)
	if b == nil {
		line("loader", "none: %s", t.Loaders().WhyPlain(key.DB(), key.Name()))
	} else {
		sql, params := b.Describe(key.Name())
		line("loader", "%s (%s, format %s, database %s, ttl %v)", b.Name, b.Conf.Key, b.Conf.Format, b.Database.Name, b.Conf.TTL)
		line("sql", "%s", strings.Join(strings.Fields(sql), " "))
		line("params", "%q", params)
		line("owner", "%s", t.explainOwner(key))
	}
	line("l1", "%s", t.explainCopy(key, b))
	line("redis", "%s", t.explainRedis(key, b))
	return text.String()
}

func (t *Tiers) explainOwner(key local.Key) string {
	name, self := t.owners.Owner(string(key))
	if self {
		return "this node"
	}
	for _, m := range t.Peers.Members() {
		if m.Name == name {
			return m.Addr
		}
	}
	return name
}

func (t *Tiers) explainCopy(key local.Key, b *binding) string {
	e, now := t.L1.Peek(key), local.Now()
	switch {
	case e == nil && b == nil && !t.Caches(key.Name()):
		return "no copy: the l1 settings keep this key out of memory"
	case e == nil:
		return "no copy"
	}
	state := "stale"
	switch {
	case t.L1.Fresh(e, now) || t.Redis == nil && withinTTL(e, now):
		state = "fresh"
	case e.Doubted():
		state = "stale since a purge"
	case e.Unconfirmed:
		state = "stale (not confirmed by Redis)"
	}
	content := [...]string{
		local.Absent: "no such key", local.String: "a string", local.Hash: "a hash",
		local.Exists: "only its TTL", local.Large: "only its TTL",
	}[e.Kind]
	return fmt.Sprintf("%s, %s, %d bytes, age %v, %s", state, content, len(e.Body()), rounded(now.Sub(e.Born)), explainTTL(e.Expires, now))
}

func (t *Tiers) explainRedis(key local.Key, b *binding) string {
	link := t.link(key)
	switch {
	case link == nil:
		return "there is no upstream"
	case link.Down():
		return "down"
	}
	sent := local.Now()
	pttl, err := upstream.Do(link, "PTTL", key.Name())
	if err != nil {
		return "did not answer"
	}
	state := "no such key"
	if found := upstream.ParseTTL(pttl, sent); found.Kind != local.Absent {
		state = "present, " + explainTTL(found.Expires, sent)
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
