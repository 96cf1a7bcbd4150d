package conf

import (
	"strings"
	"time"
)

// AsLoader gives the settings that a computed pattern shares with a loader. It has no query, and no TTLs.
func (p *Computed) AsLoader() *Loader {
	return &Loader{
		Name: p.Name, Key: p.Key, Params: p.Params, DB: p.DB, Format: FormatValue,
		Database: p.Database, Watch: p.Watch, Debounce: p.Debounce, Settle: p.Settle,
		Jitter: p.Jitter, RefreshAhead: p.RefreshAhead,
	}
}

// completeComputed checks all but the key pattern and the SQL of watch, which package loader parses.
func (c *Config) completeComputed(f *faults, name string) {
	p, path := c.Computed[name], "computed."+name
	p.Name = name
	f.require(c.Loaders[name] == nil, path, "a loader has this name too; commands and metrics need to tell them apart")
	c.checkPattern(f, p.AsLoader(), path)
	f.require(!strings.HasSuffix(p.Key, "*"), path+".key", "is a pattern, not a glob; write <rest:text> in place of the *")
	f.require(p.Holders > 0, path+".holders", "must be at least 1: some reader has to compute the value")
	f.require(p.Lease >= time.Millisecond, path+".lease", "must be at least 1ms")
	f.require(p.Debounce == 0 || len(p.Watch) > 0, path+".debounce", debounceNeedsWatch)
	if len(p.Watch) == 0 {
		f.require(p.Database == "", path+".database", "has no use without watch: the application computes the value")
		return
	}
	checkWatch(f, p.Watch, c.chooseDatabase(f, &p.Database, path+".database", "watch"), path+".watch")
}
