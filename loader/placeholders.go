package loader

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tiercache/conf"
)

// A template is a query cut at its :name placeholders.
type template struct {
	engine conf.Engine
	parts  []string // one more than names
	names  []string
}

// Placeholders returns the :names that a query uses, each once, in order of first use.
func Placeholders(engine conf.Engine, query string) []string {
	t, _ := parseTemplate(engine, query)
	return t.distinct()
}

// parseTemplate finds the placeholders outside strings, quoted names and
// comments. With an error it returns those found up to the fault.
func parseTemplate(engine conf.Engine, query string) (template, error) {
	t := template{engine: engine}
	partStart := 0
	afterString := false // with only white space since
	for i := 0; i < len(query); {
		rest := query[i:]
		n := quotedLen(engine, rest)
		switch c := rest[0]; {
		case n < 0:
			return t, fmt.Errorf("the string, quoted name or comment at %.20q does not end", rest)
		case n > 0:
		case isOwnPlaceholder(engine, rest):
			return t, fmt.Errorf("write parameters as :name, not as in %.10q", rest)
		case strings.HasPrefix(rest, "::"):
			n = 2
		case c == ':' && len(rest) > 1 && isNameStart(rest[1]) && !afterString && (i == 0 || !endsValue(query[i-1])):
			for n = 2; n < len(rest) && (isNameStart(rest[n]) || isDigit(rest[n])); {
				n++
			}
			t.parts = append(t.parts, query[partStart:i])
			t.names = append(t.names, rest[1:n])
			partStart = i + n
		default:
			// A whole word, so that its last E or its $ opens no string.
			for n = 1; isWordByte(c) && n < len(rest) && isWordByte(rest[n]); {
				n++
			}
		}
		afterString = query[i+n-1] == '\'' && (rest[0] == '\'' || rest[0]|0x20 == 'e') || afterString && rest[0] <= ' '
		i += n
	}
	t.parts = append(t.parts, query[partStart:])
	return t, nil
}

// endsValue reports whether a colon straight after c is SQL's own, as in a[i:n] or JSON_OBJECT('v':v).
func endsValue(c byte) bool { return isWordByte(c) || strings.IndexByte(`)]"`, c) >= 0 }

func isNameStart(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isWordByte(c byte) bool  { return isNameStart(c) || isDigit(c) || c == '$' || c >= 0x80 }

// isOwnPlaceholder reports whether s begins with one of the engine's own
// placeholders, which would take the value meant for one of ours.
func isOwnPlaceholder(engine conf.Engine, s string) bool {
	switch engine {
	case conf.Postgres:
		return s[0] == '$' && len(s) > 1 && isDigit(s[1])
	case conf.SQLite:
		return s[0] == '?' || s[0] == '@' || s[0] == '$'
	default:
		return s[0] == '?'
	}
}

var dollarTag = regexp.MustCompile(`^\$([A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)

// quotedLen returns the length of the string, quoted name or comment that s
// begins with: 0 if there is none, and -1 if it does not end.
func quotedLen(engine conf.Engine, s string) int {
	postgres, mysql := engine == conf.Postgres, engine == conf.MySQL
	switch c := s[0]; {
	case c == '\'' || c == '"':
		return stringLen(s, 0, mysql)
	case c == '`' && !postgres:
		return stringLen(s, 0, false)
	case (c == 'E' || c == 'e') && postgres && strings.HasPrefix(s[1:], "'"):
		return stringLen(s, 1, true)
	case c == '[' && engine == conf.SQLite:
		return lenThrough(s, 1, "]")
	case c == '$' && postgres:
		if tag := dollarTag.FindString(s); tag != "" {
			return lenThrough(s, len(tag), tag)
		}
	case c == '#' && mysql, strings.HasPrefix(s, "--") && (!mysql || len(s) == 2 || s[2] <= ' '):
		line, _, _ := strings.Cut(s, "\n")
		return len(line)
	case strings.HasPrefix(s, "/*") && postgres:
		return nestedCommentLen(s)
	case strings.HasPrefix(s, "/*"):
		return lenThrough(s, 2, "*/")
	}
	return 0
}

func lenThrough(s string, from int, end string) int {
	i := strings.Index(s[from:], end)
	if i < 0 {
		return -1
	}
	return from + i + len(end)
}

// stringLen measures s through the quote that closes the one at s[open].
func stringLen(s string, open int, backslashes bool) int {
	for i := open + 1; i < len(s); i++ {
		switch {
		case s[i] == '\\' && backslashes, s[i] == s[open] && i+1 < len(s) && s[i+1] == s[open]:
			i++
		case s[i] == s[open]:
			return i + 1
		}
	}
	return -1
}

func nestedCommentLen(s string) int {
	for i, depth := 0, 0; i+1 < len(s); i++ {
		switch s[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
			if depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func (t template) distinct() []string {
	var names []string
	for _, name := range t.names {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// bind writes the query with the engine's own placeholders. The statement's
// arguments are width values for each of names, which must cover the template's.
func (t template) bind(names []string, width int) *statement {
	s := new(statement)
	var sql strings.Builder
	numbers := map[int]int{} // argument to its $number
	for i, name := range t.names {
		sql.WriteString(t.parts[i])
		for j := range width {
			if j > 0 {
				sql.WriteString(", ")
			}
			argument := slices.Index(names, name)*width + j
			if t.engine != conf.Postgres {
				s.order = append(s.order, argument)
				sql.WriteByte('?')
				continue
			}
			if numbers[argument] == 0 {
				s.order = append(s.order, argument)
				numbers[argument] = len(s.order)
			}
			sql.WriteString("$" + strconv.Itoa(numbers[argument]))
		}
	}
	sql.WriteString(t.parts[len(t.names)])
	s.sql = sql.String()
	return s
}
