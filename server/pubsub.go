package server

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// subscriber is a client's own connections to Redis for pub/sub: one, and on
// Redis Cluster another for each master whose shard channels it uses.
//
// A command there may get any number of replies, so a PING follows each, and
// whatever Redis sends goes to the client as it comes until the answer to that.
type subscriber struct {
	marker  string
	streams map[*upstream.Master]*stream
	main    *upstream.Master

	mu      sync.Mutex
	waiting int  // markers to come
	failed  bool // a stream ended before its first marker
	lost    bool // one ended after it, so no marker is sure to come again
}

type stream struct {
	upstream.Stream
	// The subscriber's lock covers these.
	awaited, established bool
	channels, shards     bool // whether it has subscriptions of each kind
	closed               bool
}

func (c *conn) subscribedInRESP2() bool { return c.subscriber != nil && c.proto == resp.RESP2 }

func (c *conn) subscribe(r *request) {
	if c.tiers.Redis == nil {
		c.runAlone(r)
		return
	}
	if c.subscriber == nil {
		c.subscriber = &subscriber{marker: rand.Text(), streams: make(map[*upstream.Master]*stream), main: c.tiers.Redis.AnyMaster()}
		c.identity.update(func(i *identity) { i.subscriber = true })
		c.updateMode()
	}
	masters := []*upstream.Master{c.subscriber.main}
	if isSharded(r.spec.Name) {
		if len(r.args) > 1 {
			masters[0] = c.tiers.Redis.Master(view(r.args[1]))
		} else if len(c.subscriber.streams) > 0 {
			masters = slices.Collect(maps.Keys(c.subscriber.streams))
		}
	}
	c.sendToStreams(masters, encode(nil, r.args), nil)
}

// sendToStreams sends a command, and follows what Redis answers with reply.
func (c *conn) sendToStreams(masters []*upstream.Master, wire, reply []byte) {
	s := c.subscriber
	s.mu.Lock()
	if s.lost {
		s.mu.Unlock()
		c.quit = true
		return
	}
	c.enqueue(&streamed{s, reply}, len(masters))
	c.stalled, c.overtakable = true, true
	s.waiting = len(masters)
	for _, master := range masters {
		if s.streams[master] == nil {
			s.streams[master] = c.openStream(s, master)
		}
		s.streams[master].awaited = true
	}
	s.mu.Unlock()
	for _, master := range masters {
		s.streams[master].Write(resp.AppendCommand(slices.Clip(wire), "PING", s.marker))
	}
}

func (c *conn) openStream(s *subscriber, master *upstream.Master) *stream {
	st := &stream{}
	st.Stream = master.Stream(c.proto, func(v resp.Value) {
		isMarker := len(v) < 64 && strings.HasSuffix(view(v), s.marker+"\r\n") && (v.Kind() == '$' || strings.HasPrefix(view(v), "*2\r\n$4\r\npong"))
		switch {
		case isMarker:
			s.mu.Lock()
			st.established = true
			s.mu.Unlock()
			c.streamAnswered(s, st)
		case upstream.NotServing(v) || upstream.IsRedirection(v) || !s.follow(st, v):
			st.Close()
		default:
			c.push(v)
		}
	}, func(error) {
		s.mu.Lock()
		lost := st.established && !st.closed
		s.failed, s.lost = s.failed || !st.established, s.lost || lost
		s.mu.Unlock()
		if c.streamAnswered(s, st); lost {
			c.end(finishing) // as Redis would, so that the client subscribes again
		}
	})
	return st
}

// follow notes the count in a confirmation. It reports false for the SUNSUBSCRIBE that Redis Cluster sends
// unasked when a channel's slot moves: a client of a standalone Redis would not know to subscribe again.
func (s *subscriber) follow(st *stream, v resp.Value) bool {
	count, rest := v.Children()
	if count != 3 || rest[0] != '$' {
		return true
	}
	kind, _ := resp.CutBulk(rest)
	name := view(kind.Bytes())
	if !strings.HasSuffix(name, "subscribe") {
		return true
	}
	some := v.Elements()[2].String() != "0"
	s.mu.Lock()
	defer s.mu.Unlock()
	if isSharded(name) {
		st.shards = some
	} else {
		st.channels = some
	}
	return st.awaited || name != "sunsubscribe"
}

func isSharded(command string) bool { return command == "ssubscribe" || command == "sunsubscribe" }

func (c *conn) streamAnswered(s *subscriber, st *stream) {
	s.mu.Lock()
	awaited := st.awaited
	if st.awaited = false; awaited {
		s.waiting--
	}
	s.mu.Unlock()
	if awaited {
		c.Notify()
	}
}

type streamed struct {
	subscriber *subscriber
	reply      []byte
}

func (p *streamed) ready() bool {
	p.subscriber.mu.Lock()
	defer p.subscriber.mu.Unlock()
	return p.subscriber.waiting == 0
}

func (p *streamed) render(c *conn) {
	s := p.subscriber
	c.deliverPushes()
	s.mu.Lock()
	failed, lost, subscribed := s.failed, s.lost, false
	s.failed = false
	for master, st := range s.streams {
		if subscribed = subscribed || st.channels || st.shards; !st.established {
			delete(s.streams, master)
			st.Close()
		}
	}
	s.mu.Unlock()
	switch {
	case lost: // the command may have had no reply, and a later one's would pass for it
		c.quit = true
	case failed:
		c.send(tiers.ErrNotApplied)
	default:
		c.send(p.reply)
	}
	if len(s.streams) == 0 || !subscribed {
		c.unsubscribeAll()
	}
}

func (c *conn) unsubscribeAll() {
	s := c.subscriber
	if s == nil {
		return
	}
	s.mu.Lock()
	for _, st := range s.streams {
		st.closed = true
		st.Close()
	}
	s.mu.Unlock()
	c.subscriber = nil
	c.identity.update(func(i *identity) { i.subscriber = false })
	c.updateMode()
}
