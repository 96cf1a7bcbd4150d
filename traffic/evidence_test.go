package traffic

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestStateThatIsWrittenOnceIsRefused(t *testing.T) {
	for _, keys := range [][]string{
		{"payment_done:1"},
		numbered("otp:%d", 30),
		numbered("idempotency:%08d-0000-4000-8000-0123456789ab", 30),
	} {
		for polls := range 3 {
			play(t, "", func(w *world) {
				for _, name := range keys {
					w.do(name, slices.Repeat([]Act{Miss}, polls)...)
				}
				w.compute(1, 60*ms, Set, keys...)
				w.refuses("no stampede was seen")
			})
		}
	}
}

func TestSessionsThatSeldomReturnAreRefused(t *testing.T) {
	for _, prefix := range []string{"laravel_database_laravel_cache_:", "shop_cache:", "PHPREDIS_SESSION:"} {
		play(t, "", func(w *world) {
			sessions := names(300, func(int) string { return prefix + w.word(letterChars+digitChars, 40) })
			w.compute(1, 40*ms, Set, sessions[1:]...)
			w.compute(12, 40*ms, Set, sessions[0]) // a page of parallel requests with an expired cookie
			for _, name := range slices.Repeat(sessions[:5], 20) {
				w.hit(name)
				time.Sleep(40 * ms)
				w.do(name, Set)
			}
			w.refuses("no stampede was seen")
		})
	}
}

func TestRacesAreNoStampede(t *testing.T) {
	for _, c := range []struct {
		quiet, races, racers int
		takes                time.Duration
	}{
		{100, 1, 2, 0}, {100, 12, 2, 50 * ms}, {0, 4, 2, 50 * ms}, {0, 1, 6, 50 * ms}, {100, 1, 12, 0},
		{9000, 300, 2, 50 * ms}, // the sample is thin, and the races are all followed
	} {
		play(t, "", func(w *world) {
			keys := numbered(":1:throttle_otp_%d", c.races+c.quiet)
			for some := range slices.Chunk(keys[c.races:], 500) {
				w.compute(1, c.takes, Set, some...)
			}
			w.compute(c.racers, c.takes, Set, keys[:c.races]...)
			for range 20 {
				w.hit(keys[0])
			}
			w.refuses("no stampede was seen")
		})
	}
}

func TestQuietKeysHideNoHotOne(t *testing.T) {
	play(t, "", func(w *world) {
		pages := numbered("page:%d", 300)
		w.compute(1, 50*ms, Set, pages[1:]...)
		w.compute(12, 50*ms, Set, pages[0])
		w.refuses("no stampede was seen")
		for range 20 {
			w.hit(pages[0])
		}
		w.expect(pages, nil)
	})
}

func TestBansAreRefused(t *testing.T) {
	for _, scanners := range []int{1, 12} {
		play(t, "", func(w *world) {
			const ban = "rack::attack:fail2ban:ban:pentesters-10.2.3.%d"
			for _, name := range numbered(ban, 200) {
				w.do(name, slices.Repeat([]Act{Miss}, 10)...)
			}
			w.compute(scanners, 200*ms, Set, fmt.Sprintf(ban, 250))
			for range 20 {
				w.hit(fmt.Sprintf(ban, 250))
			}
			w.refuses("most of its misses get no SET")
		})
	}
}

// A contended lock and get_or_set send the same commands. Only the time until the delete differs.
func TestALockIsToldFromGetOrSet(t *testing.T) {
	for _, lives := range []time.Duration{50 * ms, 3 * time.Second, 10 * time.Second} {
		play(t, "", func(w *world) {
			for range 20 {
				w.compute(3, 20*ms, Add, "job:2")
				time.Sleep(lives)
				w.do("job:2", Delete)
				time.Sleep(10 * ms)
			}
			if lives < longestHold {
				w.refuses("as locks are")
			} else {
				w.expect([]string{"job:2"}, nil)
			}
		})
	}
}

func TestDjangosPageCacheIsOfferedWhole(t *testing.T) {
	for _, prefix := range []string{":1:", "shop:1:"} {
		play(t, "", func(w *world) {
			url, session := w.word(hexChars, 32), prefix+"django.contrib.sessions.cache"+w.word(base36, 32)
			header := prefix + "views.decorators.cache.cache_header.." + url + ".en-us.UTC"
			page := prefix + "views.decorators.cache.cache_page..GET." + url + "." + w.word(hexChars, 32) + ".en-us.UTC"
			w.do(header, slices.Repeat([]Act{Miss}, 20)...)
			time.Sleep(150 * ms)
			for range 20 {
				for _, name := range []string{header, page, session} {
					w.do(name, Set)
				}
			}
			for range 5 { // with Vary, the header hits and is set again
				w.hit(header)
				w.compute(1, 150*ms, Set, strings.Replace(page, ".en-us", w.word(hexChars, 4)+".en-us", 1))
				w.do(header, Set)
			}
			w.expect([]string{header, page}, []string{session})
			if p := w.pattern(prefix + "views.decorators.cache.<rest:text>"); p.Repeats.Total != 19 {
				w.t.Errorf("got %+v", p)
			}
		})
	}
}

func TestAPatternNeedsAPrefixOfItsOwn(t *testing.T) {
	for format, why := range map[string]string{
		"%d":                                     "no prefix",
		"%032x":                                  "no prefix",
		"%08d-0000-4000-8000-0123456789ab":       "no prefix",
		":1:%032x":                               "no prefix",
		"laravel_database_laravel_cache_:Z%039d": "no prefix",
		"laravel-database-laravel-cache-%040x":   "no prefix",
		"shop_cache:Z%039d":                      "no prefix",
		"List<Product>:%d":                       "cannot spell",
		"\xac\xed\x00\x05t\x00\x09item:%d":       "cannot spell",
	} {
		play(t, "", func(w *world) {
			w.compute(3, 50*ms, Set, numbered(format, 12)...)
			w.refuses(why)
		})
	}
}
