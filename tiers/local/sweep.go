package local

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"tiercache/tiers/value"

	"github.com/maypok86/otter/v2"
)

// Walking a full cache takes long, and a flush must take effect at once. So a
// flush is first a rule that every lookup obeys, until a sweep has applied it.

// maxRules bounds the rules that wait for a sweep, since each lookup goes through them all.
const maxRules = 64

// Rule says which copies are outdated.
type Rule struct {
	// Name is equal for rules that cover the same copies, so that the latest can stand for them all.
	// A rule without one stands only for itself.
	Name string
	// Keys and Copies each narrow the rule, unless they are nil. They must not wait for a caller of Outdate.
	Keys   func(Key) bool
	Copies func(*Entry) bool
	// Doubt leaves values as a fallback for a load that fails.
	Doubt bool

	before Time
}

// CoversKey reports whether the rule may cover a copy of the key.
func (r *Rule) CoversKey(key Key) bool { return r.Keys == nil || r.Keys(key) }

func (r *Rule) covers(e *Entry) bool {
	return e.Born < r.before && (r.Copies == nil || r.Copies(e)) && r.CoversKey(e.Key())
}

func (r *Rule) standsFor(older *Rule) bool {
	return r.Name != "" && r.Name == older.Name && r.Doubt == older.Doubt
}

type sweeper struct {
	sweeping   sync.Mutex // two sweeps at once could each pass over the entry that the other replaces
	rulesMu    sync.Mutex
	rules      atomic.Pointer[[]*Rule]
	ruledUntil atomicTime // no rule covers a younger copy
}

// Outdate removes every present copy that r covers, and no other. It waits for a sweep only
// when maxRules different rules have piled up: any one rule in their place would cover too much.
func (c *Cache) Outdate(r Rule) {
	if c.addRule(&r) >= maxRules {
		c.sweep(maxRules)
	}
	c.wantWork()
}

func (s *sweeper) addRule(r *Rule) (waiting int) {
	s.rulesMu.Lock()
	defer s.rulesMu.Unlock()
	r.before = Now() + 1
	rules := append(slices.DeleteFunc(slices.Clone(s.currentRules()), r.standsFor), r)
	s.rules.Store(&rules)
	s.ruledUntil.store(r.before)
	return len(rules)
}

func (s *sweeper) currentRules() []*Rule {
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
		case r.Doubt && e.doubted || !r.covers(e):
		case !r.Doubt || e.Kind == value.Absent:
			return nil
		default:
			reaped := e.reaped
			e = newEntry(e.Key(), e.Body(), e.Notes(), e.Facts)
			e.doubted, e.reaped = true, reaped
		}
	}
	return e
}

// sweep applies the waiting rules, if there are at least that many.
func (c *Cache) sweep(atLeast int) {
	c.sweeping.Lock()
	defer c.sweeping.Unlock()
	applied := c.currentRules()
	if len(applied) < atLeast {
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
	rules := slices.DeleteFunc(slices.Clone(c.currentRules()), func(r *Rule) bool { return slices.Contains(applied, r) })
	c.rules.Store(&rules)
	if len(rules) == 0 {
		c.ruledUntil.store(0)
	}
}

// Absent walks the copies of absent keys that are not gone.
func (c *Cache) Absent() iter.Seq[*Entry] { return c.walk(c.absent) }

// Values walks the copies that are not gone, absent keys aside.
func (c *Cache) Values() iter.Seq[*Entry] { return c.walk(c.values) }

func (c *Cache) walk(from *store) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for e := range from.Values() {
			if e = c.afterRules(e); e != nil && !yield(e) {
				return
			}
		}
	}
}
