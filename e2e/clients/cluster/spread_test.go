//go:build clients

package cluster_test

import (
	"fmt"
	"slices"
	"time"
)

// spread checks that each master answers at least half its share of an app's reads. No other app may be reading.
func spread(a *app, s side) error {
	keys, masters := spaced(a.name+":spread", 128, 0), s.masters()
	reads := make([]int, len(masters))
	for i, m := range masters {
		reads[i] = -m.reads()
	}
	if _, err := a.ask("get", keys...); err != nil {
		return err
	}
	for i, m := range masters {
		reads[i] += m.reads()
	}
	if len(masters) == 0 || slices.Min(reads) < len(keys)/len(masters)/2 {
		return fmt.Errorf("is not spread over the masters, which answered %v of %d reads", reads, len(keys))
	}
	return nil
}

// awaitSpread gives the apps turns until all are spread, and returns what is wrong with those that are not in the end.
func awaitSpread(apps []*app, s side, limit time.Duration) map[*app]error {
	wrong := map[*app]error{}
	for deadline := time.Now().Add(limit); ; time.Sleep(pause) {
		apps = slices.DeleteFunc(slices.Clone(apps), func(a *app) bool {
			wrong[a] = spread(a, s)
			return wrong[a] == nil || a.Died()
		})
		if len(apps) == 0 || time.Now().After(deadline) {
			return wrong
		}
	}
}
