package upstream

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tiercache/tiers/local"
)

func TestFamilyOf(t *testing.T) {
	for name, want := range map[string]string{
		"user:7:cart": "user:", "session:abcf12": "session:", "v2:user:7": "v2:user:", ":1:views.page.42": ":1:",
		"app:page:about": "app:page:", "views/posts/7-2026": "views/posts/", "k123": "k", "3f2a9c": "3", "hot": "hot", "": "",
		strings.Repeat("a", 500): strings.Repeat("a", longestPrefix),
	} {
		if got := familyOf(name); got != want {
			t.Errorf("the family of %q is %q, want %q", name, got, want)
		}
	}
}

func TestCoverJoinsOnlyWhatItMust(t *testing.T) {
	given := strings.Fields("a: b: c: d: e: f: g: user:ann: user:amy:")
	if got, want := cover(given, 0), strings.Fields("a: b: c: d: e: f: g: user:"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := cover(given, len(given)); len(got) != len(given) {
		t.Errorf("exact prefixes became %q", got)
	}
}

func TestCoverOfRandomKeysCoversThemWithFewPrefixesThatDoNotOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		alphabet := "a:1b/cdefghijklmnopqrstuvwxyzABCDEFGHIJ\x00\xff"[:2+random.IntN(40)]
		var names, prefixes []string
		for range 80 {
			name := make([]byte, 1+random.IntN(8))
			for i := range name {
				name[i] = alphabet[random.IntN(len(alphabet))]
			}
			names, prefixes = append(names, string(name)), cover(append(prefixes, familyOf(string(name))), 0)
		}
		if len(prefixes) > mostPrefixes {
			t.Fatalf("%d prefixes", len(prefixes))
		}
		for _, name := range slices.Concat(names, prefixes) {
			covering := slices.DeleteFunc(slices.Clone(prefixes), func(p string) bool { return !strings.HasPrefix(name, p) })
			if len(covering) != 1 {
				t.Fatalf("%q is covered by %q", name, covering)
			}
		}
	}
}

func TestOptionalPrefixIsShunnedForLongerEachTime(t *testing.T) {
	f, now := new(feed), local.Time(2*longestShun)
	tried := func(reports, hits int, needed bool) bool {
		p := &prefix{text: "queue:", optional: true, trial: trial{began: now, reports: reports}}
		p.hits.Store(int64(hits))
		p.needed.Store(needed)
		return f.failsTrial(p, now)
	}
	if tried(needlessReports-1, 0, false) || tried(needlessReports, needlessReports, false) || tried(needlessReports, 0, true) {
		t.Fatal("a prefix that is quiet, useful or needed was shunned")
	}
	for _, want := range []local.Time{local.Time(firstShun), local.Time(2 * firstShun)} {
		if !tried(needlessReports, 0, false) || f.shunOf("queue:7").until != now+want || f.shunOf("user:7").until != 0 {
			t.Fatalf("got %+v", f.shunOf("queue:7"))
		}
		now += want
	}
}
