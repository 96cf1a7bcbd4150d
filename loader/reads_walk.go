package loader

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"tiercache/conf"
)

// A walker goes through a query, and through each view and CTE at each place that it is used.
type walker struct {
	engine  conf.Engine
	known   map[catalogName]catalogEntry
	missing map[catalogName]bool

	uses                []*tableUse
	definitions, unseen map[string]bool
	blind               bool // something unseen may read any table
	followed            map[followedBody]bool
	subqueries          map[*phrase]term // the one column of each, by its first phrase, as of its last walk
	depth, steps        int
}

// Views that each use the next one twice would otherwise take exponential time.
const maxWalkDepth, maxWalkSteps, maxUses = 100, 500_000, 300

func newWalker(engine conf.Engine, known map[catalogName]catalogEntry) *walker {
	return &walker{
		engine: engine, known: known, missing: map[catalogName]bool{},
		definitions: map[string]bool{}, unseen: map[string]bool{}, followed: map[followedBody]bool{}, subqueries: map[*phrase]term{},
	}
}

func (w *walker) loseSight(of string) { w.unseen[of], w.blind = true, true }

func (w *walker) puzzled(s *nameScope) { w.loseSight(s.title + " (its SQL is not understood)") }

func (w *walker) spent() bool {
	if w.depth <= maxWalkDepth && w.steps <= maxWalkSteps && len(w.uses) <= maxUses {
		return false
	}
	w.loseSight("the query (it is too large to follow)")
	return true
}

func (w *walker) loaderQuery(sql string, c sqlContext) {
	t, _ := parseTemplate(w.engine, sql) // compile has read it
	s := &nameScope{sqlContext: c}
	for _, q := range w.parse(t, s).split(";") {
		w.query(q, s)
	}
}

func (w *walker) parse(t template, s *nameScope) phrases {
	all, ok := parsePhrases(t)
	if !ok {
		w.puzzled(s)
	}
	return all
}

// parseDefinition takes SQL from the catalog, which has no placeholders.
func (w *walker) parseDefinition(sql string, s *nameScope) phrases {
	w.steps += len(sql)
	return w.parse(template{engine: w.engine, parts: []string{sql}}, s)
}

// query returns the columns through which a condition on the result is also one on the rows that it is made from.
func (w *walker) query(q phrases, s *nameScope) []namedTerm {
	w.depth++
	defer func() { w.depth-- }()
	if w.steps += len(q); w.spent() {
		return nil
	}
	if q.has(0, "with") {
		q, s = w.commonTables(q[1:], s)
	}
	if q.index(setOperators...) >= 0 {
		for _, branch := range q.split(setOperators...) {
			if branch.has(0, "all", "distinct") {
				branch = branch[1:]
			}
			w.query(branch, s)
		}
		return nil
	}
	switch q.at(0).word {
	case "select":
		return w.selection(q.clauses(w.engine), s)
	case "table":
		return w.selection(append(phrases{{word: "select"}, {word: "*"}, {word: "from"}}, q[1:]...).clauses(w.engine), s)
	case "values":
		w.expression(q[1:], s)
	case "(":
		first := len(w.uses)
		columns := w.query(q[0].inner, s)
		if len(q) == 1 {
			return columns
		}
		for _, use := range w.uses[first:] { // Postgres lets an ORDER BY out here name the tables within
			use.whole = use.whole || q.index("order") >= 0 && w.engine == conf.Postgres
		}
		w.expression(q[1:], s)
	default:
		w.puzzled(s)
	}
	return nil
}

// commonTables takes what follows WITH, and returns the query after it.
func (w *walker) commonTables(q phrases, s *nameScope) (phrases, *nameScope) {
	recursive := q.has(0, "recursive")
	if recursive {
		q = q[1:]
	}
	for first := true; ; first = false {
		as := q.index("as")
		body := as + q.from(max(as, 0)).index("(")
		if as < 1 || body <= as {
			return nil, s
		}
		before := s
		if first || !recursive {
			s = s.with()
			s.ctes = map[string]*commonTable{}
		}
		if recursive { // each sees them all
			before = s
		}
		s.ctes[w.fold(q[0].last())] = &commonTable{name: q[0].last(), columns: q[1].inner, body: q[body].inner, scope: before}
		if q = q[body+1:]; q.has(0, "search") { // SEARCH ... SET name
			q = q.from(q.index("set") + 2)
		}
		if q.has(0, "cycle") && w.engine == conf.Postgres { // CYCLE ... USING name
			q = q.from(q.index("using") + 2)
		} else if q.has(0, "cycle") {
			q = q.from(q.index("restrict") + 1)
		}
		if !q.has(0, ",") {
			return q, s
		}
		q = q[1:]
	}
}

// mixers make a row of the result depend on other rows than its own. Postgres has
// more aggregates, but allows no plain column beside one unless it is in GROUP BY.
var (
	mixers     = strings.Fields(`over rollup cube grouping rownum @ =@`)
	aggregates = strings.Fields(`avg bit_and bit_or bit_xor count group_concat json_arrayagg json_objectagg max min st_collect
		std stddev stddev_pop stddev_samp sum var_pop var_samp variance`)
)

func (w *walker) selection(clauses map[string]phrases, outer *nameScope) []namedTerm {
	first := len(w.uses)
	s := outer.with(w.fromList(clauses["from"], outer)...)
	list, groups := clauses["select"], clauses["group"].from(1)
	mixed := list.has(0, "distinct") && list.has(1, "on") || clauses["limit"] != nil || clauses["offset"] != nil || clauses["fetch"] != nil
	for _, name := range []string{"select", "where", "group", "having", "window", "order", "limit", "offset", "fetch"} {
		w.expression(clauses[name], s)
		mixed = mixed || clauses[name].mentions(mixers...) || len(groups) == 0 && w.engine == conf.MySQL && clauses[name].mentions(aggregates...)
	}
	w.learn(clauses["where"], s, useRange{first, len(w.uses)})
	columns := w.selectList(list, s)
	if mixed || w.spent() {
		return nil
	}
	grouped, starred := map[term]bool{}, slices.Contains(columns, namedTerm{name: anyMore})
	for _, e := range groups.split(",") {
		if n, err := strconv.Atoi(e.at(0).word); err == nil && len(e) == 1 && 0 < n && n <= len(columns) && !starred {
			grouped[columns[n-1].term] = true
		}
		grouped[w.term(e, s)] = true
	}
	for i, c := range columns {
		if c.use == nil || len(groups) > 0 && !grouped[c.term] {
			columns[i].term = term{}
		}
	}
	return columns
}

func (w *walker) selectList(list phrases, s *nameScope) (columns []namedTerm) {
	if list.has(0, "distinct", "all") {
		list = list[1:]
	}
	for _, e := range list.split(",") {
		n := len(e)
		switch last := e.at(n - 1); {
		case w.spent():
			return nil
		case last.word == "*":
			if markWhole(s.items...); n == 1 && len(s.items) == 1 {
				columns = append(columns, s.items[0].columns...)
			}
			columns = append(columns, namedTerm{name: anyMore})
		case len(last.name) > 1 && last.last() == "":
			columns = append(append(columns, w.qualifier(last, s).columns...), namedTerm{name: anyMore})
		case e.has(n-2, "as"):
			columns = append(columns, namedTerm{w.fold(last.last()), w.term(e[:n-2], s)})
		case n == 2 && len(e[0].name) > 1 && last.name != nil && !e.has(1, "isnull", "notnull"): // an alias without AS
			columns = append(columns, namedTerm{w.fold(last.last()), w.term(e[:1], s)})
		case n == 1:
			columns = append(columns, namedTerm{w.fold(last.last()), w.term(e, s)})
		default:
			columns = append(columns, namedTerm{})
		}
		w.steps += len(columns) / 16
	}
	return columns
}

// anyMore stands among columns for an unknown number of others.
const anyMore = "\x00"

// renamed gives columns the names of a list.
func (w *walker) renamed(columns []namedTerm, list phrases) []namedTerm {
	columns = slices.Clone(columns)
	for i, name := range list.split(",") {
		if i >= len(columns) || columns[i].name == anyMore {
			return columns[:min(i, len(columns))]
		}
		columns[i].name = w.fold(name.at(0).last())
	}
	return columns
}

func (w *walker) expression(e phrases, s *nameScope) {
	for i, p := range e {
		switch w.steps++; {
		case w.spent():
			return
		case e.has(i-1, "exists") && p.inner.has(0, "select") && p.inner.has(1, "*") && p.inner.has(2, "from") && p.inner.index(setOperators...) < 0:
			w.query(slices.Concat(p.inner[:1], p.inner[2:]), s) // that star reads nothing
		case p.inner.isQuery():
			var only term
			if columns := w.query(p.inner, s); len(columns) == 1 {
				only = columns[0].term
			}
			w.subqueries[&p.inner[0]] = only
		case p.inner != nil:
			w.expression(p.inner, s)
		case p.word == "select":
			w.puzzled(s)
		case p.label && e.has(i-1, ".") && len(e.at(i-2).inner) == 1 && e[i-2].inner[0].name != nil: // (p).f is p.f
			w.mention(phrase{name: []string{e[i-2].inner[0].last(), p.last()}}, s)
		case p.name == nil || p.label:
		case !e.has(i+1, "("):
			w.mention(p, s)
		default:
			arguments := e[i+1].inner
			if order := arguments.index("order"); order >= 0 {
				arguments = arguments[:order]
			}
			// What is not found is syntax or built in, unless it is qualified or, as in MySQL's views, quoted.
			if !w.call(p, len(arguments.split(",")), s) && p.word == "" {
				w.loseSight("function " + strings.Join(p.name, ".") + " (not found)")
			}
		}
	}
}

// entry returns what a name means. If that has yet to be looked up, this walk will be repeated.
func (w *walker) entry(p phrase, called bool, s *nameScope) catalogEntry {
	name := catalogName{schemas: cmp.Or(p.part(1), s.path), name: p.last(), called: called}
	if w.engine == conf.Postgres && len(p.name) == 1 {
		name.schemas = strings.Join(searchPath(s.path, s.user), "\x00")
	}
	if !called {
		name.role = s.reader
	}
	e, ok := w.known[name]
	if !ok {
		w.missing[name] = true
	}
	return e
}

type followedBody struct {
	sqlContext
	body string
}

// call follows a function, and reports whether there is one.
func (w *walker) call(p phrase, arguments int, s *nameScope) bool {
	all := w.entry(p, true, s).Routines
	fitting := slices.DeleteFunc(slices.Clone(all), func(r routine) bool { return arguments < r.MinArgs || arguments > r.MaxArgs })
	for _, r := range fitting {
		if r.Definition != "" {
			w.definitions[r.Definition] = true
		}
		user := cmp.Or(r.Owner, s.user)
		c := sqlContext{title: "function " + p.last(), path: cmp.Or(r.Path, s.path), user: user, reader: user}
		if once := (followedBody{s.sqlContext, r.Defaults}); r.Defaults != "" && arguments < r.MaxArgs && !w.followed[once] {
			w.followed[once] = true
			w.expression(w.parseDefinition(r.Defaults, s), &nameScope{sqlContext: s.sqlContext})
		}
		switch once := (followedBody{c, r.Body}); {
		case r.Body == "" || len(fitting) > 1: // only the types of its arguments would tell which
			if !r.Pure {
				w.loseSight(c.title)
			}
		case !w.followed[once]:
			w.followed[once] = true
			w.functionBody(r.Body, &nameScope{sqlContext: c})
		}
	}
	return len(all) > 0
}

func (w *walker) functionBody(sql string, s *nameScope) {
	body := w.parseDefinition(sql, s)
	if body.has(0, "begin") && body.has(len(body)-1, "end") {
		if body = body[1 : len(body)-1]; body.has(0, "atomic") {
			body = body[1:]
		}
	}
	for _, q := range body.split(";") {
		switch {
		case q.has(0, "return"):
			w.query(append(phrases{{word: "select"}}, q[1:]...), s)
		case q.isQuery() && w.engine == conf.Postgres:
			w.query(q, s)
		default:
			w.loseSight(s.title)
			return
		}
	}
}
