//go:build clients

package clients_test

import (
	"slices"
	"testing"
	"time"
)

// pace is the time between an app's requests, at its busiest.
const pace = 125 * time.Millisecond

const ticksPerCycle = 4

type fault struct {
	name        string
	behindProxy bool
	begin, end  func(*side)
	lasts       time.Duration
	// recovery is how long apps get afterwards. Some back off for half a minute between attempts.
	recovery time.Duration
}

var faults = []fault{
	{
		name: "restart", lasts: 2 * time.Second, recovery: time.Minute,
		begin: func(s *side) { s.master.Stop() }, end: func(s *side) { s.master.Restart() },
	},
	{
		name: "outage", lasts: 30 * time.Second, recovery: time.Minute,
		begin: func(s *side) { s.master.Kill() }, end: func(s *side) { s.master.Restart() },
	},
	{
		name: "failover", behindProxy: true, recovery: 30 * time.Second,
		begin: (*side).failOver, end: func(*side) {},
	},
}

// A pair is one framework, straight on Redis and through nodes.
type pair struct {
	framework
	control, cached *app
}

// A trial takes every pair through one fault. Both apps of a pair get the same requests at the same moments, answered or not.
type trial struct {
	control, cached *side
	pairs           []pair

	faultAt time.Time
	// mustReadCopies is the part of the fault in which a node has to answer cached reads.
	mustReadCopies period
}

func startTrial(t *testing.T, chosen []framework, behindProxy bool) *trial {
	tr := &trial{control: startSide(t, behindProxy), cached: startSide(t, behindProxy).addNodes()}
	for _, f := range chosen { // one after another, since a crowd of starting JVMs starves the rest
		p := pair{f, startApp(t, f, tr.control), startApp(t, f, tr.cached)}
		p.control.warm(f)
		p.cached.warm(f)
		tr.pairs = append(tr.pairs, p)
	}
	return tr
}

func (tr *trial) run(f fault) {
	never := func() bool { return false }
	tr.sendUntil(never, 2*time.Second)

	// A request or a job that the fault catches halfway is lost by chance, on either side. So there is none.
	tr.drain()
	tr.faultAt = time.Now()
	f.begin(tr.control)
	f.begin(tr.cached)
	begun := time.Now()
	tr.sendUntil(never, f.lasts)
	tr.mustReadCopies = period{begun.Add(copiesAfter), time.Now()}
	f.end(tr.control)
	f.end(tr.cached)

	tr.sendUntil(never, 2*steady)
	tr.sendUntil(func() bool { return tr.every(record.settled) }, f.recovery-2*steady)
	tr.drain()
}

// sendUntil sends whole cycles of requests.
func (tr *trial) sendUntil(done func() bool, limit time.Duration) {
	for end := time.Now().Add(limit); time.Now().Before(end) && !done(); {
		for tick := range ticksPerCycle {
			for _, p := range tr.pairs {
				if tick < len(p.cycle) {
					p.control.send(p.cycle[tick])
					p.cached.send(p.cycle[tick])
				}
			}
			time.Sleep(pace)
		}
	}
}

// drain gives the last requests their time, and then lets workers finish their bookkeeping.
func (tr *trial) drain() {
	for end := time.Now().Add(tooSlow); time.Now().Before(end) && !tr.every(record.drained); {
		time.Sleep(pace)
	}
	time.Sleep(ticksPerCycle * pace)
}

func (tr *trial) every(holds func(record) bool) bool {
	return !slices.ContainsFunc(tr.pairs, func(p pair) bool { return !holds(p.control.progress()) || !holds(p.cached.progress()) })
}
