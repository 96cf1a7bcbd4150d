package server

import (
	"context"
	"slices"
	"strings"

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
func subscribeToEvents(s *session, r *request) {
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
	sub, wire := s.subscriber, encode(nil, args)
	if sub.events == nil {
		sub.events = watchMasters(s, sub)
	}
	for _, master := range sub.events.masters {
		if master != sub.main && !sendUntilTaken(s, wire, func() *stream { return streamTo(s, master) }) {
			s.out.Close()
			return
		}
	}
}

// watchMasters closes the subscriber once the masters are no longer the present ones.
func watchMasters(s *session, sub *subscriber) *eventSources {
	ctx, cancel := context.WithCancel(context.Background())
	masters := s.tiers.Redis.Masters()
	s.srv.serving.Go(func() {
		if s.tiers.Redis.Changed.Await(ctx, func() bool { return !slices.Equal(masters, s.tiers.Redis.Masters()) }) {
			loseSubscriptions(s, sub)
		}
	})
	return &eventSources{masters, cancel}
}
