package loader

import (
	"slices"
	"sync/atomic"
	"time"
)

// QueryTimeBuckets are the upper bounds of [LoaderStats.QueryTimes].
var QueryTimeBuckets = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second,
	2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

// LoaderStats counts what a Loader has done since it was compiled.
type LoaderStats struct {
	// Keys is the calls of Load that have returned: the sum of the next four.
	Keys, Found, Absent, Failed, Refused uint64
	// Statements counts each one of a pipeline, and a batch query once.
	Statements uint64

	// QueryTimes counts round trips by the first of QueryTimeBuckets that they
	// did not exceed; the last element counts the rest. It is not cumulative.
	QueryTimes [len(QueryTimeBuckets) + 1]uint64
	// RoundTrips is the sum of QueryTimes, and QueryTime the time that they took.
	RoundTrips uint64
	QueryTime  time.Duration
}

type counters struct {
	found, absent, failed, refused, statements atomic.Uint64

	queryTimes [len(QueryTimeBuckets) + 1]atomic.Uint64
	queryTime  atomic.Int64
}

func (c *counters) ran(statements int, took time.Duration) {
	bucket, _ := slices.BinarySearch(QueryTimeBuckets[:], took)
	c.queryTimes[bucket].Add(1)
	c.queryTime.Add(int64(took))
	c.statements.Add(uint64(statements))
}

// Stats returns a snapshot of the loader's counters.
func (l *Loader) Stats() LoaderStats {
	c := &l.counters
	s := LoaderStats{
		Found: c.found.Load(), Absent: c.absent.Load(), Failed: c.failed.Load(), Refused: c.refused.Load(),
		Statements: c.statements.Load(), QueryTime: time.Duration(c.queryTime.Load()),
	}
	s.Keys = s.Found + s.Absent + s.Failed + s.Refused
	for i := range s.QueryTimes {
		s.QueryTimes[i] = c.queryTimes[i].Load()
		s.RoundTrips += s.QueryTimes[i]
	}
	return s
}

// DatabaseStats is the state of a database's budget and breaker on this node.
type DatabaseStats struct {
	SlotsInUse int
	// SlotsHeld are those of them whose connection was lost under a statement.
	SlotsHeld int
	// Slots and QPS are this node's shares. QPS is 0 for no limit.
	Slots int
	QPS   float64
	// Queued counts the keys that wait for a slot.
	Queued               int
	Statements, Refusals uint64
	// Breaker is "closed", "half-open" or "open".
	Breaker string
	// Reachable is false from a failed connection until the database next answers.
	Reachable bool
	// LastCause is the [Cause] of the latest timeout or failed connection, if there was one.
	LastCause string
	// Fault says why a database that is up gives no connection, such as a refused login. It is empty otherwise.
	Fault string
}

// Stats returns a snapshot of the database's state.
func (d *Database) Stats() DatabaseStats {
	s := DatabaseStats{
		Statements: d.statements.Load(), Refusals: d.refusals.Load(),
		Breaker: d.breaker.State().String(), Reachable: d.reachable(),
	}
	if why := d.lastCause.Load(); why != nil {
		s.LastCause = *why
	}
	if fault := d.login.fault.Load(); fault != nil {
		s.Fault, s.LastCause = string(fault.Cause), string(fault.Cause)
	}
	b := d.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.SlotsInUse, s.SlotsHeld, s.Slots, s.QPS, s.Queued = b.inUse, b.held, b.slots(d), b.qps(d), b.queued
	return s
}
