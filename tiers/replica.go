package tiers

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"tiercache/conf"
	"tiercache/internal/fields"
	"tiercache/internal/glob"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// What upstream.replica adds to the two paths. A write marks its keys on each node just before it
// invalidates them, and a read looks at the markers once it holds its guard. So either the
// read goes to the master, or its guard is detached and its reply is neither joined nor kept.

// notApplied is the kind of invalidation of a plain key whose write never reached Redis. It leaves no marker, or a
// client that kept trying in an outage would take its keys from the replica's readers. Older nodes take it for noFence.
const notApplied byte = 4

// useReplica comes before the upstream is configured.
func (t *Tiers) useReplica(cfg *conf.Config) error {
	replica := cfg.Replica()
	if replica == nil {
		return nil
	}
	return t.Redis.UseReplica(replica)
}

// mark comes before the command's keys are invalidated on this node.
func (c *Command) mark() {
	redis := c.t.Redis
	if !redis.HasReplica() {
		return
	}
	c.unapplied = c.Failed && string(c.Reply) == string(ErrNotApplied)
	if c.changedNothing() {
		return
	}
	if c.Flush && !c.flushRefused() {
		redis.MarkEverything()
	}
	for _, k := range c.keys {
		if !c.unapplied || k.binding != nil {
			redis.Mark(k.key.Name())
		}
	}
}

// flushRefused reports a flush that has changed nothing, and so leaves no marker. A transaction's loader keys are
// deleted later even so, and the other nodes are not told their names. See TestRefusedFlushCostsNoReads.
func (c *Command) flushRefused() bool {
	return !c.hasLoaderKeys && (c.unapplied || !c.Failed && c.Effect != Anything && c.Reply.IsError())
}

func (c *Command) flushNote() []byte {
	if c.flushRefused() {
		return []byte{noteFlush, notApplied}
	}
	return []byte{noteFlush}
}

// handed reports that the master has given the client a job or a lock.
func (c *Command) handed() bool {
	return c.Hands != nil && !c.Failed && !c.call.AtReplica && (c.Rest != nil || c.Hands(c.Reply))
}

// distrustReplica stands in for a wait that has failed. Reads go to the master until the replica has caught up, and
// the copies are kept for an outage. See TestPoppedJobIsDeliveredWithoutTheMaster.
func (t *Tiers) distrustReplica() {
	t.Redis.DistrustReplica()
	t.L1.Reconfirm()
}

// markNoted comes before another node's note is applied.
func (t *Tiers) markNoted(note []byte) {
	if !t.Redis.HasReplica() {
		return
	}
	switch d := decode(note); byte(d.Number()) {
	case noteFlush:
		if !bytes.HasPrefix(d.Rest, []byte{notApplied}) {
			t.Redis.MarkEverything()
		}
	case noteUnmarked:
		t.distrustReplica()
	case noteChange:
		if n := d.change(); !d.Bad {
			t.Redis.Mark(n.key.Name())
		}
	case noteInvalidate:
		decodeInvalidations(d.Rest, func(key local.Key, kind byte) {
			if kind != notApplied {
				t.Redis.Mark(key.Name())
			}
		})
	}
}

// AppendNearby appends a key's bucket, and reports whether a replica could answer for the key. It keeps no reference to name.
//
// It cannot for a key whose writes leave no marker: one that is never invalidated, or a blocking move's
// destination. Nor can it for one that l1.exclude has see every write at once, or while the node is out of step, and so may lack markers.
func (t *Tiers) AppendNearby(keys []upstream.Bucket, name string) (_ []upstream.Bucket, ok bool) {
	if !t.Redis.HasReplica() || !cacheable(name) || t.destinations.has(name) || t.excludes(name) || !t.inStep() {
		return nil, false
	}
	return append(keys, upstream.BucketOf(name)), true
}

func (t *Tiers) excludes(name string) bool {
	return slices.ContainsFunc(t.Config().L1.Exclude, func(pattern string) bool { return glob.Match(pattern, name) })
}

// nearby is AppendNearby for one key, and nil in place of false.
func (t *Tiers) nearby(key local.Key) []upstream.Bucket {
	keys, _ := t.AppendNearby(nil, key.Name())
	return keys
}

// reader is the way to Redis for one read of the flight's key. A fill leaves no marker, since a read that finds
// no row turns to the owner, whose fence finds it. One that loads nothing has to ask the master.
func (f *flight) reader() upstream.Sender {
	if f.binding.queries() && !f.loads && !f.link.Down() {
		return f.link
	}
	if keys := f.t.nearby(f.key); keys != nil {
		return f.link.Nearby(keys)
	}
	return f.link
}

// replicaServes reports that a read of the key would go to the replica.
func (t *Tiers) replicaServes(key local.Key) bool {
	keys := t.nearby(key)
	return keys != nil && !t.awaitsDelete(key, t.bindingOf(key)) && t.link(key).ReplicaServes(keys)
}

// needsReplica reports a read that only the replica can answer now. A large one then shares a connection to it.
func (c *Command) needsReplica() bool {
	if c.Nearby == nil {
		return false
	}
	link := c.Master.Link(c.DB)
	return link.Down() && link.ReplicaServes(c.Nearby)
}

func (c *Command) goNearby() { c.Through = c.Master.Link(c.DB).NearbyShared(c.Nearby, c.Proto) }

// appendMarkers ends a handover. A delete or a purge that ends while that is being made is then in one of its parts.
func (t *Tiers) appendMarkers(handover []byte) []byte {
	if !t.Redis.HasReplica() {
		return handover
	}
	return fields.AppendText(handover, append([]byte{noteMarkers}, encodeMarkers(t.Redis.Markers())...))
}

func (t *Tiers) inheritMarkers(handover []byte, missedNotes bool) {
	if !t.Redis.HasReplica() {
		return
	}
	m, ok := decodeMarkers(markersIn(handover))
	// A node with no replica keeps none. Nor does one that has died, whose notes this one may have missed.
	m.Everything = m.Everything || !ok
	allMarked := t.Redis.Inherit(m)
	if !missedNotes || !t.Redis.AnyMaster().Link(0).ReportsLate() {
		return
	}
	// The reports that stand in for missed invalidations may be far behind. See TestNodeThatLaggedInheritsTheMarkers
	// and TestNodeThatLaggedKeepsNoCopyThatItsOwnReplicaHasYetToReport.
	t.outdate(local.Rule{Keys: func(key local.Key) bool {
		_, marked := slices.BinarySearch(m.Buckets, upstream.BucketOf(key.Name()))
		return marked || allMarked && t.bindingOf(key) == nil
	}})
	if allMarked {
		t.outdate(local.Rule{Name: "unreported", Doubt: true})
	}
}

func markersIn(handover []byte) []byte {
	for d := decode(handover); d.More(); {
		if encoded, found := bytes.CutPrefix(d.Text(), []byte{noteMarkers}); found {
			return encoded
		}
	}
	return nil
}

func appendPosition(b []byte, at upstream.Position) []byte {
	return binary.AppendUvarint(fields.AppendText(b, at.ID), uint64(at.Offset))
}

// position is unknown if it is left out, as by an older node.
func (d *decoder) position() upstream.Position {
	at := upstream.Position{ID: string(d.Text()), Offset: int(d.Number() << 1 >> 1)}
	if d.Bad {
		return upstream.Position{}
	}
	return at
}

// encodeMarkers gives each bucket as its distance from the last.
func encodeMarkers(m upstream.Markers) []byte {
	var steps []byte
	var last upstream.Bucket
	for _, b := range m.Buckets {
		steps, last = binary.AppendUvarint(steps, uint64(b-last)), b
	}
	return fields.AppendText(appendBool(appendDuration(appendPosition(appendPosition(nil, m.Has), m.Needs), m.Age), m.Everything), steps)
}

func decodeMarkers(encoded []byte) (_ upstream.Markers, ok bool) {
	d := decode(encoded)
	m := upstream.Markers{Has: d.position(), Needs: d.position(), Age: d.duration(), Everything: d.bool()}
	steps := decode(d.Text())
	for last := upstream.Bucket(0); steps.More(); m.Buckets = append(m.Buckets, last) {
		last += upstream.Bucket(steps.count())
	}
	if d.Bad || steps.Bad {
		return upstream.Markers{}, false
	}
	return m, true
}

// explainReplica says where a read of the key would go.
func (t *Tiers) explainReplica(key local.Key) string {
	stats := t.Redis.ReplicaStats()
	state := fmt.Sprintf("%s, lag %v", stats.Addr, rounded(stats.Lag))
	switch {
	case t.replicaServes(key):
		return state + ", answers for this key"
	case !stats.InUse:
		return state + ", passed over: " + stats.Cause
	case stats.AllMarked || t.Redis.Marked(key.Name()):
		return state + ", may lack this key's last write, so the master answers"
	}
	return state + ", in use, but the master answers for this key now"
}
