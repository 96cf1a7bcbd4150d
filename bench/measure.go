package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"tiercache/internal/testbed"
)

// A match is a row with its servers running.
type match struct {
	ours  side
	peers []side        // the best of them is reported
	node  *testbed.Node // the one to profile
	// rate is the requests a second offered to every side; 0 is as many as each takes.
	rate float64
	// pieces, if set, cuts each round into as many.
	pieces int
}

// A side is one contestant.
type side struct {
	name string
	pids []int // whose CPU time and memory count
	play player
	// audit, which may be nil, runs before each round. What it returns runs
	// afterwards, and fails the row if the requests did not take the path that it names.
	audit func() func(requests int)
}

// A sample is one side's round. Times are in seconds, and shares are of one core.
type sample struct {
	perSecond, cpuPerRequest, p50, p99 float64
	serverShare, generatorShare        float64
	residentBytes                      float64
}

// An outcome is the rounds of a row, paired by index. peer is empty for a row that has none.
type outcome struct {
	peerName   string
	ours, peer []sample
	rate       float64
}

// measure is the one measuring loop. The sides take turns, in an order that
// reverses each round, so that a drift in the machine's speed favours neither.
func measure(s *scope, r row) outcome {
	m := r.setup.start(s)
	sides := append([]side{m.ours}, m.peers...)
	for _, contestant := range sides {
		contestant.round(s, s.round/2, m.rate) // to warm up
	}
	samples := make([][]sample, len(sides))
	pieces := max(m.pieces, 1)
	for round := range s.rounds * pieces {
		for i := range sides {
			if round%2 == 1 {
				i = len(sides) - 1 - i
			}
			samples[i] = append(samples[i], sides[i].round(s, s.round/time.Duration(pieces), m.rate))
		}
	}
	if s.profiles != "" {
		profile(s, m, r.name)
	}
	o := outcome{ours: samples[0], rate: m.rate}
	for i, peer := range m.peers {
		if rounds := samples[1+i]; o.peer == nil || r.goal.metric.better(rounds, o.peer) {
			o.peerName, o.peer = peer.name, rounds
		}
	}
	return o
}

func (c side) round(s *scope, length time.Duration, rate float64) sample {
	verify := func(int) {}
	if c.audit != nil {
		verify = c.audit()
	}
	runtime.GC()
	pids := withChildren(c.pids)
	server, generator := sum(pids, cpuTime), cpuTime(os.Getpid())
	t := c.play(length, rate)
	server, generator = sum(pids, cpuTime)-server, cpuTime(os.Getpid())-generator
	if t.firstFailure != nil || t.requests == 0 {
		s.Fatalf("%s: %d right replies, %d wrong, %d errors; the first: %v", c.name, t.requests, t.wrong, t.errors, t.firstFailure)
	}
	verify(t.requests)
	return sample{
		perSecond: t.perSecond(), cpuPerRequest: server.Seconds() / float64(t.requests),
		p50: t.percentile(50).Seconds(), p99: t.percentile(99).Seconds(),
		serverShare:    server.Seconds() / t.elapsed.Seconds(),
		generatorShare: cmp.Or(t.working, generator).Seconds() / t.elapsed.Seconds(),
		residentBytes:  float64(sum(c.pids, residentBytes)),
	}
}

// profile plays extra rounds, so that profiling slows no measured one.
func profile(s *scope, m match, name string) {
	const length = 3 * time.Second
	s.check(os.MkdirAll(s.profiles, 0o755))
	saved := make(chan error, 1)
	go func() {
		body, err := fetch(fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%.0f", m.node.Admin, length.Seconds()))
		if err == nil {
			err = os.WriteFile(filepath.Join(s.profiles, strings.ReplaceAll(name, "/", "-")+".pprof"), body, 0o644)
		}
		saved <- err
	}()
	for end := time.Now().Add(length); time.Now().Before(end); {
		m.ours.round(s, time.Second, m.rate)
	}
	s.check(<-saved)
}

var adminClient = &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{}}

func fetch(url string) ([]byte, error) {
	response, err := adminClient.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

func sum[T any, N ~int | ~int64](items []T, of func(T) N) (total N) {
	for _, item := range items {
		total += of(item)
	}
	return total
}

func median[T any](items []T, of func(T) float64) float64 {
	sorted := slices.SortedFunc(slices.Values(items), func(a, b T) int { return cmp.Compare(of(a), of(b)) })
	return (of(sorted[(len(sorted)-1)/2]) + of(sorted[len(sorted)/2])) / 2
}
