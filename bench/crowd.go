package main

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"
)

var (
	errWrong = errors.New("wrong reply")
	// errFinished ends a caller that has nothing left to ask for.
	errFinished = errors.New("finished")
)

// A tally is what some traffic saw.
type tally struct {
	requests      int // answered rightly
	errors, wrong int
	firstFailure  error
	latencies     []time.Duration // of each call or pipeline, failed ones too
	elapsed       time.Duration
	working       time.Duration // set by a generator that spins, whose CPU time says nothing
}

func (t *tally) add(other tally) {
	t.requests += other.requests
	t.errors += other.errors
	t.wrong += other.wrong
	t.firstFailure = cmp.Or(t.firstFailure, other.firstFailure)
	t.latencies = append(t.latencies, other.latencies...)
	t.elapsed = max(t.elapsed, other.elapsed)
}

func (t *tally) perSecond() float64 { return float64(t.requests) / t.elapsed.Seconds() }

func (t *tally) percentile(p int) time.Duration {
	if len(t.latencies) == 0 {
		return 0
	}
	slices.Sort(t.latencies)
	return t.latencies[len(t.latencies)*p/100]
}

// A caller is one client, with one call under way at a time.
type caller struct {
	// prepare, which may be nil, runs before each call and is not timed.
	prepare func() error
	// call returns how many requests it made.
	call func() (int, error)
}

// A crowd is callers that run at once, each on its own goroutine.
type crowd []caller

func newCrowd(size int, member func(i int) caller) crowd {
	c := make(crowd, size)
	for i := range c {
		c[i] = member(i)
	}
	return c
}

// untilFinished is the length for callers that stop by themselves.
const untilFinished = time.Hour

// play makes rate calls a second in all, evenly spaced, or with 0 as many as it can.
func (c crowd) play(length time.Duration, rate float64) tally {
	var gap time.Duration
	if rate > 0 {
		gap = time.Duration(float64(time.Second) / rate)
	}
	var running sync.WaitGroup
	tallies, start := make([]tally, len(c)), time.Now()
	for i, member := range c {
		running.Go(func() {
			tallies[i] = member.repeat(start.Add(time.Duration(i)*gap), time.Duration(len(c))*gap, start.Add(length))
		})
	}
	running.Wait()
	sum := tally{elapsed: time.Since(start)}
	for _, t := range tallies {
		sum.add(t)
	}
	return sum
}

func (c caller) repeat(due time.Time, period time.Duration, end time.Time) (t tally) {
	for ; due.Before(end) && time.Now().Before(end); due = due.Add(period) {
		time.Sleep(time.Until(due))
		if c.prepare != nil {
			if err := c.prepare(); err != nil {
				t.add(tally{errors: 1, firstFailure: err})
				return t
			}
		}
		start := time.Now()
		n, err := c.call()
		switch {
		case err == nil:
			t.requests += n
		case errors.Is(err, errFinished):
			return t
		case errors.Is(err, errWrong):
			t.wrong++
		default:
			t.errors++
		}
		t.latencies, t.firstFailure = append(t.latencies, time.Since(start)), cmp.Or(t.firstFailure, err)
	}
	return t
}
