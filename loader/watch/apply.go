package watch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tiercache/loader"
)

const (
	keysPerDelete = 1000
	// parallelism is the deletes, or the keys queries, that one loader has under way.
	parallelism = 4
)

// purgeRespelt is certain: a key in the old spelling no longer loads, so its stale copy would go on serving.
var purgeRespelt = purge{reason: "a key column's type or collation changed", certain: true}

// keepApplying has no pace: a batch is whatever arrived while the last one was applied.
func (s *stream) keepApplying(ctx context.Context) error {
	s.noteSpellings(ctx)
	for ctx.Err() == nil {
		b := s.takePending()
		if err := s.awaitVisible(ctx, b.commits); err != nil {
			s.salvage(b.changes)
			return err
		}
		s.apply(ctx, b.changes)
		if ctx.Err() != nil {
			break // keys queries may have been cut short
		}
		now := time.Now()
		next := s.release(now, s.awaited.Load() > 0)
		s.finish(b, now, next != nil)
		select {
		case <-s.wake:
		case <-next:
		case <-ctx.Done():
		}
	}
	s.salvage(changes{})
	return ctx.Err()
}

// noteSpellings records those that keys are cached under as the stream starts.
// If one cannot be learnt, the loader's first change purges it.
func (s *stream) noteSpellings(ctx context.Context) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for _, t := range s.plan.targets {
		if l := t.loader.Load(); l != nil && t.spelling.Load() == 0 {
			group.Go(func() error {
				if spelling, err := l.Spelling(ctx); err == nil {
					t.spelling.CompareAndSwap(0, spelling.ID)
				}
				return nil
			})
		}
	}
	_ = group.Wait() // none fails
}

func (s *stream) takePending() batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.pending
	s.pending = batch{end: b.end, current: b.current}
	if len(b.commits) > 0 {
		s.applying = b.commits[0].at
	}
	return b
}

// finish follows a batch, and the deletes that were due at released.
func (s *stream) finish(b batch, released time.Time, holding bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.applied.latest == nil {
		s.notify()
	}
	if !s.applying.IsZero() {
		s.lastLag, s.lastDone, s.applying = time.Since(s.applying), time.Now(), time.Time{}
	}
	s.applied.add(b, released, holding)
	s.advanced.Notify()
}

// awaitVisible keeps a delete from running ahead of its commit:
//
//	database: logs the commit, and waits for a standby before it shows it
//	stream:   reads the commit and deletes the key
//	reader:   loads the old row, which then stays until its TTL
//
// See TestDeleteWaitsUntilTheCommitIsVisible.
func (s *stream) awaitVisible(ctx context.Context, commits []commit) error {
	if len(commits) == 0 {
		return nil
	}
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		visible, err := query(ctx, func(ctx context.Context) (bool, error) { return s.source.visible(ctx, commits) })
		if visible || err != nil {
			return err
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// salvage deletes what an ending stream has read, because the next one may be
// long in coming. It advances no checkpoint, so that one still deals with it all.
func (s *stream) salvage(c changes) {
	defer s.release(time.Now(), true)
	c.merge(s.takePending().changes)
	for t, o := range c.targets {
		if l := t.loader.Load(); l != nil {
			if o.purge.certain {
				s.purge(t, l, "*", o.purge)
			}
			keys, _ := wholeKeys(l, spell(l.LastSpelling(), o.keys))
			s.delete(l, keys)
		}
	}
}

func (s *stream) apply(ctx context.Context, c changes) {
	s.counters.changes.Add(c.rows)
	var loaders sync.WaitGroup
	for t, o := range c.targets {
		if l := t.loader.Load(); l != nil {
			loaders.Go(func() { s.applyTo(ctx, t, l, o) })
		}
	}
	loaders.Wait()
}

// applyTo deletes the keys that are known first, so that they wait for no keys query.
func (s *stream) applyTo(ctx context.Context, t *target, l *loader.Loader, o *outdated) {
	if o.purge.reason != "" {
		l.DoubtSpelling() // a key column may have been altered
	}
	if len(o.keys)+len(o.lookups) > 0 {
		s.outdate(ctx, t, l, spell(t.learnSpelling(ctx, l, o), o.keys))
	}
	if len(o.lookups) > 0 {
		if err := lookUp(ctx, l, o.lookups, func(groups []loader.Group) { s.outdate(ctx, t, l, groups) }); err != nil && ctx.Err() == nil {
			o.addPurge(purge{reason: "a keys query failed: " + err.Error()})
		}
	}
	if o.purge.reason != "" {
		s.purge(t, l, "*", o.purge)
	}
}

// outdate deletes the keys of groups, now or when their debounce allows.
func (s *stream) outdate(ctx context.Context, t *target, l *loader.Loader, groups []loader.Group) {
	deleteSoon := func(keys []string) { s.delete(l, s.debouncers[t].admit(keys, l.Conf.Debounce, time.Now())) }
	keys, wider := wholeKeys(l, groups)
	deleteSoon(keys)
	for given, groups := range wider {
		if !s.sink.KeysOf(ctx, l, given, groups, deleteSoon) && ctx.Err() == nil {
			s.purgeGroups(t, l, groups)
		}
	}
}

// release deletes the keys that have been put off until now, or all of them. next is when more are due, or nil if none waits.
func (s *stream) release(now time.Time, all bool) (next <-chan time.Time) {
	var first time.Time
	for t, d := range s.debouncers {
		if l := t.loader.Load(); l != nil {
			keys, due := d.release(l.Conf.Debounce, now, all)
			if s.delete(l, keys); !due.IsZero() && (first.IsZero() || due.Before(first)) {
				first = due
			}
		}
	}
	if first.IsZero() {
		return nil
	}
	return time.After(time.Until(first))
}

// learnSpelling has o purge if rows may be cached under other keys than those that the spelling gives.
func (t *target) learnSpelling(ctx context.Context, l *loader.Loader, o *outdated) *loader.Spelling {
	spelling, err := l.Spelling(ctx)
	if err = cmp.Or(err, spelling.Unknown); err != nil {
		o.addPurge(purge{reason: err.Error()})
	} else if t.spelling.Swap(spelling.ID) != spelling.ID {
		o.addPurge(purgeRespelt)
	}
	return spelling
}

func (s *stream) delete(l *loader.Loader, keys []string) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for chunk := range slices.Chunk(keys, keysPerDelete) {
		group.Go(func() error {
			s.sink.Delete(l, chunk)
			s.counters.keys.Add(uint64(len(chunk)))
			return nil
		})
	}
	_ = group.Wait() // a delete cannot fail
}

func (s *stream) purge(t *target, l *loader.Loader, glob string, p purge) {
	t.purgeLog.Do(func() { s.log.Info("purging a watched loader", "loader", t.name, "reason", p.reason) })
	s.sink.Purge(l, glob, !p.certain, p == purgeGap)
	s.counters.purges.Add(1)
}
