package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tiercache/internal/check"
	"tiercache/loader/connect"
)

// Check connects to each database, has it vet every query, and compares the
// columns with what they are for. It changes no data.
func (s *Set) Check(ctx context.Context, report func(check.Result)) {
	for _, d := range s.databases {
		result := check.Result{What: fmt.Sprintf("database %s: connect to %s", d.Name, d.Conf.Engine), Err: d.ping(ctx)}
		if fault, ok := errors.AsType[*connect.Fault](result.Err); ok {
			result.Remedy = fault.Remedy
		} else if result.Err != nil {
			result.Remedy = fmt.Sprintf("see that the database is running, and that databases.%s.url has its address, name, user and password", d.Name)
		} else {
			result.Note = s.hostNotes(ctx, d)
		}
		report(result)
		for _, l := range s.patterns {
			if l.Database == d && result.Err == nil {
				l.check(ctx, report)
			}
		}
	}
}

// A columnCheck returns a fault in a statement's columns, and its remedy.
type columnCheck func(names []string) (remedy string, err error)

func (l *Loader) check(ctx context.Context, report func(check.Result)) {
	prepared := l.Computed == nil && l.checkQueries(ctx, report)
	for _, f := range append(l.scanFields(), l.watchFields()...) {
		s, names, err := l.keysStatement(f.query)
		if err != nil { // compile has ruled this out
			report(check.Result{What: l.Title() + ": " + f.field, Err: err, Remedy: "correct the SQL"})
			continue
		}
		var note string
		result := l.vet(ctx, f.field, s, slices.Repeat([]arg{{null: true}}, len(names)), func(names []string) (string, error) {
			if params := l.Params(); len(params) > 1 && len(names) == len(params) && !slices.Contains(names, params[0]) {
				note = fmt.Sprintf("the columns %q are taken for %q, in that order; name them with AS to be sure", names, params)
			}
			if strings.HasPrefix(f.field, "watch") {
				_, _, err := l.pattern.someKeyColumns(names)
				return "select only columns that hold the key's parameters, each named after its own with AS", err
			}
			_, err := l.pattern.keyColumns(names)
			return "select one column for each of the key's parameters, named after it with AS", err
		})
		result.Note = note
		report(result)
	}
	if prepared && l.speller.learns && (l.Conf.Bloom != nil || len(l.Conf.Watch) > 0) {
		report(l.checkSpelling(ctx))
	}
}

// checkQueries vets the queries that load values, and reports whether the main one has columns.
func (l *Loader) checkQueries(ctx context.Context, report func(check.Result)) (prepared bool) {
	var single []string
	if name := l.keyedNamespace(); name != "" {
		report(check.Result{What: fmt.Sprintf("loader %s: query not prepared, since each key has its own %s", l.Name, name)})
	} else {
		report(l.vet(ctx, "query", l.query, l.sampleArgs(), func(names []string) (string, error) {
			single = names
			_, err := newLayout(l.Conf.Format, l.Conf.Expires, names)
			switch {
			case errors.Is(err, errManyColumns):
				return "select one column, or use the format json", err
			case errors.Is(err, errColumnCount) && l.Conf.Expires != "":
				return fmt.Sprintf("select %s and %s, which is no part of the value: to have it there too, select it again under another name",
					wantedColumns(l.Conf.Format), l.Conf.Expires), err
			case errors.Is(err, errColumnCount):
				return fmt.Sprintf("select %s, or use the format rows", wantedColumns(l.Conf.Format)), err
			case errors.Is(err, errNoExpires):
				return fmt.Sprintf("select that column, or set %s to one of the query's, spelt as it is here", l.Path("expires")), err
			case errors.Is(err, errDuplicateColumn):
				return "give one of them another name with AS", err
			default:
				return "select at least one column", err
			}
		}))
	}
	if l.batch != nil && single != nil {
		sample := slices.Repeat(l.sampleArgs(), 2)
		report(l.vet(ctx, "batch.query", l.batch.statements[1], sample, func(names []string) (string, error) {
			_, _, err := l.batch.project(single, names)
			return "select the query's columns in the same order, and the column that batch.by names", err
		}))
	}
	return single != nil
}

func (l *Loader) checkSpelling(ctx context.Context) check.Result {
	result := check.Result{What: fmt.Sprintf("loader %s: a row's columns give its one key", l.Name)}
	spelling, err := l.Spelling(ctx)
	if result.Err = cmp.Or(err, spelling.Unknown); result.Err != nil {
		result.Remedy = cmp.Or(spelling.remedy, "key the loader by a column of text, numbers or dates with a deterministic collation") +
			"; until then bloom is off, and watch purges the loader at each change"
	}
	return result
}

// vet inspects one statement on a connection of its own.
func (l *Loader) vet(ctx context.Context, field string, s *statement, sample []arg, columns columnCheck) check.Result {
	d := l.Database
	result := check.Result{What: fmt.Sprintf("%s: prepare %s", l.Title(), field)}
	var names []string
	c, err := d.pool.connect(ctx, d.Conf.Timeout)
	if err == nil {
		defer c.close()
		ctx, cancel := context.WithTimeout(ctx, 2*d.Conf.Timeout)
		defer cancel()
		names, err = c.inspect(ctx, s, sample)
	}
	remedy := fmt.Sprintf("correct the SQL in %s, or grant the database user SELECT on what it reads", l.Path(field))
	switch {
	case errors.Is(err, errWrites):
		remedy = "use a plain SELECT: queries run read-only"
	case err == nil && names != nil:
		remedy, err = columns(names)
	}
	if err != nil {
		result.Err, result.Remedy = err, remedy
	}
	return result
}

// keyedNamespace names a setting without whose real value the query's tables cannot be found.
func (l *Loader) keyedNamespace() string {
	for _, s := range l.query.settings {
		if s.arg >= 0 && (strings.EqualFold(s.name, "role") || strings.EqualFold(s.name, "search_path")) {
			return s.name
		}
	}
	return ""
}

// sampleArgs returns a value of each parameter's type.
func (l *Loader) sampleArgs() []arg {
	args := make([]arg, len(l.pattern.params))
	for i, q := range l.pattern.params {
		switch q.typ {
		case typeInt:
			args[i] = arg{text: strconv.FormatInt(min(max(1, q.min), q.max), 10), isInt: true}
		case typeUUID:
			args[i].text = "00000000-0000-0000-0000-000000000000"
		case typeText:
			args[i].text = "1"
		}
	}
	return args
}
