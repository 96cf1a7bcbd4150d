package main

import (
	"errors"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

func TestConsumeChecksEveryByte(t *testing.T) {
	for _, c := range []struct {
		want, got, rest string
		wrong           bool
	}{
		{want: "+OK\r\n+OK\r\n", got: "+OK\r\n+", rest: "OK\r\n"},
		{want: ":1??\r\n:1??\r\n", got: ":142\r\n", rest: ":1??\r\n"},
		{want: ":1??\r\n", got: ":14x\r\n", wrong: true},
		{want: "$1\r\na\r\n", got: "$-1\r\n", wrong: true},
		{want: "+OK\r\n", got: "+OK\r\n+OK\r\n", wrong: true},
	} {
		rest, err := consume([]byte(c.want), []byte(c.got))
		if string(rest) != c.rest || errors.Is(err, errWrong) != c.wrong {
			t.Errorf("consume(%q, %q) = %q, %v", c.want, c.got, rest, err)
		}
	}
}

// play fills a Redis for w, lets spoil change it, and plays one short round to it.
func play(w workload, spoil func(*testbed.Redis), audit func(*scope, *testbed.Redis) func() func(int)) error {
	w.keys, w.conns = 20, 3
	w = w.withDefaults()
	return newBench(settings{}).within(func(s *scope) {
		var certs *testbed.Certs
		if w.tls {
			certs = testbed.NewCerts(s)
		}
		redis := testbed.StartRedis(s, testbed.TLS(certs))
		playOnce(s, redis.Endpoint, w.everyKey(w.write))
		spoil(redis)
		g := generator{script: w.traffic(), servers: []testbed.Endpoint{redis.Endpoint}, conns: w.conns}
		side{name: "Redis", play: g.connect(s), audit: audit(s, redis)}.round(s, 100*time.Millisecond, 0)
	})
}

func TestGeneratorCountsWhatRedisCounts(t *testing.T) {
	for command, w := range map[string]workload{
		"GET":     {pipeline: 4, size: 40_000, tls: true},
		"MGET":    {command: mget, resp3: true},
		"HGETALL": {command: hgetall},
		"SET":     {command: set, pipeline: 16},
		"INCR":    {command: incr, pipeline: 16},
	} {
		audit := func(s *scope, r *testbed.Redis) func() func(int) { return auditCalls(s, r, command) }
		if err := play(w, func(*testbed.Redis) {}, audit); err != nil {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestRoundFailsOnAWrongReplyOrAFalseHit(t *testing.T) {
	for cause, spoil := range map[string]func(*testbed.Redis){
		"wrong reply":   func(r *testbed.Redis) { r.Do("SETRANGE", plainKey(0), "99", "x") },
		"were not hits": func(*testbed.Redis) {},
	} {
		if err := play(workload{pipeline: 16}, spoil, auditHits); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestRatioIsTheMedianOfPairedRounds(t *testing.T) {
	o := outcome{
		ours: []sample{{perSecond: 100}, {perSecond: 300}, {perSecond: 400}},
		peer: []sample{{perSecond: 50}, {perSecond: 300}, {perSecond: 100}},
	}
	cells := row{goal: times(2.5)}.cells(o) // the ratio of the medians would be 3
	if cells[3] != "**2.00x** (1.00x–4.00x)" || !strings.Contains(cells[4], "missed") {
		t.Errorf("got %q", cells)
	}
}

func TestPeakRateFindsTheBusiestSecond(t *testing.T) {
	var r recording
	for i, queries := range []int{0, 10, 20, 520, 1020, 1030} {
		at := time.Duration(i) * time.Second / 2
		r.readings = append(r.readings, reading{from: at, to: at, queries: queries})
	}
	if got := r.peakRate(); got != 1000 {
		t.Errorf("got %v, want 1000", got)
	}
}
