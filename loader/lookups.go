package loader

import (
	"context"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

// MaxLookups is the most changed rows that one statement finds the keys of.
const MaxLookups = 128

// A lookupQuery is the `keys` of a watch rule.
type lookupQuery struct {
	columns []string // of the changed row
	// statements[i] is the query for 1<<i rows.
	statements []*statement
}

func newLookupQuery(t template) *lookupQuery {
	q := &lookupQuery{columns: t.distinct()}
	for rows := 1; rows <= MaxLookups; rows *= 2 {
		all := t.repeated(rows)
		s := all.bind(all.distinct(), 1)
		s.keysOnly = true
		q.statements = append(q.statements, s)
	}
	return q
}

// repeated is a UNION ALL of the query, with placeholders of its own each time. That suits any query, where an IN would not.
func (t template) repeated(times int) template {
	if times == 1 {
		return t
	}
	all := template{engine: t.engine, parts: []string{""}}
	for i := range times {
		if i > 0 {
			all.parts[len(all.names)] += " UNION ALL "
		}
		all.parts[len(all.names)] += "SELECT * FROM (" + t.parts[0]
		for j, name := range t.names {
			all.names, all.parts = append(all.names, name+" "+strconv.Itoa(i)), append(all.parts, t.parts[j+1])
		}
		last := &all.parts[len(all.names)]
		*last = strings.TrimRight(*last, "; \t\r\n") + "\n) k"
	}
	return all
}

// Found is the outcome of a `keys` query.
type Found struct {
	// Given is the parameters that it has columns for.
	Given  ParamSet
	Groups []Group
}

// QueryKeys runs a watch rule's `keys` for up to MaxLookups changed rows in one statement, within the budget and
// the timeout. A row has a value, or nil for NULL, for each of the query's [Placeholders].
func (l *Loader) QueryKeys(ctx context.Context, query string, rows [][]*string) (Found, error) {
	q := l.watchQueries[query]
	if q == nil {
		return Found{}, fmt.Errorf("%s has no such keys query", l.Title())
	}
	size := bits.Len(uint(len(rows) - 1))
	args := make([]arg, 0, len(q.columns)<<size)
	for i := range 1 << size { // the last row fills the statement, so that a connection prepares few
		for _, text := range rows[min(i, len(rows)-1)] {
			if text == nil {
				args = append(args, arg{null: true})
			} else {
				args = append(args, arg{text: *text})
			}
		}
	}
	spelling, err := l.Spelling(ctx)
	if err != nil {
		return Found{}, err
	}
	var found *groupCollector
	result := newOutcome()
	r := &request{backlog: &l.backlog, priority: Waiting, alone: true, to: result}
	r.errand = func(ctx context.Context, c conn, k *call) error {
		found = &groupCollector{keyReader: keyReader{spelling: spelling}}
		calls := []call{{args: args, err: errNotRun, out: found}}
		defer func() { *k = calls[0] }()
		return c.run(ctx, q.statements[size], calls)
	}
	l.Database.submit(r)
	defer context.AfterFunc(ctx, func() { r.cancel(ctx.Err()) })()
	if _, err := result.wait(); err != nil {
		return Found{}, err
	}
	return Found{found.given, found.groups}, nil
}

// A groupCollector is the sink that makes a group of each row.
type groupCollector struct {
	keyReader
	groups []Group
	size   int
}

func (c *groupCollector) columns(names []string) (err error) {
	c.given, c.positions, err = c.spelling.pattern.someKeyColumns(names)
	return err
}

func (c *groupCollector) row(cells []cell) error {
	if !c.read(cells) {
		return nil
	}
	if g, ok := c.spelling.Group(c.given, c.texts); ok {
		c.groups, c.size = append(c.groups, g), c.size+len(g.Values)+24
	}
	if c.size > maxResult {
		return errTooLarge
	}
	return nil
}
