package server

import (
	"io"
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// How the keys that a forwarded command reads are counted, once Redis has answered.

// forwardedRead is one of those keys.
type forwardedRead struct {
	key  local.Key
	want value.Want
	// Its answer is the reply. In a transaction it is in that command's result, and in an MGET that element. Each is -1 otherwise.
	command, element int32
}

// appendReads appends the keys that the command reads, given its place in a transaction or -1.
func (r *request) appendReads(reads []forwardedRead, db, command int) []forwardedRead {
	getEx := r.spec.Name == "getex"
	if !r.onlyReads() && !getEx || r.effect == tiers.Anything || r.is(namesChannels|runsInMulti) { // WATCH reads nothing
		return reads
	}
	for i, at := range r.keys {
		read := forwardedRead{local.KeyOf(db, r.args[at]), value.WantTTL, int32(command), -1}
		if getEx || r.read != nil && r.read.passesValues {
			read.want = value.WantString
		}
		if r.read == readMGet {
			read.element = int32(i)
		}
		reads = append(reads, read)
	}
	return reads
}

// countedAlready leaves out the loader keys, which their loads have counted.
func (f *forwarded) countedAlready() {
	f.reads = slices.DeleteFunc(f.reads, func(read forwardedRead) bool { return f.s.tiers.LoaderOf(read.key.DB(), read.key.Name()) != nil })
}

// countReads comes before the reply is sent, so that a nil is known before the SET that follows it.
func (f *forwarded) countReads(reply resp.Value) {
	var results, elements []resp.Value
	elementsOf := func(v resp.Value) []resp.Value {
		if v.Kind() != '*' || f.Rest != nil { // only the start is at hand
			return nil
		}
		return v.Elements()
	}
	for i, read := range f.reads {
		answer := reply
		if read.command >= 0 {
			if i == 0 {
				results = elementsOf(reply)
			}
			if reply.IsNull() { // a watched key has changed, and nothing ran
				return
			} else if int(read.command) < len(results) {
				answer = results[read.command]
			}
		}
		if read.element == 0 {
			elements = elementsOf(answer)
		}
		if read.element >= 0 && int(read.element) < len(elements) {
			answer = elements[read.element]
		}
		f.s.cache.CountForwarded(read.key, read.want, answer, f.Failed)
	}
}

// soleRead is the key that the whole reply is about, or empty.
func (f *forwarded) soleRead() local.Key {
	if len(f.reads) != 1 || f.reads[0].command >= 0 {
		return ""
	}
	return f.reads[0].key
}

// sendRest follows the start of a reply with its rest, which may be nil, and reports whether all of
// that was written. A large reply is the only measure of a key that has no copy; key may be empty.
func sendRest(s *session, key local.Key, start resp.Value, rest *upstream.Rest) (whole bool) {
	if key == "" || rest == nil && len(start) < local.LeastPassed {
		return rest == nil || s.out.Stream(rest)
	}
	measured := &measuredRest{Rest: rest}
	_, _ = measured.Write(start) // it never fails
	if whole = rest == nil || s.out.Stream(measured); whole {
		s.tiers.L1.Passed(key, measured.Bytes)
	}
	return whole
}

type measuredRest struct {
	*upstream.Rest
	resp.Meter
}

func (m *measuredRest) WriteTo(w io.Writer) (int64, error) {
	return m.Rest.WriteTo(io.MultiWriter(&m.Meter, w))
}
