package tiers

import (
	"slices"

	"tiercache/internal/fields"
	"tiercache/tiers/local"
	"tiercache/tiers/peers"
	"tiercache/tiers/value"
)

// What this node does when another node tells it something.

// noted applies another node's note.
func (t *Tiers) noted(from string, note []byte) {
	d := decode(note)
	switch byte(d.Number()) {
	case noteFlush:
		t.outdate(everything)
	case notePurge:
		if p, ok := decodePurge(note); ok {
			t.beginPurge(p)
		}
	case noteNils:
		if nils := d.nils(); !d.Bad {
			t.leases.Record(nils, local.Now())
		}
	case noteChange:
		if n := d.change(); !d.Bad {
			t.changedByPeer(from, n)
		}
	case noteDestinations:
		t.inheritDestinations(d)
	case noteDestination:
		if key := d.key(); !d.Bad {
			t.addDestination(key)
		}
	case noteMaster:
		t.Redis.HearMaster(d.Rest)
	case noteInvalidate:
		decodeInvalidations(d.Rest, t.invalidatedByPeer)
	}
}

func (t *Tiers) invalidatedByPeer(key local.Key, kind byte) {
	switch b := t.bindingOf(key); {
	case b.computes() && kind == changeNoted:
		t.invalidateSecondHand(key)
	// A writer that lacks our loader deleted no fence, so our load could still store the old row.
	case b.queries() && kind != fenceDeleted, b.computes() && kind == deleteOwed:
		t.deleteLater(key, b)
	default:
		t.invalidate(key, b)
	}
}

// handover tells a node that joins, or that lagged, what Redis is not yet to be trusted for.
func (t *Tiers) handover() (notes []byte) {
	if news := t.Redis.MasterNews(); news != nil { // first, or the deletes could go to the old master
		notes = fields.AppendText(notes, encodeMaster(news))
	}
	note := []byte{noteInvalidate}
	for _, key := range t.pendingDeletes.list() {
		note = appendInvalidation(note, key, deleteOwed)
	}
	notes = fields.AppendText(fields.AppendText(notes, note), t.destinations.note())
	for _, p := range t.purges.pending() {
		notes = fields.AppendText(notes, encodePurge(&p.purge))
	}
	for _, nils := range t.leases.All(local.Now()) {
		notes = fields.AppendText(notes, encodeNils(nils))
	}
	return t.appendMarkers(notes)
}

// inherit applies a note of a handover, on a node that has missed none. A delete or a purge that is pending
// here too has had its invalidation, so the copies are newer than it. See TestHandoverSparesWhatWasLoadedSinceItsDeletes.
func (t *Tiers) inherit(note []byte) {
	switch d := decode(note); byte(d.Number()) {
	case noteInvalidate:
		decodeInvalidations(d.Rest, func(key local.Key, kind byte) {
			if t.pendingDeletes.has(key) {
				t.pendingDeletes.add(key)
			} else {
				t.invalidatedByPeer(key, kind)
			}
		})
		return
	case notePurge:
		if p, ok := decodePurge(note); ok && slices.ContainsFunc(t.purges.pending(), func(own *pendingPurge) bool { return own.sameEffect(p) }) {
			t.l2.purge(p, p.loaders(t.rules.Load()))
			return
		}
	}
	t.noted("", note)
}

func (t *Tiers) catchUp(handover []byte, missedNotes bool) {
	for d := decode(handover); d.More(); {
		if missedNotes {
			t.noted("", d.Text())
		} else {
			t.inherit(d.Text())
		}
	}
	if !missedNotes {
		return
	}
	if handover == nil {
		t.leases.Unheard(local.Now().Add(t.rules.Load().longestLease))
	}
	t.missedInvalidations(handover != nil)
}

// missedInvalidations ends the copies that Redis would not correct. If that is not likely, those that outlive Redis stay.
func (t *Tiers) missedInvalidations(likely bool) {
	// No report stands in for the invalidations of these. See TestMissedInvalidationsLeaveNoOldAnswer.
	t.outdate(local.Rule{Name: "not in Redis", Copies: func(e *local.Entry) bool {
		return e.Kind == value.Absent || e.Loader != 0 && e.Unconfirmed
	}})
	// Nor of a row that has expired from Redis, or whose link was down. It stays as a
	// fallback if the peer died without a word, and so may have skipped none; or if it is
	// within its TTL while Redis is down, since that outage's deletes were just handed over.
	unvouched := func(e *local.Entry) bool { return e.Loader != 0 && !t.L1.Unbroken(e) }
	if likely {
		t.outdate(local.Rule{Name: "missed invalidations", Copies: func(e *local.Entry) bool {
			if e.Loader == 0 { // see TestPlainKeyDeletedDuringAPartitionStaysGone
				return !t.L1.Heard(e)
			}
			return unvouched(e) && (e.Expires <= local.Now() || !t.link(e.Key()).Down())
		}})
	}
	t.outdate(local.Rule{Name: "unvouched", Copies: unvouched, Doubt: true})
}

// notedFrom is noted, with allowance for a sender that is not like this node.
func (t *Tiers) notedFrom(from string, note []byte) {
	if t.isStrayMaster(from, note) {
		return
	}
	t.markNoted(note)
	t.noted(from, note)
	if t.rules.Load().anySettle && len(note) > 0 && note[0] == noteInvalidate {
		t.repeatFor(from, note[1:])
	}
}

func (t *Tiers) catchUpFrom(from string, handover []byte, missedNotes bool) {
	if d := decode(handover); t.isStrayMaster(from, d.Text()) { // that note comes first
		handover = d.Rest
	}
	t.inheritMarkers(handover, missedNotes)
	t.catchUp(handover, missedNotes)
}

// isStrayMaster reports news of a failover that may be another Redis's: most masters have the same name in Sentinel.
// See TestSentinelNewsOfAnotherRedisIsIgnored.
func (t *Tiers) isStrayMaster(from string, note []byte) bool {
	return len(note) > 0 && note[0] == noteMaster && !t.vetter.RelatedRedis(from)
}

// repeatFor repeats the deletes that their writer will not repeat late enough for this node's replica.
// See TestLongestSettleCounts.
func (t *Tiers) repeatFor(writer string, invalidations []byte) {
	decodeInvalidations(invalidations, func(key local.Key, _ byte) {
		if b := t.bindingOf(key); b.queries() && t.settlesLater(writer, b) {
			t.repeats.add(key, b.Loader)
		}
	})
}

func (t *Tiers) settlesLater(writer string, b *binding) bool {
	traits := t.Peers.TraitsOf(writer) // one that does not say might repeat our repeats
	return traits != nil && peers.Settle(traits, b.Name) < b.Conf.Settle
}
