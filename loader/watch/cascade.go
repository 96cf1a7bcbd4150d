package watch

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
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
	foreignKey = regexp.MustCompile("(?m)^ *CONSTRAINT .* REFERENCES (?:`((?:[^`]|``)*)`\\.)?`((?:[^`]|``)*)` \\((.*)\\)(.*)$")
	onDelete   = regexp.MustCompile(`ON DELETE (?:CASCADE|SET)`)
	onUpdate   = regexp.MustCompile(`ON UPDATE (?:CASCADE|SET)`)
)

// inspectCascades finds the tables whose changes can cascade to table.
func (m *mysql) inspectCascades(ctx context.Context, found *catalog, name string, table *mysqlTable, definition string) ([]cascade, error) {
	all := cascadesOf(table.schema, definition, func(schema, parent string) []*rule {
		// A loader that watches the parent through params names the keys of the rows that go with it.
		return slices.DeleteFunc(slices.Clone(table.rules), func(child *rule) bool {
			return slices.ContainsFunc(child.target.rules, func(r *rule) bool {
				in, watched := splitName(r.Table, m.config.DBName)
				return r != child && r.Keys == "" && in == schema && watched == parent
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
		found.definitions[name] += fmt.Sprint(key.schema, key.parent, key.onDelete, key.onUpdate, key.columns)
		cascades = append(cascades, key.cascade)
		unvisited := slices.DeleteFunc(slices.Clone(key.rules), func(r *rule) bool {
			seen := visited[visit{key.schema, key.parent, r}]
			visited[visit{key.schema, key.parent, r}] = true
			return seen
		})
		all = append(all, cascadesOf(key.schema, parent.definition, func(string, string) []*rule { return unvisited })...)
	}
	return cascades, nil
}

// namedCascade is a cascade whose columns are still to be looked up.
type namedCascade struct {
	cascade
	names []string
}

// cascadesOf lists the cascading keys in a table's definition that affect any rules.
func cascadesOf(schema, definition string, affected func(schema, parent string) []*rule) []namedCascade {
	unquote := strings.NewReplacer("``", "`").Replace
	var keys []namedCascade
	for _, match := range foreignKey.FindAllStringSubmatch(definition, -1) {
		c := cascade{
			schema: cmp.Or(unquote(match[1]), schema), parent: unquote(match[2]),
			onDelete: onDelete.MatchString(match[4]), onUpdate: onUpdate.MatchString(match[4]),
		}
		if c.rules = affected(c.schema, c.parent); len(c.rules) > 0 && (c.onDelete || c.onUpdate) {
			keys = append(keys, namedCascade{c, strings.Split(strings.Trim(match[3], "`"), "`, `")})
		}
	}
	return keys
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
			if i >= len(e.Rows[after]) || !slices.Contains(e.SkippedColumns[after], i) && !reflect.DeepEqual(e.Rows[after-1][i], e.Rows[after][i]) {
				return true
			}
		}
	}
	return false
}
