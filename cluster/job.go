package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"tiercache/internal/change"
)

// JobHeartbeat is the longest that a candidate goes without an election. News can be lost, and none comes
// when a [Vetter] changes its mind.
const JobHeartbeat = time.Second

// Job is work that one node does for its [Group]. The nodes that want it done are candidates. They ask each
// other how they stand, and the one that ranks first runs it. Nodes that cannot reach each other each run it.
//
// Rank alone would not do while nodes are still starting and disagree on who the candidates are. So a node
// shows its claim before it looks at the others', and of two that claim together at least one sees the other:
//
//	b: claims, and sees no other candidate
//	a: becomes a candidate, outranks b, and claims
//	a: sees b's claim, and waits for b to run or withdraw
//
// See TestClaimWaitsForALowerClaim.
//
// S is what a node tells the others about its work, as JSON. One goroutine at a time may elect or release a job.
type Job[S any] struct {
	group  Group
	name   string
	state  func() S
	health func(Candidate[S]) Health // nil for a job that ends

	mu      sync.Mutex
	role    role
	leaving bool
	ranking []Candidate[S]
}

// role is a node's part in a job. The numbers are on the wire.
type role uint8

const (
	idle role = iota // no candidate
	waiting
	claiming
	running
)

// Candidate is how one node stands in a job.
type Candidate[S any] struct {
	Node    string `json:"-"`
	Self    bool   `json:"-"`
	Role    role   `json:"role"`
	Owner   bool   `json:"owner"` // of the job's name, in its own view
	Leaving bool   `json:"leaving"`
	State   S      `json:"state"`
}

// Health is what a candidate's run of a continuous job is worth to this node.
type Health uint8

// The degrees of health.
const (
	Unfit   Health = iota // it would not do what this node needs, so it does not count
	Pending               // it has not been tried, or is starting
	Failing
	Up
)

// NewJob adds a job that ends, and that no two nodes run at once. Nodes that give it the same name share it.
// state must be quick.
func NewJob[S any](g Group, name string, state func() S) *Job[S] {
	return addJob(&Job[S]{group: g, name: name, state: state})
}

// NewContinuousJob adds a job for which a gap is worse than a second runner. A node that outranks the runner
// starts beside it, and the old runner loses the job only once the new one is [Up].
func NewContinuousJob[S any](g Group, name string, state func() S, health func(Candidate[S]) Health) *Job[S] {
	return addJob(&Job[S]{group: g, name: name, state: state, health: health, role: waiting})
}

// Acquire returns true once this node, in step, is the runner; it must then call Release. After each election
// it shows the peers to needless, and gives up if that says that their work will do, or if ctx ends.
func (j *Job[S]) Acquire(ctx context.Context, needless func(peers []Candidate[S]) bool) bool {
	c := j.group.c
	for c.AwaitInStep(ctx) {
		news := c.JobNews()
		Elect(ctx, j)
		if ctx.Err() != nil || needless(slices.DeleteFunc(j.Ranking(), func(n Candidate[S]) bool { return n.Self })) {
			break
		}
		if j.Elected() {
			return true
		}
		select {
		case <-news:
		case <-time.After(JobHeartbeat):
		case <-ctx.Done():
		}
		if !c.InStep() {
			j.Release() // or those that it outranks would wait for it
		}
	}
	j.Release()
	return false
}

// Release ends this node's run or candidacy. Whoever sees that also sees the state from before the call.
func (j *Job[S]) Release() { j.setRole(idle) }

// Leave ranks this node last, so that another takes a continuous job over.
func (j *Job[S]) Leave() {
	j.mu.Lock()
	j.leaving = true
	j.mu.Unlock()
	j.Announce()
}

// Close removes the job from this node.
func (j *Job[S]) Close() {
	jobs := &j.group.c.jobs
	jobs.byName.CompareAndDelete(j.name, j) // a reload may have added its successor already
	j.Announce()
}

// Elected reports whether this node is to run the job.
func (j *Job[S]) Elected() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.role == running
}

// Ranking lists the nodes that had the job at the last election, best first. This one is among them.
func (j *Job[S]) Ranking() []Candidate[S] {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.ranking)
}

// Announce brings on the next election, on each node of the group. It does not block.
// Unlike a broadcast, it costs a lagging peer nothing when it is missed.
func (j *Job[S]) Announce() {
	c := j.group.c
	c.jobs.news.Notify()
	others := slices.DeleteFunc(j.group.Members(), func(m Member) bool { return m.Self })
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(others) > 0 && !c.closing {
		c.running.Go(func() { c.AskEach(c.ctx, elections, others, jobRequest{News: true}.encode()) })
	}
}

// JobNews is closed when an election may have a new outcome. Take it before the election.
func (c *Cluster) JobNews() <-chan struct{} { return c.jobs.news.Next() }

// Elect makes this node a candidate for jobs of one cluster, and holds an election for each. They share their requests.
func Elect[S any](ctx context.Context, jobs ...*Job[S]) {
	for _, j := range jobs {
		j.mu.Lock()
		j.role = max(j.role, waiting)
		j.mu.Unlock()
	}
	for len(jobs) > 0 {
		var claimed []*Job[S]
		for i, peers := range survey(ctx, jobs) {
			if jobs[i].decide(peers) {
				claimed = append(claimed, jobs[i])
			}
		}
		jobs = claimed
	}
}

// decide takes this node's next role. It returns true for a new claim, which needs another look at the peers.
func (j *Job[S]) decide(peers []Candidate[S]) (claimed bool) {
	self := j.self()
	ranking := append([]Candidate[S]{self}, peers...)
	slices.SortFunc(ranking, byRank)
	j.mu.Lock()
	j.ranking = ranking
	j.mu.Unlock()

	rivals := slices.DeleteFunc(slices.Clone(ranking), func(n Candidate[S]) bool {
		return n.Self || n.Role == idle || j.healthOf(n) == Unfit
	})
	switch {
	case !j.shouldRun(self, rivals):
		j.setRole(waiting)
	case self.Role == waiting:
		j.setRole(claiming)
		return true
	case !slices.ContainsFunc(rivals, func(n Candidate[S]) bool { return n.Role == claiming }):
		j.setRole(running)
	}
	return false
}

func (j *Job[S]) shouldRun(self Candidate[S], rivals []Candidate[S]) bool {
	var ahead []Health
	served := false
	for _, n := range rivals {
		if j.health == nil && n.Role == running {
			return false
		}
		health := j.healthOf(n)
		if byRank(n, self) < 0 {
			ahead = append(ahead, health)
		}
		served = served || health == Up && !n.Leaving
	}
	switch {
	case slices.Contains(ahead, Up):
		return false
	case j.healthOf(self) == Up || self.Owner && len(ahead) == 0:
		return true
	case served:
		return false
	default:
		// One stand-in is enough, and a source that is struggling is spared the rest.
		return len(ahead) == 0 || len(ahead) == 1 && ahead[0] == Failing
	}
}

// byRank puts the owner first, and those that are leaving last.
func byRank[S any](a, b Candidate[S]) int {
	class := func(n Candidate[S]) (class int) {
		if n.Leaving {
			class += 2
		}
		if !n.Owner {
			class++
		}
		return class
	}
	return cmp.Or(cmp.Compare(class(a), class(b)), cmp.Compare(a.Node, b.Node))
}

func (j *Job[S]) healthOf(n Candidate[S]) Health {
	if j.health == nil {
		return Pending
	}
	return j.health(n)
}

func (j *Job[S]) setRole(r role) {
	j.mu.Lock()
	changed := j.role != r
	j.role = r
	j.mu.Unlock()
	if changed && r != claiming { // nobody waits for a claim
		j.Announce()
	}
}

// self reads the role before the state, for the promise of Release.
func (j *Job[S]) self() Candidate[S] {
	j.mu.Lock()
	self := Candidate[S]{Node: j.group.c.name, Self: true, Role: j.role, Leaving: j.leaving}
	j.mu.Unlock()
	_, self.Owner = j.group.Owner(j.name)
	self.State = j.state()
	return self
}

func (j *Job[S]) report() any { return j.self() }

// jobTable is this node's jobs.
type jobTable struct {
	byName sync.Map // of *Job
	news   change.Signal
}

func addJob[S any](j *Job[S]) *Job[S] {
	j.group.c.jobs.byName.Store(j.name, j)
	return j
}

// jobRequest is answered with a Candidate for each of the named jobs that the peer has.
type jobRequest struct {
	Jobs []string `json:"jobs,omitempty"`
	News bool     `json:"news,omitempty"`
}

// survey returns each job's peers, less those that do not answer.
func survey[S any](ctx context.Context, jobs []*Job[S]) [][]Candidate[S] {
	if jobs[0].health != nil { // a frozen peer must not prolong a gap
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, JobHeartbeat)
		defer cancel()
	}
	var request jobRequest
	for _, j := range jobs {
		request.Jobs = append(request.Jobs, j.name)
	}
	c, peers := jobs[0].group.c, make([][]Candidate[S], len(jobs))
	members := slices.DeleteFunc(c.Members(), func(m Member) bool {
		return m.Self || !slices.ContainsFunc(jobs, func(j *Job[S]) bool { return j.group.Includes(m.Name) })
	})
	for _, answer := range c.AskEach(ctx, elections, members, request.encode()) {
		var byJob map[string]Candidate[S]
		if answer.Err != nil || json.Unmarshal(answer.Reply, &byJob) != nil {
			continue
		}
		for i, j := range jobs {
			if peer, has := byJob[j.name]; has && j.group.Includes(answer.Node) {
				peer.Node = answer.Node
				peers[i] = append(peers[i], peer)
			}
		}
	}
	return peers
}

func (r jobRequest) encode() []byte {
	encoded, _ := json.Marshal(r) // plain data
	return encoded
}

func (t *jobTable) answer(_ context.Context, encoded []byte) ([]byte, error) {
	var request jobRequest
	if err := json.Unmarshal(encoded, &request); err != nil {
		return nil, err
	}
	if request.News {
		t.news.Notify()
	}
	answers := map[string]any{}
	for _, name := range request.Jobs {
		if j, has := t.byName.Load(name); has {
			answers[name] = j.(interface{ report() any }).report()
		}
	}
	return json.Marshal(answers)
}
