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

// A keyBuilder is the sink that makes a key of each row, skipping rows that have none.
type keyBuilder struct {
	spelling  *Spelling
	each      func(key string) error
	positions []int
	texts     []string
}

func (b *keyBuilder) columns(names []string) (err error) {
	b.positions, err = b.spelling.pattern.keyColumns(names)
	return err
}

func (b *keyBuilder) row(cells []cell) error {
	b.texts = b.texts[:0]
	for _, i := range b.positions {
		if cells[i].kind == kindNull {
			return nil
		}
		b.texts = append(b.texts, string(cells[i].text))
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
	calls := []call{{out: &keyBuilder{spelling: spelling, each: each}, err: errNotRun}}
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

// QueryKeys is ScanKeys within the budget and the timeout, for a query whose
// placeholders name columns. A nil column is NULL.
func (l *Loader) QueryKeys(ctx context.Context, query string, columns map[string]*string, each func(key string) error) error {
	s, names, err := l.keysStatement(query)
	if err != nil {
		return err
	}
	if known := l.watchQueries[query]; known != nil {
		s = known
	}
	args := make([]arg, len(names))
	for i, name := range names {
		switch text, ok := columns[name]; {
		case !ok:
			return fmt.Errorf("the changed row has no column for :%s", name)
		case text == nil:
			args[i].null = true
		default:
			args[i].text = *text
		}
	}
	spelling, err := l.Spelling(ctx)
	if err != nil {
		return err
	}
	// The keys are collected first, so that the caller's work on them holds no slot.
	var keys []string
	result := newOutcome()
	r := &request{backlog: &l.backlog, priority: Waiting, alone: true, to: result}
	r.errand = func(ctx context.Context, c conn, k *call) error {
		keys = nil
		size := 0
		calls := []call{{args: args, err: errNotRun, out: &keyBuilder{spelling: spelling, each: func(key string) error {
			if size += len(key) + 16; size > maxResult {
				return errTooLarge
			}
			keys = append(keys, key)
			return nil
		}}}}
		defer func() { *k = calls[0] }()
		return c.run(ctx, s, calls)
	}
	l.Database.submit(r)
	defer context.AfterFunc(ctx, func() { r.cancel(ctx.Err()) })()
	if _, err := result.wait(); err != nil {
		return err
	}
	for _, key := range keys {
		if err := each(key); err != nil {
			return err
		}
	}
	return nil
}
