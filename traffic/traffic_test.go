package traffic

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/tiers/local"
)

const base36 = "abcdefghijklmnopqrstuvwxyz0123456789"

func TestAStampedeIsSummedOverTheNodes(t *testing.T) {
	play(t, "", func(w *world) {
		for range 3 {
			w.compute(10, 100*ms, Set, "page:7")
			time.Sleep(time.Second)
		}
		p := w.pattern("page:<id:int>")
		got := fmt.Sprint(p.Reads.Total, p.Hits.Total, p.Misses.Total, p.Repeats.Total, p.FillTime.Round(ms), math.Round(p.Misses.Rate))
		if got != "33 3 30 27 100ms 9" || p.Lines != "computed:\n  page:\n    key: \"page:<id:int>\"\n" {
			w.t.Errorf("got %+v", p)
		}
		if time.Sleep(periods * period); len(w.infer()) > 0 {
			w.t.Errorf("%+v is still there", w.infer())
		}
	})
}

func TestOffersMatchTheKeysAndSpareTheirSiblings(t *testing.T) {
	slug := func(w *world) string { return w.word(base36[:26], 5) + "-" + w.word(base36[:26], 4) }
	for _, c := range []struct {
		pattern       string
		db            int
		page, sibling func(w *world, i int) string
	}{
		{":1:pages:<id:int>", 0, nth(":1:pages:%d"), random(":1:django.contrib.sessions.cache%s", base36, 32)},
		{"shop:1:page_<id:int>", 0, nth("shop:1:page_%d"), nth("shop:1:throttle_user_%d")},
		{":1:template.cache.side.<hash:text>", 0, random(":1:template.cache.side.%s", hexChars, 32), nth(":1:throttle_anon_10.0.0.%d")},
		{"app:views/products/<id:int>-<id2:text>", 0, nth("app:views/products/%d-20270105170000123456"), nth("app:rack::attack:29:req/ip:10.0.0.%d")},
		{"pages::<id:uuid>", 0, random("pages::%s-0000-4000-8000-0123456789ab", hexChars, 8), nth("pages::%d~lock")},
		{"laravel_database_laravel_cache:pages:<id:int>", 1, nth("laravel_database_laravel_cache:pages:%d"), random("laravel_database_laravel_cache:%s", letterChars+digitChars, 40)},
		{"api:v2:user<id:int>", 3, nth("api:v2:user%d"), nth("api:v2:lock%d")},
		{"sku:<id:text>", 0, nth("sku:%03d"), nth("sku:%d:lock")},
		{"short:<id:text>", 0, random("short:%s", base36, 7), nth("short:%d:lock")},
		{"post:<name:text>", 0, func(w *world, _ int) string { return "post:" + slug(w) }, func(w *world, _ int) string { return "post:" + slug(w) + ":lock" }},
		{"url:/<path:text>", 0, func(w *world, _ int) string { return "url:/" + slug(w) + "/" + slug(w) }, nth("url:/%d:lock")},
		{`"é\ #'{<id:int>}`, 0, nth(`"é\ #'{%d}`), nth(`"é\ #'%d`)},
		{"tag:<name:text>:html", 0, nth("tag:<b>%d:html"), nth("tag:<b>%d:lock")},
		{"env:<name:text>", 0, nth("env:${HOME}%d"), nth("envy:%d")},
		{"raw:<rest:text>", 0, random("raw:%s\xff", "\x00\n\xfe:a/", 8), nth("rawer:%d")},
	} {
		t.Run(c.pattern, func(t *testing.T) {
			play(t, "", func(w *world) {
				w.db = c.db
				pages, siblings := names(60, func(i int) string { return c.page(w, i) }), names(20, func(i int) string { return c.sibling(w, i) })
				w.compute(3, 50*ms, Add, pages...)
				for _, name := range siblings {
					w.do(name, Miss, Set, Set)
				}
				if p := w.infer()[0]; p.Key != c.pattern {
					w.t.Errorf("the first is %+v", p)
				}
				w.expect(pages, siblings)
			})
		})
	}
}

func nth(format string) func(*world, int) string {
	return func(_ *world, i int) string { return fmt.Sprintf(format, i) }
}

func random(format, chars string, size int) func(*world, int) string {
	return func(w *world, _ int) string { return fmt.Sprintf(format, w.word(chars, size)) }
}

func TestWhatIsNoCacheIsRefused(t *testing.T) {
	const pause = acts // long enough to compute
	cases := []struct {
		name, why string
		acts      []Act
	}{
		{"session", "overwritten", []Act{Miss, pause, Set, pause, Set}},
		{"signup", "SET NX and no miss", []Act{Add}},
		{"sliding", "new TTL", []Act{Miss, pause, Set, pause, Expire}},
		{"throttle", "no stampede", []Act{Miss, Set}},
		{"counter", "edited", []Act{Miss, pause, Set, Edit}},
		{"lock", "SET NX and no miss", []Act{Add, Add, Delete, Add}},
		{"peeked", "SET NX at once", []Act{Miss, Miss, Add, Add}},
		{"limiter", "scripts", []Act{Miss, pause, Set, Script}},
		{"setting", "no miss before", []Act{Set}},
		{"result", "polled", []Act{Miss, Miss, Miss, Miss, Miss, pause, Set}},
		{"absent", "no SET", []Act{Miss, Miss}},
		{"released", "deleted soon", []Act{Miss, Miss, Miss, pause, Set, Set, Set, pause, Delete}},
		{"claim", "seldom read", []Act{Miss, Miss, Miss, pause, Add, Add, Add}},
	}
	play(t, "", func(w *world) {
		for _, c := range cases {
			for _, name := range numbered(c.name+":%d", 5) {
				for _, act := range c.acts {
					if act == pause {
						time.Sleep(50 * ms)
					} else {
						w.do(name, act)
					}
				}
			}
			p := w.pattern(c.name + ":<id:int>")
			if !strings.Contains(p.WhyNot, c.why) || p.Lines != "" {
				w.t.Errorf("got %+v, want %q", p, c.why)
			}
		}
	})
}

func TestNamesUnderASharedPrefixAreOfferedOneByOne(t *testing.T) {
	for prefix, sibling := range map[string]string{":1:": "", "laravel_cache:": "", "laravel_cache_:": "", "app:": "app:mutex"} {
		play(t, "", func(w *world) {
			w.compute(1, 50*ms, Set, names(20, func(int) string { return prefix + w.word(letterChars, 6) })...)
			if w.compute(12, 50*ms, Set, prefix+"homepage"); sibling != "" {
				w.do(sibling, Add, Delete)
			}
			w.expect([]string{prefix + "homepage"}, []string{prefix + "mutex"})
		})
	}
}

func TestAPatternThatWouldTakeInSessionsIsRefused(t *testing.T) {
	play(t, "", func(w *world) {
		sessions := names(5, func(int) string { return "app:" + w.word(base36, 32) })
		for _, name := range sessions {
			w.hit(name) // nothing shows what they are
		}
		w.compute(3, 50*ms, Set, names(20, func(int) string { return "app:" + w.word(letterChars, 6) })...)
		w.expect(nil, sessions)
		if why := w.pattern("app:<name:text>").WhyNot; !strings.Contains(why, "app:<id:text>") {
			w.t.Errorf("the reason is %q", why)
		}
		w.setting.MayRead = func(name string) bool { return !slices.Contains(sessions, name) }
		if all := w.infer(); len(all) != 1 || all[0].WhyNot != "it would take in other keys too" {
			w.t.Errorf("a restricted user sees %+v", all)
		}
	})
}

const shop = `
upstream: {url: "redis://127.0.0.1:1"}
databases: {shop: {url: "postgres://127.0.0.1:1/shop"}}
regions: {us: {addrs: ["127.0.0.1:2"]}}
loaders:
  product: {key: "product:<id:int>", params: {id: {max: 100}}, query: "SELECT 1 WHERE 1 = :id", settle: 0s}
computed:
  page: {key: "other:<id:int>", settle: 0s}
`

func TestOffersFitTheConfiguration(t *testing.T) {
	play(t, shop, func(w *world) {
		w.compute(12, 4*time.Second, Set, "page:2", "x:page:2", "product:101", "other:2")
		w.expect([]string{"page:2", "x:page:2"}, []string{"product:101"})
		if p := w.pattern("page:<id:int>"); !strings.Contains(p.Lines, "wait: 6s") || !strings.Contains(p.Lines, "lease: 8s") || len(w.infer()) != 3 {
			w.t.Errorf("got %+v", w.infer())
		}
	})
}

func TestNearMisses(t *testing.T) {
	for key, why := range map[string]string{"product:007": "plain spelling", "product:101": "above its max", "product:7:reviews": ""} {
		play(t, shop, func(w *world) {
			time.Sleep(time.Second / 2)
			for range 4 {
				w.do(key, slices.Repeat([]Act{Miss}, 10*nodes)...)
				time.Sleep(time.Second)
			}
			near, own := w.infer()[0].NearMiss, w.recorders[0].NearMisses()
			if why == "" && (near != NearMiss{} || len(own) > 0) ||
				why != "" && (near.Loader != "product" || !strings.Contains(near.Why, why) || math.Round(near.Rate) != 30 || math.Round(own[0].Rate) != 10) {
				w.t.Errorf("%s gives %+v, and on one node %+v", key, near, own)
			}
			if time.Sleep(nearSeconds * time.Second); len(w.recorders[0].NearMisses()) > 0 {
				w.t.Error("the near misses outlast their reads")
			}
		})
	}
}

func TestAFloodHidesNoStampedeAndIsBounded(t *testing.T) {
	play(t, "", func(w *world) {
		const keys = 12_000
		for some := range slices.Chunk(numbered("item:%d", keys), 500) {
			w.compute(1, 50*ms, Set, some...)
		}
		hot := "page:2"
		for i := 3; w.recorders[0].choice.samples(hashOf(0, hot)); i++ {
			hot = fmt.Sprint("page:", i)
		}
		w.compute(30, 100*ms, Set, hot)
		all := w.infer()
		if len(all) != 2 || all[0].Repeats.Total != 29 || all[0].Lines == "" || all[1].Lines != "" || math.Abs(float64(all[1].Misses.Total)/keys-1) > 0.1 {
			w.t.Errorf("got %+v", all)
		}
		for _, name := range numbered("counter:%d", 2*mostBusy) {
			w.recorders[0].upToDate(func() { w.recorders[0].record(event{local.KeyOf(0, name), run{Edit, 0, 2}, true}) })
		}
		w.recorders[0].upToDate(func() {
			if r := w.recorders[0]; len(r.sampled) > mostSampled || len(r.busy) > mostBusy || len(r.tallies[periods-1]) > mostTallied {
				w.t.Errorf("it keeps %d, %d and %d keys", len(r.sampled), len(r.busy), len(r.tallies[periods-1]))
			}
		})
		if time.Sleep(periods * period); w.recorders[0].choice.mask.Load() != 0 {
			w.t.Error("the sample stays thin")
		}
	})
}

func TestALongHistoryKeepsItsRate(t *testing.T) {
	play(t, "", func(w *world) {
		for range 200 {
			w.compute(12, 100*ms, Set, "page:7")
			time.Sleep(900 * ms)
		}
		if p := w.pattern("page:<id:int>"); p.Lines == "" || math.Round(p.Repeats.Rate) != 11 {
			w.t.Errorf("got %+v", p)
		}
	})
}

func TestAClockThatIsOffIsHeldToTheRoundTrip(t *testing.T) {
	play(t, "", func(w *world) {
		asked := time.Now().Add(time.Hour)
		if o, err := Decode(w.recorders[0].Encode(), asked, asked.Add(ms)); err != nil || !o.at.Equal(asked) {
			w.t.Errorf("got %+v, %v", o, err)
		}
	})
}

func TestAMissAllocatesNothing(t *testing.T) {
	l1 := local.New(conf.L1{Memory: 1 << 20})
	defer l1.Close()
	r, key := NewRecorder(l1, nil), local.KeyOf(0, "page:7")
	if allocs := testing.AllocsPerRun(1000, func() { r.Missed(key) }); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}

// Whatever a key is called, its offer is read back as it was meant.
func FuzzOffer(f *testing.F) {
	for _, name := range []string{"", "a*", "*", "${HOME}", "tiercache:7", "7", "-7", "a\u00a0b:1", "<id:int>", strings.Repeat("a:1", 99), "null:3"} {
		f.Add(name, ":1:a:7")
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		var o Observation
		for _, name := range slices.Compact([]string{a, b}) {
			o.histories = append(o.histories, keyHistory{local.KeyOf(0, name), history{runs: []run{{Miss, -time.Second, 12}, {Set, 0, 12}}}, true})
		}
		for _, p := range Infer([]*Observation{&o}, parse(t, "")) {
			if p.Lines == "" {
				continue
			}
			set := parse(t, p.Lines).Loaders
			if set.Patterns()[0].Conf.Key != p.Key || set.Match(0, a) == nil && set.Match(0, b) == nil {
				t.Errorf("%q and %q give %+v", a, b, p)
			}
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x01\x00\x02\x01\x00\x03a:1\x02\x01\x01\x09\x01\x00\x03a:1\x00\x02\x00\x09\x02\x01\x01\x02\x00"))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if o, err := Decode(encoded, time.Unix(1, 0), time.Unix(2, 0)); err == nil {
			Infer([]*Observation{o, o}, parse(t, ""))
		}
	})
}
