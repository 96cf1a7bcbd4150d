package watch

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"tiercache/conf"
	"tiercache/loader"
)

// plan is what one stream follows: a database and the rules of its loaders.
type plan struct {
	database *conf.Database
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
	// purgeLog keeps a table whose every change purges from flooding the log.
	purgeLog rate.Sometimes
}

// rule is one entry under a loader's watch.
type rule struct {
	conf.Watch
	target  *target
	columns []string // what it reads from a row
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
			p = &plan{database: l.Database.Conf, tables: map[string][]*rule{}}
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
	identity, _ := json.Marshal([]any{l.Name, l.Database.Name, l.Conf.DB, l.Conf.Key, l.Conf.Params, l.Conf.Watch}) // plain data
	t := &target{id: targetID(xxhash.Sum64(identity)), name: l.Name, purgeLog: rate.Sometimes{First: 10, Interval: time.Second}}
	for _, w := range l.Conf.Watch {
		columns := slices.AppendSeq(loader.Placeholders(l.Database.Conf.Engine, w.Keys), maps.Values(w.Params))
		slices.Sort(columns)
		t.rules = append(t.rules, &rule{Watch: w, target: t, columns: slices.Compact(columns)})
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

// key packs the values that name a row's key, unless one is NULL. Spelling
// them may take a query, so that is left to [spell], apart from the stream's reader.
func (r *rule) key(l *loader.Loader, columns map[string]*string) (string, bool) {
	var packed []byte
	for _, param := range l.Params() {
		text := columns[r.Params[param]]
		if text == nil {
			return "", false
		}
		packed = append(binary.AppendUvarint(packed, uint64(len(*text))), *text...)
	}
	return string(packed), true
}

// spell returns the keys of rows that [rule.key] packed.
func spell(spelling *loader.Spelling, rows map[string]struct{}) map[string]struct{} {
	keys := make(map[string]struct{}, len(rows))
	for row := range rows {
		var values []string
		for packed := []byte(row); len(packed) > 0; {
			size, n := binary.Uvarint(packed)
			values, packed = append(values, string(packed[n:][:size])), packed[n:][size:]
		}
		if key, ok := spelling.Key(values); ok {
			keys[key] = struct{}{}
		}
	}
	return keys
}

// Validate reports the first watch entry that cannot name its loader's keys.
func Validate(cfg *conf.Config, set *loader.Set) error {
	for _, l := range set.Patterns() {
		for i, w := range l.Conf.Watch {
			for _, name := range l.Params() {
				if w.Keys == "" && w.Params[name] == "" {
					return cfg.Errorf(l.Path(fmt.Sprintf("watch[%d]", i)),
						"want keys, or params with the column of %s that holds the key's parameter %s", w.Table, name)
				}
			}
		}
	}
	return nil
}
