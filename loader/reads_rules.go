package loader

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tiercache/conf"
)

// equals links the terms that are equal whenever a row of one use has a bearing on the result.
type equals map[term][]term

// equalities gathers the facts of u, and those of each use that they name: a column that equals anything has a row.
func (u *tableUse) equalities() equals {
	links := equals{}
	for uses, i := []*tableUse{u}, 0; i < len(uses); i++ {
		for _, fact := range uses[i].facts {
			for side, t := range fact {
				if links[t] = append(links[t], fact[1-side]); t.use != nil && !slices.Contains(uses, t.use) {
					uses = append(uses, t.use)
				}
			}
		}
	}
	return links
}

// class returns t and all that equals it, nearest first.
func (e equals) class(t term) []term {
	class, seen := []term{t}, map[term]bool{t: true}
	for i := 0; i < len(class); i++ {
		for _, other := range e[class[i]] {
			if !seen[other] {
				class, seen[other] = append(class, other), true
			}
		}
	}
	return class
}

// A hop leads from a column of one use to an equal column of the next.
type hop struct{ from, to term }

var placeholderName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// rule takes the shortest way from u to a use that holds any of the key's parameters. A keys query runs after
// the commit, when a row on its way may be gone. That row's own rule then has a shorter way, and finds the key.
// A way that went on for more parameters, or round an obstacle, would lose this guarantee.
func (u *tableUse) rule(engine conf.Engine, params []string) conf.Watch {
	links := u.equalities()
	held := map[*tableUse]map[string]*catalogColumn{}
	for _, param := range params {
		for _, t := range slices.Backward(links.class(term{param: param})[1:]) {
			if held[t.use] == nil {
				held[t.use] = map[string]*catalogColumn{}
			}
			held[t.use][param] = t.column
		}
	}
	rule := conf.Watch{Table: u.Spelling}
	if held[u] != nil {
		rule.Params = map[string]string{}
		for param, column := range held[u] {
			rule.Params[param] = column.Name
		}
		return rule
	}
	ways, crossed := map[*tableUse][]hop{u: {}}, map[term]bool{}
	for queue := []*tableUse{u}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		if held[at] != nil {
			if way := ways[at]; placeholderName.MatchString(way[0].from.column.Name) && !slices.ContainsFunc(way, func(h hop) bool { return h.to.use.HidesRows }) {
				rule.Keys = keysQuery(engine, way, params, held[at])
			}
			break
		}
		for i := range at.Columns {
			from := term{use: at, column: &at.Columns[i]}
			if crossed[from] {
				continue
			}
			for _, to := range links.class(from) {
				if crossed[to] = true; to.use != nil && ways[to.use] == nil {
					ways[to.use], queue = append(slices.Clone(ways[at]), hop{from, to}), append(queue, to.use)
				}
			}
		}
	}
	return rule
}

func keysQuery(engine conf.Engine, way []hop, params []string, held map[string]*catalogColumn) string {
	column := func(step int, c *catalogColumn) string {
		if len(way) == 1 {
			return c.Spelling
		}
		return fmt.Sprintf("t%d.%s", step+1, c.Spelling)
	}
	var list []string
	for _, param := range params {
		switch c := held[param]; {
		case c == nil:
		case c.Name == param:
			list = append(list, column(len(way)-1, c))
		case engine == conf.MySQL:
			list = append(list, column(len(way)-1, c)+" AS "+spellMySQL(param))
		case param == strings.ToLower(param):
			list = append(list, column(len(way)-1, c)+" AS "+param)
		default:
			list = append(list, column(len(way)-1, c)+` AS "`+param+`"`)
		}
	}
	from := way[0].to.use.Spelling
	for i, h := range way[1:] {
		if i == 0 {
			from += " t1"
		}
		from += fmt.Sprintf(" JOIN %s t%d ON %s = %s", h.to.use.Spelling, i+2, column(i+1, h.to.column), column(i, h.from.column))
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s = :%s", strings.Join(list, ", "), from, column(0, way[0].to.column), way[0].from.column.Name)
}

// addRule keeps no rule that another one covers.
func addRule(rules []conf.Watch, rule conf.Watch) []conf.Watch {
	covers := func(a, b conf.Watch) bool {
		return a.Keys == "" && a.Params == nil || a.Keys == b.Keys && maps.Equal(a.Params, b.Params)
	}
	if slices.ContainsFunc(rules, func(r conf.Watch) bool { return covers(r, rule) }) {
		return rules
	}
	return append(slices.DeleteFunc(rules, func(r conf.Watch) bool { return covers(rule, r) }), rule)
}
