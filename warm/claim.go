package warm

import (
	"context"
	"encoding/json"
	"time"

	"tiercache/cluster"
)

// role is a node's part in a loader's run.
type role int

const (
	watcher role = iota
	claimant
	runner
)

// status is the reply to a request, which is a job's identity. A node with no such job gives the zero value.
type status struct {
	Role role    `json:"role"`
	Last outcome `json:"last"`
}

func (j *job) status() status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return status{j.role, j.last}
}

func (j *job) setRole(r role) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.role = r
}

func (w *Warmer) onRequest(_ context.Context, identity []byte) ([]byte, error) {
	var s status
	w.mu.Lock()
	for _, j := range w.jobs {
		if j.identity == string(identity) {
			s = j.status()
		}
	}
	w.mu.Unlock()
	return json.Marshal(s)
}

// claim returns true once this node is the only runner among those it can
// reach. It returns false if the job stops or, with firstOnly, once any run has ended.
//
// A node shows its claim before it looks at the others', so of two that claim
// together at least one sees the other. The one with the greater name withdraws,
// and the other waits until it has. Unlike the owner of a key, this needs no
// agreement on who the members are while nodes are still starting.
// See TestNodesThatStartTogetherWarmOnce.
func (j *job) claim(firstOnly bool) bool {
	for yielded := false; j.ctx.Err() == nil; {
		if j.cluster.InStep() && !j.store.Unsettled(j.loader) {
			claimed := !yielded
			if claimed {
				j.setRole(claimant)
			}
			var rivals bool
			rivals, yielded = j.survey()
			switch {
			case firstOnly && j.status().Last.Number > 0:
				return false
			case yielded:
				j.setRole(watcher)
			case claimed && !rivals:
				j.setRole(runner)
				return true
			case !claimed:
				continue
			}
		}
		select {
		case <-time.After(j.poll):
		case <-j.ctx.Done():
		}
	}
	return false
}

// survey asks each peer for its status, and adopts the latest outcome. It says
// whether any peer runs or claims, and whether this node must yield to one.
func (j *job) survey() (rivals, yield bool) {
	for _, m := range j.cluster.Sharing(j.loader.Conf.Database).Members() {
		var s status
		reply, err := j.cluster.AskNode(j.ctx, cluster.Warm, m.Name, []byte(j.identity))
		if err != nil || json.Unmarshal(reply, &s) != nil {
			continue // this node, or one that is as good as dead
		}
		rivals = rivals || s.Role != watcher
		yield = yield || s.Role == runner || s.Role == claimant && m.Name < j.cluster.Name()
		j.mu.Lock()
		if s.Last.Number > j.last.Number {
			j.last = s.Last
		}
		j.mu.Unlock()
	}
	return rivals, yield
}
