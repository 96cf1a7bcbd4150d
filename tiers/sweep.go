package tiers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"tiercache/internal/glob"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// Sweep is a comparison of every loader key in Redis that matches Glob.
type Sweep struct {
	Glob string
	// Repair deletes the keys that differ, before they are reported.
	Repair bool
	// Report gets the keys in batches, one call at a time.
	Report func([]Verification)
}

// ErrNotRepaired stops a Sweep. Some of the keys that it has reported are still in Redis.
var ErrNotRepaired = errors.New("keys differ, and Redis did not take their deletes")

// Sweep stops when Redis cannot be listed, or a database answers for no key of a batch. Other faults are only reported.
func (t *Tiers) Sweep(ctx context.Context, s Sweep) error {
	if len(t.swept(s.Glob)) == 0 {
		return fmt.Errorf("no loader's key can match %q", s.Glob)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var reporting sync.Mutex
	report := func(ended []Verification) {
		reporting.Lock()
		defer reporting.Unlock()
		if !slices.ContainsFunc(ended, func(v Verification) bool { return !loader.MayPass(v.Err) }) {
			stop(ended[0].Err)
			return
		}
		if s.Repair && !t.repairNow(ended) {
			stop(ErrNotRepaired)
		}
		s.Report(ended)
	}
	var all []*comparison
	for _, b := range t.swept(s.Glob) {
		c := t.newComparison(b, loader.Background, report)
		all = append(all, c)
		if err := t.walkRedis(ctx, b, s.Glob, func(keys []local.Key) bool { c.start(ctx, keys); return true }); err != nil {
			stop(err)
		}
	}
	for _, c := range all {
		c.wait()
	}
	return context.Cause(ctx)
}

// CountKeys is how many keys a Sweep would compare.
func (t *Tiers) CountKeys(ctx context.Context, pattern string) (count int, err error) {
	for _, b := range t.swept(pattern) {
		if err := t.walkRedis(ctx, b, pattern, func(keys []local.Key) bool { count += len(keys); return true }); err != nil {
			return 0, err
		}
	}
	return count, nil
}

// swept lists the loaders that may have keys which match pattern, by name.
func (t *Tiers) swept(pattern string) (covered []*binding) {
	rules := t.rules.Load()
	for _, l := range rules.set.All() {
		if glob.MayShare(pattern, l.Prefix()) {
			covered = append(covered, rules.bindings[l])
		}
	}
	return covered
}

// walkRedis gives page those of b's keys that match pattern, after each SCAN, until it returns false.
func (t *Tiers) walkRedis(ctx context.Context, b *binding, pattern string, page func([]local.Key) bool) error {
	err := t.Redis.Walk(ctx, b.Conf.DB, b.Glob(), func(names []string) error {
		names = slices.DeleteFunc(names, func(name string) bool {
			return upstream.IsOurs(name) || t.LoaderOf(b.Conf.DB, name) != b.Loader || !glob.Match(pattern, name)
		})
		if !page(keysOf(b.Loader, names)) {
			return context.Canceled
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("cannot list the keys of %s in Redis: %w", b.Title(), err)
	}
	return nil
}

// repairNow is for a process that will not be there to make a remembered delete. It reports
// whether Redis has taken the deletes, and the notices that follow them.
func (t *Tiers) repairNow(ended []Verification) bool {
	for link := range groupBy(t.repair(ended), t.link) {
		if t.pendingDeletes.count.Load() > 0 {
			return false
		}
		if _, err := upstream.Do(link.Writes(), "PING"); err != nil {
			return false
		}
	}
	return true
}
