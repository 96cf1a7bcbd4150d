package loader

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// maxParams is how many parameters a ParamSet has room for.
const maxParams = 64

// ParamSet is some of a key's parameters: bit i stands for the i-th.
type ParamSet uint64

// Has reports whether the i-th parameter is in the set.
func (s ParamSet) Has(i int) bool { return s>>i&1 == 1 }

// A Group is the keys of one loader that have certain values in some parameters, and any in the rest.
// With all parameters given, it is one key.
type Group struct {
	Given ParamSet
	// Values are those of the given parameters, in order, as from Pack.
	Values string
}

// Pack makes one text of several.
func Pack(values ...string) string {
	var packed []byte
	for _, value := range values {
		packed = append(binary.AppendUvarint(packed, uint64(len(value))), value...)
	}
	return string(packed)
}

// Unpack is the inverse of Pack. It stops at what is malformed.
func Unpack(packed string) (values []string) {
	for packed != "" {
		size, n := binary.Uvarint([]byte(packed[:min(len(packed), binary.MaxVarintLen64)]))
		if n <= 0 || size > uint64(len(packed)-n) {
			break
		}
		values, packed = append(values, packed[n:][:size]), packed[n:][size:]
	}
	return values
}

// AllParams is the set with which a group is one key.
func (l *Loader) AllParams() ParamSet { return 1<<len(l.pattern.params) - 1 }

// ParamsAmong is the set of the parameters that names has.
func (l *Loader) ParamsAmong(names map[string]string) (given ParamSet) {
	for i, q := range l.pattern.params {
		if _, named := names[q.name]; named {
			given |= 1 << i
		}
	}
	return given
}

// Group is Key for the columns of only the given parameters.
func (s *Spelling) Group(given ParamSet, values []string) (Group, bool) {
	spelt := make([]string, 0, len(values))
	for i := range s.pattern.params {
		if !given.Has(i) {
			continue
		}
		value, ok := s.comparisons[i].spell(&s.pattern.params[i], values[len(spelt)])
		if !ok {
			return Group{}, false
		}
		spelt = append(spelt, value)
	}
	return Group{given, Pack(spelt...)}, true
}

// Split returns the group that a key is in, and the rest of its parameters. It reports false for another loader's key.
func (l *Loader) Split(key string, given ParamSet) (g Group, rest string, ok bool) {
	args := make([]arg, len(l.pattern.params))
	if why, _ := l.pattern.split(key, args); why != matches {
		return g, "", false
	}
	var in, out []string
	for i, a := range args {
		if given.Has(i) {
			in = append(in, a.text)
		} else {
			out = append(out, a.text)
		}
	}
	return Group{given, Pack(in...)}, Pack(out...), true
}

// Join is the inverse of Split. A rest that was split from another group's key will do.
func (l *Loader) Join(g Group, rest string) string {
	return l.pattern.fill(g, Unpack(rest), func(text string) string { return text }, "")
}

// GlobOf returns a Redis glob that covers the group's keys, and may cover others.
func (l *Loader) GlobOf(g Group) string { return l.pattern.fill(g, nil, globEscaper.Replace, "*") }

// fill writes a key of g, whose other parameters take the values in rest, and then other.
func (p *pattern) fill(g Group, rest []string, escape func(string) string, other string) string {
	var key strings.Builder
	key.WriteString(escape(p.prefix))
	given := Unpack(g.Values)
	for i := range p.params {
		from := &rest
		if g.Given.Has(i) {
			from = &given
		}
		if len(*from) == 0 {
			key.WriteString(other)
		} else {
			key.WriteString(escape((*from)[0]))
			*from = (*from)[1:]
		}
		key.WriteString(escape(p.params[i].suffix))
	}
	return key.String()
}

// Widest is g with no more than its first given parameter.
func (g Group) Widest() Group {
	values := Unpack(g.Values)
	return Group{g.Given & (1 << bits.TrailingZeros64(uint64(g.Given))), Pack(values[:min(len(values), 1)]...)}
}

// WideGroups lists the groups that a key is in, and that are their own Widest.
func (l *Loader) WideGroups(key string) []Group {
	groups := []Group{{}}
	for i := range l.pattern.params {
		if g, _, ok := l.Split(key, 1<<i); ok {
			groups = append(groups, g)
		}
	}
	return groups
}
