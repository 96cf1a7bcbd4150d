package loader

import (
	"cmp"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"tiercache/conf"
)

// A survey gathers what a query's words, its parameters' types and the key's
// columns say of each text parameter. A spelling is known only if all agree.
type survey struct {
	loader  *Loader
	engine  conf.Engine
	query   tokens
	lower   *alphabet // that of the engine's lower()
	sources []keySource
	params  []*finding // nil for one that is not text
}

type finding struct {
	usage
	ofType comparison // Postgres gives a parameter a type
	// ofColumns has one for each source. Those that read no table count only if no other does.
	ofColumns, ofValues []comparison
	failure             comparison
	leftOut             int // of the sources
}

const remedyWording = "compare the parameter in one way, such as column = :name or lower(column) = lower(:name), with columns of one type and collation"

func (l *Loader) newSurvey(lower *alphabet) *survey {
	engine := l.Database.Conf.Engine
	s := &survey{loader: l, engine: engine, query: tokenize(engine, l.Conf.Query), lower: lower, params: make([]*finding, len(l.pattern.params))}
	mixed := false
	for i, q := range l.pattern.params {
		if q.typ == typeText {
			s.params[i] = &finding{usage: usageOf(engine, s.query, q.name)}
			mixed = mixed || s.params[i].mixed
		}
	}
	for _, source := range l.keySources() {
		if !mixed || source.table != "" {
			s.sources = append(s.sources, source)
			continue
		}
		for _, branch := range unionBranches(engine, source.query) { // a UNION has one collation for all of its columns
			s.sources = append(s.sources, keySource{query: branch})
		}
	}
	return s
}

func (s *survey) readsTable(source keySource) bool {
	return slices.Contains(tokenize(s.engine, source.query), "from")
}

// addColumns calls describe with the position, among a source's names, of each text parameter's column.
func (s *survey) addColumns(source keySource, names []string, describe func(column int, f *finding) (comparison, error)) error {
	given, columns, err := s.loader.pattern.someKeyColumns(names)
	if err != nil {
		s.giveUp(err, "")
		return nil
	}
	words := tokenize(s.engine, source.query)
	for i, f := range s.params {
		if f == nil {
			continue
		}
		if !given.Has(i) {
			f.leftOut++
			continue
		}
		c, err := describe(columns[bits.OnesCount64(uint64(given)&(1<<i-1))], f)
		if err != nil {
			return err
		}
		if s.readsTable(source) || len(f.columns) > 1 {
			f.ofColumns = append(f.ofColumns, c)
		} else {
			f.ofValues = append(f.ofValues, c)
		}
		if len(f.columns) > 1 && s.engine != conf.Postgres && slices.Contains(words, "union") {
			f.unknown = "a UNION hides the collations of its columns"
		}
		for _, expression := range f.expressions {
			if source.table != "" || foldingWord.MatchString(expression) && !strings.Contains(words.String(), expression) {
				f.failure = comparison{unknown: "the query compares it with " + expression, remedy: "give bloom, warm and watch a keys query that selects that expression"}
			}
		}
	}
	return nil
}

// giveUp records that the columns of a source cannot be examined.
func (s *survey) giveUp(why error, remedy string) {
	for _, f := range s.params {
		if f != nil {
			f.failure = comparison{
				unknown: "its column cannot be examined: " + why.Error(),
				remedy:  cmp.Or(remedy, "correct the query for keys, or grant the database user SELECT on what it reads"),
			}
		}
	}
}

// ignoresCase reports whether every column does.
func (s *survey) ignoresCase() bool {
	return !slices.ContainsFunc(s.params, func(f *finding) bool {
		return f != nil && slices.ContainsFunc(f.ofColumns, func(c comparison) bool { return c.kind == asText && !c.letters.ignoresCase() })
	})
}

var anyWord = regexp.MustCompile(`[\w$[:^ascii:]]+`)

// conclude takes a function that returns the SQL of the views and functions with any of some names, which have commas between.
func (s *survey) conclude(define func(names string) ([]string, error)) ([]comparison, error) {
	const maxDepth = 8 // of views upon views
	var definitions []string
	asked := map[string]bool{}
	for texts, depth := []string{s.loader.Conf.Query}, 0; len(texts) > 0 && depth < maxDepth; depth++ {
		var names []string
		for _, word := range anyWord.FindAllString(strings.Join(texts, " "), -1) {
			for _, name := range []string{word, strings.ToLower(word)} {
				if !asked[name] {
					asked[name], names = true, append(names, name)
				}
			}
		}
		var err error
		if texts, err = define("," + strings.Join(names, ",")); err != nil {
			return nil, err
		}
		definitions = append(definitions, texts...)
	}
	all := make([]comparison, len(s.params))
	for i, f := range s.params {
		if f != nil && (len(s.loader.Conf.Watch) == 0 || f.leftOut < len(s.sources)) { // if no column gives it, any spelling will do
			f.noteDefinitions(s.engine, s.query, definitions)
			all[i] = f.agreed(s.lower)
		}
	}
	return all, nil
}

// agreed is the one comparison that holds everywhere. An unknown one leaves values as they are.
func (f *finding) agreed(lower *alphabet) comparison {
	switch {
	case f.failure.unknown != "":
		return f.failure
	case f.unknown != "":
		return comparison{unknown: f.unknown, remedy: remedyWording}
	case f.strayFolding != "":
		return comparison{unknown: "the query, or a view or function that it uses, has " + f.strayFolding + " in a form that is not recognised", remedy: remedyWording}
	}
	all := f.ofColumns
	if all == nil {
		all = f.ofValues
	}
	if all == nil {
		all = []comparison{f.ofType}
	}
	for i := range all {
		c := &all[i]
		if c.unknown != "" {
			return comparison{unknown: c.unknown, remedy: c.remedy}
		}
		if c.trimmed, c.wildcards = f.trimmed, f.wildcards; f.caseless && !c.letters.ignoresCase() {
			c.letters = lower
		}
		if c.identity() != all[0].identity() {
			return comparison{unknown: "its columns differ in type or collation", remedy: remedyWording}
		}
	}
	return all[0]
}
