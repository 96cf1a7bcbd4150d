package watch

import (
	"context"
	"encoding/json"
	"slices"

	"tiercache/cluster"
)

// proofRequest asks a peer for the checkpoints of its streams of Database, once they have reached Until.
type proofRequest struct {
	Database string   `json:"database,omitempty"`
	Until    position `json:"until,omitzero"`
}

type proofReply struct {
	Proofs []checkpoint `json:"proofs,omitempty"`
}

func (w *Watcher) answer(ctx context.Context, encoded []byte) ([]byte, error) {
	var r proofRequest
	if err := json.Unmarshal(encoded, &r); err != nil {
		return nil, err
	}
	return json.Marshal(proofReply{w.ownProofs(ctx, r.Database, r.Until)})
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
		proofs = append(w.ownProofs(ctx, database, p), w.peerProofs(ctx, database, p)...)
	}
	return proofs
}

func (w *Watcher) peerProofs(ctx context.Context, database string, p position) []checkpoint {
	request, _ := json.Marshal(proofRequest{database, p}) // plain data
	others := slices.DeleteFunc(w.cluster.Sharing(database).Members(), func(m cluster.Member) bool { return m.Self })
	var proofs []checkpoint
	for _, answer := range w.cluster.AskEach(ctx, cluster.Watch, others, request) {
		var reply proofReply
		if answer.Err == nil && json.Unmarshal(answer.Reply, &reply) == nil {
			proofs = append(proofs, reply.Proofs...)
		}
	}
	return proofs
}
