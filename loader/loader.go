// Package loader turns keys into SQL rows, within each database's budget. It
// knows nothing of Redis.
//
// Start with [Set], which holds a configuration's loaders and finds the one
// that a key belongs to. [Loader.Start] queues the key with its database's
// budget; a free slot takes some of one loader's keys on a round trip; and the
// engine's connection hands each result to the loader's format.
package loader

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/time/rate"

	"tiercache/conf"
)

// Priority says who is waiting for a load.
type Priority int

// The priorities.
const (
	Waiting    Priority = iota // a client
	Background                 // a refresh or a warm-up, which gives way
	// Spare is Background for a reader that has an old value to fall back on, and so hardly waits for a slot.
	Spare
)

// Loader loads the keys of one pattern. A computed pattern is a Loader with no
// query: it names keys, and must not be asked to load or describe one.
type Loader struct {
	Name string
	Conf *conf.Loader
	// Computed is nil for a SQL loader. Otherwise Conf is derived from it.
	Computed *conf.Computed
	// Database is nil for a computed pattern that has no watch.
	Database *Database
	// Fingerprint is equal on two nodes if they load the same bytes for the
	// same keys. It does not depend on credentials or hosts.
	Fingerprint uint64

	pattern  *pattern
	query    *statement
	ordered  []int       // the parameters that query compares by more than equality
	repeated []int       // those that it names more than once
	batch    *batchQuery // may be nil
	// watchQueries has each `keys` query of watch, by its text.
	watchQueries map[string]*lookupQuery

	speller   speller
	formatter formatter
	backlog   backlog
	counters  counters
	log       *slog.Logger
	warnings  rate.Sometimes
}

// Receiver takes the result of a load.
type Receiver interface {
	// Loaded runs once, may run within Start, and must not block. An error's
	// text is for the log, which has it already. Clients get [Cause].
	Loaded(row Row, err error)
}

// Start runs the loader's query for key. The result comes within twice the
// database's timeout, and its statement always starts after the call: it never
// shares one that is already running.
func (l *Loader) Start(key string, p Priority, to Receiver) { l.start(key, p, &request{to: to}) }

// Consult is Start for a row that will not be cached. Unless it fails it counts as no load, or an audit would look like misses.
func (l *Loader) Consult(key string, p Priority, to Receiver) {
	l.start(key, p, &request{to: to, uncounted: true})
}

func (l *Loader) start(key string, p Priority, r *request) {
	r.backlog, r.priority, r.spare = &l.backlog, min(p, Background), p == Spare
	r.args = append(r.firstArg[:0], make([]arg, len(l.pattern.params))...)
	if why, _ := l.pattern.split(key, r.args); why != matches {
		r.answer(Row{}, errNotOurKey)
		return
	}
	if slices.ContainsFunc(r.args, arg.notText) {
		if r.useStandIns() {
			l.Database.submit(r)
		} else {
			r.answer(Row{}, errIncomparable)
		}
		return
	}
	if signature := l.query.signature.Load(); signature != nil && !signature.holds(l.query, r.args) {
		r.alone = l.batch != nil || signature.widened(l.query, r.args) != nil // it would spoil a batch or a pipeline
	}
	if len(l.Conf.Watch) > 0 && l.speller.learns {
		l.submitIfWatchable(key, r)
		return
	}
	l.Database.submit(r)
}

// Load is Start for a caller that waits.
func (l *Loader) Load(key string, p Priority) (Row, error) {
	result := newOutcome()
	l.Start(key, p, result)
	return result.wait()
}

// record counts and logs a load, and returns its result as the Receiver gets it.
func (l *Loader) record(row Row, err error) (Row, error) {
	switch {
	case errors.Is(err, errNoSpare): // its reader lacks for nothing
	case errors.Is(err, ErrOverloaded):
		l.counters.refused.Add(1)
		l.Database.refusals.Add(1)
		if !errors.Is(err, errBreakerOpen) { // which the database logs, once
			l.warn("load refused", err)
		}
	case err != nil:
		l.counters.failed.Add(1)
		if !errors.Is(err, errUnreachable) { // likewise
			l.warn("load failed", err)
		}
	case row.Found && !row.NoRows:
		l.counters.found.Add(1)
	default:
		l.counters.absent.Add(1)
	}
	if err != nil {
		return Row{}, fmt.Errorf("%s: %w", l.Title(), err)
	}
	return row, nil
}

// warn logs at most one line every few seconds.
func (l *Loader) warn(message string, err error) {
	l.warnings.Do(func() { l.log.Warn(message, "error", err) })
}

// Title names the pattern and its kind in a message, as in "loader product".
func (l *Loader) Title() string {
	if l.Computed != nil {
		return "computed pattern " + l.Name
	}
	return "loader " + l.Name
}

// Path returns the path of one of the pattern's fields in the configuration.
func (l *Loader) Path(field string) string {
	if l.Computed != nil {
		return "computed." + l.Name + "." + field
	}
	return "loaders." + l.Name + "." + field
}

// Prefix returns the literal text that all of the loader's keys begin with.
func (l *Loader) Prefix() string { return l.pattern.prefix }

// Glob returns a Redis glob that covers the loader's keys, and may cover others.
func (l *Loader) Glob() string { return l.pattern.glob() }

// Describe returns the statement that loads key, in the engine's own spelling,
// and the values of its placeholders in order. They are nil for another loader's key.
func (l *Loader) Describe(key string) (sql string, params []string) {
	args := make([]arg, len(l.pattern.params))
	if why, _ := l.pattern.split(key, args); why == matches {
		for _, argument := range l.query.order {
			params = append(params, args[argument].text)
		}
	}
	return l.query.sql, params
}

// Params returns the names of the key's parameters, in order.
func (l *Loader) Params() []string { return l.pattern.names() }
