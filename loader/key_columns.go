package loader

import (
	"cmp"
	"regexp"
	"strings"

	"tiercache/conf"
)

// keySources returns a query for each place that bloom, warm and watch take the key's parameters from.
func (l *Loader) keySources() []string {
	engine := l.Database.Conf.Engine
	quote := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
	if engine == conf.MySQL {
		quote = quoteMySQL
	}
	var queries []string
	for _, w := range l.Conf.Watch {
		if len(w.Params) == 0 {
			continue
		}
		var columns []string
		for _, name := range l.Params() {
			columns = append(columns, quote(w.Params[name])+" AS "+quote(name))
		}
		table := w.Table
		if engine == conf.MySQL {
			parts := strings.SplitN(table, ".", 2)
			for i := range parts {
				parts[i] = quote(strings.Trim(parts[i], "`\""))
			}
			table = strings.Join(parts, ".")
		}
		queries = append(queries, "SELECT "+strings.Join(columns, ", ")+" FROM "+table)
	}
	for _, f := range append(l.scanFields(), l.watchFields()...) {
		t, _ := parseTemplate(engine, f.query) // compile has read it
		queries = append(queries, strings.TrimRight(strings.Join(t.parts, " NULL "), "; \t\r\n"))
	}
	return queries
}

// A wording is what the query's own words say of how it compares a parameter, whatever the column does.
type wording struct {
	collation string // "binary" for MySQL's operator
	caseless  bool
	wildcards string // of LIKE
	ordered   bool   // by < or <> and their like
}

// Each matches the text before a placeholder, a NUL, and the text after it.
var (
	collateWording  = regexp.MustCompile(`(?i)\x00\s*COLLATE\s+["'\x60]?([\w.-]+)|\bCOLLATE\s+["'\x60]?([\w.-]+)["'\x60]?\s*=\s*\x00`)
	binaryWording   = regexp.MustCompile(`(?i)\bBINARY\s*(\(|[\w.\x60]+\s*=)?\s*\x00|\x00\s+AS\s+BINARY`)
	orderedWording  = regexp.MustCompile(`(?i)((^|[^-#@=>])[<>]=?|!=|\bBETWEEN(\s+\S+\s+AND)?|\bNOT\s+IN\s*\(([^()]*,)?|\bNOT[\s(]+[\w."\x60]+\s*=|\bIS\s+DISTINCT\s+FROM)\s*\x00|\x00(::\w+)?\)?\s*(<[^@=]|<=[^>]|>|!=|BETWEEN\b)`)
	likeWording     = regexp.MustCompile(`(?i)(?:\bI?LIKE|~~\*?)\s*(?:BINARY\s*)?(?:\w*\s*\(\s*)*\x00(?:[^']*\bESCAPE\s*'(.)')?`)
	caselessWording = regexp.MustCompile(`(?i)(\b(lower|upper)\s*\(|\bILIKE|\blower\s*\([^()]*\)\s*=)\s*\x00`)
)

func (l *Loader) wordingOf(param string) (w wording) {
	t, _ := parseTemplate(l.Database.Conf.Engine, l.Conf.Query) // compile has read it
	for i, name := range t.names {
		if name != param {
			continue
		}
		around := strings.Join(t.parts[:i+1], "?") + "\x00" + t.parts[i+1]
		w.ordered = w.ordered || orderedWording.MatchString(around)
		if m := collateWording.FindStringSubmatch(around); m != nil {
			w.collation = cmp.Or(m[1], m[2])
		} else if binaryWording.MatchString(around) {
			w.collation = "binary"
		}
		if m := likeWording.FindStringSubmatch(around); m != nil {
			w.wildcards += `%_\` + m[1]
			w.caseless = w.caseless || l.Database.Conf.Engine == conf.SQLite
		}
		w.caseless = w.caseless || caselessWording.MatchString(around)
	}
	return w
}

// comparisonsOfWording is where each engine's compare starts from. letters is the alphabet of its lower().
func (l *Loader) comparisonsOfWording(letters *alphabet) []comparison {
	all := make([]comparison, len(l.pattern.params))
	for i, q := range l.pattern.params {
		w := l.wordingOf(q.name)
		if all[i].wildcards = w.wildcards; w.caseless {
			all[i].letters = letters
		}
	}
	return all
}

// eachTextColumn calls describe with the position, among names, of each text parameter's column, and merges the results into all.
func (l *Loader) eachTextColumn(all []comparison, names []string, describe func(column int, w wording) (comparison, error)) error {
	columns, err := l.pattern.keyColumns(names)
	if err != nil {
		l.giveUp(all, err)
		return nil
	}
	for i, q := range l.pattern.params {
		if q.typ == typeText {
			c, err := describe(columns[i], l.wordingOf(q.name))
			if err != nil {
				return err
			}
			all[i] = all[i].merge(c)
		}
	}
	return nil
}

// giveUp records that the columns of a query for keys cannot be examined.
func (l *Loader) giveUp(all []comparison, why error) {
	for i, q := range l.pattern.params {
		if q.typ == typeText {
			all[i].unknown = "its column cannot be examined: " + why.Error()
		}
	}
}

func unknownType(name string) comparison {
	return comparison{unknown: "a value of the type " + name + " has many spellings"}
}
