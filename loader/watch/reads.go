package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/loader"
)

// What the loaders' queries read, and so which updates and schema changes can be passed over.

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
	} else if err != nil {
		found.about = nil
		found.require(false, degrades, "what the queries read can be found out",
			fmt.Sprintf("a redefined view would go unseen, since what the queries read cannot be found out now: %v", err), "if no migration is under way, run tiercache check")
	}
	for _, t := range in.plan.targets {
		found.about = t.rules
		if reading, l := in.readings[t], t.loader.Load(); reading != nil && l != nil {
			found.requireRules(t, l.Conf, reading)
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
