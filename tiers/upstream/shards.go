package upstream

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"tiercache/internal/resp"
)

// A managed Redis may have several shards behind one address, and call itself standalone. A script's
// keys must then share a slot, so a fence needs another name. See TestShardedServiceIsFilledAndFenced.

// Shape is what a node knows of that. Nodes exchange these words; one that is too old to know says none.
type Shape string

// The shapes.
const (
	Unexplored Shape = "unknown"
	Unsharded  Shape = "one" // or a Redis Cluster, which is configured as such
	Sharded    Shape = "several"
)

type shards struct {
	shape atomic.Pointer[Shape]
	asked atomic.Pointer[pipe] // the connection that it was last asked on
	// disputed says that some node would not delete the fences of a sharded Redis.
	disputed, warned atomic.Bool
}

// Shape is what Redis last showed.
func (r *Redis) Shape() Shape {
	if shape := r.shards.shape.Load(); shape != nil {
		return *shape
	}
	if r.Clustered() {
		return Unsharded
	}
	return Unexplored
}

func (r *Redis) setShape(shape Shape) {
	if old := r.shards.shape.Swap(&shape); old != nil && *old == shape {
		return
	}
	if shape == Sharded {
		r.log.Info("Redis has several shards behind its address")
	}
	r.Changed.Notify()
}

// HearShapes takes what the other nodes know. Until all of them would delete this node's fences,
// it fills no sharded Redis. See TestShardedServiceIsNotFilledWhileAPeerWouldMissTheFences.
func (r *Redis) HearShapes(theirs []Shape) {
	r.shards.disputed.Store(slices.Contains(theirs, "") || slices.Contains(theirs, Unsharded))
	if disputed := r.fencesDisputed(); r.shards.warned.Swap(disputed) != disputed && disputed {
		r.log.Warn("loaded rows stay in memory only, until every node knows that Redis is sharded, which older versions cannot")
	}
	if r.Shape() == Unsharded && slices.Contains(theirs, Sharded) { // it has been split under the open connections
		r.shards.asked.Store(nil)
	}
}

func (r *Redis) fencesDisputed() bool { return r.shards.disputed.Load() && r.Shape() == Sharded }

// emptyScript does nothing, but is refused as a fence's script would be.
func emptyScript(keys ...string) []string {
	return append([]string{"EVAL_RO", "return 1", strconv.Itoa(len(keys))}, keys...)
}

// acrossShards names enough keys to be on two shards.
var acrossShards = emptyScript(ourPrefix+"a", ourPrefix+"b", ourPrefix+"c", ourPrefix+"d", ourPrefix+"e", ourPrefix+"f")

func isCrossSlot(reply resp.Value) bool {
	return reply.Code() == "CROSSSLOT" || reply.Code() == "ERR" && strings.Contains(reply.String(), "same slot")
}

// explore asks once on each connection, since the address may lead to another service by now.
func (l *Link) explore() {
	r, p := l.master.redis, l.copies.pipe.Load()
	if l.db != 0 || r.Clustered() || r.replicaOf != nil || r.shards.asked.Swap(p) == p {
		return
	}
	p.Send(&Call{Wire: resp.AppendCommand(nil, acrossShards...), Count: 1, Stay: true, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if err != nil || NotServing(replies[0]) {
			r.shards.asked.Store(nil)
		} else {
			r.explored(replies[0])
		}
	})})
}

// explored takes the reply to acrossShards.
func (r *Redis) explored(reply resp.Value) {
	if isCrossSlot(reply) {
		r.setShape(Sharded)
	} else if !reply.IsError() {
		r.setShape(Unsharded)
	}
}

// onShardOf names a key of ours on the same shard as name. Services differ in how they
// hash a tag, and in which of several they take, so the name has the key's own tag or the key as one.
func onShardOf(name, what string) string {
	switch {
	case hasTag(name):
		return ourPrefix + what + ":" + name
	case hasStrayBrace(name): // it cannot be a tag, so this works only where keys are hashed as in Redis Cluster
		return ourPrefix + what + "{" + slotTags()[Slot(name)] + "}" + name
	}
	return ourPrefix + what + "{" + name + "}"
}

func hasTag(name string) bool { return HashTag(name) != "" }

func hasStrayBrace(name string) bool { return strings.ContainsAny(name, "{}") && !hasTag(name) }
