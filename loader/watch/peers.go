package watch

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"tiercache/cluster"
)

// request asks a peer how it stands. Asking, unlike a broadcast, costs a slow
// peer nothing when it is missed.
type request struct {
	// News asks the peer to ask back.
	News bool `json:"news,omitempty"`
	// With Database, the peer first waits until its stream has applied everything up to Until.
	Database string   `json:"database,omitempty"`
	Until    position `json:"until,omitzero"`
}

type reply struct {
	Databases map[string]standing `json:"databases,omitempty"`
	Proofs    []checkpoint        `json:"proofs,omitempty"`
}

// standing is one node's relation to one database.
type standing struct {
	Node    string     `json:"node"`
	Owner   bool       `json:"owner"`
	Leaving bool       `json:"leaving"`
	Wants   []targetID `json:"wants"`
	// Checkpoint is nil unless its stream is running.
	Checkpoint *checkpoint   `json:"checkpoint,omitempty"`
	Lag        time.Duration `json:"lag"`
	// Cause is why its stream is not up, if it has tried.
	Cause string `json:"cause,omitempty"`
}

// outranks orders the nodes that could follow a database.
func (s standing) outranks(other standing) bool {
	switch {
	case s.Leaving != other.Leaving:
		return other.Leaving
	case s.Owner != other.Owner:
		return s.Owner
	default:
		return s.Node < other.Node
	}
}

// wants reports whether the node is configured to watch all of ids.
func (s standing) wants(ids []targetID) bool {
	return !slices.ContainsFunc(ids, func(id targetID) bool { return !slices.Contains(s.Wants, id) })
}

// follows reports whether the node has a running stream for all of ids.
func (s standing) follows(ids []targetID) bool {
	return s.Checkpoint != nil && !slices.ContainsFunc(ids, func(id targetID) bool {
		_, covered := s.Checkpoint.Shapes[id]
		return !covered
	})
}

// askPeers leaves out those that do not answer.
func (w *Watcher) askPeers(ctx context.Context, r request) []reply {
	encoded, _ := json.Marshal(r) // plain data
	var (
		mu      sync.Mutex
		replies []reply
		asking  sync.WaitGroup
	)
	for _, m := range w.cluster.Members() {
		if m.Self || r.Database != "" && !w.cluster.Sharing(r.Database).Includes(m.Name) {
			continue
		}
		asking.Go(func() {
			var decoded reply
			answer, err := w.cluster.AskNode(ctx, cluster.Watch, m.Name, encoded)
			if err != nil || json.Unmarshal(answer, &decoded) != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			replies = append(replies, decoded)
		})
	}
	asking.Wait()
	return replies
}

func (w *Watcher) answer(ctx context.Context, encoded []byte) ([]byte, error) {
	var r request
	if err := json.Unmarshal(encoded, &r); err != nil {
		return nil, err
	}
	if r.Database != "" {
		return json.Marshal(reply{Proofs: w.ownProofs(ctx, r.Database, r.Until)})
	}
	if r.News {
		poke(w.wake)
	}
	standings := map[string]standing{}
	w.mu.Lock()
	for name, f := range w.followers {
		standings[name] = f.standing()
	}
	w.mu.Unlock()
	return json.Marshal(reply{Databases: standings})
}

// ownProofs returns the checkpoints of this node's streams of database, once they have reached p.
func (w *Watcher) ownProofs(ctx context.Context, database string, p position) []checkpoint {
	ctx, cancel := context.WithTimeout(ctx, handOverLimit)
	defer cancel()
	var streams []*stream
	w.mu.Lock()
	if f := w.followers[database]; f != nil {
		streams = f.streams()
	}
	w.mu.Unlock()
	var proofs []checkpoint
	for _, s := range streams {
		if proof := s.checkpointAt(ctx, p); proof != nil {
			proofs = append(proofs, *proof)
		}
	}
	return proofs
}

// allProofs is ownProofs for the whole cluster.
func (w *Watcher) allProofs(ctx context.Context, database string, p position) []checkpoint {
	ctx, cancel := context.WithTimeout(ctx, handOverLimit)
	defer cancel()
	var proofs []checkpoint
	// The old follower may stop for a third node, which was not yet up when first asked.
	for round := 0; round < 2 && len(proofs) == 0; round++ {
		proofs = w.ownProofs(ctx, database, p)
		for _, peer := range w.askPeers(ctx, request{Database: database, Until: p}) {
			proofs = append(proofs, peer.Proofs...)
		}
	}
	return proofs
}
