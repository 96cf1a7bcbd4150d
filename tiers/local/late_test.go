package local

import (
	"testing"
	"time"
)

func TestLateLoadersHitsAreOnlyYoungCheckedCopies(t *testing.T) {
	withClock(t, func(t *testing.T, f *fixture) {
		f.SetWatches([]Watch{1: {Current: Now(), MaxLag: 10 * time.Second}})
		f.put("row", someBody, ofLoader)
		f.put("norow", nil, ofLoader, absent)
		f.put("plain", someBody)
		f.put("unwatched", someBody, func(f *Facts) { f.Loader = 2 })
		time.Sleep(9 * time.Second)
		f.expect(t, "fresh", "row", "norow")
		f.put("checked", someBody, ofLoader, func(f *Facts) { f.Marks = Checked })

		time.Sleep(time.Second)
		f.expect(t, "not at once", "row", "norow")
		f.expect(t, "fresh", "checked", "plain", "unwatched")
		time.Sleep(9 * time.Second)
		f.expect(t, "not at once", "checked")

		f.SetWatches([]Watch{1: {Current: Now(), MaxLag: 10 * time.Second}})
		f.expect(t, "fresh", "row", "norow", "checked")
	})
}
