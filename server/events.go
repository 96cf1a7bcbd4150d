package server

import (
	"context"
	"slices"
	"strings"
	"time"

	"tiercache/internal/glob"
	"tiercache/tiers/upstream"
)

// Redis Cluster gives a published message to every master, but a keyspace event only to its own key's.

var eventPrefixes = []string{"__keyspace@", "__keyevent@", "__subkeyspace@", "__subkeyevent@", "__subkeyspaceitem@", "__subkeyspaceevent@"}

func isEventChannel(channel string) bool {
	return slices.ContainsFunc(eventPrefixes, func(prefix string) bool { return strings.HasPrefix(channel, prefix) })
}

func mayMatchEvents(pattern string) bool {
	return slices.ContainsFunc(eventPrefixes, func(prefix string) bool { return glob.MayShare(pattern, prefix) })
}

// eventSources is the masters whose keyspace events a subscriber hears.
type eventSources struct {
	masters      []*upstream.Master
	stopWatching context.CancelFunc
}

// subscribeToEvents repeats on the other masters the part of a SUBSCRIBE or PSUBSCRIBE that may hear events.
func (c *conn) subscribeToEvents(r *request) {
	hearsEvents := isEventChannel
	if r.spec.Name == "psubscribe" {
		hearsEvents = mayMatchEvents
	}
	args := r.args[:1:1]
	for _, name := range r.args[1:] {
		if hearsEvents(view(name)) {
			args = append(args, name)
		}
	}
	if len(args) == 1 {
		return
	}
	s, wire := c.subscriber, encode(nil, args)
	if s.events == nil {
		s.events = c.watchMasters(s)
	}
	for _, master := range s.events.masters {
		if master != s.main && !c.insist(wire, func() *stream { return c.streamTo(master) }) {
			c.quit = true
			return
		}
	}
}

// watchMasters closes the subscriber once the masters are no longer the present ones.
func (c *conn) watchMasters(s *subscriber) *eventSources {
	ctx, cancel := context.WithCancel(context.Background())
	masters := c.tiers.Redis.Masters()
	c.srv.serving.Go(func() {
		for tick := time.Tick(holdInterval); slices.Equal(masters, c.tiers.Redis.Masters()); {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
		}
		c.loseSubscriptions(s)
	})
	return &eventSources{masters, cancel}
}
