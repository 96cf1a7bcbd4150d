package loader

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tiercache/conf"
)

var joinWords = strings.Fields(`join straight_join natural inner cross left right full outer`)

// A fromParser reads the tables and joins between two commas of FROM.
type fromParser struct {
	*walker
	rest  phrases
	outer *nameScope
}

func (w *walker) fromList(list phrases, outer *nameScope, before ...fromItem) []fromItem {
	items := slices.Clone(before)
	for _, part := range list.split(",") {
		f := fromParser{w, part, outer}
		if items = append(items, f.joins(slices.Clip(items))...); len(f.rest) > 0 {
			w.puzzled(outer)
		}
	}
	return items[len(before):]
}

func (f *fromParser) take(words ...string) bool {
	found := f.rest.has(0, words...)
	if found {
		f.rest = f.rest[1:]
	}
	return found
}

func (f *fromParser) next() (p phrase) {
	p, f.rest = f.rest.at(0), f.rest.from(1)
	return p
}

// atJoin is false for the functions LEFT and RIGHT, and for a column named full.
func (f *fromParser) atJoin() bool {
	return f.rest.has(0, "join", "straight_join") || f.rest.has(0, joinWords...) && f.rest.has(1, joinWords...)
}

// joins takes an item and all that is joined to it. Those before it are visible to LATERAL.
func (f *fromParser) joins(before []fromItem) []fromItem {
	f.depth++
	defer func() { f.depth-- }()
	if f.spent() {
		return nil
	}
	first := len(f.uses)
	items := f.primary(before)
	for f.atJoin() && !f.spent() {
		var kind phrases
		for f.atJoin() && kind.index("join", "straight_join") < 0 {
			kind = append(kind, f.next())
		}
		middle, natural := len(f.uses), kind.has(0, "natural")
		f.steps += len(before) + len(items)
		// A join that must have a condition takes all up to it, as in a JOIN b JOIN c ON x ON y.
		operand := f.primary
		if !natural && kind.index("cross") < 0 && (f.engine == conf.Postgres || kind.index("left", "right") >= 0) {
			operand = f.joins
		}
		right := operand(slices.Concat(before, items))
		filtered := useRange{first, len(f.uses)}
		switch kind.at(kind.index("left", "right", "full")).word {
		case "left":
			filtered[0] = middle
		case "right":
			filtered[1] = middle
		case "full":
			filtered = useRange{}
		}
		both := slices.Concat(items, right)
		switch {
		case natural:
			markWhole(both...)
			both = append(both, fromItem{merged: true})
		case f.take("using"):
			both = append(both, f.using(items, right, kind, filtered))
			if f.take("as") { // it names the merged columns
				both[len(both)-1].alias = f.next().last()
			}
		case f.take("on"):
			condition := f.rest
			for len(f.rest) > 0 && !f.atJoin() && !f.rest.has(0, "on", "using") {
				f.next()
			}
			condition = condition[:len(condition)-len(f.rest)]
			s := f.outer.with(both...)
			f.expression(condition, s)
			f.learn(condition, s, filtered)
		}
		items = both
	}
	return items
}

func (f *fromParser) using(left, right []fromItem, kind phrases, filtered useRange) fromItem {
	merged := fromItem{merged: true}
	for _, e := range f.next().inner.split(",") {
		f.expression(e, &nameScope{sqlContext: f.outer.sqlContext, items: slices.Concat(left, right)})
		a, b := f.term(e, &nameScope{items: left}), f.term(e, &nameScope{items: right})
		filtered.equate(a, b)
		if kind.index("right") >= 0 {
			a = b
		} else if kind.index("full") >= 0 {
			a = term{}
		}
		merged.columns = append(merged.columns, namedTerm{f.fold(e.at(0).last()), a})
	}
	return merged
}

// primary takes a table, a subquery, a function or a join in brackets, with its alias.
func (f *fromParser) primary(before []fromItem) []fromItem {
	var item fromItem
	lateral, s := f.outer.with(before...), f.outer
	if f.take("lateral") {
		s = lateral
	}
	if f.engine == conf.Postgres && f.take("only") && f.rest.has(0, "(") {
		f.rest = slices.Concat(f.rest[0].inner, f.rest[1:])
	}
	switch p := f.next(); {
	case p.inner.isQuery():
		item.columns = f.query(p.inner, s)
	case p.word == "(":
		items := f.fromList(p.inner, f.outer, before...)
		if !f.atAlias() {
			return items
		}
		markWhole(items...) // their columns go by another name from here on
	case p.word == "rows" && f.take("from"):
		f.expression(f.next().inner, lateral)
	case p.name == nil:
		f.puzzled(s)
	case f.rest.has(0, "("):
		item.alias = p.last()
		f.expression(phrases{p, f.next()}, lateral)
	case p.word == "dual" && f.engine == conf.MySQL:
	default:
		item = f.named(p, f.outer)
		f.take("*")
	}
	if f.rest.has(0, "with") && f.rest.has(1, "ordinality") || f.rest.has(0, "partition") && f.rest.has(1, "(") && f.engine == conf.MySQL {
		f.rest = f.rest[2:]
	}
	if f.atAlias() {
		if f.take("as"); !f.rest.has(0, "(") {
			item.alias, item.schema = f.next().last(), ""
		}
		if f.rest.has(0, "(") {
			item.columns = f.renamed(item.columns, f.next().inner)
		}
	}
	if f.take("tablesample") {
		f.expression(phrases{f.rest.at(1)}, s)
		if f.rest = f.rest.from(2); f.take("repeatable") {
			f.expression(phrases{f.next()}, s)
		}
	}
	return []fromItem{item}
}

func (f *fromParser) atAlias() bool {
	return len(f.rest.at(0).name) == 1 && !f.atJoin() && !f.rest.has(0, "on", "using", "tablesample")
}

func (w *walker) commonTable(cte *commonTable) []namedTerm {
	if cte.walking {
		cte.recursive = true
		return nil
	}
	cte.walking = true
	columns := w.query(cte.body, cte.scope)
	if cte.walking = false; cte.recursive {
		return nil
	}
	return w.renamed(columns, cte.columns)
}

// named follows the name of a CTE, a view or a table.
func (w *walker) named(p phrase, in *nameScope) fromItem {
	item := fromItem{alias: p.last()}
	for s := in; s != nil && len(p.name) == 1; s = s.outer {
		w.steps++
		if cte := s.ctes[w.fold(item.alias)]; cte != nil {
			if cte.name != item.alias { // MariaDB takes it for the CTE, and MySQL may take it for a table
				w.puzzled(in)
			}
			item.columns = w.commonTable(cte)
			return item
		}
	}
	r := w.entry(p, false, in).Relation
	if r == nil {
		w.loseSight("table " + strings.Join(p.name, ".") + " (not found, or hidden from the user)")
		return item
	}
	s := &nameScope{sqlContext: in.sqlContext}
	switch item.schema = r.Schema; r.Kind {
	case systemRelation:
	case baseTable:
		item.use, item.complete = &tableUse{relation: r, number: len(w.uses), read: map[string]bool{}}, true
		w.uses = append(w.uses, item.use)
		for i, c := range r.Columns {
			item.columns = append(item.columns, namedTerm{w.fold(c.Name), term{use: item.use, column: &r.Columns[i]}})
		}
		s.title, s.items = "a policy of "+r.Spelling, []fromItem{item}
		if r.Guarded { // even with no policy, which hides every row
			w.definitions[fmt.Sprint(r.Schema, ".", r.Name, " ", r.Policies)] = true
		}
		for _, policy := range r.Policies {
			w.expression(w.parseDefinition(policy.Using, s), s)
		}
	case plainView:
		if s.title, s.reader = "view "+r.Spelling, cmp.Or(r.Owner, s.user); r.Definition == "" {
			w.loseSight(s.title + " (the user lacks SHOW VIEW)")
			break
		}
		if w.engine == conf.MySQL {
			s.path = r.Schema
		}
		w.definitions[r.Schema+"."+r.Name+" "+r.Definition] = true
		// MySQL may keep a view's list of columns apart from its SQL, and shows a user only some of them.
		item.complete = w.engine == conf.Postgres
		if item.columns = w.query(w.parseDefinition(strings.TrimSuffix(r.Definition, ";"), s), s); len(item.columns) != len(r.Columns) {
			item.columns = make([]namedTerm, len(r.Columns))
		}
		for i, c := range r.Columns {
			item.columns[i].name = w.fold(c.Name)
		}
	default: // it has rows of its own, so it hides no read of another table
		w.unseen[string(r.Kind)+" "+r.Spelling] = true
	}
	return item
}
