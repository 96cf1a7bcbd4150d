package admin

import (
	"strings"
	"testing"
	"time"

	"tiercache/conf"
	"tiercache/loader"
	"tiercache/tiers"
	"tiercache/warm"
)

// loading feeds a history with the snapshots of a node that has one loader.
type loading struct {
	history
	clock time.Time
	found uint64
	warm  []warm.Stats
	audit tiers.Audit
}

func (l *loading) snapshot() *snapshot {
	return &snapshot{
		Stats: tiers.Stats{Audits: map[string]tiers.Audit{"product": l.audit}},
		at:    l.clock, cfg: &conf.Config{}, inStep: true, warmUps: l.warm,
		loaders: []loaderSnapshot{{loader.LoaderStats{Found: l.found}, &conf.Loader{Name: "product"}}},
	}
}

// run returns the status after so many seconds at a rate of loads.
func (l *loading) run(seconds int, rate uint64) *status {
	for range seconds {
		l.clock, l.found = l.clock.Add(time.Second), l.found+rate
		l.add(l.snapshot())
	}
	st, _ := l.status(l.snapshot)
	st.Diagnosis, st.Level = diagnose(st)
	return st
}

func TestASteadyRateBecomesUsualAndASurgeStandsOut(t *testing.T) {
	var node loading
	if st := node.run(5, 500); st.Level != well {
		t.Errorf("a new node that loads steadily: %s", st.Diagnosis)
	}
	if st := node.run(3600, 500); st.Level != well || len(st.History) != chartPoints {
		t.Errorf("after an hour, with %d points: %s", len(st.History), st.Diagnosis)
	}
	if st := node.run(2, 4000); !strings.Contains(st.Diagnosis, "4,000 rows a second, where 523 is usual") {
		t.Errorf("in a surge: %s", st.Diagnosis)
	}
}

func TestAWarmUpIsNeitherASurgeNorUsual(t *testing.T) {
	node := loading{warm: []warm.Stats{{Loader: "product", State: warm.Running}}}
	node.run(60, 10_000)
	node.warm = []warm.Stats{{Loader: "product", State: warm.Done}}
	if st := node.run(1, 10_000); st.Level != well || st.Loaders[0].UsualFound != 0 {
		t.Errorf("%v is usual, and: %s", st.Loaders[0].UsualFound, st.Diagnosis)
	}
}

func TestAReloadedLoaderCountsFromZero(t *testing.T) {
	var node loading
	node.run(100, 10)
	node.found = 0
	if rate := node.run(1, 10).Loaders[0].Found; rate <= 0 || rate > 10 {
		t.Errorf("the rate is %v", rate)
	}
}

func TestAWrongValueIsAFaultForTenMinutes(t *testing.T) {
	node := loading{audit: tiers.Audit{Right: 99}}
	if st := node.run(5, 0); st.Level != well {
		t.Errorf("with none wrong: %s", st.Diagnosis)
	}
	node.audit.Wrong++
	if st := node.run(590, 0); st.Level != fault || !strings.Contains(st.Diagnosis, "repaired 1 of 100 sampled keys") {
		t.Errorf("after one: %s", st.Diagnosis)
	}
	if st := node.run(20, 0); st.Level != well {
		t.Errorf("later: %s", st.Diagnosis)
	}
}

func TestKeyText(t *testing.T) {
	for name, want := range map[string]string{
		`<b a="é">`:       `<b a="é">`,
		"":                `""`,
		"a\r\n\xff":       `"a\r\n\xff"`,
		"left\u202eright": `"left\u202eright"`,
		"two  spaces":     "two  spaces",
		"end ":            `"end "`,
		`"a"`:             `"\"a\""`,
		"'a'":             "'a'",
	} {
		if got := keyText(name); got != want || keyNamed(got) != name {
			t.Errorf("%q is shown as %s, want %s; and read back as %q", name, got, want, keyNamed(got))
		}
	}
	if got := shortened("xéé", 4); got != "xé…" {
		t.Errorf("shortened to %q", got)
	}
}
