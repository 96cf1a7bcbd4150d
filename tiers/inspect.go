package tiers

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Asking every node what it holds of some keys. No value passes between them, and nothing changes.

// Inspection is each node's copy of a key, in the order of their addresses.
type Inspection struct{ Nodes []NodeCopy }

// NodeCopy is one node's part of an Inspection.
type NodeCopy struct {
	// Addr is the node's address in the cluster, and is empty if there is no cluster.
	Addr     string
	Self     bool
	Answered bool
	// State is the copy as EXPLAIN words it, or else why the node has not said.
	State string
}

// Inspect takes a key of any kind. It asks neither Redis nor SQL.
func (t *Tiers) Inspect(ctx context.Context, key local.Key) (found Inspection) {
	for _, n := range t.inspectNodes(ctx, []local.Key{key}) {
		c := NodeCopy{Addr: n.Addr, Self: n.Self, Answered: n.silence == "", State: n.silence}
		if c.Answered {
			c.State = n.copies[0].state
		}
		found.Nodes = append(found.Nodes, c)
	}
	return found
}

// holding is what one place has of a loader key.
type holding struct {
	standing standing
	digest   value.Digest
	// age is the least that the value can have been cached, and left the time until it expires.
	age, left time.Duration
}

// standing says whether a holding has a digest, and if not, why. Nodes exchange these numbers.
type standing uint8

const (
	holdsNothing  standing = iota
	holdsValue             // or remembers that there is no row
	holdsNo                // the Bloom filter says that there is no row
	holdsFallback          // a copy that is known to be old, and is kept for when there is nothing better
	holdsUnknown
)

// inspectedCopy is one node's answer for one key.
type inspectedCopy struct {
	state       string
	fingerprint uint64 // of its loader, if it has one
	holding
}

// inspectedNode has a copy for each key, or else says why not.
type inspectedNode struct {
	cluster.Member
	copies  []inspectedCopy
	silence string
}

func (t *Tiers) inspectNodes(ctx context.Context, keys []local.Key) []inspectedNode {
	ctx, cancel := context.WithTimeout(ctx, 2*t.Peers.Timeout())
	defer cancel()
	var request []byte
	for _, key := range keys {
		request = fields.AppendText(request, key)
	}
	members := t.Peers.Members()
	slices.SortFunc(members, func(a, b cluster.Member) int { return strings.Compare(a.Addr, b.Addr) })
	nodes := make([]inspectedNode, len(members))
	for i, answer := range t.Peers.AskEach(ctx, cluster.Inspection, members, request) {
		n := inspectedNode{Member: members[i]}
		if _, refused := errors.AsType[cluster.RemoteError](answer.Err); refused {
			n.silence = "its version cannot be asked"
		} else if n.copies = decodeInspected(answer.Reply); answer.Err != nil || len(n.copies) != len(keys) {
			n.silence = "it did not answer"
		}
		nodes[i] = n
	}
	return nodes
}

// serveInspection takes keys, and replies with a text for each.
func (t *Tiers) serveInspection(_ context.Context, request []byte) (reply []byte, _ error) {
	for d := decode(request); d.More(); {
		if key := d.key(); !d.Bad {
			reply = appendInspected(reply, t.inspectCopy(key))
		}
	}
	return reply, nil
}

func (t *Tiers) inspectCopy(key local.Key) inspectedCopy {
	b := t.bindingOf(key)
	c := inspectedCopy{state: t.explainCopy(key, b)}
	if !b.queries() {
		return c
	}
	c.fingerprint = t.fingerprint(b)
	e, now := t.L1.Peek(key), local.Now()
	switch worth := t.worthOf(e, b, now); {
	case !t.inStep():
		c.standing = holdsUnknown
	case worth >= standIn:
		c.holding = b.holdingOf(e.Kind, e.Body(), e.Expires, now)
		c.age = max(c.age, now.Sub(e.Born))
	case t.Filters.Lacks(b.Loader, key.Name()):
		c.standing = holdsNo
	case worth > worthless:
		c.standing = holdsFallback
	}
	return c
}

// holdingOf tells a value's age by what is gone of its TTL, since Redis does not record it.
func (b *binding) holdingOf(kind value.Kind, body []byte, expires, now local.Time) holding {
	h := holding{standing: holdsValue, digest: b.digestOf(kind, body), left: expires.Sub(now)}
	switch {
	case kind == value.Absent:
		h.age = max(b.Conf.NegativeTTL-h.left, 0)
	case !b.ending():
		h.age = max(b.Conf.Jitter.Shortest(b.Conf.TTL)-h.left, 0)
	}
	return h
}

// digestOf takes the reply for "no such row" as no row, since a reader cannot tell them apart.
func (b *binding) digestOf(kind value.Kind, body []byte) value.Digest {
	if kind == value.String && string(body) == string(b.missing) {
		kind = value.Absent
	}
	return value.DigestOf(kind, body)
}

func appendInspected(reply []byte, c inspectedCopy) []byte {
	b := binary.AppendUvarint(fields.AppendText(nil, c.state), c.fingerprint)
	b = binary.AppendUvarint(append(b, byte(c.standing), byte(c.digest.Kind)), uint64(c.digest.Size))
	b = appendDuration(appendDuration(binary.AppendUvarint(b, c.digest.Sum), c.age), c.left)
	return fields.AppendText(reply, b)
}

// decodeInspected returns nil for a malformed reply.
func decodeInspected(reply []byte) (copies []inspectedCopy) {
	for all := decode(reply); all.More(); {
		d := decode(all.Text())
		c := inspectedCopy{state: string(d.Text()), fingerprint: d.Number()}
		c.standing = standing(d.upTo(byte(holdsUnknown)))
		c.digest = value.Digest{Kind: value.Kind(d.upTo(byte(value.Kinds - 1))), Size: d.count(), Sum: d.Number()}
		if c.age, c.left = d.duration(), d.duration(); d.Bad {
			return nil
		}
		copies = append(copies, c)
	}
	return copies
}
