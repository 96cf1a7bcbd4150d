package tiers

import (
	"slices"
	"testing"
	"time"

	"tiercache/loader"
	"tiercache/tiers/local"
)

func TestBusyGroupIsFollowedUpOnceInItsDebounce(t *testing.T) {
	var (
		r                 repeats
		released, deleted []loader.Group
	)
	l, board := settlingLoader("board", 2*time.Hour), []loader.Group{{Given: 1, Values: loader.Pack("7")}}
	l.Conf.Debounce = time.Hour
	for range 100 {
		r.holdGroups(l, board, func(groups []loader.Group) {
			released = append(released, groups...)
			r.addGroups(l, groups, func(due []loader.Group) { deleted = append(deleted, due...) })
		})
	}
	for _, c := range []struct {
		after             time.Duration
		released, deleted []loader.Group
	}{{0, nil, nil}, {time.Hour + time.Second, board, nil}, {time.Hour + time.Second, board, nil}, {3 * time.Hour, board, board}} {
		if r.repeatDue(local.Now().Add(c.after)); !slices.Equal(released, c.released) || !slices.Equal(deleted, c.deleted) {
			t.Fatalf("after %v, %v are released and %v deleted", c.after, released, deleted)
		}
	}
}
