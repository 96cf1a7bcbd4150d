package watch

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tiercache/loader"
)

// groupsPerDelete gathers what small lookups find, so that it costs few rounds between the nodes.
const groupsPerDelete = 10 * keysPerDelete

// lookup is a changed row, as a rule's keys query needs it.
type lookup struct {
	rule *rule
	// cells are packed, each after a byte that tells it from NULL.
	cells string
}

func lookupOf(r *rule, cells []cell) lookup {
	texts := make([]string, len(cells))
	for i, c := range cells {
		if !c.null {
			texts[i] = "=" + c.text
		}
	}
	return lookup{r, loader.Pack(texts...)}
}

func (id lookup) row() (row []*string) {
	for _, text := range loader.Unpack(id.cells) {
		if text == "" {
			row = append(row, nil)
		} else {
			row = append(row, new(text[1:]))
		}
	}
	return row
}

// lookUp runs the keys queries, and gives found their groups as they come. Calls of found may be concurrent.
func lookUp(ctx context.Context, l *loader.Loader, lookups map[lookup]struct{}, found func([]loader.Group)) error {
	byRule := map[*rule]*lookupQueue{}
	for id := range lookups {
		if byRule[id.rule] == nil {
			byRule[id.rule] = &lookupQueue{}
		}
		byRule[id.rule].left = append(byRule[id.rule].left, id)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for r, queue := range byRule {
		for range min(parallelism, len(queue.left)) {
			group.Go(func() error { return queue.work(ctx, l, r, found) })
		}
	}
	return group.Wait()
}

// lookupQueue is one rule's lookups, which several workers share.
type lookupQueue struct {
	mu   sync.Mutex
	left []lookup
}

func (q *lookupQueue) take(most int) (rows [][]*string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; len(rows) < most && len(q.left) > 0; q.left = q.left[1:] {
		rows = append(rows, q.left[0].row())
	}
	return rows
}

// work doubles the rows of a statement while they are quick, since one may take as long as a load.
func (q *lookupQueue) work(ctx context.Context, l *loader.Loader, r *rule, found func([]loader.Group)) error {
	var groups []loader.Group
	defer func() { found(groups) }()
	size, most, lastFound := 1, loader.MaxLookups, time.Now()
	for rows := q.take(size); len(rows) > 0; rows = q.take(size) {
		began := time.Now()
		more, whole, err := queryKeys(ctx, l, r, rows)
		if groups = append(groups, more...); err != nil {
			return err
		}
		if !whole {
			most = max(size/2, 1)
		}
		if time.Since(began) < l.Database.Conf.Timeout/8 {
			size = min(2*size, most)
		} else {
			size = max(size/2, 1)
		}
		if len(groups) >= groupsPerDelete || time.Since(lastFound) > heartbeat {
			found(groups)
			groups, lastFound = nil, time.Now()
		}
	}
	return nil
}

// queryKeys halves the rows of a statement that fails, and then reports that it was not whole. It waits
// out a lock or a busy database for up to watch_max_lag, since a purge would only add to their trouble.
func queryKeys(ctx context.Context, l *loader.Loader, r *rule, rows [][]*string) (groups []loader.Group, whole bool, err error) {
	end := time.Now().Add(l.Database.Conf.WatchMaxLag)
	found, err := l.QueryKeys(ctx, r.Keys, rows)
	last := func() bool { return len(rows) == 1 || errors.Is(err, loader.ErrOverloaded) }
	for loader.MayPass(err) && last() && !r.target.hopeless.Load() && time.Now().Before(end) && sleep(ctx, firstRetry) {
		found, err = l.QueryKeys(ctx, r.Keys, rows)
	}
	if ctx.Err() != nil {
		return found.Groups, true, err
	}
	if err == nil || last() {
		r.target.hopeless.Store(err != nil)
		return found.Groups, true, err
	}
	if groups, _, err = queryKeys(ctx, l, r, rows[:len(rows)/2]); err != nil {
		return groups, false, err
	}
	rest, _, err := queryKeys(ctx, l, r, rows[len(rows)/2:])
	return append(groups, rest...), false, err
}
