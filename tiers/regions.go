package tiers

import (
	"slices"
	"unique"

	"tiercache/conf"
	"tiercache/internal/glob"
	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/regions"
	"tiercache/tiers/local"
)

// What other regions are told, and what this one does when it is told.
//
// Only a client's command and a change stream are news. The node's own deletes never are: those
// from a region, and the repeats of settle, would echo. See TestThreeRegionsNeverEcho.

// Abroad is the part of a command that is no news for other regions. With the zero value, all of it is news.
type Abroad struct {
	// spared has a key once for each of its places in Writes that is only a read or a fill.
	spared []local.Key
	// flushed is the databases that a flush may change; nil for all.
	flushed []int
	// flushesAll overrides that.
	flushesAll bool
}

// Spare says that the command reads or fills a key, though it is among its writes.
func (a *Abroad) Spare(key local.Key) { a.spared = append(a.spared, key) }

// Flushes says that the command may change any key of these databases, which may be none.
func (a *Abroad) Flushes(dbs ...int) { a.flushed = append(append([]int{}, a.flushed...), dbs...) }

// FlushesAll says that it may change any key at all.
func (a *Abroad) FlushesAll() { a.flushesAll = true }

func (a *Abroad) covers(db int) bool {
	return a.flushesAll || a.flushed == nil || slices.Contains(a.flushed, db)
}

func (t *Tiers) configureRegions(cfg *conf.Config) {
	if len(cfg.Regions) > 0 {
		t.leases.AwaitFills()
	}
	t.Regions.Configure(cfg.Regions)
}

// AwaitsFill reports whether a SET of a computed key may answer a nil, from whatever address.
func (t *Tiers) AwaitsFill(key local.Key) bool { return t.leases.AwaitsFill(key, local.Now()) }

// FillLacksTTL reports whether an EXPIRE of a computed key may be the second half of a fill.
func (t *Tiers) FillLacksTTL(key local.Key) bool { return t.leases.FillLacksTTL(key, local.Now()) }

// TellRegions has them delete the loader and computed keys that a command changes. It comes before the command's
// invalidations, so the peers know of those deletes before the client has its reply, which waits no longer for it.
func (t *Tiers) TellRegions(c *Changes, a *Abroad) {
	if !t.Regions.Any() {
		return
	}
	var (
		news    []regions.Change
		last    *binding
		pattern unique.Handle[regions.Pattern]
	)
	spared := make(map[local.Key]int, len(a.spared))
	for _, key := range a.spared {
		spared[key]++
	}
	for _, key := range c.Writes {
		if spared[key] > 0 {
			spared[key]--
		} else if b := t.bindingOf(key); b != nil {
			if b != last {
				last, pattern = b, patternOf(b.Loader)
			}
			news = append(news, regions.Change{Pattern: pattern, Act: regions.Delete, Name: key.Name()})
		}
	}
	if c.Flush {
		for _, l := range t.Loaders().Patterns() {
			if a.covers(l.Conf.DB) {
				news = append(news, purgeAbroad(l, "*", false))
			}
		}
	}
	t.Regions.Send(news...)
}

func (t *Tiers) tellRegionsOf(l *loader.Loader, act regions.Act, names ...string) {
	if !t.Regions.Any() {
		return
	}
	news, pattern := make([]regions.Change, len(names)), patternOf(l)
	for i, name := range names {
		news[i] = regions.Change{Pattern: pattern, Act: act, Name: name}
	}
	t.Regions.Send(news...)
}

// tellRegionsOfGroups sends the groups themselves, since another region may hold keys of them that this one has never seen.
func (t *Tiers) tellRegionsOfGroups(l *loader.Loader, groups []loader.Group) {
	if !t.Regions.Any() {
		return
	}
	names := make([]string, len(groups))
	for i, g := range groups {
		names[i] = g.Name()
	}
	t.tellRegionsOf(l, regions.Group, names...)
}

func patternOf(l *loader.Loader) unique.Handle[regions.Pattern] {
	return unique.Make(regions.Pattern{DB: l.Conf.DB, Glob: l.Glob()})
}

// RegionPatterns is how other regions are told of each loader and computed pattern.
func RegionPatterns(set *loader.Set) (patterns []regions.Pattern) {
	for _, l := range set.Patterns() {
		patterns = append(patterns, patternOf(l).Value())
	}
	return patterns
}

func purgeAbroad(l *loader.Loader, glob string, keepStale bool) regions.Change {
	if keepStale {
		return regions.Change{Pattern: patternOf(l), Act: regions.Doubt, Name: glob}
	}
	return regions.Change{Pattern: patternOf(l), Act: regions.Purge, Name: glob}
}

var errCannotRemember = resp.Error("UNAVAILABLE this node reaches neither Redis nor its peers, so a delete would not be safe with it")

// RegionReply answers another region: a delete is safe here if Redis has it, or the nodes remember it.
func (t *Tiers) RegionReply() resp.Value {
	if t.CutOff() && (!t.RedisUp() || t.pendingDeletes.count.Load() > 0) {
		return errCannotRemember
	}
	return resp.OK
}

// Obey returns once another region's order has been carried out, or is remembered. It leaves alone the keys that are plain here.
func (t *Tiers) Obey(o regions.Order) {
	if o.Act == regions.Delete {
		t.deleteForRegion(o.Pattern.DB, o.Names)
		return
	}
	loaders, same := t.loadersLike(o.Pattern)
	for _, l := range loaders {
		keepStale := o.Act == regions.Doubt || o.Act == regions.Gap
		switch {
		case o.Act == regions.Gap && len(l.Conf.Watch) > 0: // its own stream says what has changed
		case !same:
			t.purgeAndRepeat(l, o.Pattern.Glob, keepStale)
		case o.Act == regions.Group:
			t.deleteGroupsForRegion(l, o.Names)
		default:
			t.purgeAndRepeat(l, o.Names[0], keepStale)
		}
	}
}

func (t *Tiers) deleteForRegion(db int, names []string) {
	var keys []local.Key
	dbs := t.databasesFor(db)
	for _, name := range names {
		for _, db := range dbs {
			if key := local.KeyOf(db, name); t.bindingOf(key) != nil {
				keys = append(keys, key)
				if db == dbs[0] {
					break
				}
			}
		}
	}
	for keys := range slices.Chunk(keys, deletesAtOnce) {
		t.l2.delete(keys, false)
	}
}

// databasesFor lists another region's database number, and then the others that have patterns here. Regions need
// not number their databases alike, so what matches nothing in the first applies to all the rest.
func (t *Tiers) databasesFor(theirs int) []int {
	dbs := []int{theirs}
	for _, l := range t.Loaders().Patterns() {
		if !slices.Contains(dbs, l.Conf.DB) {
			dbs = append(dbs, l.Conf.DB)
		}
	}
	return dbs
}

func (t *Tiers) deleteGroupsForRegion(l *loader.Loader, names []string) {
	groups := make([]loader.Group, len(names))
	for i, name := range names {
		var ok bool
		if groups[i], ok = l.GroupNamed(name); !ok {
			t.purgeAndRepeat(l, "*", false)
			return
		}
	}
	t.repeatGroups(l, groups)
	t.deleteGroups(l, groups)
}

// SharesKeysWith reports whether another region's deletes for a pattern can apply to any key here.
func (t *Tiers) SharesKeysWith(pattern regions.Pattern) bool {
	loaders, _ := t.loadersLike(pattern)
	return len(loaders) > 0
}

// loadersLike lists the loaders that have another region's pattern, or if there is none, those that might share keys with it.
func (t *Tiers) loadersLike(pattern regions.Pattern) (_ []*loader.Loader, same bool) {
	var equal, alike []*loader.Loader
	for _, db := range t.databasesFor(pattern.DB) {
		for _, l := range t.Loaders().Patterns() {
			switch {
			case l.Conf.DB != db:
			case l.Glob() == pattern.Glob:
				equal = append(equal, l)
			case glob.MayShare(pattern.Glob, l.Prefix()):
				alike = append(alike, l)
			}
		}
		if db == pattern.DB && len(equal)+len(alike) > 0 {
			break
		}
	}
	if len(equal) > 0 {
		return equal, true
	}
	return alike, false
}
