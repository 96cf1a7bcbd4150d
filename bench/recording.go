package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"tiercache/internal/testbed"
)

// A recording is what the database and the dashboard showed during a drill.
type recording struct {
	began            time.Time
	readings         []reading
	marks            []mark
	diagnoses        []string
	dashboardFailure error
	// budget is the queries a second that the plot draws a line at, if any.
	budget int
}

// A reading was taken at some moment between from and to.
type reading struct {
	from, to time.Duration
	queries  int // since the server started
	// The rest are of the nodes, at that moment.
	connections, running int
	residentBytes        int
}

// A mark is an event, for the plot.
type mark struct {
	at    time.Duration
	label string
}

const readingInterval = 250 * time.Millisecond

// record takes readings while traffic runs.
func (st *stage) record(traffic func()) {
	st.began = time.Now()
	st.readings = append(st.readings, st.read())
	var failure error
	var watchers sync.WaitGroup
	done := make(chan struct{})
	every := func(interval time.Duration, do func()) {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				do()
			case <-done:
				return
			}
		}
	}
	watchers.Go(func() {
		failure = st.within(func(*scope) {
			every(readingInterval, func() { st.readings = append(st.readings, st.read()) })
		})
	})
	if st.tiercache {
		watchers.Go(func() { every(2*readingInterval, st.pollDashboard) })
	}
	func() {
		defer watchers.Wait()
		defer close(done)
		traffic()
	}()
	st.check(failure)
	st.readings = append(st.readings, st.read())
}

func (st *stage) read() reading {
	r := reading{from: time.Since(st.began), queries: st.db.lookups()}
	r.to = time.Since(st.began)
	st.check(st.db.DB.QueryRow(`SELECT count(*), count(*) FILTER (WHERE state = 'active')
		FROM pg_stat_activity WHERE application_name = 'tiercache'`).Scan(&r.connections, &r.running))
	r.residentBytes = sum(st.nodes, func(n *testbed.Node) int { return residentBytes(n.PID()) })
	return r
}

func (st *stage) pollDashboard() {
	var status struct{ Diagnosis string }
	body, err := fetch("http://" + st.nodes[0].Admin + "/api/status")
	if err == nil {
		err = json.Unmarshal(body, &status)
	}
	if status.Diagnosis == "" {
		st.dashboardFailure = cmp.Or(err, errors.New("/api/status has no diagnosis"))
		return
	}
	st.diagnoses = append(st.diagnoses, status.Diagnosis)
}

func (r *recording) mark(label string) { r.marks = append(r.marks, mark{time.Since(r.began), label}) }

func (r *recording) queries() int {
	return r.readings[len(r.readings)-1].queries - r.readings[0].queries
}

// peakRate is the most queries a second, over any stretch between readings that is a second or more apart.
func (r *recording) peakRate() (peak float64) {
	for i, first := range r.readings {
		for _, last := range r.readings[i+1:] {
			if span := last.to - first.from; span >= time.Second {
				peak = max(peak, float64(last.queries-first.queries)/span.Seconds())
				break
			}
		}
	}
	return peak
}

// most is the highest figure among the readings from one time to another.
func (r *recording) most(from, to time.Duration, of func(reading) int) (highest int) {
	for _, reading := range r.readings {
		if reading.to >= from && reading.from <= to {
			highest = max(highest, of(reading))
		}
	}
	return highest
}

// A saying is one of the dashboard's sentences, known by its first words since its figures change.
type saying struct {
	words, latest string
	polls         int
}

// sayings lists the sentence seen most often first.
func (r *recording) sayings() (all []saying) {
	for _, said := range r.diagnoses {
		opening := strings.Fields(said)
		words := strings.Join(opening[:min(3, len(opening))], " ")
		i := slices.IndexFunc(all, func(s saying) bool { return s.words == words })
		if i < 0 {
			i, all = len(all), append(all, saying{words: words})
		}
		all[i].latest = said
		all[i].polls++
	}
	slices.SortStableFunc(all, func(a, b saying) int { return b.polls - a.polls })
	return all
}
