package tiers

import (
	"bytes"
	"encoding/binary"
	"time"

	"tiercache/internal/fields"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// What nodes say to each other about copies. Each record is a text, so fields may be added at its end.

func appendWishes(b []byte, wishes []wish) []byte {
	var record []byte
	for _, w := range wishes {
		record = fields.AppendText(append(fields.AppendText(record[:0], w.key), byte(w.want), byte(w.use)), w.question)
		record = binary.AppendUvarint(binary.AppendUvarint(record, w.pattern), w.database)
		b = fields.AppendText(b, record)
	}
	return b
}

// wishes reads to the end.
func (d *decoder) wishes() (wishes []wish) {
	for d.More() {
		r := decode(d.Text())
		wishes = append(wishes, wish{
			key: r.key(), want: value.Want(r.upTo(byte(value.Wants - 1))), use: use(r.upTo(byte(toBeLeft))),
			question: string(r.Text()), pattern: r.Number(), database: r.Number(),
		})
		d.Require(!r.Bad)
	}
	return wishes
}

func appendNames(b []byte, names []string) []byte {
	b = binary.AppendUvarint(b, uint64(len(names)))
	for _, name := range names {
		b = fields.AppendText(b, name)
	}
	return b
}

func (d *decoder) names() (names []string) {
	for n := d.count(); n > 0 && !d.Bad; n-- {
		names = append(names, string(d.Text()))
	}
	return names
}

// appendTime writes a time, which may be past, as its distance from now.
func appendTime(b []byte, at, now local.Time) []byte {
	switch {
	case at == 0:
		return append(b, 0, 0)
	case at == local.Never:
		return append(b, 1, 0)
	case at < now:
		return appendDuration(append(b, 2), now.Sub(at))
	}
	return appendDuration(append(b, 3), at.Sub(now))
}

// time counts from when the peer was asked, which errs on the early side.
func (d *decoder) time(asked local.Time) local.Time {
	form, distance := d.upTo(3), d.duration()
	if d.Bad {
		return 0
	}
	return [...]local.Time{0, local.Never, asked.Add(-distance), asked.Add(distance)}[form]
}

func encodeLent(l *lent, now local.Time) []byte {
	b := appendBool(appendBool(append(make([]byte, 0, len(l.body)+len(l.replies)+32), byte(l.kind)), l.isReply), l.fieldsExpire)
	b = appendDuration(appendTime(appendTime(b, l.expires, now), l.ends, now), now.Sub(l.heardUntil))
	b = binary.AppendUvarint(fields.AppendText(b, value.Flat(l.kind, l.body)), uint64(l.replies.Len()))
	for q, reply := range l.replies.All {
		b = fields.AppendText(fields.AppendText(b, []byte(q)), reply)
	}
	return appendDuration(b, l.othersHeard)
}

// decodeLent is nil for a malformed or an empty record, and keeps no reference to it.
//
// The start of the outage errs on the late side. A node keeps the earliest that it is told of and passes
// that on, so errors on the early side would add up. See TestOutageDoesNotAgeAsCopiesPassBetweenNodes.
func decodeLent(record []byte, asked, answered local.Time) *lent {
	d := decode(record)
	l := &lent{
		kind: value.Kind(d.upTo(byte(value.Kinds - 1))), isReply: d.bool(), fieldsExpire: d.bool(),
		expires: d.time(asked), ends: d.time(asked), heardUntil: answered.Add(-min(d.duration(), longestOutage)),
	}
	flat := bytes.Clone(d.Text())
	hasBody := l.isReply || !l.kind.OnlyTTL()
	if d.Bad || l.kind == value.Absent || hasBody != isOneValue(flat) || l.kind == value.String && flat[0] != '$' {
		return nil
	}
	if l.body = value.Indexed(l.kind, flat); hasBody && l.body == nil {
		return nil
	}
	l.replies = l.replies.WithAll(d.replies)
	if l.othersHeard = min(d.duration(), longestOutage); d.Bad {
		return nil
	}
	return l
}

// replies yields the kept replies of a lent copy.
func (d *decoder) replies(yield func(q value.Question, reply []byte) bool) {
	for n := d.count(); n > 0; n-- {
		q, reply := d.Text(), d.Text()
		_, size := value.ParseQuestion(q)
		if !d.Require(size == len(q) && size > 0 && isOneValue(reply)) || !yield(q, reply) {
			return
		}
	}
}

// longestOutage keeps the arithmetic on times from overflowing.
const longestOutage = 10 * 365 * 24 * time.Hour

func isOneValue(encoded []byte) bool {
	_, rest, err := resp.ParseValue(encoded)
	return len(encoded) > 0 && err == nil && len(rest) == 0
}

func appendHotKey(b []byte, e *local.Entry) []byte {
	record := binary.AppendUvarint(append(fields.AppendText(nil, e.Key()), byte(wantFor(e))), uint64(len(e.Body())+len(e.Replies())))
	var questions []string
	for q := range e.Replies().All {
		if questions = append(questions, string(q)); len(questions) == mostHotQuestions {
			break
		}
	}
	return fields.AppendText(b, appendNames(record, questions))
}

// hotKeys reads to the end, or to the first that is malformed.
func (d *decoder) hotKeys(holder string) (keys []hotKey) {
	for d.More() {
		r := decode(d.Text())
		k := hotKey{key: r.key(), want: value.Want(r.upTo(byte(value.Wants - 1))), size: r.count(), questions: r.names(), holder: holder}
		if r.Bad {
			break
		}
		keys = append(keys, k)
	}
	return keys
}
