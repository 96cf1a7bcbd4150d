package loader

import (
	"regexp"
	"strings"

	"tiercache/conf"
)

// A keySource is a place that bloom, warm or watch takes the key's parameters from.
type keySource struct {
	query string
	// table and columns, both quoted, are set if watch takes the values as a changed row has them.
	table   string
	columns []string
}

func (l *Loader) keySources() (sources []keySource) {
	engine := l.Database.Conf.Engine
	quote := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
	if engine == conf.MySQL {
		quote = quoteMySQL
	}
	for _, w := range l.Conf.Watch {
		if len(w.Params) == 0 {
			continue
		}
		var columns, selected []string
		for _, name := range l.Params() {
			columns = append(columns, quote(w.Params[name]))
			selected = append(selected, quote(w.Params[name])+" AS "+quote(name))
		}
		table := w.Table
		if engine == conf.MySQL {
			parts := strings.SplitN(table, ".", 2)
			for i := range parts {
				parts[i] = quote(strings.Trim(parts[i], "`\""))
			}
			table = strings.Join(parts, ".")
		}
		sources = append(sources, keySource{"SELECT " + strings.Join(selected, ", ") + " FROM " + table, table, columns})
	}
	for _, f := range append(l.scanFields(), l.watchFields()...) {
		t, _ := parseTemplate(engine, f.query) // compile has read it
		sources = append(sources, keySource{query: strings.TrimRight(strings.Join(t.parts, " NULL "), "; \t\r\n")})
	}
	return sources
}

// A wording is what the query's own words say of a parameter that may match more than its equals.
type wording struct {
	wildcards string // of LIKE
	ordered   bool   // by < or <> and their like
}

// Each matches the text before a placeholder, a NUL, and the text after it.
var (
	orderedWording = regexp.MustCompile(`(?i)((^|[^-#@=>])[<>]=?|!=|\bBETWEEN(\s+\S+\s+AND)?|\bNOT\s+IN\s*\(([^()]*,)?|\bNOT[\s(]+[\w."\x60]+\s*=|\bIS\s+DISTINCT\s+FROM)\s*\x00|\x00(::\w+)?\)?\s*(<[^@=]|<=[^>]|>|!=|BETWEEN\b)`)
	likeWording    = regexp.MustCompile(`(?i)(?:\bI?LIKE|~~\*?)\s*(?:BINARY\s*)?(?:\w*\s*\(\s*)*\x00(?:[^']*\bESCAPE\s*'(.)')?`)
)

func (l *Loader) wordingOf(param string) (w wording) {
	t, _ := parseTemplate(l.Database.Conf.Engine, l.Conf.Query) // compile has read it
	for i, name := range t.names {
		if name != param {
			continue
		}
		around := strings.Join(t.parts[:i+1], "?") + "\x00" + t.parts[i+1]
		w.ordered = w.ordered || orderedWording.MatchString(around)
		if m := likeWording.FindStringSubmatch(around); m != nil {
			w.wildcards += `%_\` + m[1]
		}
	}
	return w
}

func unknownType(name string) comparison {
	return comparison{unknown: "a value of the type " + name + " has many spellings"}
}
