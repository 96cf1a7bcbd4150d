package watch

import (
	"context"
	"time"

	"tiercache/cluster"
	"tiercache/loader"
)

// Rules that leave out a parameter. They name groups of keys, which the sink finds.

// maxGroupPurges is how many groups are purged one by one, each with a scan, in place of their whole loader.
const maxGroupPurges = 4

var purgeUnlisted = purge{reason: "a rule leaves out a parameter, and the nodes cannot list its values", certain: true}

// wholeKeys parts groups into those that are one key, and the others by the parameters that they have.
func wholeKeys(l *loader.Loader, groups []loader.Group) (keys []string, wider map[loader.ParamSet][]loader.Group) {
	wider, seen := map[loader.ParamSet][]loader.Group{}, make(map[loader.Group]bool, len(groups))
	for _, g := range groups {
		switch {
		case seen[g]:
		case g.Given == l.AllParams():
			keys = append(keys, l.Join(g, ""))
		default:
			wider[g.Given] = append(wider[g.Given], g)
		}
		seen[g] = true
	}
	return keys, wider
}

func (s *stream) purgeGroups(t *target, l *loader.Loader, groups []loader.Group) {
	if len(groups) > maxGroupPurges {
		s.purge(t, l, "*", purgeUnlisted)
		return
	}
	for _, g := range groups {
		s.purge(t, l, l.GlobOf(g), purgeUnlisted)
	}
}

// keepGroupsReady has the sink do ahead of time what the first change after a node's coming or going would wait for.
func (s *stream) keepGroupsReady(ctx context.Context) error {
	known := map[*rule]probe{}
	for first := true; first || sleep(ctx, cluster.JobHeartbeat); first = false {
		for _, t := range s.plan.targets {
			if l := t.loader.Load(); l != nil {
				for given := range t.partialRules(ctx, l, known) {
					s.sink.KeysOf(ctx, l, given, nil, nil)
				}
			}
		}
	}
	return ctx.Err()
}

// probe is what a keys query showed. One that failed is tried again after probePause.
type probe struct {
	given    loader.ParamSet
	failedAt time.Time
}

const probePause = 30 * time.Second

// partialRules returns the sets of parameters of the rules that leave some out. Those of a keys
// query show only once it has run, so it is tried on a row of NULLs. known keeps the outcomes.
func (t *target) partialRules(ctx context.Context, l *loader.Loader, known map[*rule]probe) map[loader.ParamSet]bool {
	sets := map[loader.ParamSet]bool{}
	for _, r := range t.rules {
		p, tried := known[r]
		switch {
		case r.Keys == "":
			p.given = r.given
		case len(l.Params()) <= 1:
			p.given = l.AllParams()
		case !tried || !p.failedAt.IsZero() && time.Since(p.failedAt) > probePause:
			p = probe{l.AllParams(), time.Now()}
			if found, err := l.QueryKeys(ctx, r.Keys, [][]*string{make([]*string, len(r.columns))}); err == nil {
				p = probe{given: found.Given}
			}
			known[r] = p
		}
		sets[p.given] = true
	}
	delete(sets, l.AllParams())
	return sets
}
