package regions

import (
	"encoding/binary"
	"math"
	"time"
	"unique"

	"tiercache/internal/backlog"
	"tiercache/internal/fields"
)

// What nodes tell each other of their ledgers. A note or a handover is a series of sections, each a text:
// its kind, the region, the ledger's node, a serial number, and lines. Nodes of different versions
// share a cluster, so the numbers never change, and a section of an unknown kind is passed over.

type noteKind uint8

const (
	noteAdded   noteKind = 1
	noteRemoved noteKind = 2
	noteReset   noteKind = 3 // every line up to the serial number is removed; a handover then adds those that still wait
)

type section struct {
	kind         noteKind
	region, node string
	serial       uint64
	lines        []line
}

// noted applies another node's note or handover.
func (rs *Regions) noted(_ string, note []byte) {
	for _, s := range decodeSections(note, time.Now()) {
		if r := rs.named(s.region); r != nil {
			r.apply(s)
		}
	}
}

func (r *region) apply(s section) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch l := r.ledgers[s.node]; {
	case s.kind == noteAdded && l != r.own:
		if l == nil {
			l = new(ledger)
			r.ledgers[s.node] = l
		}
		if l.Len() == 0 {
			l.moved = time.Now()
		}
		for _, n := range s.lines {
			l.put(n)
		}
	case s.kind == noteRemoved && l != nil:
		r.forget(l, s.lines)
	case s.kind == noteReset && l != nil && l != r.own:
		l.remove(l.lines(func(n line) bool { return n.Serial <= s.serial })...)
		l.moved = time.Now()
	}
}

// handover has every ledger, since a node may have died that is not yet known to have.
func (rs *Regions) handover() (b []byte) {
	for _, r := range *rs.all.Load() {
		for _, s := range r.sections() {
			for more := true; more; more = len(s.lines) > 0 {
				b, s.lines = appendSection(b, s, time.Now())
			}
		}
	}
	return b
}

func (r *region) sections() []section {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := []section{{kind: noteReset, region: r.name, node: r.peers.Name(), serial: r.own.Serial()}}
	for node, l := range r.ledgers {
		if l.Len() > 0 {
			all = append(all, section{kind: noteAdded, region: r.name, node: node, lines: l.lines(anyLine)})
		}
	}
	return all
}

// appendSection returns the lines that did not fit.
func appendSection(b []byte, s section, now time.Time) (_ []byte, rest []line) {
	body := binary.AppendUvarint(fields.AppendText(fields.AppendText([]byte{byte(s.kind)}, s.region), s.node), s.serial)
	var last unique.Handle[Pattern]
	for rest = s.lines; len(rest) > 0 && len(body) < batchBytes; rest = rest[1:] {
		n := rest[0]
		if n.Pattern == last {
			body = append(body, 0)
		} else { // one more than its database
			p := n.Pattern.Value()
			body, last = fields.AppendText(binary.AppendUvarint(body, uint64(p.DB)+1), p.Glob), n.Pattern
		}
		body = fields.AppendText(append(body, byte(n.Act)), n.Name)
		body = binary.AppendUvarint(binary.AppendUvarint(body, n.Serial), uint64(max(now.Sub(n.Since).Milliseconds(), 0)))
	}
	return fields.AppendText(b, body), rest
}

// decodeSections leaves out any that is malformed.
func decodeSections(b []byte, now time.Time) (sections []section) {
	for all := (fields.Reader{Rest: b}); all.More(); {
		d := fields.Reader{Rest: all.Text()}
		s := section{kind: noteKind(d.UpTo(math.MaxUint8)), region: string(d.Text()), node: string(d.Text()), serial: d.Number()}
		for pattern := (unique.Handle[Pattern]{}); d.More(); {
			if db := d.UpTo(math.MaxInt32); db > 0 {
				pattern = unique.Make(Pattern{int(db - 1), string(d.Text())})
			}
			d.Require(pattern != unique.Handle[Pattern]{})
			s.lines = append(s.lines, line{
				Change{pattern, Act(d.UpTo(uint64(acts - 1))), string(d.Text())},
				backlog.Entry{Serial: d.Number(), Since: now.Add(-time.Duration(d.UpTo(math.MaxInt64/1_000_000)) * time.Millisecond)},
			})
		}
		if !d.Bad {
			sections = append(sections, s)
		}
	}
	return sections
}
