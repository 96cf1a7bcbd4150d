package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/conf"
	"tiercache/loader"
)

// What the loaders' queries read: whether watch has it all, and which updates and schema changes can be passed over.

// readingsLife bounds how long a redefined view or function goes unseen.
const readingsLife = 10 * time.Second

// shapes sums up, for each target, the definitions of what it reads.
type shapes map[targetID]uint64

// An inspector adds to a source's inspections what the queries read.
type inspector struct {
	source source
	plan   *plan

	readings map[*target]*loader.Reading // none for a computed pattern
	readAt   time.Time
	readFor  string // the definitions at that time
}

func (in *inspector) inspect(ctx context.Context) (*catalog, error) {
	found, err := in.source.inspect(ctx)
	if err != nil {
		return nil, err
	}
	// A view cannot be shown while a migration locks its table. What it changes is found afterwards.
	if err := in.read(ctx, found); err != nil && in.readings == nil {
		return nil, err
	}
	for _, t := range in.plan.targets {
		found.about = t.rules
		if reading := in.readings[t]; reading != nil {
			found.requireRules(t, reading)
		}
		found.narrow(t, in.readings[t])
	}
	found.adviseOnUpdates(in.plan)
	return found, nil
}

func (in *inspector) read(ctx context.Context, found *catalog) error {
	var definitions strings.Builder
	for _, name := range in.plan.tableNames() {
		fmt.Fprint(&definitions, found.definitions[name].whole, found.definitions[name].columns)
	}
	if definitions.String() == in.readFor && time.Since(in.readAt) < readingsLife {
		return nil
	}
	readings := maps.Clone(in.readings) // a loader that a reload has removed keeps its last
	if readings == nil {
		readings = map[*target]*loader.Reading{}
	}
	for _, t := range in.plan.targets {
		if l := t.loader.Load(); l != nil && l.Computed == nil {
			var err error
			if readings[t], err = l.Reads(ctx, in.source.side()); err != nil {
				return fmt.Errorf("%s: %w", l.Title(), err)
			}
		}
	}
	in.readings, in.readAt, in.readFor = readings, time.Now(), definitions.String()
	return nil
}

// requireRules finds the tables that a query reads, and that its watch neither lists nor ignores.
func (c *catalog) requireRules(t *target, reading *loader.Reading) {
	for _, table := range reading.Tables {
		watched := slices.ContainsFunc(t.rules, func(r *rule) bool { return c.definitions[r.Table].holds(table) })
		ignored := slices.ContainsFunc(t.ignored, func(ignored string) bool {
			schema, name := splitName(ignored, table.Schema)
			return strings.EqualFold(schema, table.Schema) && strings.EqualFold(name, table.Name)
		})
		c.require(watched || ignored, blinds, fmt.Sprintf("loader %s has a rule for table %s, which its query reads", t.name, table.Spelling),
			fmt.Sprintf("loader %s reads table %s, which its watch neither lists nor ignores", t.name, table.Spelling),
			fmt.Sprintf("add to loaders.%s.watch:\n%sor, to leave its changes to the ttl:\n%s",
				t.name, asYAML(table.Rules...), strings.TrimSuffix(asYAML(conf.Watch{Table: table.Spelling, Ignore: true}), "\n")))
	}
	if len(reading.Unseen) > 0 {
		c.note(fmt.Sprintf("loader %s: what its query reads is known only in part", t.name),
			fmt.Sprintf("there is no seeing into %s; list in watch the tables that are read there", strings.Join(reading.Unseen, ", ")))
	}
}

// asYAML writes rules as they go under watch.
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
		fmt.Fprintf(&text, "  - {%s}\n", strings.Join(fields, ", "))
	}
	return text.String()
}

// narrow sets the columns that count for each of a target's rules, and its shape. reading is nil for a computed pattern.
func (c *catalog) narrow(t *target, reading *loader.Reading) {
	shape := xxhash.New()
	if reading != nil {
		fmt.Fprint(shape, reading.Version)
	}
	for _, r := range t.rules {
		d := c.definitions[r.Table]
		read, all := columnsRead(d, reading)
		named := slices.Concat(r.columns, r.Columns, c.cascading[r])
		if read = slices.Concat(read, named); r.Columns == nil {
			r.updated.set(read, all)
		} else {
			r.updated.set(named, false)
			all = all && reading != nil
			absent := slices.DeleteFunc(slices.Clone(r.Columns), d.has)
			c.require(len(absent) == 0 || d.columns == nil, degrades, fmt.Sprintf("table %s has the columns of %s's rule", r.Table, t.name),
				fmt.Sprintf("table %s has no column %s, so each update counts", r.Table, strings.Join(absent, ", ")), "name columns that exist")
		}
		r.altered.set(read, all)
		columns := slices.DeleteFunc(slices.Clone(d.columns), func(c columnDefinition) bool { return !all && !d.isAmong(c, read) })
		if !all { // then their order makes no difference
			slices.SortStableFunc(columns, func(a, b columnDefinition) int { return strings.Compare(a.Name, b.Name) })
		}
		fmt.Fprint(shape, d.whole, columns)
	}
	c.shapes[t.id] = shape.Sum64()
}

// columnsRead takes a table that the query is not seen to read as read in full: its rule must have a reason.
func columnsRead(d *definition, reading *loader.Reading) (columns []string, all bool) {
	seen := false
	if reading != nil {
		for _, table := range reading.Tables {
			if d.holds(table) {
				columns, all, seen = append(columns, table.Columns...), all || table.AllColumns, true
			}
		}
	}
	return columns, all || !seen
}

// adviseOnUpdates notes the tables whose updates could be passed over, if the stream showed their old rows.
func (c *catalog) adviseOnUpdates(p *plan) {
	for _, name := range p.tableNames() {
		d := c.definitions[name]
		unread := slices.ContainsFunc(p.tables[name], func(r *rule) bool {
			return slices.ContainsFunc(d.columns, func(c columnDefinition) bool { return !r.updated.any(func(name string) bool { return name == c.Name }) })
		})
		if unread && d.coarse != "" {
			c.note("each update of table "+name+" deletes its keys", "so does an update of only columns that no query reads; "+d.coarse)
		}
	}
}
