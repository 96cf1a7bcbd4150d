package server

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// A subscription is either live or closed. Libraries subscribe again after a lost
// connection, but not after an error reply, so Redis's state never causes one.

// subscribeHold is how long a command waits for Redis before its client is closed,
// which keeps a client that reconnects at once from spinning.
const (
	subscribeHold  = time.Second
	subscribeRetry = 100 * time.Millisecond
)

// subscriber is a client's own connections to Redis for pub/sub: one, and on Redis
// Cluster another for each master whose shard channels or keyspace events it hears.
type subscriber struct {
	streams map[*upstream.Master]*stream
	// main has all the channels and patterns, so its confirmations are the client'sub.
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

func subscribedInRESP2(s *session) bool { return s.subscriber != nil && s.proto == resp.RESP2 }

func subscribe(s *session, r *request) outcome {
	if s.subscriber == nil {
		s.subscriber = &subscriber{streams: make(map[*upstream.Master]*stream)}
		s.identity.update(func(i *identity) { i.subscriber = true })
	}
	switch wire := encode(nil, r.args); r.spec.Name {
	case "subscribe", "psubscribe":
		if sendUntilTaken(s, wire, func() *stream { return mainStream(s) }) && s.tiers.Redis.Clustered() {
			subscribeToEvents(s, r)
		}
	case "ssubscribe":
		sendUntilTaken(s, wire, func() *stream { return streamTo(s, s.tiers.Redis.Master(view(r.args[1]))) })
	default:
		unsubscribe(s, r, wire)
	}
	s.out.DeliverPushes()
	closeUnusedStreams(s)
	return done
}

func unsubscribe(s *session, r *request, wire []byte) {
	sub := s.subscriber
	sub.leavingShards.Store(r.spec.Name == "sunsubscribe")
	defer sub.leavingShards.Store(false)
	var holders []*upstream.Master
	var left int64
	for master, st := range sub.streams {
		switch {
		case r.spec.Name == "sunsubscribe":
			if left = sub.shards.Load(); st.shards.Load() > 0 && (len(r.args) == 1 || master == s.tiers.Redis.Master(view(r.args[1]))) {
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
		sendToStreams(s, holders, wire, nil)
	case len(r.args) == 1:
		s.out.Send(confirmation(s.proto, r.spec.Name, nil, left))
	default:
		for _, name := range r.args[1:] {
			s.out.Send(confirmation(s.proto, r.spec.Name, resp.AppendBulk(nil, name), left))
		}
	}
}

// sendToStreams sends a command to each master in turn, and follows what they answer with reply.
func sendToStreams(s *session, masters []*upstream.Master, wire, reply []byte) {
	for _, master := range masters {
		if !sendUntilTaken(s, wire, func() *stream { return streamTo(s, master) }) {
			return
		}
	}
	s.out.DeliverPushes()
	s.out.Send(reply)
}

// sendUntilTaken reports whether Redis took the command. If not, the client has been told of its own mistake, or is being closed.
func sendUntilTaken(s *session, wire []byte, choose func() *stream) bool {
	s.out.Flush()
	sub := s.subscriber
	for deadline := time.Now().Add(subscribeHold); !sub.lost.Load(); time.Sleep(subscribeRetry) {
		st := choose()
		if st == nil {
			return false
		}
		refusal, ok := st.Do(wire)
		switch code := refusal.Code(); {
		case ok && refusal == nil:
			return true
		case code == "NOPERM" || code == "CROSSSLOT" || code == "ERR":
			s.out.DeliverPushes()
			s.out.Send(refusal)
			return false
		case !st.confirmed.Load():
			sub.closeStreams(func(other *stream) bool { return other == st })
		}
		if time.Now().After(deadline) {
			break
		}
	}
	s.out.Close()
	return false
}

func mainStream(s *session) *stream {
	sub := s.subscriber
	if sub.streams[sub.main] == nil {
		sub.main = s.tiers.Redis.AnyMaster()
	}
	st := streamTo(s, sub.main)
	if st != nil {
		st.isMain.Store(true)
	}
	return st
}

// streamTo returns nil if the client is being closed for want of a descriptor.
func streamTo(s *session, master *upstream.Master) *stream {
	sub, proto := s.subscriber, s.proto
	if sub.streams[master] != nil {
		return sub.streams[master]
	}
	st, gets := new(stream), s.shareOfEvents()
	pushed := func(push resp.Value) {
		if push = sub.relay(st, proto, push); push != nil && !st.closed.Load() && gets(push) {
			s.push(push)
		}
	}
	ended := func() {
		if st.confirmed.Load() && !st.closed.Load() {
			loseSubscriptions(s, sub)
		}
	}
	if !s.srv.withDescriptor(func() { st.Stream = master.Stream(pushed, ended) }) {
		unsent(s, tiers.ErrNoDescriptor)
		return nil
	}
	sub.streams[master] = st
	return st
}

// loseSubscriptions closes the client, as Redis would, so that it subscribes again. Any goroutine may call it.
func loseSubscriptions(s *session, sub *subscriber) {
	sub.lost.Store(true)
	s.end(finishing)
}

// relay returns what the client gets of a push, or nil.
func (sub *subscriber) relay(st *stream, proto resp.Protocol, push resp.Value) []byte {
	parts := push.Elements()
	if len(parts) < 3 {
		return nil
	}
	switch kind := view(parts[0].Bytes()); {
	case strings.HasSuffix(kind, "subscribe"):
		return sub.confirm(st, proto, kind, parts[1], parts[2])
	case kind == "pmessage" && upstream.IsOurs(parts[2].Bytes()):
		return nil
	case kind != "smessage" && !st.isMain.Load() && !isEventChannel(view(parts[len(parts)-2].Bytes())):
		return nil // Redis Cluster gives it to every master, the main one included
	case proto == resp.RESP2:
		push[0] = '*'
	}
	return push
}

func (sub *subscriber) confirm(st *stream, proto resp.Protocol, kind string, name, number resp.Value) []byte {
	count, _ := number.Int()
	st.confirmed.Store(true)
	switch {
	case kind == "sunsubscribe" && !sub.leavingShards.Load():
		// The channel's slot has moved, and a client of a standalone Redis would not know to subscribe again.
		st.Close()
		return nil
	case kind == "ssubscribe" || kind == "sunsubscribe":
		count = sub.shards.Add(count - st.shards.Swap(count))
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

func hideOwnChannels(_ *session, reply resp.Value) resp.Value {
	if reply.IsError() {
		return reply
	}
	return arrayOf(slices.DeleteFunc(reply.Elements(), func(channel resp.Value) bool { return upstream.IsOurs(channel.Bytes()) }))
}

func (sub *subscriber) closeStreams(unwanted func(*stream) bool) {
	maps.DeleteFunc(sub.streams, func(_ *upstream.Master, st *stream) bool {
		if unwanted(st) {
			st.closed.Store(true)
			st.Close()
		}
		return st.closed.Load()
	})
}

func closeUnusedStreams(s *session) {
	sub := s.subscriber
	sub.closeStreams(func(st *stream) bool { return st.channels.Load()+st.shards.Load() == 0 })
	if len(sub.streams) == 0 {
		unsubscribeAll(s)
	}
}

func unsubscribeAll(s *session) {
	sub := s.subscriber
	if sub == nil {
		return
	}
	sub.closeStreams(func(*stream) bool { return true })
	if sub.events != nil {
		sub.events.stopWatching()
	}
	s.subscriber = nil
	s.identity.update(func(i *identity) { i.subscriber = false })
}
