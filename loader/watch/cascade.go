package watch

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"
)

var purgeCascade = purge{reason: "a foreign key may have changed a watched table, which the binlog leaves out"}

// cascade is a foreign key through which InnoDB changes a watched table without
// a word to the binlog. It may reach the table through other such keys.
type cascade struct {
	schema, parent     string
	onDelete, onUpdate bool
	// columns are the places of the parent's columns that it refers to; nil if the user may not see them.
	columns []int
	rules   []*rule
}

// Only the table's own definition shows this to a user who has no more than SELECT.
var (
	foreignKey = regexp.MustCompile("(?m)^ *CONSTRAINT .* FOREIGN KEY \\((.*)\\) REFERENCES (?:`((?:[^`]|``)*)`\\.)?`((?:[^`]|``)*)` \\((.*)\\)(.*)$")
	quotedName = regexp.MustCompile("`((?:[^`]|``)*)`")
	onDelete   = regexp.MustCompile(`ON DELETE (?:CASCADE|SET)`)
	onUpdate   = regexp.MustCompile(`ON UPDATE (?:CASCADE|SET)`)
)

// inspectCascades finds the tables whose changes can cascade to table.
func (m *mysql) inspectCascades(ctx context.Context, found *catalog, name string, table *mysqlTable, definition string) ([]cascade, error) {
	all := cascadesOf(table.schema, definition, func(key namedCascade) []*rule {
		return slices.DeleteFunc(slices.Clone(table.rules), func(child *rule) bool {
			return slices.ContainsFunc(child.target.rules, func(r *rule) bool {
				in, watched := splitName(r.Table, m.sessions.Session().Database)
				exempt := r != child && in == key.schema && watched == key.parent && key.namesSameKeys(child, r)
				if exempt && key.onUpdate {
					found.cascading[r] = append(found.cascading[r], key.names...)
				}
				return exempt
			})
		})
	})
	var cascades []cascade
	type visit struct {
		schema, table string
		rule          *rule
	}
	visited := map[visit]bool{}
	for ; len(all) > 0; all = all[1:] {
		key := all[0]
		parent, err := m.describe(ctx, key.schema, key.parent)
		if err != nil {
			return nil, err
		}
		found.require(parent.isTable(), degrades, fmt.Sprintf("changes to %s that cascade from %s are seen", name, key.parent),
			fmt.Sprintf("a foreign key changes table %s when %s changes, and the user may not read that table's own foreign keys", name, key.parent),
			"grant the user SELECT on "+key.parent)
		for _, column := range key.names {
			if i := parent.find(column); i >= 0 {
				key.columns = append(key.columns, i)
			}
		}
		found.definitions[name].whole += fmt.Sprint(key.schema, key.parent, key.onDelete, key.onUpdate, key.names)
		cascades = append(cascades, key.cascade)
		unvisited := slices.DeleteFunc(slices.Clone(key.rules), func(r *rule) bool {
			seen := visited[visit{key.schema, key.parent, r}]
			visited[visit{key.schema, key.parent, r}] = true
			return seen
		})
		all = append(all, cascadesOf(key.schema, parent.definition, func(namedCascade) []*rule { return unvisited })...)
	}
	return cascades, nil
}

// namedCascade is a cascade whose columns are still to be looked up.
type namedCascade struct {
	cascade
	// Each of the child's columns in referring refers to the parent's at the same place in names.
	referring, names []string
}

// namesSameKeys reports whether a row of the parent, by its rule, gives the very keys that the rows
// which refer to it give by theirs. The cascade then changes no key that is not deleted anyway.
func (c namedCascade) namesSameKeys(child, parent *rule) bool {
	for param, column := range parent.Params {
		i := slices.IndexFunc(c.referring, func(name string) bool { return strings.EqualFold(name, child.Params[param]) })
		if i < 0 || i >= len(c.names) || !strings.EqualFold(c.names[i], column) {
			return false
		}
	}
	return parent.Keys == ""
}

// cascadesOf lists the cascading keys in a table's definition that affect any rules.
func cascadesOf(schema, definition string, affected func(namedCascade) []*rule) []namedCascade {
	var keys []namedCascade
	for _, match := range foreignKey.FindAllStringSubmatch(definition, -1) {
		c := namedCascade{referring: namesIn(match[1]), names: namesIn(match[4]), cascade: cascade{
			schema: cmp.Or(unquote(match[2]), schema), parent: unquote(match[3]),
			onDelete: onDelete.MatchString(match[5]), onUpdate: onUpdate.MatchString(match[5]),
		}}
		if c.rules = affected(c); len(c.rules) > 0 && (c.onDelete || c.onUpdate) {
			keys = append(keys, c)
		}
	}
	return keys
}

func unquote(name string) string { return strings.ReplaceAll(name, "``", "`") }

func namesIn(list string) (names []string) {
	for _, match := range quotedName.FindAllStringSubmatch(list, -1) {
		names = append(names, unquote(match[1]))
	}
	return names
}

// firedBy reports whether rows of the parent may have set the cascade off. The rows are nil if they cannot be decoded.
func (c cascade) firedBy(e *replication.RowsEvent) bool {
	switch e.Type() {
	case replication.EnumRowsEventTypeInsert:
		return false
	case replication.EnumRowsEventTypeDelete:
		return c.onDelete
	}
	if !c.onUpdate {
		return false
	}
	if c.columns == nil || e.Rows == nil {
		return true
	}
	for after := 1; after < len(e.Rows); after += 2 {
		for _, i := range c.columns {
			if updateChanged(e, after, i) {
				return true
			}
		}
	}
	return false
}
