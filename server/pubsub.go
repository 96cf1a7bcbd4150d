package server

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// A subscription is either live or closed. Libraries subscribe again after a lost
// connection, but not after an error reply, so Redis's state never causes one.

// subscribeHold is how long a command waits for Redis before its client is closed,
// which keeps a client that reconnects at once from spinning.
const subscribeHold = time.Second

// subscriber is a client's own connections to Redis for pub/sub: one, and on Redis
// Cluster another for each master whose shard channels or keyspace events it hears.
type subscriber struct {
	streams map[*upstream.Master]*stream
	// main has all the channels and patterns, so its confirmations are the client's.
	main   *upstream.Master
	events *eventSources

	shards atomic.Int64 // the shard channels of all streams
	lost   atomic.Bool  // a stream has ended, and subscriptions with it
	// leavingShards says that the client's own SUNSUBSCRIBE is under way.
	leavingShards atomic.Bool
}

type stream struct {
	*upstream.Stream
	channels, shards atomic.Int64 // its subscriptions, as Redis counts them
	isMain           atomic.Bool
	confirmed        atomic.Bool // Redis has confirmed something on it
	closed           atomic.Bool // it is no longer wanted
}

func (c *conn) subscribedInRESP2() bool { return c.subscriber != nil && c.proto == resp.RESP2 }

func (c *conn) subscribe(r *request) {
	if c.tiers.Redis == nil {
		c.runAlone(r)
		return
	}
	if c.subscriber == nil {
		c.subscriber = &subscriber{streams: make(map[*upstream.Master]*stream)}
		c.identity.update(func(i *identity) { i.subscriber = true })
		c.updateMode()
	}
	switch wire := encode(nil, r.args); r.spec.Name {
	case "subscribe", "psubscribe":
		if c.insist(wire, c.mainStream) && c.tiers.Redis.Clustered() {
			c.subscribeToEvents(r)
		}
	case "ssubscribe":
		c.insist(wire, func() *stream { return c.streamTo(c.tiers.Redis.Master(view(r.args[1]))) })
	default:
		c.unsubscribe(r, wire)
	}
	c.deliverPushes()
	c.closeUnusedStreams()
}

func (c *conn) unsubscribe(r *request, wire []byte) {
	s := c.subscriber
	s.leavingShards.Store(r.spec.Name == "sunsubscribe")
	defer s.leavingShards.Store(false)
	var holders []*upstream.Master
	var left int64
	for master, st := range s.streams {
		switch {
		case r.spec.Name == "sunsubscribe":
			if left = s.shards.Load(); st.shards.Load() > 0 && (len(r.args) == 1 || master == c.tiers.Redis.Master(view(r.args[1]))) {
				holders = append(holders, master)
			}
		case st.isMain.Load(): // last, so that no event follows its confirmation
			holders = append(holders, master)
		case st.channels.Load() > 0:
			holders = slices.Insert(holders, 0, master)
		}
	}
	switch {
	case len(holders) > 0:
		c.sendToStreams(holders, wire, nil)
	case len(r.args) == 1:
		c.send(confirmation(c.proto, r.spec.Name, nil, left))
	default:
		for _, name := range r.args[1:] {
			c.send(confirmation(c.proto, r.spec.Name, resp.AppendBulk(nil, name), left))
		}
	}
}

// sendToStreams sends a command to each master in turn, and follows what they answer with reply.
func (c *conn) sendToStreams(masters []*upstream.Master, wire, reply []byte) {
	for _, master := range masters {
		if !c.insist(wire, func() *stream { return c.streamTo(master) }) {
			return
		}
	}
	c.deliverPushes()
	c.send(reply)
}

// insist reports whether Redis took the command. If not, the client has been told of its own mistake, or is being closed.
func (c *conn) insist(wire []byte, choose func() *stream) bool {
	c.flush()
	c.begun = false // it may take long
	s := c.subscriber
	for deadline := time.Now().Add(subscribeHold); !s.lost.Load(); time.Sleep(holdInterval) {
		st := choose()
		if st == nil {
			return false
		}
		refusal, ok := st.Do(wire)
		switch code := refusal.Code(); {
		case ok && refusal == nil:
			return true
		case code == "NOPERM" || code == "CROSSSLOT" || code == "ERR":
			c.deliverPushes()
			c.send(refusal)
			return false
		case !st.confirmed.Load():
			s.closeStreams(func(other *stream) bool { return other == st })
		}
		if time.Now().After(deadline) {
			break
		}
	}
	c.quit = true
	return false
}

func (c *conn) mainStream() *stream {
	s := c.subscriber
	if s.streams[s.main] == nil {
		s.main = c.tiers.Redis.AnyMaster()
	}
	st := c.streamTo(s.main)
	if st != nil {
		st.isMain.Store(true)
	}
	return st
}

// streamTo returns nil if the client is being closed for want of a descriptor.
func (c *conn) streamTo(master *upstream.Master) *stream {
	s, proto := c.subscriber, c.proto
	if s.streams[master] != nil {
		return s.streams[master]
	}
	st := new(stream)
	pushed := func(push resp.Value) {
		if push = s.relay(st, proto, push); push != nil && !st.closed.Load() {
			c.push(push)
		}
	}
	ended := func() {
		if st.confirmed.Load() && !st.closed.Load() {
			c.loseSubscriptions(s)
		}
	}
	if !c.withDescriptor(func() { st.Stream = master.Stream(pushed, ended) }) {
		return nil
	}
	s.streams[master] = st
	return st
}

// loseSubscriptions closes the client, as Redis would, so that it subscribes again. Any goroutine may call it.
func (c *conn) loseSubscriptions(s *subscriber) {
	s.lost.Store(true)
	c.end(finishing)
}

// relay returns what the client gets of a push, or nil.
func (s *subscriber) relay(st *stream, proto resp.Protocol, push resp.Value) []byte {
	parts := push.Elements()
	if len(parts) < 3 {
		return nil
	}
	switch kind := view(parts[0].Bytes()); {
	case strings.HasSuffix(kind, "subscribe"):
		return s.confirm(st, proto, kind, parts[1], parts[2])
	case kind == "pmessage" && upstream.IsOurs(parts[2].Bytes()):
		return nil
	case kind != "smessage" && !st.isMain.Load() && !isEventChannel(view(parts[len(parts)-2].Bytes())):
		return nil // Redis Cluster gives it to every master, the main one included
	case proto == resp.RESP2:
		push[0] = '*'
	}
	return push
}

func (s *subscriber) confirm(st *stream, proto resp.Protocol, kind string, name, number resp.Value) []byte {
	count, _ := number.Int()
	st.confirmed.Store(true)
	switch {
	case kind == "sunsubscribe" && !s.leavingShards.Load():
		// The channel's slot has moved, and a client of a standalone Redis would not know to subscribe again.
		st.Close()
		return nil
	case kind == "ssubscribe" || kind == "sunsubscribe":
		count = s.shards.Add(count - st.shards.Swap(count))
	default:
		if st.channels.Store(count); !st.isMain.Load() {
			return nil
		}
	}
	return confirmation(proto, kind, name, count)
}

// confirmation takes the channel or pattern as it is encoded, or none.
func confirmation(proto resp.Protocol, kind string, name resp.Value, count int64) []byte {
	header := "*3\r\n"
	if proto == resp.RESP3 {
		header = ">3\r\n"
	}
	if name == nil || name.IsNull() {
		name = proto.Null()
	}
	return redcon.AppendInt(append(resp.AppendBulk([]byte(header), kind), name...), count)
}

func hideOwnChannels(_ *conn, reply resp.Value) resp.Value {
	if reply.IsError() {
		return reply
	}
	return arrayOf(slices.DeleteFunc(reply.Elements(), func(channel resp.Value) bool { return upstream.IsOurs(channel.Bytes()) }))
}

func (s *subscriber) closeStreams(unwanted func(*stream) bool) {
	maps.DeleteFunc(s.streams, func(_ *upstream.Master, st *stream) bool {
		if unwanted(st) {
			st.closed.Store(true)
			st.Close()
		}
		return st.closed.Load()
	})
}

func (c *conn) closeUnusedStreams() {
	s := c.subscriber
	s.closeStreams(func(st *stream) bool { return st.channels.Load()+st.shards.Load() == 0 })
	if len(s.streams) == 0 {
		c.unsubscribeAll()
	}
}

func (c *conn) unsubscribeAll() {
	s := c.subscriber
	if s == nil {
		return
	}
	s.closeStreams(func(*stream) bool { return true })
	if s.events != nil {
		s.events.stopWatching()
	}
	c.subscriber = nil
	c.identity.update(func(i *identity) { i.subscriber = false })
	c.updateMode()
}
