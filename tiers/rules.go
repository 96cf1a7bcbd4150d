package tiers

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"tiercache/conf"
	"tiercache/internal/glob"
	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// rules is what the configuration says about keys. A reload replaces it whole.
type rules struct {
	cfg      *conf.Config
	set      *loader.Set
	bindings map[*loader.Loader]*binding
	// numbers gives each loader name ever seen its number in copies and counters.
	numbers map[string]uint16
	// prefixes are l1.prefixes and the loaders'.
	prefixes     []string
	anySettle    bool // a loader has settle
	longestLease time.Duration
}

// binding is a loader or a pattern of computed keys, with what the tiers derive from it.
type binding struct {
	*loader.Loader
	number            uint16
	kind              value.Kind
	want              value.Want
	missing, fallback []byte // encoded
	source            source
	loadTime          atomic.Int64
	indexes           atomic.Pointer[[]*groupIndex]
	rechecks          recheckPace

	// These are for computed keys.
	slowFill atomic.Int64
	leases   leaseCounts
}

func newRules(cfg *conf.Config, set *loader.Set, old *rules) *rules {
	r := &rules{cfg: cfg, set: set, bindings: make(map[*loader.Loader]*binding), numbers: make(map[string]uint16)}
	if old != nil {
		maps.Copy(r.numbers, old.numbers)
	}
	r.prefixes = slices.Clone(cfg.L1.Prefixes)
	for _, l := range set.Patterns() {
		r.prefixes = append(r.prefixes, l.Prefix())
		r.anySettle = r.anySettle || l.Conf.Settle > 0
		if r.numbers[l.Name] == 0 {
			r.numbers[l.Name] = uint16(min(len(r.numbers)+1, math.MaxUint16))
		}
		if old != nil && old.bindings[l] != nil {
			r.bindings[l] = old.bindings[l]
		} else {
			r.bindings[l] = newBinding(l, r.numbers[l.Name])
		}
		if b := r.bindings[l]; b.computes() {
			r.longestLease = max(r.longestLease, b.source.longest())
		}
	}
	return r
}

const noRows = "[]"

func newBinding(l *loader.Loader, number uint16) *binding {
	b := &binding{Loader: l, number: number, kind: KindOf(l.Conf.Format), want: value.WantString}
	b.source = fromSQL{b}
	switch {
	case l.Computed != nil:
		b.source, b.rechecks.computing = fromClient{b}, rate.NewLimiter(1, 1)
	case b.kind != value.String:
		b.want = value.WantRow
	case l.Conf.Format == conf.FormatRows:
		b.missing = resp.AppendBulk(nil, noRows)
	case l.Conf.Missing != nil:
		b.missing = resp.AppendBulk(nil, *l.Conf.Missing)
	}
	if l.Conf.Fallback != nil {
		b.fallback = resp.AppendBulk(nil, *l.Conf.Fallback)
	}
	return b
}

// loadTook keeps a moving average, which starts at the first load's time.
func (b *binding) loadTook(d time.Duration) {
	b.loadTime.Store((3*cmp.Or(b.loadTime.Load(), int64(d)) + int64(d)) / 4)
}

// refreshWindow is the end of a key's life in which a read has it reloaded.
func (b *binding) refreshWindow(life time.Duration) time.Duration {
	if !b.Conf.RefreshAhead {
		return 0
	}
	return min(max(life/5, 3*time.Duration(b.loadTime.Load())), life/2)
}

// bindingOf is nil for a plain key.
func (r *rules) bindingOf(db int, name string) *binding {
	if len(r.bindings) == 0 {
		return nil
	}
	if l := r.set.Match(db, name); l != nil {
		return r.bindings[l]
	}
	return nil
}

// named is nil unless there is a loader or a computed pattern with that name and key.
func (r *rules) named(name, key string) *binding {
	if l := r.set.Named(name); l != nil && l.Conf.Key == key {
		return r.bindings[l]
	}
	return nil
}

func (t *Tiers) bindingOf(key local.Key) *binding {
	return t.rules.Load().bindingOf(key.DB(), key.Name())
}

// fingerprint is equal on two nodes if they load the same bytes for b's keys from the same database.
func (t *Tiers) fingerprint(b *binding) uint64 {
	if b.computes() {
		return b.Fingerprint
	}
	return b.Fingerprint ^ xxhash.Sum64String(t.vetter.Identity(b.Database))
}

// LoaderOf is the loader of a key, or nil for a plain or a computed one. It keeps no reference to name.
func (t *Tiers) LoaderOf(db int, name string) *loader.Loader {
	if l := t.Loaders().Match(db, name); l != nil && l.Computed == nil {
		return l
	}
	return nil
}

// Caches reports whether a plain key may have a copy.
func (t *Tiers) Caches(name string) bool {
	l1 := &t.Config().L1
	if l1.Memory == 0 || !cacheable(name) || len(l1.Prefixes) > 0 && !beginsWithAny(name, l1.Prefixes) {
		return false
	}
	return !slices.ContainsFunc(l1.Exclude, func(pattern string) bool { return glob.Match(pattern, name) })
}

// cacheable reports whether a node with any settings could have a copy of a plain key.
func cacheable(name string) bool { return len(name) <= math.MaxUint16/2 && !upstream.IsOurs(name) }

func beginsWithAny(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Reload applies a new configuration, and the loaders that were made from it.
func (t *Tiers) Reload(cfg *conf.Config, set *loader.Set) {
	t.Redis.Configure(cfg)
	t.configureRegions(cfg)
	old := t.rules.Load()
	next := newRules(cfg, set, old)
	if maps.Equal(old.bindings, next.bindings) {
		t.rules.Store(next)
	} else {
		t.withAllShards(func() {
			t.rules.Store(next)
			t.outdateLocked(local.Rule{Keys: func(key local.Key) bool {
				return !sameAnswers(old.bindingOf(key.DB(), key.Name()), next.bindingOf(key.DB(), key.Name()))
			}})
		})
		t.observer.Flushed()
	}
	t.pinPrefixes(next)
	t.budget.SetLoaders(set)
	if t.inGroup {
		t.vetter.Introduce(set)
	}
}

// sameAnswers reports whether copies made under a are right under b.
func sameAnswers(a, b *binding) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Fingerprint == b.Fingerprint && a.number == b.number && string(a.missing) == string(b.missing) &&
		a.computes() == b.computes() && (a.computes() || a.Database.Place() == b.Database.Place())
}
