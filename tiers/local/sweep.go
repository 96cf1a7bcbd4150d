package local

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
)

// Walking a full cache takes long, and a flush must take effect at once. So a
// flush is first a rule that every lookup obeys, until a sweep has applied it.

// maxRules bounds the rules that wait for a sweep. Past it they become one that removes everything.
const maxRules = 64

type rule struct {
	before Time
	covers func(*Entry) bool
	doubt  bool
}

type sweeper struct {
	rulesMu    sync.Mutex
	rules      atomic.Pointer[[]*rule]
	ruledUntil atomicTime // no rule covers a younger copy
}

// Outdate removes every present copy that covers reports. With doubt, values
// stay as a fallback for a load that fails.
func (c *Cache) Outdate(covers func(*Entry) bool, doubt bool) {
	c.rulesMu.Lock()
	defer c.rulesMu.Unlock()
	now := Now() + 1
	rules := append(slices.Clone(c.currentRules()), &rule{now, covers, doubt})
	if len(rules) > maxRules {
		rules = []*rule{{before: now, covers: func(*Entry) bool { return true }}}
	}
	c.rules.Store(&rules)
	c.ruledUntil.store(now)
	c.wantWork()
}

func (s *sweeper) currentRules() []*rule {
	if rules := s.rules.Load(); rules != nil {
		return *rules
	}
	return nil
}

// afterRules is what a sweep would leave of e: itself, a doubted copy, or nil.
func (s *sweeper) afterRules(e *Entry) *Entry {
	// Read first: once the rule is gone, a sweep has zeroed this in every entry that it covered.
	rules := s.currentRules()
	if e.quickUntil.load() == 0 && !e.doubted && !e.reaped {
		return nil
	}
	for _, r := range rules {
		switch {
		case e.Born >= r.before || r.doubt && e.doubted || !r.covers(e):
		case !r.doubt || e.Kind == Absent:
			return nil
		default:
			reaped := e.reaped
			e = newEntry(e.Key(), e.Body(), e.Facts)
			e.doubted, e.reaped = true, reaped
		}
	}
	return e
}

func (c *Cache) sweep() {
	applied := c.currentRules()
	if len(applied) == 0 {
		return
	}
	for _, from := range []*store{c.values, c.absent} {
		for hash, e := range from.All() {
			left := c.afterRules(e)
			if left == e {
				continue
			}
			from.ComputeIfPresent(hash, func(current *Entry) (*Entry, otter.ComputeOp) {
				switch {
				case current != e:
					return nil, otter.CancelOp
				case left == nil:
					return nil, otter.InvalidateOp
				}
				return left, otter.WriteOp
			})
		}
	}
	c.rulesMu.Lock()
	defer c.rulesMu.Unlock()
	rules := slices.DeleteFunc(slices.Clone(c.currentRules()), func(r *rule) bool { return slices.Contains(applied, r) })
	c.rules.Store(&rules)
	if len(rules) == 0 {
		c.ruledUntil.store(0)
	}
}

// Values walks the copies that are not gone, absent keys aside.
func (c *Cache) Values() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for e := range c.values.Values() {
			if e = c.afterRules(e); e != nil && !yield(e) {
				return
			}
		}
	}
}
