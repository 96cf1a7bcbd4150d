package loader

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

type paramType string

const (
	typeInt  paramType = "int"
	typeUUID paramType = "uuid"
	typeText paramType = "text"
)

const uuidLen = 36

// A pattern is a literal prefix and then parameters, each followed by a literal.
// A key splits in at most one way, in one pass and without backtracking.
type pattern struct {
	prefix string
	params []param
}

type param struct {
	name   string
	typ    paramType
	suffix string // the literal that follows; only the last may be empty
	last   bool

	min, max  int64
	maxLen    int            // in characters; 0 for no limit
	regex     *regexp.Regexp // anchored at both ends; may be nil
	automaton automaton      // of regex
}

var paramSyntax = regexp.MustCompile(`<([A-Za-z_][A-Za-z0-9_]*):(int|uuid|text)>`)

func parsePattern(text string) (*pattern, error) {
	if text == "" || !utf8.ValidString(text) {
		return nil, errors.New("want a pattern such as product:<id:int>")
	}
	literals := paramSyntax.Split(text, -1)
	for _, literal := range literals {
		if strings.ContainsAny(literal, "<>") {
			return nil, fmt.Errorf("cannot read %q: a parameter is written <name:type>, and the types are int, uuid and text", literal)
		}
	}
	p := &pattern{prefix: literals[0]}
	found := paramSyntax.FindAllStringSubmatch(text, -1)
	for i, m := range found {
		next := param{name: m[1], typ: paramType(m[2]), suffix: literals[i+1], min: math.MinInt64, max: math.MaxInt64}
		next.last = i == len(found)-1
		switch {
		case p.index(next.name) >= 0:
			return nil, fmt.Errorf("the parameter %s appears twice", next.name)
		case !next.last && next.suffix == "":
			return nil, fmt.Errorf("put a separator such as \":\" after %s", m[0])
		case !next.last && next.typ == typeInt && isDigit(next.suffix[0]):
			return nil, fmt.Errorf("the separator after %s cannot begin with a digit", m[0])
		}
		p.params = append(p.params, next)
	}
	return p, nil
}

// index returns the position of the named parameter, or -1.
func (p *pattern) index(name string) int {
	return slices.IndexFunc(p.params, func(q param) bool { return q.name == name })
}

func (p *pattern) names() []string {
	names := make([]string, len(p.params))
	for i := range p.params {
		names[i] = p.params[i].name
	}
	return names
}

// A mismatch is a constant reason that a key is not a pattern's, so that
// finding one allocates nothing.
type mismatch string

const (
	matches       mismatch = ""
	otherShape    mismatch = "does not have the pattern's shape"
	notInt        mismatch = "is not a 64-bit integer in its plain spelling"
	notUUID       mismatch = "is not a lower-case uuid"
	emptyText     mismatch = "is empty"
	belowMin      mismatch = "is below its min"
	aboveMax      mismatch = "is above its max"
	tooLong       mismatch = "is longer than its max_len"
	outsideRegexp mismatch = "does not match its regex"
)

// split checks key, and stores its parameters in args unless that is nil.
// With a mismatch other than otherShape it returns the parameter at fault.
func (p *pattern) split(key string, args []arg) (mismatch, *param) {
	rest, ok := strings.CutPrefix(key, p.prefix)
	if !ok {
		return otherShape, nil
	}
	for i := range p.params {
		q := &p.params[i]
		end := len(rest) - len(q.suffix)
		if i < len(p.params)-1 {
			end = q.end(rest)
		}
		if end < 0 || end > len(rest) || !strings.HasPrefix(rest[end:], q.suffix) {
			return otherShape, nil
		}
		if why := q.check(rest[:end]); why != matches {
			return why, q
		}
		if args != nil {
			args[i] = arg{text: rest[:end], isInt: q.typ == typeInt}
		}
		rest = rest[end+len(q.suffix):]
	}
	if rest != "" {
		return otherShape, nil
	}
	return matches, nil
}

// end finds where a parameter that is not the last one stops.
func (q *param) end(s string) int {
	switch q.typ {
	case typeUUID:
		return uuidLen
	case typeInt:
		n := 1 // a sign or a digit
		for n < len(s) && isDigit(s[n]) {
			n++
		}
		return n
	default:
		_, size := utf8.DecodeRuneInString(q.suffix)
		return strings.Index(s, q.suffix[:size])
	}
}

func (q *param) check(value string) mismatch {
	switch q.typ {
	case typeInt:
		switch n, ok := canonicalInt(value); {
		case !ok:
			return notInt
		case n < q.min:
			return belowMin
		case n > q.max:
			return aboveMax
		}
	case typeUUID:
		if !canonicalUUID(value) {
			return notUUID
		}
	case typeText:
		if value == "" {
			return emptyText
		}
	}
	if q.maxLen > 0 && len(value) > q.maxLen && utf8.RuneCountInString(value) > q.maxLen {
		return tooLong
	}
	if q.regex != nil && !q.regex.MatchString(value) {
		return outsideRegexp
	}
	return matches
}

// admits reports whether a key can hold value for this parameter, and would split back into it.
func (q *param) admits(value string) bool {
	return q.check(value) == matches && (q.last || q.end(value+q.suffix) == len(value))
}

// first returns the first of values that q admits.
func (q *param) first(values ...string) (string, bool) {
	if i := slices.IndexFunc(values, q.admits); i >= 0 {
		return values[i], true
	}
	return "", false
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

func (p *pattern) glob() string { return p.fill(Group{}, nil, globEscaper.Replace, "*") }

// canonicalInt accepts only what strconv.FormatInt writes. It does not call
// strconv.ParseInt, whose errors allocate.
func canonicalInt(s string) (int64, bool) {
	digits, negative := strings.CutPrefix(s, "-")
	if digits == "" || len(digits) > 19 || digits[0] == '0' && len(s) > 1 {
		return 0, false
	}
	var n uint64
	for i := range len(digits) {
		if !isDigit(digits[i]) {
			return 0, false
		}
		n = n*10 + uint64(digits[i]-'0')
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

func canonicalUUID(s string) bool {
	if len(s) != uuidLen {
		return false
	}
	for i := range len(s) {
		if c := s[i]; i == 8 || i == 13 || i == 18 || i == 23 {
			if c != '-' {
				return false
			}
		} else if !isDigit(c) && (c < 'a' || c > 'f') {
			return false
		}
	}
	return true
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (p *pattern) hasText() bool {
	return slices.ContainsFunc(p.params, func(q param) bool { return q.typ == typeText })
}
