package tiers

import (
	"slices"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Redis does not report the delete of a key that it lacks, so a node outside this cluster would go on
// remembering that the row is absent. It is told through Redis. See TestLoneNodesSeeEachOthersDeletes.
//
// A notice is the sender's name, and then invalidations as in a note.

func (t *Tiers) announceDeletes(link *upstream.Link, keys []local.Key) {
	for keys := range slices.Chunk(keys, deletesAtOnce) {
		notice := fields.AppendText(nil, t.Peers.Name())
		for _, key := range keys {
			notice = appendInvalidation(notice, key, fenceDeleted)
		}
		link.Publish(notice)
	}
}

// Notice passes over those of members, which have sent their invalidations already.
func (e redisEvents) Notice(notice []byte) {
	d := decode(notice)
	sender := string(d.Text())
	if d.Bad || slices.ContainsFunc(e.t.Peers.Members(), func(m cluster.Member) bool { return m.Name == sender && !m.Lagging }) {
		return
	}
	decodeInvalidations(d.Rest, func(key local.Key, _ byte) { e.t.invalidate(key, e.t.bindingOf(key)) })
}
