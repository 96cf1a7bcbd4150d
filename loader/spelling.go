package loader

import (
	"context"
	"encoding/hex"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

// spellingLife is how long a migration may change a key column's type or collation unnoticed.
const spellingLife = 10 * time.Second

// A Spelling turns the values of a loader's key columns into its keys. Values
// that the query takes for equal, such as Bob and bob in a citext column, give
// one key. It does not change.
type Spelling struct {
	// ID is equal on two nodes if they spell one pattern's keys alike. It is 0 if no column can change that.
	ID uint64
	// Unknown, unless nil, says why a row may have other keys than the one given here.
	Unknown error

	remedy      string // for Unknown
	pattern     *pattern
	comparisons []comparison // one for each parameter
	exact       bool         // no two keys are equal for the query
}

func newSpelling(p *pattern, comparisons []comparison) *Spelling {
	s := &Spelling{pattern: p, comparisons: comparisons, exact: true}
	var identity []byte
	for i, c := range comparisons {
		identity = append(identity, c.identity()...)
		if c.unknown != "" && s.Unknown == nil {
			s.Unknown = fmt.Errorf("the keys of a row are not known from its %s: %s", p.params[i].name, c.unknown)
			s.remedy = c.remedy
		}
		s.exact = s.exact && (p.params[i].typ != typeText || c.exact())
	}
	if p.hasText() {
		s.ID = xxhash.Sum64(identity)
	}
	return s
}

// Key returns the key of a row, given the text of each parameter's column in
// the pattern's order. It reports false if the loader has no key for the row.
func (s *Spelling) Key(values []string) (string, bool) {
	var key strings.Builder
	key.WriteString(s.pattern.prefix)
	for i := range s.pattern.params {
		value, ok := s.comparisons[i].spell(&s.pattern.params[i], values[i])
		if !ok {
			return "", false
		}
		key.WriteString(value)
		key.WriteString(s.pattern.params[i].suffix)
	}
	return key.String(), true
}

// Canonical returns what Key gives for the rows that key finds. It reports false if that is not known.
func (s *Spelling) Canonical(key string) (string, bool) {
	if s == nil || s.exact {
		return key, true
	}
	args := make([]arg, len(s.comparisons))
	if why, _ := s.pattern.split(key, args); why != matches {
		return "", false
	}
	values := make([]string, len(args))
	for i := range args {
		if values[i] = args[i].text; s.comparisons[i].kind == asHex {
			values[i] = `\x` + hex.EncodeToString([]byte(values[i]))
		}
	}
	return s.Key(values)
}

// A speller keeps a loader's Spelling up to date.
type speller struct {
	latest atomic.Pointer[Spelling] // replaced only by one that differs
	// learns says that a parameter is text. An int or a uuid is spelt alike from any column.
	learns bool
	// doubts counts the calls of DoubtSpelling. resolved is one more than it was when the last answer was asked for.
	doubts, resolved atomic.Uint64
	refreshes        rate.Sometimes
	learning         singleflight.Group
}

// LastSpelling returns the Spelling in use, without asking the database.
func (l *Loader) LastSpelling() *Spelling { return l.speller.latest.Load() }

// Spelling waits for the database, within its budget, only at first and after
// DoubtSpelling. With an error it returns the LastSpelling.
func (l *Loader) Spelling(ctx context.Context) (*Spelling, error) {
	if !l.speller.learns {
		return l.LastSpelling(), nil
	}
	// An answer that was asked for before the last doubt does not count, so this may take two.
	for doubts := l.speller.doubts.Load(); l.speller.resolved.Load() <= doubts; {
		select {
		case result := <-l.speller.learning.DoChan("", l.learnSpelling):
			if result.Err != nil || l.speller.resolved.Load() > doubts {
				return l.LastSpelling(), result.Err
			}
		case <-ctx.Done():
			return l.LastSpelling(), ctx.Err()
		}
	}
	l.refreshSpelling()
	return l.LastSpelling(), nil
}

// DoubtSpelling has the database asked again, as after a migration.
func (l *Loader) DoubtSpelling() { l.speller.doubts.Add(1) }

// refreshSpelling now and then asks again in the background. If that fails, the last answer stands.
func (l *Loader) refreshSpelling() {
	l.speller.refreshes.Do(func() { l.speller.learning.DoChan("", l.learnSpelling) })
}

func (l *Loader) learnSpelling() (any, error) {
	doubts := l.speller.doubts.Load()
	var found []comparison
	result := newOutcome()
	l.Database.submit(&request{backlog: &l.backlog, priority: Waiting, alone: true, to: result,
		errand: func(ctx context.Context, c conn, k *call) (lost error) {
			if err := c.ping(ctx); err != nil {
				return connectionError(ctx, fmt.Errorf("%w: %w", errEnded, err))
			}
			if found, k.err = c.compare(ctx, l); k.err == nil {
				return nil
			}
			err := k.err
			k.err = errNotRun
			return c.fail(ctx, k, err)
		}})
	if _, err := result.wait(); err != nil {
		return nil, err
	}
	for i := range found {
		found[i].lenient = l.LastSpelling().comparisons[i].lenient
	}
	if next := newSpelling(l.pattern, found); next.ID != l.LastSpelling().ID {
		if next.Unknown != nil {
			l.log.Warn("bloom is off for this loader, and watch purges it at each change", "reason", next.Unknown)
		}
		l.speller.latest.Store(next)
	}
	l.speller.resolved.Store(doubts + 1)
	return nil, nil
}

// submitIfWatchable refuses a key that watch would not delete when its row changes.
func (l *Loader) submitIfWatchable(key string, r *request) {
	submit := func() {
		s := l.LastSpelling()
		// With an unknown spelling each change purges, so any key will do.
		switch canonical, known := s.Canonical(key); {
		case canonical == key || s.Unknown != nil:
			l.Database.submit(r)
		case known:
			r.answer(Row{}, fmt.Errorf("%w: for %.100q, watch would delete %.100q", errMisspelt, key, canonical))
		default:
			r.answer(Row{}, fmt.Errorf("%w: watch cannot tell which rows %.100q finds", errMisspelt, key))
		}
	}
	if l.speller.resolved.Load() > l.speller.doubts.Load() {
		l.refreshSpelling()
		submit()
		return
	}
	go func() {
		if _, err := l.Spelling(context.Background()); err != nil {
			r.answer(Row{}, err)
		} else {
			submit()
		}
	}()
}
