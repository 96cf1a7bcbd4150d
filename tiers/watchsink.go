package tiers

import (
	"context"
	"slices"
	"time"

	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/regions"
	"tiercache/tiers/local"
)

// watchSink is the tiers, as the change streams use them.
type watchSink struct{ t *Tiers }

// WatchSink is for the change streams.
func (t *Tiers) WatchSink() watch.Sink { return watchSink{t} }

func (s watchSink) Delete(l *loader.Loader, names []string) {
	if len(names) > 0 {
		s.t.tellRegionsOf(l, regions.Delete, names...)
		s.t.l2.delete(keysOf(l, names), false)
	}
}

func (s watchSink) Purge(l *loader.Loader, glob string, keepStale, onlyGap bool) {
	switch {
	case onlyGap:
		s.t.tellRegionsOf(l, regions.Gap, glob)
	case keepStale:
		s.t.tellRegionsOf(l, regions.Doubt, glob)
	default:
		s.t.tellRegionsOf(l, regions.Purge, glob)
	}
	s.t.purgeAndRepeat(l, glob, keepStale)
}

func (s watchSink) KeysOf(ctx context.Context, l *loader.Loader, given loader.ParamSet, groups []loader.Group, found func([]string)) bool {
	followUp := func(groups []loader.Group) {
		s.t.tellRegionsOfGroups(l, groups)
		s.t.repeatGroups(l, groups)
	}
	switch {
	case len(groups) == 0 || l.Conf.Settle == 0 && !s.t.Regions.Any():
	case l.Conf.Debounce > 0:
		s.t.repeats.holdGroups(l, groups, followUp)
	default:
		followUp(groups)
	}
	return s.t.keysOfGroups(ctx, l, given, groups, found)
}

// keysOfGroups reports false if they cannot be listed.
func (t *Tiers) keysOfGroups(ctx context.Context, l *loader.Loader, given loader.ParamSet, groups []loader.Group, found func([]string)) bool {
	t.Filters.AddGroups(l, groups)
	b := t.rules.Load().named(l.Name, l.Conf.Key)
	return b != nil && t.findGroups(ctx, b, given, groups, found)
}

// repeatGroups has them deleted after their loader's settle.
func (t *Tiers) repeatGroups(l *loader.Loader, groups []loader.Group) {
	if l.Conf.Settle > 0 {
		t.repeats.addGroups(l, groups, func(due []loader.Group) { t.deleteGroups(l, due) })
	}
}

// deleteGroups deletes the groups' keys once, or else purges them.
func (t *Tiers) deleteGroups(l *loader.Loader, groups []loader.Group) {
	deleteKeys := func(names []string) {
		for names := range slices.Chunk(names, deletesAtOnce) {
			t.l2.delete(keysOf(l, names), true)
		}
	}
	for given, groups := range groupBy(groups, func(g loader.Group) loader.ParamSet { return g.Given }) {
		if !t.keysOfGroups(t.ctx, l, given, groups, deleteKeys) {
			for _, glob := range l.GlobsOf(groups) {
				t.announcePurge(newPurge(l.Name, glob, false))
			}
		}
	}
}

func (s watchSink) Current(times map[*loader.Loader]time.Time) {
	numbers := s.t.rules.Load().numbers
	watches := make([]local.Watch, len(numbers)+1)
	for l, current := range times {
		watches[numbers[l.Name]] = local.Watch{Current: local.Now().Add(-time.Since(current)), MaxLag: l.Database.Conf.WatchMaxLag}
	}
	s.t.L1.SetWatches(watches)
}

func (s watchSink) Keep(name string, note []byte) bool { return s.t.l2.keep(name, note) }

func (s watchSink) Kept(ctx context.Context, name string) []byte { return s.t.l2.kept(ctx, name) }
