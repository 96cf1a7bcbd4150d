package loader

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"tiercache/conf"
)

// tokens are SQL without its comments. Words are in lower case, a quoted name is in double quotes, and a placeholder is :name.
type tokens []string

var (
	signSyntax = regexp.MustCompile(`^(?:::|[<>=!~@#|&*-]*[<>=~@|*]|(?s:.))`)
	oneWord    = regexp.MustCompile(`^[\w.-]+$`)
)

// lexemes cuts SQL into words, signs, strings, quoted names and comments, each as it is written.
func lexemes(engine conf.Engine, sql string) iter.Seq[string] {
	const longestSign = 64 // or a long run of signs would be read again for each one
	return func(yield func(string) bool) {
		for n := 0; sql != ""; sql = sql[n:] {
			switch n = quotedLen(engine, sql); {
			case n < 0:
				n = len(sql)
			case n == 0 && isWordByte(sql[0]):
				for n < len(sql) && isWordByte(sql[n]) {
					n++
				}
			case n == 0 && sql[0] <= ' ':
				n = 1
			case n == 0:
				n = len(signSyntax.FindString(sql[:min(len(sql), longestSign)]))
			}
			if sql[0] > ' ' && !yield(sql[:n]) {
				return
			}
		}
	}
}

func tokenize(engine conf.Engine, sql string) (all tokens) {
	t, _ := parseTemplate(engine, sql) // compile or the database has read it
	for i, part := range t.parts {
		for text := range lexemes(engine, part) {
			switch n := quotedLen(engine, text); {
			case n <= 0:
				all = append(all, strings.ToLower(text))
			case strings.IndexByte("-#/", text[0]) >= 0:
			case strings.IndexByte("\"`[", text[0]) >= 0:
				all = append(all, `"`+text[1:n-1]+`"`)
			case oneWord.MatchString(text[1 : n-1]), len(all) > 0 && all[len(all)-1] == "escape": // a collation, or LIKE's escape
				all = append(all, text)
			default:
				all = append(all, "''")
			}
		}
		if i < len(t.names) {
			all = append(all, ":"+t.names[i])
		}
	}
	return all
}

func (t tokens) String() string { return strings.Join(t, " ") }

// nesting is what a token adds to the depth of brackets.
func nesting(token string) int {
	switch token {
	case "(", "[":
		return 1
	case ")", "]":
		return -1
	default:
		return 0
	}
}

// outermost returns the position of the first of words that is outside all brackets, or -1.
func (t tokens) outermost(words ...string) int {
	depth := 0
	for i, token := range t {
		if depth += nesting(token); depth == 0 && slices.Contains(words, token) {
			return i
		}
	}
	return -1
}

var separators = strings.Fields(`, ; and or xor where on having select distinct from case when then else end escape order group by
	limit offset fetch for window union intersect except join inner left right full cross natural straight_join`)

// widen grows t[from:to] to the whole expression that it is in, within the same brackets.
func (t tokens) widen(from, to int) (int, int) {
	ends := func(i int) bool {
		switch t[i] {
		case "left", "right": // also functions
			return i+1 == len(t) || t[i+1] != "("
		case "distinct", "from": // also in IS NOT DISTINCT FROM
			return !slices.Contains(t[max(0, i-3):i], "is") || !slices.Contains(t[max(0, i-1):i+1], "distinct")
		default:
			return slices.Contains(separators, t[i])
		}
	}
	for depth := 0; from > 0; from-- {
		if depth -= nesting(t[from-1]); depth < 0 || depth == 0 && ends(from-1) {
			break
		}
	}
	for depth := 0; to < len(t); to++ {
		if depth += nesting(t[to]); depth < 0 || depth == 0 && ends(to) {
			break
		}
	}
	return from, to
}

// brackets returns the innermost brackets around t[from:to], as a range that includes them.
func (t tokens) brackets(from, to int) (int, int, bool) {
	for depth := 0; depth >= 0; depth -= nesting(t[from]) {
		if from--; from < 0 {
			return 0, 0, false
		}
	}
	for depth := 0; depth >= 0 && to < len(t); to++ {
		depth += nesting(t[to])
	}
	return from, to, true
}

// bareName is a name without its quotes, in lower case.
func bareName(token string) string { return strings.ToLower(strings.Trim(token, `"`)) }

// unionBranches cuts a query at each UNION, unless its parts cannot stand alone.
func unionBranches(engine conf.Engine, query string) []string {
	if tokenize(engine, query).outermost("with", "order") >= 0 {
		return []string{query}
	}
	var branches []string
	start := 0
	for _, at := range unionSyntax.FindAllStringIndex(query, -1) {
		// Within a string, a comment or brackets, it is no outermost token.
		if tokenize(engine, query[start:at[1]]).outermost("union") >= 0 {
			branches, start = append(branches, query[start:at[0]]), at[1]
		}
	}
	return append(branches, query[start:])
}

var unionSyntax = regexp.MustCompile(`(?i)\bUNION(\s+(ALL|DISTINCT))?\b`)
