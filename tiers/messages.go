package tiers

import (
	"encoding/binary"
	"math"
	"time"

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
	noteFlush        byte = 2
	notePurge        byte = 3
	noteMaster       byte = 4 // then which master Sentinel has chosen
	noteNils         byte = 5
	noteChange       byte = 6
	noteDestinations byte = 7 // then bits of the set, in a handover
	noteDestination  byte = 8 // then a key
	noteMarkers      byte = 9 // then what a replica may lack, at the end of a handover
)

const maxNote = 64 << 10

// The kinds of invalidation.
const (
	noFence      byte = 0 // the writer knows no loader for the key, and so deleted no fence
	fenceDeleted byte = 1
	deleteOwed   byte = 2 // Redis did not take the write
	changeNoted  byte = 3 // a computed key, whose noteChange has come before
)

func appendText[T ~string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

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
	return appendText(append(note, kind), key)
}

func decodeInvalidations(invalidations []byte, each func(key local.Key, kind byte)) {
	for d := (decoder{rest: invalidations}); d.more(); {
		kind, key := d.take(1), d.key()
		if !d.bad {
			each(key, kind[0])
		}
	}
}

// decoder reads fields until one is malformed, and zeros from then on.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) take(n uint64) []byte {
	if d.bad = d.bad || n > uint64(len(d.rest)); d.bad {
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if d.bad = d.bad || size <= 0; d.bad {
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// upTo reads one of a few constants.
func (d *decoder) upTo(most byte) byte {
	n := d.number()
	d.bad = d.bad || n > uint64(most)
	return byte(n)
}

func (d *decoder) text() []byte { return d.take(d.number()) }
func (d *decoder) count() int   { return int(min(d.number(), math.MaxInt32)) }
func (d *decoder) bool() bool   { return d.number() == 1 }
func (d *decoder) more() bool   { return !d.bad && len(d.rest) > 0 }

func (d *decoder) duration() time.Duration {
	return time.Duration(min(d.number(), uint64(local.Never)))
}

func (d *decoder) key() local.Key {
	key := d.text()
	d.bad = d.bad || len(key) < len(local.KeyOf(0, ""))
	return local.Key(key)
}

// A request to an owner is 0 and a text for each key, or else the number of a batch whose reply was unfinished.
// A reply is such a number or 0, and then for each key that has ended its index and a text, which is empty if it is declined.

func encodeLoadRequest(key local.Key, fingerprint uint64, terms loadTerms) []byte {
	b := binary.AppendUvarint(appendText(make([]byte, 0, len(key)+32), key), fingerprint)
	b = binary.AppendUvarint(b, uint64(terms.due-whenAbsent))
	b = appendDuration(appendAsk(appendBool(appendBool(b, terms.background), terms.forRedis), terms.ask), terms.maxAge)
	return append(b, byte(terms.role))
}

func decodeLoadRequest(request []byte) (key local.Key, fingerprint uint64, terms loadTerms, ok bool) {
	d := decoder{rest: request}
	key, fingerprint = d.key(), d.number()
	terms = loadTerms{due: d.duration() + whenAbsent, background: d.bool(), forRedis: d.bool()}
	if d.more() && d.bool() {
		terms.ask = d.ask()
	}
	if d.more() {
		terms.maxAge = d.duration()
	}
	if d.more() {
		terms.role = role(d.upTo(byte(preview)))
	}
	return key, fingerprint, terms, !d.bad
}

func encodeLoaded(l *loaded, loadTime time.Duration, now local.Time) []byte {
	b := appendText(make([]byte, 0, len(l.err)+len(l.body)+32), l.err)
	b = appendText(append(b, byte(l.kind), byte(l.outcome)), value.Flat(l.kind, l.body))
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
	if !d.more() {
		return 0
	}
	if set, distance := d.bool(), d.duration(); set {
		return at(distance)
	}
	return 0
}

// decodeLoaded counts the TTL from when the owner was asked, which errs on the early side.
func decodeLoaded(reply []byte, asked local.Time) (l *loaded, loadTime time.Duration, ok bool) {
	d := decoder{rest: reply}
	l = &loaded{
		err: d.text(), kind: value.Kind(d.upTo(byte(value.Kinds - 1))), outcome: upstream.Outcome(d.upTo(byte(upstream.Refused))),
		body: d.text(), born: asked,
	}
	l.expires, loadTime = asked.Add(d.duration()), d.duration()
	if d.more() {
		l.grant = lease.Grant{Told: d.count(), Wait: d.duration()}
	}
	l.ends, l.verified = d.moment(asked.Add), d.moment(func(age time.Duration) local.Time { return asked.Add(-age) })
	if len(l.err) == 0 {
		l.err = nil
	}
	l.body = value.Indexed(l.kind, l.body)
	return l, loadTime, !d.bad && (l.body != nil || !l.kind.HasElements())
}

func encodeMaster(news []byte) []byte { return append([]byte{noteMaster}, news...) }

func encodePurge(p *purge) []byte {
	b := appendText(appendText(appendText([]byte{notePurge}, p.id), p.loader), p.glob)
	return appendBool(appendBool(b, p.keepStale), p.onlyRedis)
}

func decodePurge(note []byte) (p *purge, ok bool) {
	d := decoder{rest: note}
	kind := d.number()
	p = &purge{id: string(d.text()), loader: string(d.text()), glob: string(d.text()), keepStale: d.bool()}
	p.onlyRedis = d.more() && d.bool()
	return p, !d.bad && kind == uint64(notePurge)
}

func encodeScanRequest(p *purge, scope uint64) []byte {
	return binary.AppendUvarint(appendText(nil, encodePurge(p)), scope)
}

func decodeScanRequest(request []byte) (p *purge, scope uint64, ok bool) {
	d := decoder{rest: request}
	p, ok = decodePurge(d.text())
	scope = d.number()
	return p, scope, ok && !d.bad
}
