//go:build clients

package clients_test

import (
	"slices"
	"strconv"
	"testing"
	"time"
)

// flawless is 20 seconds of an app for which everything works. Its first cycle is the warm-up.
func flawless(start time.Time, cycle []kind) record {
	r := record{warmUp: len(cycle), stored: map[string]bool{}}
	for id := range 40 * len(cycle) {
		sent := start.Add(time.Duration(id*ticksPerCycle/len(cycle)) * pace)
		q := request{id: id, kind: cycle[id%len(cycle)], sent: sent, answered: sent.Add(time.Millisecond), ok: true, ran: true}
		switch q.kind {
		case read:
			q.value = strconv.Itoa(id - 1)
		case cachedRead:
			q.value = "3"
		}
		r.requests, r.stored[q.key()] = append(r.requests, q), true
	}
	return r
}

func TestJudging(t *testing.T) {
	start := time.Now().Add(-time.Hour)
	outage := period{start.Add(10 * time.Second), start.Add(12 * time.Second)}
	fail := func(r *record, ids ...int) {
		for _, id := range ids {
			r.requests[id].ok = false
		}
	}
	delay := func(r *record, ids ...int) {
		for _, id := range ids {
			r.requests[id].answered = r.requests[id].sent.Add(2 * tooSlow)
		}
	}
	for name, test := range map[string]struct {
		cycle []kind
		spoil func(control, cached *record)
		want  string
	}{
		"death":                {queueing, func(_, r *record) { r.died = true }, "died"},
		"death on both sides":  {queueing, func(c, r *record) { c.died, r.died = true, true }, ""},
		"lost write":           {caching, func(_, r *record) { delete(r.stored, "order:8") }, "1 writes lost"},
		"job not run":          {queueing, func(_, r *record) { r.requests[5].ran = false }, "1 jobs not run"},
		"replaced value":       {caching, func(_, r *record) { r.requests[10].value = "5" }, "1 wrong values"},
		"nil":                  {caching, func(_, r *record) { r.requests[10].value = "null" }, "1 wrong values"},
		"another key's value":  {caching, func(_, r *record) { r.requests[10].value = "8" }, "1 wrong values"},
		"failed write is late": {caching, func(_, r *record) { fail(r, 5); r.requests[10].value = "5" }, ""},
		"two failures":         {queueing, func(_, r *record) { fail(r, 5, 6) }, ""},
		"three failures":       {queueing, func(_, r *record) { fail(r, 5, 6, 7) }, "enqueue: 3 failed, against 0 on Redis"},
		"slow reads":           {caching, func(_, r *record) { delay(r, 6, 10, 14) }, "read: 3 failed, against 0 on Redis"},
		"slow enqueues":        {queueing, func(_, r *record) { delay(r, 5, 6, 7) }, ""},
		"gave way to copies":   {caching, func(_, r *record) { fail(r, 84, 88, 92) }, ""},
		"hang":                 {queueing, func(c, r *record) { fail(c, 5); delay(r, 5) }, "1 requests hung that failed at once on Redis"},
		"no recovery":          {publishing, func(_, r *record) { r.requests[35].ran = false }, "never recovered"},
		"miss in the outage":   {caching, func(c, r *record) { fail(c, 83); r.requests[83].value = "83" }, "1 cached reads failed in the outage"},
	} {
		t.Run(name, func(t *testing.T) {
			control, cached := flawless(start, test.cycle), flawless(start, test.cycle)
			test.spoil(&control, &cached)
			var want []string
			if test.want != "" {
				want = []string{test.want}
			}
			if got := compare(control, cached, outage, true).worse(); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
