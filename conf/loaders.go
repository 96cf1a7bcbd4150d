package conf

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Names appear in INFO, error replies and metric labels.
var plainName = regexp.MustCompile(`^[\pL\pN_.-]+$`)

const (
	plainNameRule      = "a name may have only letters, digits, and _ . -"
	debounceNeedsWatch = "has no use without watch: a client's delete is never put off"
)

// completeLoader checks all but the key pattern and the SQL, which package loader parses.
func (c *Config) completeLoader(f *faults, name string) {
	l, path := c.Loaders[name], "loaders."+name
	l.Name = name
	c.checkPattern(f, l, path)
	f.require(strings.TrimSpace(l.Query) != "", path+".query", required)
	f.require(l.TTL >= time.Millisecond, path+".ttl", "must be at least 1ms: a loaded value always expires")
	if l.Jitter.Span > 0 && l.Jitter.Span >= l.TTL {
		f.add(path+".jitter", "must be less than ttl (%v), which it is taken off", l.TTL)
	}
	f.oneOf(path+".format", string(l.Format), string(FormatJSON), string(FormatRows), string(FormatValue), string(FormatHash),
		string(FormatSet), string(FormatZSet), string(FormatList), string(FormatMap))
	f.require(l.Format != FormatRows || l.Missing == nil, path+".missing", "has no use with format rows, where no row is []")
	if l.Format == FormatHash || l.Format.Collection() {
		notText := "is a string reply, so it cannot stand in for a " + string(l.Format)
		f.require(l.Missing == nil, path+".missing", notText)
		f.require(l.Fallback == nil, path+".fallback", notText)
	}
	engine := c.chooseDatabase(f, &l.Database, path+".database", "load from")
	f.require(len(l.Settings) == 0 || engine == "" || engine == Postgres, path+".settings", "needs Postgres")
	l.checkExtras(f, path)
	f.require(l.Debounce == 0 || len(l.Watch) > 0, path+".debounce", debounceNeedsWatch)
	checkWatch(f, l.Watch, engine, path+".watch")
}

// checkPattern checks what names a loader, or a computed pattern, and its keys.
func (c *Config) checkPattern(f *faults, l *Loader, path string) {
	f.require(plainName.MatchString(l.Name), path, plainNameRule)
	f.require(l.Key != "", path+".key", required)
	f.require(len(c.Regions) == 0 || l.Settle > 0 || c.has(path+".settle"), path+".settle", settleWithRegions)
	f.require(l.DB == 0 || c.Upstream == nil || c.Upstream.Cluster == nil, path+".db", "must be 0: Redis Cluster has no other database")
	for _, name := range slices.Sorted(maps.Keys(l.Params)) {
		p := l.Params[name]
		f.require(p.Min == nil || p.Max == nil || *p.Min <= *p.Max, path+".params."+name+".max", "is less than min")
	}
}

// chooseDatabase fills in name if there is only one database, and returns the engine of the one named, if any.
func (c *Config) chooseDatabase(f *faults, name *string, path, purpose string) Engine {
	names := slices.Sorted(maps.Keys(c.Databases))
	if *name == "" && len(names) == 1 {
		*name = names[0]
	}
	switch d := c.Databases[*name]; {
	case d != nil:
		return d.Engine
	case len(names) == 0:
		f.add(path, "there is no database to %s; add one under databases", purpose)
	case *name == "":
		f.add(path, "is required when there are several: %s", strings.Join(names, ", "))
	default:
		f.add(path, "is not in databases; %s", suggest(*name, names))
	}
	return ""
}

func (l *Loader) checkExtras(f *faults, path string) {
	if b := l.Batch; b != nil {
		f.require(b.Query != "", path+".batch.query", required)
		f.require(b.By != "", path+".batch.by", required)
		f.require(len(l.Settings) == 0, path+".batch", "cannot be used with settings, which apply to one key's query")
	}
	if b := l.Bloom; b != nil {
		f.require(b.Keys != "", path+".bloom.keys", required)
		f.require(b.ErrorRate > 0 && b.ErrorRate < 1, path+".bloom.error_rate", "must be between 0 and 1, such as 0.001")
		f.require(b.Rebuild > 0, path+".bloom.rebuild", positive)
	}
	if w := l.Warm; w != nil {
		f.require(w.Keys != "", path+".warm.keys", required)
		f.require(w.Rate > 0, path+".warm.rate", positive)
	}
}

func checkWatch(f *faults, rules []Watch, engine Engine, path string) {
	f.require(len(rules) == 0 || engine != SQLite, path, "needs Postgres or MySQL: SQLite has no change stream")
	for i, w := range rules {
		at := index(path, i)
		f.require(w.Table != "", at+".table", required)
		f.require(len(w.Params) == 0 || w.Keys == "", at, "takes params or keys, not both")
		f.require(!w.Ignore || len(w.Params)+len(w.Keys)+len(w.Columns) == 0, at+".ignore", "takes no params, keys or columns beside it")
		f.require(!w.Ignore || !slices.ContainsFunc(rules, func(other Watch) bool { return other.Table == w.Table && !other.Ignore }), at+".ignore", "is for a table that another rule watches")
		f.require(!slices.Contains(w.Columns, ""), at+".columns", "must name columns; leave it out for those that the query reads")
		for _, name := range slices.Sorted(maps.Keys(w.Params)) {
			f.require(w.Params[name] != "", at+".params."+name, "must name a column; leave the parameter out for every value of it")
		}
	}
	f.require(len(rules) == 0 || slices.ContainsFunc(rules, func(w Watch) bool { return !w.Ignore }), path, "ignores every table: leave it out")
}
