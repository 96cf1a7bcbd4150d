package tiers

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
	"tiercache/tiers/local"
)

func TestLaterPurgeDoesNotPutOffTheNext(t *testing.T) {
	var queue repeatQueue
	for due := range local.Time(5) {
		queue.tradeForPurge(100 + due)
	}
	if want := []local.Time{100, 104}; !slices.Equal(queue.purgeAt, want) {
		t.Errorf("purges are due at %v, want %v", queue.purgeAt, want)
	}
}

func settlingLoader(name string, settle time.Duration) *loader.Loader {
	return &loader.Loader{Name: name, Conf: &conf.Loader{Settle: settle}}
}

func TestRepeatsPastTheirBoundBecomeAPurgeOfTheirLoader(t *testing.T) {
	for _, c := range []struct {
		added, deleted int
		purged         []string
	}{{maxRepeats, maxRepeats + 1, nil}, {maxRepeats + 1, 1, []string{"busy"}}} {
		var (
			deleted int
			purged  []string
		)
		r := repeats{delete: func(keys []local.Key) { deleted += len(keys) }, purge: func(name, _ string) { purged = append(purged, name) }}
		r.add(local.KeyOf(0, "quiet"), settlingLoader("quiet", time.Hour))
		busy := settlingLoader("busy", time.Hour)
		for i := range c.added {
			r.add(local.KeyOf(0, strconv.Itoa(i)), busy)
		}
		if r.repeatDue(local.Never); deleted != c.deleted || !slices.Equal(purged, c.purged) {
			t.Errorf("%d keys: deleted %d and purged %v, want %d and %v", c.added, deleted, purged, c.deleted, c.purged)
		}
	}
}

func TestRepeatIsNotHeldUpByOneThatIsDueLater(t *testing.T) {
	deleted := make(chan local.Key, 3)
	r := repeats{delete: func(keys []local.Key) { deleted <- keys[0] }}
	r.add(local.KeyOf(0, "late"), settlingLoader("slow", time.Hour))
	go r.run(t.Context())
	for _, name := range []string{"first", "second"} {
		r.add(local.KeyOf(0, name), settlingLoader("quick", time.Millisecond))
		testbed.Eventually(t, "a delete is repeated", func() bool { return len(deleted) > 0 })
		if got := (<-deleted).Name(); got != name {
			t.Fatalf("%s was repeated, want %s", got, name)
		}
	}
}
