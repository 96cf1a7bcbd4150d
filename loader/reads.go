package loader

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"tiercache/conf"
)

// Reading is what a loader's query reads, as far as the database shows.
type Reading struct {
	// Tables are base tables, sorted, each once. Of a partitioned or inherited table, it is the one that the SQL names.
	Tables []TableRead
	// Unseen names what could not be seen into, as in "function price_of".
	Unseen []string
	// Version changes when a view, function or policy that the query goes through is redefined. It is equal on every node.
	Version string
}

// TableRead is one table of a Reading.
type TableRead struct {
	Schema, Name string
	OID          uint32 // Postgres only
	// Spelling is how watch should name it.
	Spelling string
	// Columns are sorted, and include those that a generated column among them depends on.
	Columns []string
	// AllColumns says that any column may matter, even one that is added later.
	AllColumns bool
	// Rules cover the table together, given that the other tables have theirs. There is at least one.
	Rules []conf.Watch
}

// A catalogName is a name as some SQL has it, with all that decides what it means.
type catalogName struct {
	schemas string // those to look in, in order, with NUL between
	name    string
	role    string // whose policies apply to a relation
	called  bool   // it is a function's
}

type relationKind string

const (
	baseTable      relationKind = "table"
	plainView      relationKind = "view"
	systemRelation relationKind = "system"
)

type relation struct {
	Schema, Name, Spelling string
	OID                    uint32
	Kind                   relationKind // if none of the constants, its name in plain words
	Columns                []catalogColumn
	Definition             string // a view's, unless it is hidden
	Owner                  string // whose policies apply within a view, unless it is the caller's
	Guarded                bool   // row security applies to the role that it was looked up for
	HidesRows              bool   // row security applies to the user who runs keys queries
	Policies               []struct{ Header, Using string }
}

type catalogColumn struct {
	Name, Spelling string
	Family         string // equality is transitive among the columns of one family
	Generated      string
}

type routine struct {
	MinArgs, MaxArgs int
	Pure             bool   // built in or immutable
	Definition       string // for the version
	Body             string // empty unless it is SQL that can be followed
	Defaults         string // the expressions for arguments that are left out
	Path, Owner      string // if it runs with its own
}

// A catalogEntry is what a name means. It is empty if there is no such thing.
type catalogEntry struct {
	Relation *relation
	Routines []routine
}

// A sqlContext is where some SQL stands.
type sqlContext struct {
	title  string // for Unseen
	path   string // the search path, or MySQL's default schema
	user   string // "" if it is not known
	reader string // whose policies apply: the user, or a view's owner
}

// A lookUp returns an entry for each name.
type lookUp func(names []catalogName) ([]catalogEntry, error)

// Reads asks the catalog of db what the loader's query reads, without running it.
// It fails only if the catalog cannot be asked.
func (l *Loader) Reads(ctx context.Context, db *sql.DB) (*Reading, error) {
	switch engine := l.Database.Conf.Engine; engine {
	case conf.Postgres:
		return l.readsOnPostgres(ctx, db)
	case conf.MySQL:
		return l.readsOnMySQL(ctx, db)
	default:
		return nil, fmt.Errorf("cannot ask %s what a query reads", engine)
	}
}

// follow walks the query again after each look-up, so each level of views costs one.
func (l *Loader) follow(top sqlContext, look lookUp) (*Reading, error) {
	top.title = "the query"
	for known := map[catalogName]catalogEntry{}; ; {
		w := newWalker(l.Database.Conf.Engine, known)
		if setByKey(top.path) {
			w.loseSight("the search_path that the key sets")
		}
		w.loaderQuery(l.Conf.Query, top)
		ruled := len(w.uses) // a batch query finds the same rows, so it needs no rules of its own
		if l.Conf.Batch != nil {
			w.loaderQuery(l.Conf.Batch.Query, top)
		}
		if len(w.missing) == 0 {
			return w.reading(l.Params(), ruled), nil
		}
		names := slices.Collect(maps.Keys(w.missing))
		entries, err := look(names)
		if err != nil {
			return nil, err
		}
		for i, name := range names {
			known[name] = entries[i]
		}
	}
}

// reading merges the uses of each table. Only the first ruled of them give rules.
func (w *walker) reading(params []string, ruled int) *Reading {
	definitions := strings.Join(slices.Sorted(maps.Keys(w.definitions)), "\x00")
	r := &Reading{Unseen: slices.Sorted(maps.Keys(w.unseen)), Version: strconv.FormatUint(xxhash.Sum64String(definitions), 16)}
	for i, use := range w.uses {
		at := slices.IndexFunc(r.Tables, func(t TableRead) bool { return t.Schema == use.Schema && t.Name == use.Name })
		if at < 0 {
			at, r.Tables = len(r.Tables), append(r.Tables, TableRead{Schema: use.Schema, Name: use.Name, OID: use.OID, Spelling: use.Spelling})
		}
		t := &r.Tables[at]
		t.Columns = slices.AppendSeq(t.Columns, maps.Keys(use.read))
		t.AllColumns = t.AllColumns || use.whole || w.blind
		if i < ruled && !w.blind {
			t.Rules = addRule(t.Rules, use.rule(w.engine, params))
		}
	}
	for i := range r.Tables {
		t := &r.Tables[i]
		slices.Sort(t.Columns)
		if t.Columns = slices.Compact(t.Columns); t.Rules == nil {
			t.Rules = []conf.Watch{{Table: t.Spelling}}
		}
	}
	slices.SortFunc(r.Tables, func(a, b TableRead) int { return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name)) })
	return r
}
