package loader

import (
	"slices"
	"strings"

	"tiercache/conf"
)

// A phrase is a sign, a word, a name with its qualifiers, or a pair of brackets with all that is in them.
type phrase struct {
	// word is in lower case, and "(" for round brackets. It is empty for a name that cannot be a keyword.
	word  string
	name  []string // as the catalog would spell it; the last part is "" for a star
	label bool     // it follows AS or ::, so it is no column and no function
	inner phrases
}

type phrases []phrase

const maxNesting = 200

// parsePhrases takes SQL cut at its placeholders. It reports false if it may have lost some meaning.
func parsePhrases(t template) (phrases, bool) {
	open, ok := []phrases{nil}, true
	for i, part := range t.parts {
		for text := range lexemes(t.engine, part) {
			top := &open[len(open)-1]
			switch quoted := quotedLen(t.engine, text); {
			case quoted < 0, nesting(text) > 0 && len(open) > maxNesting, nesting(text) < 0 && len(open) == 1:
				return open[0], false
			case quoted > 0 && strings.IndexByte("-#/", text[0]) >= 0:
				ok = ok && (t.engine != conf.MySQL || !strings.HasPrefix(text, "/*!") && !strings.HasPrefix(text, "/*M!")) // which are code
			case nesting(text) > 0:
				*top = append(*top, phrase{word: text})
				open = append(open, nil)
			case nesting(text) < 0:
				open = open[:len(open)-1]
				outer := open[len(open)-1]
				outer[len(outer)-1].inner = *top
				open[len(open)-1] = outer.withoutIndexHint()
			default:
				ok = ok && (text[0] != '"' || !top.has(len(*top)-2, "u") || !top.has(len(*top)-1, "&")) // U&"\0061"
				*top = top.add(newPhrase(t.engine, text, quoted > 0))
			}
		}
		if i < len(t.names) {
			open[len(open)-1] = append(open[len(open)-1], phrase{word: ":" + t.names[i]})
		}
	}
	return open[0], ok && len(open) == 1
}

func newPhrase(engine conf.Engine, text string, quoted bool) (p phrase) {
	name := text
	switch mark := text[:1]; {
	case quoted && (mark == `"` || mark == "`"):
		if name = strings.ReplaceAll(text[1:len(text)-1], mark+mark, mark); mark == `"` && engine == conf.MySQL {
			p.word = mark // a string or a name, by sql_mode
		}
	case quoted:
		return phrase{word: "'"}
	case !isWordByte(text[0]) || strings.Trim(text, "0123456789") == "":
		return phrase{word: text}
	default:
		if p.word = lowerASCII(text); engine == conf.Postgres {
			name = p.word
		}
	}
	const longestName = 63
	if engine == conf.Postgres && len(name) > longestName {
		name = strings.ToValidUTF8(name[:longestName], "")
	}
	p.name = []string{name}
	return p
}

func lowerASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] |= 0x20
		}
	}
	return string(b)
}

// add appends p, or joins it to the name that qualifies it.
func (s phrases) add(p phrase) phrases {
	switch n := len(s); {
	case s.has(n-1, ".") && s.at(n-2).name != nil && (p.name != nil || p.word == "*"):
		s[n-2].word, s[n-2].name = "", append(s[n-2].name, p.last())
		return s[:n-1]
	case p.name != nil && s.has(n-1, "as", "::"), p.name != nil && s.has(n-1, ".") && s.has(n-2, "(", "["):
		p.word, p.label = "", true
	}
	return append(s, p)
}

// withoutIndexHint drops a last USE INDEX FOR ORDER BY (i) or its like, whose words would pass for clauses.
func (s phrases) withoutIndexHint() phrases {
	for _, length := range []int{3, 5, 6} {
		if i := len(s) - length; s.has(i, "use", "force", "ignore") && s.has(i+1, "index", "key") && s.has(i+2, "(", "for") {
			return s[:i]
		}
	}
	return s
}

// last is a name without its qualifiers.
func (p phrase) last() string { return p.part(0) }

// part counts from the end of a name.
func (p phrase) part(back int) string {
	if back >= len(p.name) {
		return ""
	}
	return p.name[len(p.name)-1-back]
}

func (s phrases) at(i int) phrase {
	if i < 0 || i >= len(s) {
		return phrase{}
	}
	return s[i]
}

func (s phrases) from(i int) phrases { return s[min(i, len(s)):] }

func (s phrases) has(i int, words ...string) bool { return slices.Contains(words, s.at(i).word) }

func (s phrases) index(words ...string) int {
	return slices.IndexFunc(s, func(p phrase) bool { return slices.Contains(words, p.word) })
}

// mentions looks within brackets too.
func (s phrases) mentions(words ...string) bool {
	return s.index(words...) >= 0 || slices.ContainsFunc(s, func(p phrase) bool { return p.inner.mentions(words...) })
}

func (s phrases) split(words ...string) (parts []phrases) {
	for len(s) > 0 {
		i := s.index(words...)
		if i < 0 {
			i = len(s)
		}
		parts, s = append(parts, s[:i]), s.from(i+1)
	}
	return parts
}

var setOperators = []string{"union", "intersect", "except"}

// isQuery tells a subquery from an expression or a join, by what is within its brackets.
func (s phrases) isQuery() bool {
	if s.has(0, "(") && (len(s) == 1 || s.has(1, "order", "limit", "offset", "fetch")) {
		return s[0].inner.isQuery()
	}
	// Postgres allows a column named values.
	return s.has(0, "select", "with", "table") || s.has(0, "values") && s.has(1, "(", "row") || s.index(setOperators...) >= 0
}

// clauses cuts a SELECT at its keywords.
func (s phrases) clauses(engine conf.Engine) map[string]phrases {
	all, current := map[string]phrases{}, ""
	for i, p := range s {
		starts := false
		switch p.word {
		case "select":
			starts = i == 0 // another follows an operator that is not known, such as MariaDB's MINUS
		case "where", "having", "limit", "fetch":
			starts = true
		case "from":
			starts = all["from"] == nil && (!s.has(i-1, "distinct") || !s.has(i-2, "is", "not"))
		case "group", "order":
			starts = s.has(i+1, "by")
		case "window":
			starts = s.has(i+2, "as") && s.has(i+3, "(")
		case "offset":
			starts = engine == conf.Postgres || s.has(i+2, "row", "rows")
		case "for":
			starts = s.has(i+1, "update", "share", "no", "key")
		case "lock":
			starts = s.has(i+1, "in") && s.has(i+2, "share")
		}
		if starts {
			current = p.word
		} else {
			all[current] = append(all[current], p)
		}
	}
	return all
}

// conjuncts returns conditions that all hold if s does.
func (s phrases) conjuncts(engine conf.Engine) (all []phrases) {
	if s.index("or", "xor") >= 0 || engine == conf.MySQL && s.index("||") >= 0 || s.isQuery() {
		return nil
	}
	parts := s.split("and")
	lastEnd := -1
	for i, part := range parts {
		if part.index("end") >= 0 {
			lastEnd = i
		}
	}
	afterCase := false
	for i, part := range parts {
		switch afterCase = afterCase || part.index("case") >= 0; {
		case afterCase && i <= lastEnd, i > 0 && parts[i-1].index("between") >= 0: // that AND is theirs
		case len(part) == 1 && part.has(0, "("):
			all = append(all, part[0].inner.conjuncts(engine)...)
		default:
			all = append(all, part)
		}
	}
	return all
}
