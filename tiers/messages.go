package tiers

import (
	"encoding/binary"
	"math"
	"time"

	"tiercache/internal/fields"
	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// What nodes say to each other about keys. Nodes of different versions share a
// cluster, so the numbers here never change, and a reader ignores what follows the fields it knows.

// The first byte of a note.
const (
	noteInvalidate   byte = 1 // then a kind and a key, repeated
	noteFlush        byte = 2 // then notApplied, if it leaves no marker
	notePurge        byte = 3
	noteMaster       byte = 4 // then which master Sentinel has chosen
	noteNils         byte = 5
	noteChange       byte = 6
	noteDestinations byte = 7  // then bits of the set, in a handover
	noteDestination  byte = 8  // then a key
	noteMarkers      byte = 9  // then what a replica may lack, at the end of a handover
	noteUnmarked     byte = 10 // a client has learned of writes that a replica may lack
)

const maxNote = 64 << 10

// The kinds of invalidation.
const (
	noFence      byte = 0 // the writer knows no loader for the key, and so deleted no fence
	fenceDeleted byte = 1
	deleteOwed   byte = 2 // Redis did not take the write
	changeNoted  byte = 3 // a computed key, whose noteChange has come before
)

func appendBool(b []byte, on bool) []byte {
	if on {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendDuration(b []byte, d time.Duration) []byte {
	return binary.AppendUvarint(b, uint64(max(d, 0)))
}

func appendInvalidation(note []byte, key local.Key, kind byte) []byte {
	return fields.AppendText(append(note, kind), key)
}

func decodeInvalidations(invalidations []byte, each func(key local.Key, kind byte)) {
	for d := decode(invalidations); d.More(); {
		kind, key := d.Take(1), d.key()
		if !d.Bad {
			each(key, kind[0])
		}
	}
}

// decoder adds the fields that only this package's messages have.
type decoder struct{ fields.Reader }

func decode(message []byte) *decoder { return &decoder{fields.Reader{Rest: message}} }

// upTo reads one of a few constants.
func (d *decoder) upTo(most byte) byte { return byte(d.UpTo(uint64(most))) }

func (d *decoder) count() int { return int(min(d.Number(), math.MaxInt32)) }
func (d *decoder) bool() bool { return d.Number() == 1 }

func (d *decoder) duration() time.Duration {
	return time.Duration(min(d.Number(), uint64(local.Never)))
}

func (d *decoder) key() local.Key {
	key := d.Text()
	d.Require(len(key) >= len(local.KeyOf(0, "")))
	return local.Key(key)
}

// A request to an owner is 0 and a text for each key, or else the number of a batch whose reply was unfinished.
// A reply is such a number or 0, and then for each key that has ended its index and a text, which is empty if it is declined.

func encodeLoadRequest(key local.Key, fingerprint uint64, terms loadTerms) []byte {
	b := binary.AppendUvarint(fields.AppendText(make([]byte, 0, len(key)+32), key), fingerprint)
	b = binary.AppendUvarint(b, uint64(terms.due-whenAbsent))
	b = appendDuration(appendAsk(appendBool(appendBool(b, terms.background), terms.forRedis), terms.ask), terms.maxAge)
	return append(b, byte(terms.role))
}

func decodeLoadRequest(request []byte) (key local.Key, fingerprint uint64, terms loadTerms, ok bool) {
	d := decode(request)
	key, fingerprint = d.key(), d.Number()
	terms = loadTerms{due: d.duration() + whenAbsent, background: d.bool(), forRedis: d.bool()}
	if d.More() && d.bool() {
		terms.ask = d.ask()
	}
	if d.More() {
		terms.maxAge = d.duration()
	}
	if d.More() {
		terms.role = role(d.upTo(byte(preview)))
	}
	return key, fingerprint, terms, !d.Bad
}

func encodeLoaded(l *loaded, loadTime time.Duration, now local.Time) []byte {
	b := fields.AppendText(make([]byte, 0, len(l.err)+len(l.body)+32), l.err)
	b = fields.AppendText(append(b, byte(l.kind), byte(l.outcome)), value.Flat(l.kind, l.body))
	b = appendDuration(appendDuration(b, l.expires.Sub(now)), loadTime)
	b = appendDuration(binary.AppendUvarint(b, uint64(l.grant.Told)), l.grant.Wait)
	return appendMoment(appendMoment(b, l.ends, l.ends.Sub(now)), l.verified, now.Sub(l.verified))
}

// appendMoment writes whether a time is set, and its distance from now.
func appendMoment(b []byte, at local.Time, distance time.Duration) []byte {
	return appendDuration(appendBool(b, at != 0), distance)
}

// moment reads that, and gives 0 for a time that is not set or is left out.
func (d *decoder) moment(at func(distance time.Duration) local.Time) local.Time {
	if !d.More() {
		return 0
	}
	if set, distance := d.bool(), d.duration(); set {
		return at(distance)
	}
	return 0
}

// decodeLoaded counts the TTL from when the owner was asked, which errs on the early side.
func decodeLoaded(reply []byte, asked local.Time) (l *loaded, loadTime time.Duration, ok bool) {
	d := decode(reply)
	l = &loaded{
		err: d.Text(), kind: value.Kind(d.upTo(byte(value.Kinds - 1))), outcome: upstream.Outcome(d.upTo(byte(upstream.Refused))),
		body: d.Text(), born: asked,
	}
	l.expires, loadTime = asked.Add(d.duration()), d.duration()
	if d.More() {
		l.grant = lease.Grant{Told: d.count(), Wait: d.duration()}
	}
	l.ends, l.verified = d.moment(asked.Add), d.moment(func(age time.Duration) local.Time { return asked.Add(-age) })
	if len(l.err) == 0 {
		l.err = nil
	}
	l.body = value.Indexed(l.kind, l.body)
	return l, loadTime, !d.Bad && (l.body != nil || !l.kind.HasElements())
}

func encodeMaster(news []byte) []byte { return append([]byte{noteMaster}, news...) }

func encodePurge(p *purge) []byte {
	b := fields.AppendText(fields.AppendText(fields.AppendText([]byte{notePurge}, p.id), p.loader), p.glob)
	return appendBool(appendBool(b, p.keepStale), p.onlyRedis)
}

func decodePurge(note []byte) (p *purge, ok bool) {
	d := decode(note)
	kind := d.Number()
	p = &purge{id: string(d.Text()), loader: string(d.Text()), glob: string(d.Text()), keepStale: d.bool()}
	p.onlyRedis = d.More() && d.bool()
	return p, !d.Bad && kind == uint64(notePurge)
}

func encodeScanRequest(p *purge, scope uint64) []byte {
	return binary.AppendUvarint(fields.AppendText(nil, encodePurge(p)), scope)
}

func decodeScanRequest(request []byte) (p *purge, scope uint64, ok bool) {
	d := decode(request)
	p, ok = decodePurge(d.Text())
	scope = d.Number()
	return p, scope, ok && !d.Bad
}
