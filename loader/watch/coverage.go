package watch

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tiercache/conf"
	"tiercache/loader"
)

// Whether a loader's rules cover what its query reads.

// requireRules finds the tables that a query reads, and that its watch neither lists nor ignores.
func (c *catalog) requireRules(t *target, l *conf.Loader, reading *loader.Reading) {
	for _, table := range reading.Tables {
		rules := slices.DeleteFunc(slices.Clone(t.rules), func(r *rule) bool { return !c.definitions[r.Table].holds(table) })
		ignored := slices.ContainsFunc(l.Watch, func(w conf.Watch) bool {
			schema, name := splitName(w.Table, table.Schema)
			return w.Ignore && strings.EqualFold(schema, table.Schema) && strings.EqualFold(name, table.Name)
		})
		c.require(len(rules) > 0 || ignored, blinds, fmt.Sprintf("loader %s has a rule for table %s, which its query reads", t.name, table.Spelling),
			fmt.Sprintf("loader %s reads table %s, which its watch neither lists nor ignores", t.name, table.Spelling),
			fmt.Sprintf("add to loaders.%s.watch:%s\nor, to leave its changes to the ttl:%s",
				t.name, asYAML(table.Rules...), asYAML(conf.Watch{Table: table.Spelling, Ignore: true})))
		lacking := slices.DeleteFunc(slices.Clone(table.Rules), func(wanted conf.Watch) bool {
			return slices.ContainsFunc(rules, func(r *rule) bool { return mayStandFor(r.Watch, wanted) })
		})
		if len(rules) > 0 && len(lacking) > 0 {
			c.note(fmt.Sprintf("loader %s: its rules for table %s are not those that its joins give", t.name, table.Spelling),
				"unless you know better, changes are missed without:"+asYAML(lacking...))
		}
	}
	if len(reading.Unseen) > 0 {
		c.note(fmt.Sprintf("loader %s: what its query reads is known only in part", t.name),
			fmt.Sprintf("there is no seeing into %s; list in watch the tables that are read there", strings.Join(reading.Unseen, ", ")))
	}
	if len(l.Settings) > 0 && slices.ContainsFunc(t.rules, func(r *rule) bool { return r.Keys != "" }) {
		c.note(fmt.Sprintf("loader %s: its keys queries run without its settings", t.name), "if row security hides rows from them, changes are missed")
	}
}

// mayStandFor is false if a rule surely names other keys than one that the joins give. Only its author can judge a keys query.
func mayStandFor(have, wanted conf.Watch) bool {
	if len(have.Params) == 0 || len(wanted.Params) == 0 && wanted.Keys == "" {
		return true
	}
	shared := false
	for param, column := range have.Params {
		if other, given := wanted.Params[param]; given && !strings.EqualFold(column, other) {
			return false
		} else if given {
			shared = true
		}
	}
	return shared
}

// asYAML writes rules as they go under watch, each on a new line.
func asYAML(rules ...conf.Watch) string {
	scalar := func(text string) string {
		if strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789_.") == "" && text != "null" {
			return text
		}
		return strconv.Quote(text)
	}
	var text strings.Builder
	for _, w := range rules {
		fields := []string{"table: " + scalar(w.Table)}
		var params []string
		for _, name := range slices.Sorted(maps.Keys(w.Params)) {
			params = append(params, name+": "+scalar(w.Params[name]))
		}
		switch {
		case w.Ignore:
			fields = append(fields, "ignore: true")
		case w.Keys != "":
			fields = append(fields, "keys: "+scalar(w.Keys))
		case params != nil:
			fields = append(fields, "params: {"+strings.Join(params, ", ")+"}")
		}
		fmt.Fprintf(&text, "\n  - {%s}", strings.Join(fields, ", "))
	}
	return text.String()
}
