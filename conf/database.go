package conf

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

var slotName = regexp.MustCompile(`^[a-z0-9_]{0,63}$`)

// A scheme may follow jdbc:, and may name a client library after a +, as SQLAlchemy's do.
var databaseScheme = regexp.MustCompile(`^(?i)(?:jdbc:)?([a-z0-9]+)(?:\+\w+)?:`)

var engineOfScheme = map[string]Engine{
	"postgres": Postgres, "postgresql": Postgres, "postgis": Postgres, "pgsql": Postgres, "psql": Postgres,
	"mysql": MySQL, "mysql2": MySQL, "mariadb": MySQL, "trilogy": MySQL, "mysqlgis": MySQL,
	"sqlite": SQLite, "sqlite3": SQLite,
}

// CutDatabaseScheme returns the engine that url is for, or "", and what follows its scheme and any //.
func CutDatabaseScheme(url Secret) (engine Engine, rest Secret) {
	scheme := databaseScheme.FindStringSubmatch(string(url))
	if scheme == nil {
		return "", ""
	}
	engine = engineOfScheme[strings.ToLower(scheme[1])]
	after, slashes := strings.CutPrefix(string(url[len(scheme[0]):]), "//")
	if !slashes && engine != SQLite {
		return "", ""
	}
	return engine, Secret(after)
}

// completeDatabase checks all but a server's URL beyond its scheme, which package loader/connect parses.
func (c *Config) completeDatabase(f *faults, name string) {
	d, path := c.Databases[name], "databases."+name
	f.require(plainName.MatchString(name), path, plainNameRule)
	engine, rest := CutDatabaseScheme(d.URL)
	d.Name, d.Engine = name, engine
	switch d.Engine {
	case "":
		f.add(path+".url", "want postgres://user:password@host/db, mysql://user:password@host/db or sqlite:FILE")
	case SQLite:
		f.require(rest != "" && rest != ":memory:", path+".url", "needs a file after sqlite:")
		f.require(d.WatchURL == "", path+".watch_url", "has no use on SQLite, which has no change stream")
		f.require(d.TLS == nil, path+".tls", "has no use on SQLite, which is a file")
		f.require(d.Password == "", path+".password", "has no use on SQLite, which is a file")
		d.URL = Secret("sqlite:" + c.resolve(string(rest)))
	default:
		watched, _ := CutDatabaseScheme(d.WatchURL)
		f.require(d.WatchURL == "" || watched == d.Engine, path+".watch_url", "must be a "+string(d.Engine)+":// URL, as url is")
		c.completeClientTLS(f, path+".tls", d.TLS)
	}
	d.WatchURL = cmp.Or(d.WatchURL, d.URL)
	f.require(d.WatchMaxLag >= time.Second, path+".watch_max_lag", "must be at least 1s, since a quiet stream is heard from twice a second")
	f.require(d.WatchSlot == "" || d.Engine == Postgres, path+".watch_slot", "needs Postgres")
	f.require(slotName.MatchString(d.WatchSlot), path+".watch_slot", "may have up to 63 lower-case letters, digits and _")
	f.require(d.Timeout >= time.Millisecond, path+".timeout", "must be at least 1ms")
	f.require(d.MaxConcurrency > 0, path+".max_concurrency", positive)
}

// Watches reports whether a loader or a computed pattern follows the changes of the named database.
func (c *Config) Watches(database string) bool {
	for _, l := range c.Loaders {
		if l.Database == database && len(l.Watch) > 0 {
			return true
		}
	}
	for _, p := range c.Computed {
		if p.Database == database && len(p.Watch) > 0 {
			return true
		}
	}
	return false
}
