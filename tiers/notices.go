package tiers

import (
	"slices"

	"tiercache/cluster"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Redis does not report the delete of a key that it lacks, so a node outside this cluster would go on
// remembering that the row is absent. It is told through Redis. See TestLoneNodesSeeEachOthersDeletes.
//
// A notice is the sender's name, and then drops as in a note.

func (t *Tiers) announceDeletes(link *upstream.Link, keys []local.Key) {
	for keys := range slices.Chunk(keys, repaidAtOnce) {
		notice := appendText(nil, t.Peers.Name())
		for _, key := range keys {
			notice = appendDrop(notice, key, dropFenced)
		}
		link.Notify(notice)
	}
}

// Notice passes over those of members, which have sent their drops already.
func (e redisEvents) Notice(notice []byte) {
	d := decoder{rest: notice}
	sender := string(d.text())
	if d.bad || slices.ContainsFunc(e.t.Peers.Members(), func(m cluster.Member) bool { return m.Name == sender && !m.Lagging }) {
		return
	}
	decodeDrops(d.rest, func(key local.Key, _ byte) { e.t.drop(key, e.t.bindingOf(key)) })
}
