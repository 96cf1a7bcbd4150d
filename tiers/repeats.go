package tiers

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"tiercache/internal/change"
	"tiercache/loader"
	"tiercache/tiers/local"
)

const (
	maxRepeats = 100_000 // keys of one loader; past it the loader is purged instead
	// longestWaitAtExit bounds how long a node that is stopping waits for its repeats to come due.
	longestWaitAtExit = 5 * time.Second
)

// repeats holds the deletes that are to be repeated after their loader's settle,
// since a load that followed the first may have read the old row from a lagging SQL replica.
type repeats struct {
	delete func([]local.Key)
	purge  func(loader, glob string)
	sooner change.Signal // the next may be due sooner than it was

	mu       sync.Mutex
	byLoader map[string]*repeatQueue
	last     local.Time // when the last of them is due
}

type repeatQueue struct {
	keys []local.Key
	due  []local.Time // in order, as the delay is the same for all
	// purgeAt is when the next purge and the last are due. A later one must not
	// put off the next, or a steady flood of deletes would never be repeated.
	purgeAt []local.Time
	narrow  []narrowPurge // in order
	// Groups are looked for again, since the load from the replica may be of a key that no tier held at first.
	groups       []loader.Group
	groupsDue    []local.Time
	deleteGroups func([]loader.Group)
	// held are groups that wait out their loader's debounce together. Then release is given them.
	held    map[loader.Group]struct{}
	heldDue local.Time
	release func([]loader.Group)
}

// narrowPurge is of only some of a loader's keys.
type narrowPurge struct {
	glob string
	due  local.Time
}

// tradeForPurge lets one purge stand for the keys and the groups.
func (q *repeatQueue) tradeForPurge(due local.Time) {
	q.groups, q.groupsDue = nil, nil
	q.keys, q.due, q.purgeAt = nil, nil, append(q.purgeAt[:min(len(q.purgeAt), 1)], due)
}

func (q *repeatQueue) next() local.Time {
	next := local.Never
	for _, due := range [...][]local.Time{q.due, q.purgeAt, q.groupsDue} {
		if len(due) > 0 {
			next = min(next, due[0])
		}
	}
	if len(q.held) > 0 {
		next = min(next, q.heldDue)
	}
	if len(q.narrow) > 0 {
		next = min(next, q.narrow[0].due)
	}
	return next
}

func (r *repeats) add(key local.Key, l *loader.Loader) {
	r.schedule(l, l.Conf.Settle, func(q *repeatQueue, due local.Time) {
		if len(q.keys) == maxRepeats {
			q.tradeForPurge(due)
		} else {
			q.keys, q.due = append(q.keys, key), append(q.due, due)
		}
	})
}

func (r *repeats) addPurge(l *loader.Loader, glob string) {
	r.schedule(l, l.Conf.Settle, func(q *repeatQueue, due local.Time) {
		if glob == "*" || len(q.narrow) == maxPurges {
			q.tradeForPurge(due)
		} else {
			q.narrow = append(q.narrow, narrowPurge{glob, due})
		}
	})
}

func (r *repeats) addGroups(l *loader.Loader, groups []loader.Group, deleteGroups func([]loader.Group)) {
	r.schedule(l, l.Conf.Settle, func(q *repeatQueue, due local.Time) {
		if len(q.groups)+len(groups) > maxRepeats {
			q.tradeForPurge(due)
		} else {
			q.groups, q.deleteGroups = append(q.groups, groups...), deleteGroups
			q.groupsDue = append(q.groupsDue, slices.Repeat([]local.Time{due}, len(groups))...)
		}
	})
}

// holdGroups gives release each group at most once in its loader's debounce, unless they are too many.
func (r *repeats) holdGroups(l *loader.Loader, groups []loader.Group, release func([]loader.Group)) {
	full := false
	r.schedule(l, l.Conf.Debounce, func(q *repeatQueue, due local.Time) {
		if full = len(q.held) >= maxRepeats; full {
			return
		}
		if q.release = release; len(q.held) == 0 {
			q.held, q.heldDue = make(map[loader.Group]struct{}), due
		}
		for _, g := range groups {
			q.held[g] = struct{}{}
		}
	})
	if full {
		release(groups)
	}
}

func (r *repeats) schedule(l *loader.Loader, delay time.Duration, enqueue func(q *repeatQueue, due local.Time)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byLoader == nil {
		r.byLoader = make(map[string]*repeatQueue)
	}
	if r.byLoader[l.Name] == nil {
		r.byLoader[l.Name] = new(repeatQueue)
	}
	q, due := r.byLoader[l.Name], local.Now().Add(delay)
	if due < q.next() {
		r.sooner.Notify()
	}
	r.last = max(r.last, due)
	enqueue(q, due)
}

// run makes each repeat when it is due, until ctx ends.
func (r *repeats) run(ctx context.Context) {
	for ctx.Err() == nil {
		sooner := r.sooner.Next()
		next := r.repeatDue(local.Now())
		change.Pause(ctx, next.Sub(local.Now()), sooner)
	}
}

// repeatDue makes the repeats that were due before now, and returns when the next is.
func (r *repeats) repeatDue(now local.Time) (next local.Time) {
	var (
		batches [][]local.Key
		purges  []purge
		groups  []func()
	)
	next = local.Never
	r.mu.Lock()
	for name, q := range r.byLoader {
		n, _ := slices.BinarySearch(q.due, now)
		batches = slices.AppendSeq(batches, slices.Chunk(q.keys[:n], deletesAtOnce))
		q.keys, q.due = q.keys[n:], q.due[n:]
		if n, _ := slices.BinarySearch(q.purgeAt, now); n > 0 {
			q.purgeAt, purges = q.purgeAt[n:], append(purges, purge{loader: name, glob: "*"})
		}
		for ; len(q.narrow) > 0 && q.narrow[0].due < now; q.narrow = q.narrow[1:] {
			purges = append(purges, purge{loader: name, glob: q.narrow[0].glob})
		}
		if n, _ := slices.BinarySearch(q.groupsDue, now); n > 0 {
			due, deleteGroups := q.groups[:n], q.deleteGroups
			q.groups, q.groupsDue, groups = q.groups[n:], q.groupsDue[n:], append(groups, func() { deleteGroups(due) })
		}
		if held, release := q.held, q.release; len(held) > 0 && q.heldDue < now {
			q.held, groups = nil, append(groups, func() { release(slices.Collect(maps.Keys(held))) })
		}
		next = min(next, q.next())
	}
	r.mu.Unlock()
	for _, keys := range batches {
		r.delete(keys)
	}
	for _, p := range purges {
		r.purge(p.loader, p.glob)
	}
	for _, step := range groups {
		step()
	}
	return next
}

// finish makes every repeat that is left, early if need be.
func (r *repeats) finish() {
	r.mu.Lock()
	wait := r.last.Sub(local.Now())
	r.mu.Unlock()
	time.Sleep(min(wait, longestWaitAtExit))
	r.repeatDue(local.Never)
	r.repeatDue(local.Never) // those of the groups that were held
}
