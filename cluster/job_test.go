package cluster

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

const jobName = "job"

// ranked starts nodes, and returns them in the order in which they rank for jobName.
func ranked(t *testing.T, count int, options ...option) []*node {
	t.Helper()
	nodes := []*node{start(t, never, options...)}
	for range count - 1 {
		nodes = append(nodes, start(t, never, append(options, join(nodes[0]))...))
	}
	converge(nodes...)
	candidate := func(n *node) Candidate[int] {
		_, owner := n.Sharing("").Owner(jobName)
		return Candidate[int]{Node: n.Name(), Owner: owner}
	}
	slices.SortFunc(nodes, func(a, b *node) int { return byRank(candidate(a), candidate(b)) })
	return nodes
}

func (n *node) job() *Job[int] { return NewJob(n.Sharing("shop"), jobName, func() int { return 0 }) }

func needed([]Candidate[int]) bool { return false }

// expectRunners holds an election on each node in turn.
func expectRunners[S any](t *testing.T, jobs []*Job[S], want ...bool) {
	t.Helper()
	var got []bool
	for _, j := range jobs {
		Elect(t.Context(), j)
		got = append(got, j.Elected())
	}
	if !slices.Equal(got, want) {
		t.Fatalf("elected: got %v, want %v", got, want)
	}
}

func TestClaimWaitsForALowerClaim(t *testing.T) {
	t.Parallel()
	nodes, g := ranked(t, 2), newGate(t)
	var looks atomic.Int32
	a, b := nodes[0].job(), NewJob(nodes[1].Sharing("shop"), jobName, func() int {
		if looks.Add(1) == 2 { // it has claimed, and seen no other candidate
			g.pass()
		}
		return 0
	})
	elected := make(chan bool)
	go func() { Elect(t.Context(), b); elected <- b.Elected() }()
	await(t, g.reached)
	expectRunners(t, []*Job[int]{a}, false)
	g.open()
	if !await(t, elected) {
		t.Fatal("the first claim was lost")
	}
	expectRunners(t, []*Job[int]{a}, false)
	b.Release()
	expectRunners(t, []*Job[int]{a}, true)
}

func TestJobRunsOnceForNodesThatWantItTogether(t *testing.T) {
	t.Parallel()
	const rounds = 20
	var (
		runs    atomic.Int32
		wanting sync.WaitGroup
	)
	for _, n := range ranked(t, 3) {
		var done atomic.Int32 // the last round that this node knows to have been run
		j := NewJob(n.Sharing("shop"), jobName, done.Load)
		wanting.Go(func() {
			for round := int32(1); round <= rounds; round++ {
				if j.Acquire(t.Context(), func(peers []Candidate[int32]) bool {
					return slices.ContainsFunc(peers, func(p Candidate[int32]) bool { return p.State >= round })
				}) {
					runs.Add(1)
					done.Store(round)
					j.Release()
				}
			}
		})
	}
	if wanting.Wait(); runs.Load() != rounds {
		t.Fatalf("%d runs in %d rounds", runs.Load(), rounds)
	}
}

func TestEndOfARunIsNewsToTheOthers(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*node, *Job[int]){
		"released": func(_ *node, j *Job[int]) { j.Release() },
		"removed":  func(_ *node, j *Job[int]) { j.Close() },
		"left":     func(n *node, _ *Job[int]) { n.Close() },
		"crashed":  func(n *node, _ *Job[int]) { n.crash() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := ranked(t, 2)
			runner, waiter := nodes[0].job(), nodes[1].job()
			runner.role = running // an election's own news could arrive late, and pass for the news of the end
			expectRunners(t, []*Job[int]{waiter}, false)
			news := nodes[1].JobNews()
			end(nodes[0], runner)
			await(t, news)
			if !waiter.Acquire(t.Context(), needed) {
				t.Fatal("the job was not taken over")
			}
		})
	}
}

func TestCandidateThatGivesUpHoldsNobodyBack(t *testing.T) {
	t.Parallel()
	nodes := ranked(t, 3)
	first, runner, last := nodes[0].job(), nodes[1].job(), nodes[2].job()
	expectRunners(t, []*Job[int]{runner}, true)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if first.Acquire(ctx, func([]Candidate[int]) bool { cancel(); return false }) {
		t.Fatal("it runs beside the runner")
	}
	runner.Release()
	expectRunners(t, []*Job[int]{last}, true)
}

func TestEachGroupHasItsOwnRunner(t *testing.T) {
	t.Parallel()
	nodes := ranked(t, 2, func(n *node) { n.SetVetter(Vetter{Shares: func(string, string) bool { return false }}) })
	expectRunners(t, []*Job[int]{nodes[0].job(), nodes[1].job()}, true, true)
}

func TestJobsShareTheRequestsOfAnElection(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	a, b := pair(t, never, func(n *node) {
		n.Register(elections, Service{OnRequest: func(ctx context.Context, request []byte) ([]byte, error) {
			requests.Add(1)
			return n.jobs.answer(ctx, request)
		}})
	})
	var jobs []*Job[string]
	for _, name := range []string{"one", "two"} {
		state := func() string { return name }
		NewJob(b.Sharing("shop"), name, state).role = running
		jobs = append(jobs, NewJob(a.Sharing("shop"), name, state))
	}
	Elect(t.Context(), jobs...)
	for _, j := range jobs {
		if r := j.Ranking(); j.Elected() || len(r) != 2 || r[0].State != j.name || r[1].State != j.name || requests.Load() != 1 {
			t.Errorf("%s: %+v after %d requests", j.name, r, requests.Load())
		}
	}
}

func TestContinuousJobMovesWithoutAGap(t *testing.T) {
	t.Parallel()
	var (
		health [3]atomic.Uint32
		jobs   []*Job[Health]
	)
	for i, n := range ranked(t, 3) {
		jobs = append(jobs, NewContinuousJob(n.Sharing("shop"), jobName,
			func() Health { return Health(health[i].Load()) }, func(c Candidate[Health]) Health { return c.State }))
	}
	set := func(all ...Health) {
		for i, h := range all {
			health[i].Store(uint32(h))
		}
	}
	set(Pending, Pending, Pending)
	expectRunners(t, jobs, true, false, false)
	set(Failing, Pending, Pending) // one stands in
	expectRunners(t, jobs, true, true, false)
	set(Failing, Failing, Pending) // and only one
	expectRunners(t, jobs, true, true, false)
	set(Pending, Up, Pending) // until the owner is up
	expectRunners(t, jobs, true, true, false)
	set(Up, Up, Pending)
	expectRunners(t, jobs, true, false, false)

	set(Unfit, Pending, Pending)
	expectRunners(t, jobs[1:], true, false)

	set(Up, Pending, Pending)
	jobs[0].Leave()
	expectRunners(t, jobs, true, true, false)
	set(Up, Up, Pending)
	expectRunners(t, jobs, false, true, false)
}
