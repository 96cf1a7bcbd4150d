package loader

import (
	"slices"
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
		for _, name := range slices.DeleteFunc(l.Params(), func(name string) bool { return w.Params[name] == "" }) {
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

func unknownType(name string) comparison {
	return comparison{unknown: "a value of the type " + name + " has many spellings"}
}
