package tiers

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/loader"
	"tiercache/tiers/local"
)

func pageLoader(t *testing.T) *loader.Loader {
	cfg, err := conf.Parse("test", []byte("computed: {page: {key: 'page:<id:int>:<rest:text>'}}"), conf.Overrides{})
	if err != nil {
		t.Fatal(err)
	}
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return set.Named("page")
}

func keysLike(l *loader.Loader, x *groupIndex, key string) (keys []string, whole bool) {
	g, _, _ := l.Split(key, x.given)
	whole = x.rests([]uint64{bucketOf(g)}, func(_ uint64, rest string) { keys = append(keys, l.Join(g, rest)) })
	slices.Sort(keys)
	return keys, whole
}

func TestIndexDoesNotGrowWithTheGroups(t *testing.T) {
	l, x := pageLoader(t), newGroupIndex(1)
	for id := range 30_000 {
		x.add(l, fmt.Sprintf("page:%d:eur", id), local.Never, always)
		x.add(l, fmt.Sprintf("page:%d:usd", id), local.Never, always)
	}
	x.add(l, "page:7:ended", local.Now()-1, ifRoom)
	if keys, whole := keysLike(l, x, "page:7:x"); !whole || !slices.Equal(keys, []string{"page:7:eur", "page:7:usd"}) || x.lasting > 2*groupBuckets {
		t.Errorf("got %q, %t, from %d rests", keys, whole, x.lasting)
	}
}

func TestOnlyValuesMakeAnIndexOverflow(t *testing.T) {
	l, x := pageLoader(t), newGroupIndex(1)
	const weight = 1000
	key := func(n int) string { return fmt.Sprint("page:1:", strings.Repeat("x", weight*restBytes), n) }
	refused := 0
	for n := range 3 * maxIndexed / weight {
		if !x.add(l, key(n), local.Now().Add(time.Hour), ifRoom) {
			refused++
		}
	}
	if keys, whole := keysLike(l, x, key(0)); !whole || len(keys) != maxIndexed/weight || refused != 2*len(keys) {
		t.Errorf("a flood of absent keys left %d, with %d refused; whole: %t", len(keys), refused, whole)
	}
	for n := range maxIndexed / weight {
		x.add(l, key(n), local.Never, always)
	}
	if _, whole := keysLike(l, x, key(0)); whole {
		t.Error("it holds more than its bound")
	}
}
