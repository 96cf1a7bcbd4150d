package loader

import (
	"regexp"
	"slices"
	"strings"

	"tiercache/conf"
)

var (
	clockWords = strings.Fields(`current_timestamp current_date current_time localtimestamp localtime utc_timestamp utc_date utc_time`)
	clockCalls = strings.Fields(`now clock_timestamp statement_timestamp transaction_timestamp timeofday sysdate curdate curtime`)
	// timeCalls read the clock when they are given no time.
	timeCalls = strings.Fields(`unix_timestamp unixepoch julianday datetime date time strftime timediff`)
	// clockTexts are those that Postgres reads as a time that depends on the clock.
	clockTexts = strings.Fields(`'now' 'today' 'tomorrow' 'yesterday'`)
	timeTypes  = strings.Fields(`timestamptz timestamp date timetz time zone`)

	timeComparisons = slices.Concat(orderings, strings.Fields(`= == <=> in @> <@ overlaps`))
	// timeKeywords are the words of a comparison with the clock that name no column.
	timeKeywords = strings.Fields(`and or not between symmetric in overlaps null true false select from as case when then else end
		interval at with without epoch microsecond second minute hour day week month quarter year`)
	plainName = regexp.MustCompile(`^` + nameSyntax + `$`)
)

// OutlivesItsRows reports that the query compares a column with the current time and the loader has no
// `expires`. The query's result then changes with no write, and nothing drops the cached value.
func (l *Loader) OutlivesItsRows() bool {
	return l.Computed == nil && l.Conf.Expires == "" && comparesWithClock(l.Database.Conf.Engine, l.Conf.Query)
}

func comparesWithClock(engine conf.Engine, sql string) bool {
	t := tokenize(engine, sql).bracketCases()
	var aliases []string // as in WITH c AS (SELECT now() AS t)
	for at := range t {
		if !t.readsClock(engine, at) && !slices.Contains(aliases, t[at]) {
			continue
		}
		from, to := t.widen(at, at+1)
		if to-from > 2 && t[to-2] == "as" && !t[from:to].namesColumn() && !slices.Contains(timeTypes, t[to-1]) {
			aliases = append(aliases, t[to-1])
		}
		for inside := true; inside; {
			from, to = t.withBounds(t.widen(from, to))
			if t[from:to].compares(engine) && t[from:to].namesColumn() {
				return true
			}
			from, to, inside = t.brackets(from, to)
		}
	}
	return false
}

// token is t[i], or "" beyond either end.
func (t tokens) token(i int) string {
	if i < 0 || i >= len(t) {
		return ""
	}
	return t[i]
}

// bracketCases puts each CASE in brackets, so that its branches lead to the expression that it is in.
func (t tokens) bracketCases() (all tokens) {
	open := 0
	for i, token := range t {
		switch qualified := t.token(i-1) == "."; {
		case token == "case" && !qualified:
			all, open = append(all, "(", token), open+1
		case token == "end" && !qualified && open > 0:
			all, open = append(all, token, ")"), open-1
		default:
			all = append(all, token)
		}
	}
	return all
}

// readsClock reports whether the current time comes in at t[at].
func (t tokens) readsClock(engine conf.Engine, at int) bool {
	word, before, after := strings.ToLower(t[at]), t.token(at-1), t.token(at+1)
	switch {
	case slices.Contains(clockWords, word):
		return before != "."
	case slices.Contains(clockTexts, word):
		cast := (after == "::" || after == "as") && slices.Contains(timeTypes, t.token(at+2)) || slices.Contains(timeTypes, before)
		ordered := func(token string) bool { return token != "<>" && token != "!=" && slices.Contains(orderings, token) }
		return engine == conf.Postgres && (cast || ordered(before) || ordered(after))
	case after != "(":
		return false
	case slices.Contains(clockCalls, word):
		return true
	}
	_, end, _ := t.brackets(at+2, at+2)
	args := t[at+2 : max(at+2, end-1)]
	switch {
	case word == "age": // of one time, since today
		return engine == conf.Postgres && args.outermost(",") < 0
	case !slices.Contains(timeCalls, word):
		return false
	case engine != conf.SQLite:
		return len(args) == 0
	case word == "strftime": // its format comes first
		comma := args.outermost(",")
		if comma < 0 {
			return true
		}
		args = args[comma+1:]
	}
	return len(args) == 0 || strings.HasPrefix(args[0], "'subsec") ||
		slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, "'now'") || arg == `"now"` })
}

// withBounds grows an expression over the AND of a BETWEEN that it is part of.
func (t tokens) withBounds(from, to int) (int, int) {
	if t.token(from-1) == "and" {
		if start, _ := t.widen(from-1, from-1); t[start:from].outermost("between") >= 0 {
			return start, to
		}
	}
	if t.token(to) == "and" && t[from:to].outermost("between") >= 0 {
		_, to = t.widen(to+1, to+1)
	}
	return from, to
}

func (t tokens) compares(engine conf.Engine) bool {
	return t.outermost(timeComparisons...) >= 0 || engine == conf.Postgres && t.outermost("&") >= 0 // half of the ranges' &&
}

func (t tokens) namesColumn() bool {
	for i, token := range t {
		before, after := t.token(i-1), t.token(i+1)
		switch {
		case !plainName.MatchString(token), after == "(", after == ".", before == "::", before == "as":
		case slices.Contains(clockWords, token):
		case slices.Contains(timeKeywords, token), slices.Contains(timeTypes, token):
			// Columns are called day and date too.
			if before == "." || (i == 0 && slices.Contains(timeComparisons, after)) || (after == "" && slices.Contains(timeComparisons, before)) {
				return true
			}
		default:
			return true
		}
	}
	return false
}
