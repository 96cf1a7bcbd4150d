package loader

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"tiercache/conf"
)

// A batchQuery is a loader's `batch`: one statement for many values of its one parameter.
type batchQuery struct {
	by         string
	collection bool
	// statements[i] takes 1<<i values. A batch repeats a value to fill one, so
	// that a connection prepares few statements.
	statements []*statement
}

func newBatchQuery(t template, name, by string, collection bool) *batchQuery {
	q := &batchQuery{by: by, collection: collection}
	for width := 1; width <= maxBatch; width *= 2 {
		s := t.bind([]string{name}, width)
		s.verbatim = collection
		q.statements = append(q.statements, s)
	}
	return q
}

// project finds the by column among the batch's, and says whether the loader's
// own query lacks it. The columns must otherwise be the same, or a row's bytes
// would depend on the company in which it was loaded.
func (q *batchQuery) project(single, batch []string) (by int, extra bool, err error) {
	by = slices.Index(batch, q.by)
	switch {
	case by < 0:
		return 0, false, fmt.Errorf("the batch query returns %q, without the column %q", batch, q.by)
	case q.collection && slices.Contains(batch[by+1:], q.by): // a member's id could pass for its owner's
		return 0, false, fmt.Errorf("the batch query returns two columns named %q: give one another name with AS", q.by)
	case slices.Equal(single, batch):
		return by, false, nil
	case slices.Equal(single, slices.Delete(slices.Clone(batch), by, by+1)):
		return by, true, nil
	default:
		return 0, false, fmt.Errorf("the batch query returns %q, but the query returns %q", batch, single)
	}
}

// A batchResult is the sink that deals a batch's rows out to its keys.
type batchResult struct {
	loader *Loader
	keys   map[string]*batchKey // by the parameter's value
	layout *layout
	by     int
	extra  bool
	cells  []cell
}

type batchKey struct {
	rowBuilder
	err     error
	skipped int // rows since err
}

func (t *trip) planBatch() (runner, []call, func()) {
	l := t.loader
	result := &batchResult{loader: l, keys: make(map[string]*batchKey, len(t.requests))}
	keys := make([]batchKey, len(t.requests))
	size := bits.Len(uint(len(t.requests) - 1))
	args := make([]arg, 1<<size)
	for i := range args {
		args[i] = t.requests[min(i, len(t.requests)-1)].args[0]
	}
	for i := range keys {
		keys[i].formatter = &l.formatter
		result.keys[args[i].text] = &keys[i]
	}
	calls := []call{{args: args, out: result, err: errNotRun}}
	return running(l.batch.statements[size]), calls, func() {
		err := calls[0].err
		if err != nil && !errors.Is(err, errUnreachable) {
			// One key may be at fault, or the batch query itself. Alone, each gets its own answer.
			if !errors.Is(err, errUnholdable) && !errors.Is(err, errRunAlone) {
				l.warn("batch query failed; loading its keys one by one", err)
			}
			err = errRunAlone
		}
		for _, r := range t.requests {
			if key := result.keys[r.args[0].text]; err == nil || overLimit(key.err) {
				t.answerOrRetry(r, key.finish(), key.err)
			} else {
				t.answerOrRetry(r, Row{}, err)
			}
		}
	}
}

func (b *batchResult) columns(names []string) (err error) {
	if b.layout = b.loader.formatter.latest.Load(); b.layout == nil {
		return errRunAlone // the loader's own query has stopped working
	}
	b.by, b.extra, err = b.loader.batch.project(b.layout.names, names)
	return err
}

func (b *batchResult) row(cells []cell) error {
	key := b.keys[string(cells[b.by].text)]
	if key == nil {
		value, _ := b.loader.LastSpelling().comparisons[0].spell(&b.loader.pattern.params[0], string(cells[b.by].text))
		key = b.keys[value]
	}
	if key == nil {
		return fmt.Errorf("the column %q holds a value that was not asked for", b.loader.batch.by)
	}
	if b.extra {
		b.cells = append(append(b.cells[:0], cells[:b.by]...), cells[b.by+1:]...)
		cells = b.cells
	}
	if key.err == nil {
		key.layout = b.layout
		key.err = key.row(cells)
	} else if key.skipped++; key.skipped > conf.MaxElements && overLimit(key.err) {
		// The other keys must not wait for the end of this one.
		return fmt.Errorf("%w: %w", errRunAlone, key.err)
	}
	return nil
}
