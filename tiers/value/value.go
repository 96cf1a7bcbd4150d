// Package value is what the node knows of each type of Redis value: how it is
// fetched, how a copy holds it, and which reads that copy answers. Each type has a file.
package value

import "tiercache/internal/resp"

// Kind is what a copy knows of its key. Nodes exchange these numbers.
type Kind uint8

// The kinds of copy.
const (
	Absent Kind = iota // there is no such key, or no such row
	String             // the body is the value, encoded as a bulk string
	Hash               // the body is the names and values, encoded as a flat array; if they are many, a Collection
	Exists             // only the key's TTL is known
	Large              // as Exists, and it is no hash that is worth fetching whole
	Set                // the body is a Collection
	ZSet               // likewise, of members and scores
	List               // likewise
	Kinds              // how many there are
)

// Want is how much of a key a read fetches.
type Want uint8

// What a read can want.
const (
	WantTTL       Want = iota // only whether the key exists, and for how long
	WantString                // its value
	WantSmallHash             // its fields, unless they are many or large
	WantRow                   // its value, fields or elements, whatever their size
	Wants                     // how many there are
)

var noString = [Wants]bool{WantTTL: true, WantSmallHash: true, WantRow: true}

var kinds = [...]struct {
	typeName, description string
	answers               [Wants]bool
}{
	Absent: {"none", "no such key", [Wants]bool{true, true, true, true}},
	String: {"string", "a string", [Wants]bool{true, true, true, true}},
	Hash:   {"hash", "a hash", noString},
	Set:    {"set", "a set", noString},
	ZSet:   {"zset", "a sorted set", noString},
	List:   {"list", "a list", noString},
	Exists: {"", "only its TTL", [Wants]bool{WantTTL: true}},
	Large:  {"", "only its TTL", noString},
}

// Answers reports whether a copy of this kind tells all that a fetch would.
func (k Kind) Answers(want Want) bool { return kinds[k].answers[want] }

// TypeName is TYPE's reply, or empty if only Redis knows it.
func (k Kind) TypeName() string { return kinds[k].typeName }

func (k Kind) String() string { return kinds[k].description }

// OnlyTTL reports a key that exists, and whose value is not held.
func (k Kind) OnlyTTL() bool { return k == Exists || k == Large }

// KindOf is the kind of a copy's body.
func KindOf(body resp.Value) Kind {
	if c := Collection(body); c.indexed() {
		return c.kind()
	} else if body.Kind() == '*' {
		return Hash
	}
	return String
}

// Fetched is what Redis holds. Body aliases its replies.
type Fetched struct {
	Kind Kind
	Body resp.Value
	// TTL is in milliseconds, or NoTTL. With FieldsExpire it is a field's, and not the key's.
	TTL          int64
	FieldsExpire bool
}

// NoTTL is PTTL's reply for a key that does not expire.
const NoTTL = -1

var absent = Fetched{Kind: Absent, TTL: NoTTL}

// AppendFetch encodes the commands that read a key. They always ask for its TTL too, since a key that
// has expired pushes nothing until Redis reaps it. fieldsExpire says that this Redis's hash fields may.
func AppendFetch(wire []byte, name string, want Want, fieldsExpire bool) (_ []byte, commands int) {
	switch want {
	case WantTTL:
		return appendPTTL(wire, name), 1
	case WantString:
		return appendPTTL(appendGet(wire, name), name), 2
	}
	return appendHashFetch(wire, name, want == WantSmallHash, fieldsExpire), 1
}

// Parse decodes their replies, none of which is an error.
func Parse(want Want, replies []resp.Value) Fetched {
	switch want {
	case WantTTL:
		if ttl := number(replies[0]); ttl != -2 {
			return Fetched{Kind: Exists, TTL: ttl}
		}
		return absent
	case WantString:
		return parseString(replies[0], replies[1])
	}
	return ParseLuaRead(replies[0])
}

func appendPTTL(wire []byte, name string) []byte {
	return resp.AppendBulk(append(wire, "*2\r\n$4\r\nPTTL\r\n"...), name)
}

func number(v resp.Value) int64 {
	n, _ := v.Int()
	return n
}
