package tiers

import (
	"context"
	"time"

	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/tiers/local"
)

// watchSink is the tiers, as the change streams use them.
type watchSink struct{ t *Tiers }

// WatchSink is for the change streams.
func (t *Tiers) WatchSink() watch.Sink { return watchSink{t} }

func (s watchSink) Delete(l *loader.Loader, names []string) {
	if len(names) > 0 {
		s.t.sendDeletes(l, names)
		s.t.l2.delete(keysOf(l, names), false)
	}
}

func (s watchSink) Purge(l *loader.Loader, glob string, keepStale, onlyGap bool) {
	if !onlyGap { // or each start of one region would purge them all
		s.t.Regions.Send(purgeAbroad(l, glob, keepStale))
	}
	s.t.purgeAndRepeat(l, glob, keepStale)
}

func (s watchSink) KeysOf(ctx context.Context, l *loader.Loader, given loader.ParamSet, groups []loader.Group, found func([]string)) bool {
	s.t.Filters.AddGroups(l, groups)
	b := s.t.rules.Load().named(l.Name, l.Conf.Key)
	return b != nil && s.t.findGroups(ctx, b, given, groups, found)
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
