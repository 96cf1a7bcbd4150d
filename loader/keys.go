package loader

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// keyColumns finds each parameter's column: by name, or else by position.
func (p *pattern) keyColumns(names []string) ([]int, error) {
	columns := make([]int, len(p.params))
	for i := range columns {
		columns[i] = slices.Index(names, p.params[i].name)
	}
	if !slices.Contains(columns, -1) {
		return columns, nil
	}
	for i, named := range columns {
		if len(names) != len(columns) || named >= 0 && named != i {
			return nil, fmt.Errorf("the query returns the columns %q, but the key's parameters are %q", names, p.names())
		}
		columns[i] = i
	}
	return columns, nil
}

// someKeyColumns is keyColumns for a query of watch, which may leave parameters out if it has no other columns.
func (p *pattern) someKeyColumns(names []string) (given ParamSet, columns []int, err error) {
	for i := range p.params {
		if at := slices.Index(names, p.params[i].name); at >= 0 {
			given, columns = given|1<<i, append(columns, at)
		}
	}
	if len(columns) == len(names) {
		return given, columns, nil
	}
	columns, err = p.keyColumns(names)
	return 1<<len(columns) - 1, columns, err
}

// A keyReader takes the key's parameters from rows.
type keyReader struct {
	spelling  *Spelling
	given     ParamSet
	positions []int
	texts     []string
}

// read sets texts, and reports false for a row with a NULL among them.
func (r *keyReader) read(cells []cell) bool {
	r.texts = r.texts[:0]
	for _, i := range r.positions {
		if cells[i].kind == kindNull {
			return false
		}
		r.texts = append(r.texts, string(cells[i].text))
	}
	return true
}

// A keyBuilder is the sink that makes a key of each row, skipping rows that have none.
type keyBuilder struct {
	keyReader
	each func(key string) error
}

func (b *keyBuilder) columns(names []string) (err error) {
	b.positions, err = b.spelling.pattern.keyColumns(names)
	return err
}

func (b *keyBuilder) row(cells []cell) error {
	if !b.read(cells) {
		return nil
	}
	if key, ok := b.spelling.Key(b.texts); ok {
		return b.each(key)
	}
	return nil
}

// keysStatement binds a query for keys, and returns the names of its arguments.
func (l *Loader) keysStatement(query string) (*statement, []string, error) {
	t, err := parseTemplate(l.Database.Conf.Engine, query)
	if err != nil {
		return nil, nil, err
	}
	names := t.distinct()
	s := t.bind(names, 1)
	s.keysOnly = true
	return s, names, nil
}

// ScanKeys streams the key of each row of query, whose columns are the key's
// parameters, until each returns an error. It runs outside the budget, on a
// connection of its own and one at a time for a database. Only ctx limits it.
func (l *Loader) ScanKeys(ctx context.Context, query string, each func(key string) error) error {
	s, names, err := l.keysStatement(query)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		return fmt.Errorf("a scan of keys has no value for :%s", names[0])
	}
	spelling, err := l.Spelling(ctx)
	if err != nil {
		return err
	}
	d := l.Database
	d.busy.add()
	defer d.busy.done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()
	select {
	case d.scan <- struct{}{}:
		defer func() { <-d.scan }()
	case <-ctx.Done():
		return ctx.Err()
	}

	c, err := d.pool.connect(ctx, 0)
	if err != nil {
		return err
	}
	defer c.close()
	calls := []call{{out: &keyBuilder{keyReader{spelling: spelling}, each}, err: errNotRun}}
	lost := c.run(ctx, s, calls)
	if lost != nil { // the statement may be waiting for a lock, or sorting
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		d.kill(ctx, sessionOf(c))
	}
	switch k := calls[0]; {
	case k.err != nil && ctx.Err() != nil:
		return ctx.Err()
	case k.pending():
		return lost
	default:
		return k.err
	}
}
