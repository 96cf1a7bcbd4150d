package loader

import (
	"slices"
	"strings"

	"tiercache/conf"
)

// A tableUse is one place where a base table is read.
type tableUse struct {
	*relation
	number int // in the order of the walk, so that the uses within any part of a query are a range
	read   map[string]bool
	whole  bool
	// facts hold of each row that has a bearing on the result.
	facts [][2]term
}

// A term is a column of a tableUse, a parameter of the key, or, if zero, anything else.
type term struct {
	use    *tableUse
	column *catalogColumn
	param  string
}

// mark records that a column is read.
func (u *tableUse) mark(c *catalogColumn) {
	if u.read[c.Name] {
		return
	}
	if u.read[c.Name] = true; c.Generated == "" {
		return
	}
	// MySQL escapes the quotes in the expression, so only its words are sure.
	words := anyWord.FindAllString(strings.ToLower(c.Generated), -1)
	for i, other := range u.Columns {
		needed := anyWord.FindAllString(strings.ToLower(other.Name), -1)
		if !slices.ContainsFunc(needed, func(word string) bool { return !slices.Contains(words, word) }) {
			u.mark(&u.Columns[i])
		}
	}
}

type namedTerm struct {
	name string // empty if it is not known
	term
}

// A fromItem is something in FROM that has columns.
type fromItem struct {
	alias, schema string    // as written, since MySQL may tell p from P
	use           *tableUse // if it is a base table
	columns       []namedTerm
	complete      bool // it has no other columns
	// merged is set for the columns of USING, which hide those that they are made of. For NATURAL it has none, and hides all.
	merged bool
}

func (item fromItem) column(name string) (term, bool) {
	if i := slices.IndexFunc(item.columns, func(c namedTerm) bool { return c.name == name }); i >= 0 {
		return item.columns[i].term, true
	}
	return term{}, false
}

func markWhole(items ...fromItem) {
	for _, item := range items {
		if item.use != nil {
			item.use.whole = true
		}
	}
}

// A nameScope is what names mean in one part of a query.
type nameScope struct {
	sqlContext
	outer *nameScope
	items []fromItem
	ctes  map[string]*commonTable
}

type commonTable struct {
	name          string
	columns, body phrases
	scope         *nameScope
	walking       bool
	recursive     bool // its rows are used again within it, where no condition from outside holds
}

func (s *nameScope) with(items ...fromItem) *nameScope {
	return &nameScope{sqlContext: s.sqlContext, outer: s, items: items}
}

// fold gives the form in which columns are compared.
func (w *walker) fold(name string) string {
	if w.engine == conf.MySQL {
		return strings.ToLower(name)
	}
	return name
}

var systemColumns = strings.Fields(`ctid xmin xmax cmin cmax tableoid _rowid row_start row_end`)

// mention marks all that a name might mean, in every scope, since too many columns do no harm.
func (w *walker) mention(p phrase, in *nameScope) {
	name, qualifier := w.fold(p.last()), w.fold(p.part(1))
	for s := in; s != nil; s = s.outer {
		for _, item := range s.items {
			if w.steps++; !item.complete || qualifier != "" && qualifier != w.fold(item.alias) {
				continue
			}
			switch t, found := item.column(name); {
			case found && item.use != nil:
				item.use.mark(t.column)
			case found: // a view's columns are all read
			case slices.Contains(systemColumns, name), qualifier != "" && name == "", qualifier == "" && name == item.alias && w.engine == conf.Postgres:
				markWhole(item)
			case qualifier != "" && !w.provides(p, in):
				if markWhole(item); !w.call(phrase{name: []string{name}}, 1, in) { // p.f may mean f(p)
					w.loseSight("column " + strings.Join(p.name, ".") + " (not found)")
				}
			}
		}
	}
}

// provides reports whether the nearest item that a name's qualifier names may have such a column.
func (w *walker) provides(p phrase, s *nameScope) bool {
	item := w.qualifier(p, s)
	_, found := item.column(w.fold(p.last()))
	return found || !item.complete && item.alias != ""
}

func (w *walker) qualifier(p phrase, s *nameScope) fromItem {
	for ; s != nil; s = s.outer {
		for _, item := range s.items {
			if w.steps++; item.alias == p.part(1) && (p.part(2) == "" || item.schema == "" || strings.EqualFold(item.schema, p.part(2))) {
				return item
			}
		}
	}
	return fromItem{}
}

// resolve returns the column that a name surely means.
func (w *walker) resolve(p phrase, s *nameScope) term {
	name := w.fold(p.last())
	if len(p.name) > 1 {
		t, _ := w.qualifier(p, s).column(name)
		return t
	}
	for ; s != nil; s = s.outer {
		var matches []term
		open := false
		for _, item := range slices.Backward(s.items) {
			w.steps++
			t, found := item.column(name)
			if item.merged && (found || item.columns == nil) {
				return t
			}
			if open = open || !item.complete && !item.merged; found {
				matches = append(matches, t)
			}
		}
		if len(matches) == 1 {
			return matches[0]
		} else if open || matches != nil {
			break
		}
	}
	return term{}
}

// term returns what an expression is, if it is no more than a column or a parameter.
func (w *walker) term(e phrases, s *nameScope) term {
	switch p := e.at(0); {
	case len(e) == 3 && e.has(1, "::"): // Postgres shows a view's varchar columns as cast to text
		t, to := w.term(e[:1], s), e[2].last()
		if t.use != nil && to == "text" && strings.HasPrefix(t.column.Family, "text") ||
			t.param != "" && slices.Contains([]string{"int", "integer", "bigint", "int4", "int8", "uuid", "text"}, to) {
			return t
		}
	case len(e) == 2 && p.word == "cast" && len(e[1].inner) == 3 && e[1].inner.has(1, "as"):
		return w.term(phrases{e[1].inner[0], {word: "::"}, e[1].inner[2]}, s)
	case len(e) != 1:
	case p.word == "(":
		return w.term(p.inner, s)
	case len(p.word) > 1 && p.word[0] == ':' && p.word != "::":
		return term{param: p.word[1:]}
	case p.last() != "" && p.word != `"`:
		return w.resolve(p, s)
	}
	return term{}
}

// A useRange is the uses with numbers from its first to before its second.
type useRange [2]int

// learn gives the equalities of a condition, which has been walked, to the uses whose rows are dropped if it fails.
func (w *walker) learn(condition phrases, s *nameScope, filtered useRange) {
	for _, c := range condition.conjuncts(w.engine) {
		i := c.index("=", "in")
		if i < 1 || w.spent() {
			continue
		}
		right := w.term(c[i+1:], s)
		if last := c[len(c)-1].inner; c.has(i, "in") && i == len(c)-2 && last.isQuery() {
			right = w.subqueries[&last[0]]
		}
		filtered.equate(w.term(c[:i], s), right)
	}
}

func (r useRange) equate(a, b term) {
	if a == (term{}) || b == (term{}) || a.use != nil && b.use != nil && a.column.Family != b.column.Family {
		return
	}
	for _, t := range []term{a, b} {
		if t.use != nil && r[0] <= t.use.number && t.use.number < r[1] {
			t.use.facts = append(t.use.facts, [2]term{a, b})
		}
	}
}
