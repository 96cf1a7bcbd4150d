package watch

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"tiercache/conf"
	"tiercache/loader"
	"tiercache/loader/connect"
)

// plan is what one stream follows: a database and the rules of its loaders.
type plan struct {
	database *conf.Database
	login    *connect.Connector
	targets  []*target
	tables   map[string][]*rule // by the table's name as the configuration spells it
}

// targetID is equal on two nodes if the same changes outdate the same keys there.
type targetID uint64

// target is a watched loader or computed pattern. It outlives a reload that leaves its ID alone.
type target struct {
	id     targetID
	name   string
	rules  []*rule
	loader atomic.Pointer[loader.Loader] // nil once a reload has removed it
	// spelling is the ID of the one by which keys were last deleted, or 0.
	spelling atomic.Uint64
	// hopeless says that a keys query has failed for longer than is worth waiting again.
	hopeless atomic.Bool
	// purgeLog keeps a table whose every change purges from flooding the log.
	purgeLog rate.Sometimes
	// current is the time up to which some node has dealt with its changes. Watcher.mu guards it.
	current time.Time
}

// rule is one entry under a loader's watch.
type rule struct {
	conf.Watch
	target  *target
	given   loader.ParamSet // by Params
	columns []string        // what it reads from a row: in the order of those parameters, or of Keys's placeholders
	// updated is the columns whose updates count, and altered those whose redefinition does, as last inspected.
	updated, altered columnSet
}

// columnSet begins as every column.
type columnSet struct{ some atomic.Pointer[[]string] }

func (s *columnSet) set(columns []string, all bool) {
	if all {
		s.some.Store(nil)
	} else {
		s.some.Store(&columns)
	}
}

// any reports whether test holds for one of the columns, or may.
func (s *columnSet) any(test func(column string) bool) bool {
	some := s.some.Load()
	return some == nil || slices.ContainsFunc(*some, test)
}

// plans groups the watched loaders of set by database, keeping the targets of previous that still apply.
func plans(set *loader.Set, previous map[targetID]*target) map[string]*plan {
	all := map[string]*plan{}
	for _, l := range set.Patterns() {
		if len(l.Conf.Watch) == 0 {
			continue
		}
		p := all[l.Database.Name]
		if p == nil {
			p = &plan{database: l.Database.Conf, login: l.Database.Stream(), tables: map[string][]*rule{}}
			all[l.Database.Name] = p
		}
		t := newTarget(l)
		if kept := previous[t.id]; kept != nil {
			t = kept
		}
		t.loader.Store(l)
		p.targets = append(p.targets, t)
		for _, r := range t.rules {
			p.tables[r.Table] = append(p.tables[r.Table], r)
		}
	}
	return all
}

func newTarget(l *loader.Loader) *target {
	c := l.Conf
	watched := slices.DeleteFunc(slices.Clone(c.Watch), func(w conf.Watch) bool { return w.Ignore })
	// The query decides which columns count.
	identity, _ := json.Marshal([]any{l.Name, l.Database.Name, c.DB, c.Key, c.Params, watched, strings.Fields(c.Query), c.Batch}) // plain data
	t := &target{id: targetID(xxhash.Sum64(identity)), name: l.Name, purgeLog: rate.Sometimes{First: 10, Interval: time.Second}, current: time.Now()}
	for _, w := range watched {
		r := &rule{Watch: w, target: t, given: l.ParamsAmong(w.Params), columns: loader.Placeholders(l.Database.Conf.Engine, w.Keys)}
		for _, name := range l.Params() {
			if column, given := w.Params[name]; given {
				r.columns = append(r.columns, column)
			}
		}
		t.rules = append(t.rules, r)
	}
	return t
}

func (p *plan) ids() []targetID {
	ids := make([]targetID, len(p.targets))
	for i, t := range p.targets {
		ids[i] = t.id
	}
	return ids
}

func (p *plan) tableNames() []string { return slices.Sorted(maps.Keys(p.tables)) }

// columnsOf lists the columns that rules read.
func columnsOf(rules []*rule) []string {
	var columns []string
	for _, r := range rules {
		columns = append(columns, r.columns...)
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// spell gives the groups that rows name with their columns as they are.
// That may take a query, so it is done apart from the stream's reader.
func spell(spelling *loader.Spelling, rows map[loader.Group]struct{}) (groups []loader.Group) {
	for row := range rows {
		if g, ok := spelling.Group(row.Given, loader.Unpack(row.Values)); ok {
			groups = append(groups, g)
		}
	}
	return groups
}
