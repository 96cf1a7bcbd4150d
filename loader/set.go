package loader

import (
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"tiercache/conf"
)

// Set is the loaders, computed patterns and databases of one configuration. It does not change.
type Set struct {
	log       *slog.Logger
	members   *atomic.Int64 // shared with the Sets that it is reloaded as
	patterns  []*Loader     // by name
	loaders   []*Loader     // those of them that have a query
	computed  []*Loader     // the others
	databases []*Database   // by name
	// firstBytes spares most plain keys a look at every pattern.
	firstBytes [256]bool
	closing    sync.Once
}

// New compiles and checks the configuration's loaders. It connects to nothing.
func New(cfg *conf.Config, log *slog.Logger) (*Set, error) {
	empty := &Set{log: log, members: new(atomic.Int64)}
	empty.members.Store(1)
	return empty.Reload(cfg)
}

// Reload returns the Set for cfg, which shares the loaders and databases that
// are unchanged. A new password is no change, and both Sets use it from then on. A changed
// database keeps its budget. Whichever Set is then given up must be closed with CloseUnshared.
func (s *Set) Reload(cfg *conf.Config) (*Set, error) {
	next := &Set{log: s.log, members: s.members}
	var adoptions []func()
	for _, name := range slices.Sorted(maps.Keys(cfg.Databases)) {
		l, err := newLogins(cfg, name)
		if err != nil {
			return nil, err
		}
		if old := s.database(name); old != nil {
			var adopt func()
			l, adopt = l.keeping(old.logins)
			adoptions = append(adoptions, adopt)
		}
		next.databases = append(next.databases, s.reloadDatabase(cfg.Databases[name], l))
	}
	for _, l := range next.declared(cfg) {
		if old := s.Named(l.Name); old != nil && old.sameAs(l) {
			l = old
		} else if err := l.compile(cfg, s.log); err != nil {
			return nil, err
		}
		if err := next.add(l); err != nil {
			return nil, cfg.Errorf(l.Path("key"), "%w", err)
		}
	}
	slices.SortFunc(next.patterns, func(a, b *Loader) int { return strings.Compare(a.Name, b.Name) })
	next.countLoaders(+1, s)
	for _, adopt := range adoptions {
		adopt()
	}
	return next, nil
}

// declared lists cfg's loaders and then its computed patterns, each by name and not yet compiled.
func (s *Set) declared(cfg *conf.Config) (all []*Loader) {
	declare := func(name string, c *conf.Loader, computed *conf.Computed) {
		all = append(all, &Loader{Name: name, Conf: c, Computed: computed, Database: s.database(c.Database)})
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Loaders)) {
		declare(name, cfg.Loaders[name], nil)
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Computed)) {
		declare(name, cfg.Computed[name].AsLoader(), cfg.Computed[name])
	}
	return all
}

func (l *Loader) sameAs(other *Loader) bool {
	return l.Database == other.Database && reflect.DeepEqual(l.Conf, other.Conf) && reflect.DeepEqual(l.Computed, other.Computed)
}

func (s *Set) reloadDatabase(c *conf.Database, l logins) *Database {
	switch old := s.database(c.Name); {
	case old == nil:
		return newDatabase(c, l, newBudget(int(s.members.Load())), s.log)
	case old.logins != l || !sameButLogins(*old.Conf, *c):
		return newDatabase(c, l, old.budget, s.log)
	default:
		return old
	}
}

func (s *Set) add(l *Loader) error {
	for _, other := range s.patterns {
		if other.Conf.DB != l.Conf.DB {
			continue
		}
		if example, found := overlap(l.pattern, other.pattern); found {
			return fmt.Errorf("it overlaps %s of the %s: both can match a key such as %q", other.Conf.Key, other.Title(), example)
		}
	}
	s.patterns = append(s.patterns, l)
	if l.Computed == nil {
		s.loaders = append(s.loaders, l)
	} else {
		s.computed = append(s.computed, l)
	}
	for b := range s.firstBytes {
		if prefix := l.Prefix(); prefix == "" || prefix[0] == byte(b) {
			s.firstBytes[b] = true
		}
	}
	return nil
}

// countLoaders tells the budgets about the loaders that other lacks.
func (s *Set) countLoaders(change int, other *Set) {
	for _, l := range s.patterns {
		if l.queries() && (other == nil || other.Named(l.Name) != l) {
			l.Database.budget.countLoaders(change)
		}
	}
}

// queries reports whether the pattern ever takes a slot of its database's budget.
func (l *Loader) queries() bool { return l.Computed == nil || len(l.watchQueries) > 0 }

// Monitor has each database report, until it is closed, whether it can be reached. It does not block.
func (s *Set) Monitor() {
	for _, d := range s.databases {
		d.monitored.Do(func() {
			d.busy.add()
			go d.monitor()
		})
	}
}

// CloseUnshared closes the databases that other, which may be nil, does not
// use. It ends their scans and waits for their loads.
func (s *Set) CloseUnshared(other *Set) {
	s.closing.Do(func() {
		s.countLoaders(-1, other)
		var closing sync.WaitGroup
		for _, d := range s.databases {
			if other == nil || other.database(d.Name) != d {
				closing.Go(d.close)
			}
		}
		closing.Wait()
	})
}

// Match returns the loader or computed pattern of a key in the Redis database db, or
// nil if the key is plain. It allocates nothing and keeps no reference to key.
func (s *Set) Match(db int, key string) *Loader {
	if key == "" || !s.firstBytes[key[0]] {
		return nil
	}
	for _, l := range s.patterns {
		if l.Conf.DB == db {
			if why, _ := l.pattern.split(key, nil); why == matches {
				return l
			}
		}
	}
	return nil
}

// WhyPlain says in a sentence why no pattern has the key, or returns "" if one does.
func (s *Set) WhyPlain(db int, key string) string {
	if s.Match(db, key) != nil {
		return ""
	}
	if l, why := s.Nearest(db, key); l != nil {
		return why
	}
	if len(s.computed) > 0 {
		return "it matches no loader's pattern, and no computed one"
	}
	return "it matches no loader's pattern"
}

// Nearest returns the pattern that a plain key just misses, and a sentence on how, or nil if it is like none.
func (s *Set) Nearest(db int, key string) (nearest *Loader, how string) {
	for _, l := range s.patterns {
		switch why, q := l.pattern.split(key, nil); {
		case why == matches:
			return l, fmt.Sprintf("it matches %s of the %s, but that is for Redis database %d", l.Conf.Key, l.Title(), l.Conf.DB)
		case q != nil && l.Conf.DB == db && (nearest == nil || len(l.Conf.Key) > len(nearest.Conf.Key)):
			nearest, how = l, fmt.Sprintf("it resembles %s of the %s, but %s %s", l.Conf.Key, l.Title(), q.name, why)
		}
	}
	return nearest, how
}

// All returns the SQL loaders in order of name. The caller must not change the slice.
func (s *Set) All() []*Loader { return s.loaders }

// Computed returns the computed patterns in order of name. The caller must not change the slice.
func (s *Set) Computed() []*Loader { return s.computed }

// Patterns returns both kinds in order of name. The caller must not change the slice.
func (s *Set) Patterns() []*Loader { return s.patterns }

// Databases returns the databases in order of name. The caller must not change the slice.
func (s *Set) Databases() []*Database { return s.databases }

// Named returns the loader or computed pattern of that name, or nil.
func (s *Set) Named(name string) *Loader {
	if i, found := slices.BinarySearchFunc(s.patterns, name, func(l *Loader, name string) int { return strings.Compare(l.Name, name) }); found {
		return s.patterns[i]
	}
	return nil
}

func (s *Set) database(name string) *Database {
	for _, d := range s.databases {
		if d.Name == name {
			return d
		}
	}
	return nil
}

// SetMembers divides each database's budget among n nodes.
func (s *Set) SetMembers(n int) {
	n = max(1, n)
	s.members.Store(int64(n))
	for _, d := range s.databases {
		d.budget.setMembers(n)
		d.pool.trim(d.Stats().Slots)
	}
}
