package value

import (
	"tiercache/internal/resp"
)

// Collection is the body of a set, a sorted set, a list, or a hash of many fields; empty for no such key.
//
// It is a flat array of the elements, in Redis's order. Then come the offset of each of that array's parts and of its end,
// a hash table of the elements, the array's size, the count of its parts, and the kind.
type Collection []byte

const (
	trailerBytes = 2*wordBytes + 1
	// mostScanned is the parts up to which a hash needs no index.
	mostScanned = 64
)

// HasElements reports a hash, a set, a sorted set or a list.
func (k Kind) HasElements() bool { return k == Hash || k >= Set }

// width is how many parts an element has.
func (k Kind) width() int {
	if k == Hash || k == ZSet {
		return 2
	}
	return 1
}

// Indexed makes a body of a value as Redis or another node sends it. It returns nil if that is malformed.
func Indexed(kind Kind, flat resp.Value) []byte {
	if !kind.HasElements() {
		return flat
	}
	if whole, rest, err := resp.ParseValue(flat); err != nil || len(rest) > 0 || whole.Kind() != '*' {
		return nil
	}
	count, rest := flat.Children()
	if kind == Hash && count <= mostScanned {
		return flat
	}
	slots := 0
	if kind != List {
		slots = slotsFor(count / kind.width())
	}
	body := append(make([]byte, 0, len(flat)+(count+1+slots)*wordBytes+trailerBytes), flat...)
	table := make([]int32, slots)
	for i := range count {
		if rest[0] != '$' || resp.Value(rest).IsNull() || count%kind.width() != 0 {
			return nil
		}
		body = appendWord(body, len(flat)-len(rest))
		var part resp.Value
		if part, rest = resp.CutBulk(rest); slots > 0 && i%kind.width() == 0 {
			slot := hashOf(part.Bytes()) & (slots - 1)
			for table[slot] != 0 {
				slot = (slot + 1) & (slots - 1)
			}
			table[slot] = int32(i/kind.width() + 1)
		}
	}
	body = appendWord(body, len(flat))
	for _, element := range table {
		body = appendWord(body, int(element))
	}
	return append(appendWord(appendWord(body, len(flat)), count), byte(kind))
}

// Flat is the inverse of Indexed.
func Flat(kind Kind, body []byte) []byte {
	if c := Collection(body); kind.HasElements() && c.indexed() {
		return body[:c.flatSize()]
	}
	return body
}

func (c Collection) indexed() bool { return len(c) > 0 && c[len(c)-1] != '\n' }
func (c Collection) kind() Kind    { return Kind(c[len(c)-1]) }
func (c Collection) flatSize() int { return word(c, len(c)-trailerBytes) }
func (c Collection) parts() int    { return word(c, len(c)-trailerBytes+wordBytes) }

func (c Collection) between(from, to int) []byte {
	offsets := c[c.flatSize():]
	return c[word(offsets, from*wordBytes):word(offsets, to*wordBytes)]
}

// Len counts the elements.
func (c Collection) Len() int {
	if len(c) == 0 {
		return 0
	}
	return c.parts() / c.kind().width()
}

// Member is an element's encoded member, item or field.
func (c Collection) Member(i int) resp.Value {
	i *= c.kind().width()
	return c.between(i, i+1)
}

// Value is an element's encoded score or value.
func (c Collection) Value(i int) resp.Value { return c.between(2*i+1, 2*i+2) }

// Span is all the parts of some elements, as they are encoded.
func (c Collection) Span(from, to int) []byte {
	if from >= to {
		return nil
	}
	return c.between(from*c.kind().width(), to*c.kind().width())
}

// Index finds a member, or returns -1. It is not for a list.
func (c Collection) Index(member []byte) int {
	if len(c) == 0 {
		return -1
	}
	table := c[c.flatSize()+(c.parts()+1)*wordBytes : len(c)-trailerBytes]
	mask := len(table)/wordBytes - 1
	for slot := hashOf(member) & mask; ; slot = (slot + 1) & mask {
		if i := word(table, slot*wordBytes) - 1; i < 0 || string(c.Member(i).Bytes()) == string(member) {
			return i
		}
	}
}
