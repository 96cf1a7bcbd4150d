package loader

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"tiercache/conf"
)

// A folding is what a comparison's own words have it ignore, whatever its column does.
type folding struct {
	caseless, trimmed bool
	collation         string // "binary" for MySQL's operator
}

// A usage is how a query uses one parameter, in all the places that it does.
type usage struct {
	folding
	columns []string // those that it is compared with
	// expressions are what else it is compared with. Only a query for keys can give their values.
	expressions []string
	// passedOn says that it goes into a function or an expression, so that its comparison is out of sight.
	passedOn bool
	// mixed says that its own type may not be the one in which each comparison is made.
	mixed bool
	// strayFolding is SQL around it that may fold text, in a form that is not recognised.
	strayFolding string
	unknown      string
	// ordered and wildcards say that it may match more than its equals: by < or <> and their like, or by LIKE.
	ordered   bool
	wildcards string
}

const nameSyntax = `(?:[a-z_[:^ascii:]][\w$[:^ascii:]]*|"[^"]*")`

var (
	equalities = strings.Fields(`= == <=> in is`)
	orderings  = strings.Fields(`<> != < <= > >= between`)
	likes      = strings.Fields(`like ilike ~~ ~~* !~~ !~~*`)
	searches   = strings.Fields(`~ ~* !~ !~* @@ similar regexp rlike glob match against`)
	operators  = slices.Concat(equalities, orderings, likes, searches)

	foldingWord = regexp.MustCompile(`(?i)\b(lower|upper|lcase|ucase|casefold|initcap|unaccent|[blr]?trim)"?\s*\(|\b(citext|ilike|collate)\b|~\*`)
	columnName  = regexp.MustCompile(`^(?:` + nameSyntax + ` \. )*(` + nameSyntax + `)$`)
	columnList  = regexp.MustCompile(`^` + nameSyntax + `( [.,] ` + nameSyntax + `)*$`)
	wrapperCall = regexp.MustCompile(`^(?:(lower|lcase|upper|ucase|trim|btrim) )?\( (.*) \)$`)
	castCall    = regexp.MustCompile(`^cast \( (.*) as (\w+)[a-z ]*(?:\( \d+ \) )?\)$`)
	castSuffix  = regexp.MustCompile(`^(.*) :: (\w+)(?: varying| precision| with(?:out)? time zone)?(?: \( \d+ \))?$`)
	collated    = regexp.MustCompile(`^(.*) collate ["']?([\w.-]+)["']?$`)
	anyCall     = regexp.MustCompile(`(` + nameSyntax + `) \(`)
	textTypes   = strings.Fields(`text varchar char character citext binary`)
	// formatters read no table.
	formatters = strings.Fields(`lower upper trim cast concat concat_ws coalesce json_object json_build_object jsonb_build_object`)
)

// An operand is one side of a comparison.
type operand struct {
	folding
	core          string // what is left without the recognised wrappers
	upper, citext bool
}

func parseOperand(t tokens) (o operand) {
	for o.core = t.String(); ; {
		cast := castCall.FindStringSubmatch(o.core)
		if cast == nil {
			cast = castSuffix.FindStringSubmatch(o.core)
		}
		if m := collated.FindStringSubmatch(o.core); m != nil {
			o.core, o.collation = m[1], m[2]
		} else if rest, ok := strings.CutPrefix(o.core, "binary "); ok {
			o.core, o.collation = rest, "binary"
		} else if cast != nil && (slices.Contains(textTypes, cast[2]) || strings.HasPrefix(cast[1], ":")) {
			o.core, o.citext = cast[1], o.citext || cast[2] == "citext"
			if cast[2] == "binary" {
				o.collation = "binary"
			}
		} else if m := wrapperCall.FindStringSubmatch(o.core); m != nil && balanced(m[2]) {
			trims := strings.HasSuffix(m[1], "trim")
			o.upper = o.upper || !o.caseless && strings.HasPrefix(m[1], "u")
			o.core, o.trimmed, o.caseless = m[2], o.trimmed || trims, o.caseless || m[1] != "" && !trims
		} else {
			return o
		}
	}
}

// balanced is false for what is inside the first and last brackets of f(a) || g(b).
func balanced(sql string) bool {
	depth := 0
	for token := range strings.FieldsSeq(sql) {
		if depth += nesting(token); depth < 0 {
			return false
		}
	}
	return true
}

// usageOf reads each place where the query has the parameter.
func usageOf(engine conf.Engine, query tokens, param string) (u usage) {
	var foldings []folding
	for at, token := range query {
		if token != ":"+param {
			continue
		}
		var comparison tokens // the innermost around it
		from, to := query.widen(at, at+1)
		position := 0
		for inside := true; inside; {
			if comparison == nil {
				u.noteRange(query, from, to, at)
				if query[from:to].outermost(operators...) >= 0 {
					comparison, position = query[from:to], at-from
				}
			}
			var open, end int
			if open, end, inside = query.brackets(from, to); inside {
				from, to = query.widen(open, end)
			}
		}
		switch {
		case onlyShown(query, from, to):
		case comparison == nil:
			u.passedOn, foldings = true, append(foldings, folding{})
			u.noteFolding(query.String())
		default:
			if f, compares := u.addComparison(engine, comparison, position); compares {
				foldings = append(foldings, f)
			}
		}
	}
	if foldings = slices.Compact(foldings); len(foldings) > 1 {
		u.unknown = "the query compares it in ways that differ"
	} else if len(foldings) == 1 {
		u.folding = foldings[0]
	}
	u.mixed = u.mixed || u.passedOn || len(u.columns)+len(u.expressions) > 1
	return u
}

// noteRange looks for a match of many values in query[from:to], an expression with the parameter at a position.
func (u *usage) noteRange(query tokens, from, to, at int) {
	t, before := query[from:to], query[:from].String()
	if i := t.outermost(likes...); i >= 0 && from+i < at {
		u.wildcards += `%_\`
		if to+1 < len(query) && query[to] == "escape" {
			_, quoted, _ := strings.Cut(query[to+1:].String(), "'") // it may be E'!'
			character, _, _ := strings.Cut(quoted, "'")
			u.wildcards += character
		}
	}
	if from > 1 && query[from-1] == "and" { // it may be an upper bound
		start, _ := query.widen(from-1, from-1)
		u.ordered = u.ordered || query[start:from].outermost("between") >= 0
	}
	if t.outermost(equalities...) >= 0 {
		negated := (t.outermost("not") >= 0) != (t.outermost("distinct") >= 0) && t[len(t)-1] != "null"
		u.ordered = u.ordered || negated || strings.HasSuffix(strings.TrimRight(before, "( "), " not")
	}
	u.ordered = u.ordered || t.outermost(orderings...) >= 0 || t.outermost("<<", "<<=", ">>", ">>=") >= 0 // as of networks
}

// addComparison takes one with the parameter at a position. It reports false for one that finds no rows, such as :k IS NULL.
func (u *usage) addComparison(engine conf.Engine, t tokens, at int) (f folding, compares bool) {
	i := t.outermost(operators...)
	filler := func(token string) bool { return token == "not" || token == "distinct" || token == "from" }
	operator, own, other := t[i], slices.DeleteFunc(slices.Clone(t[i+1:]), filler), slices.DeleteFunc(slices.Clone(t[:i]), filler)
	if at < i {
		own, other = other, own
	}
	like := slices.Contains(likes, operator)
	if slices.Contains(searches, operator) || like && at < i {
		u.unknown = "the query matches it by " + strings.ToUpper(operator)
	}
	param, column := parseOperand(own), parseOperand(other)
	plain := param.core == t[at]
	if plain && (column.core == "null" || column.core == "''") {
		return f, false
	}
	ignoresCase := operator == "ilike" || operator == "~~*" || like && engine == conf.SQLite
	switch {
	case !plain:
		u.passedOn = true
		if u.noteFolding(t.String()); ignoresCase {
			u.strayFolding = strings.ToUpper(operator)
		}
		if columnList.MatchString(column.core) {
			u.addColumns(column.core)
		} else if anyCall.MatchString(column.core) {
			u.unknown = "the query changes both it and its column in ways that are not recognised"
		}
		return f, true
	case column.upper && !param.caseless && !ignoresCase: // a key in lower case would find nothing
		u.expressions, column = append(u.expressions, other.String()), operand{}
	case !columnList.MatchString(column.core):
		u.expressions = append(u.expressions, column.core)
	default:
		u.addColumns(column.core)
	}
	u.mixed = u.mixed || param.citext
	return folding{
		caseless:  ignoresCase || param.caseless || param.citext || column.caseless || column.citext,
		trimmed:   param.trimmed || column.trimmed,
		collation: cmp.Or(param.collation, column.collation),
	}, true
}

func (u *usage) addColumns(list string) {
	for column := range strings.SplitSeq(list, " , ") {
		if m := columnName.FindStringSubmatch(column); m != nil && !slices.Contains(u.columns, bareName(m[1])) {
			u.columns = append(u.columns, bareName(m[1]))
		}
	}
}

func (u *usage) noteFolding(sql string) {
	u.strayFolding = cmp.Or(u.strayFolding, strings.Trim(foldingWord.FindString(sql), ` ("`))
}

// onlyShown reports whether query[from:to] is in the outermost SELECT list, and looks nothing up.
func onlyShown(query tokens, from, to int) bool {
	if query[:from].outermost("select") < 0 || query[:from].outermost("from", "where") >= 0 || slices.Contains(query[from:to], "select") {
		return false
	}
	return !slices.ContainsFunc(anyCall.FindAllStringSubmatch(query[from:to].String(), -1), func(m []string) bool {
		return !slices.Contains(formatters, m[1])
	})
}

// noteDefinitions looks for folding in what the query reads: its subqueries, and the SQL of its views and functions.
func (u *usage) noteDefinitions(engine conf.Engine, query tokens, definitions []string) {
	var all []tokens
	for from := range query {
		if query[from] == "select" {
			if open, end, ok := query.brackets(from, from+1); ok {
				all = append(all, query[open:end])
			}
		}
	}
	for _, sql := range definitions {
		if all = append(all, tokenize(engine, sql)); u.passedOn {
			u.noteFolding(sql)
		}
	}
	for i := 0; i < len(u.columns); i++ { // it grows by each column that one is another name for
		for _, t := range all {
			for at := 1; at < len(t); at++ {
				if bareName(t[at]) == u.columns[i] && (t[at-1] == "as" || t[at-1] == ")") {
					from, _ := t.widen(at, at+1)
					expression := strings.TrimSuffix(t[from:at].String(), " as")
					u.noteFolding(expression)
					u.addColumns(expression)
				}
			}
		}
	}
}
