package server

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/tiers/peers"
)

// On the ordinary port the nodes are one Redis, so CLIENT LIST covers the clients of all. BullMQ finds its workers by it.

// firstClientID keeps the nodes' ids apart, so that one from the list never means another client. JavaScript is exact up to 2^53.
func firstClientID(cfg *conf.Config) int64 {
	if cfg.Cluster == nil {
		return 0
	}
	const apart = 1_000_000_000
	return rand.Int64N(1<<52/apart) * apart
}

// clientsQuestion is a CLIENT LIST or KILL that one node passes to another.
type clientsQuestion struct {
	Kill bool     `json:"kill,omitempty"`
	Args [][]byte `json:"args"`
}

// askForClients returns the other nodes' lines. Those of a node that does not answer in time are left out.
func askForClients(s *session, question clientsQuestion) (lines []byte) {
	if s.clusterPort {
		return nil
	}
	nodes := s.tiers.Peers
	ctx, cancel := context.WithTimeout(context.Background(), nodes.Timeout())
	defer cancel()
	encoded, _ := json.Marshal(question) // plain data
	others := slices.DeleteFunc(nodes.Sharing(peers.SameRedis).Members(), func(m cluster.Member) bool { return m.Self || m.Lagging })
	for _, answer := range nodes.AskEach(ctx, cluster.Clients, others, encoded) {
		lines = append(lines, answer.Reply...)
	}
	return lines
}

// serveClients describes the clients that are asked for, or that it has closed.
func (s *Server) serveClients(_ context.Context, encoded []byte) ([]byte, error) {
	var question clientsQuestion
	if err := json.Unmarshal(encoded, &question); err != nil {
		return nil, err
	}
	clients, refusal := s.listed(question.Args)
	if question.Kill {
		clients, refusal = s.matching(question.Args, nil, false)
	}
	if refusal != nil {
		return nil, errors.New(string(refusal))
	}
	lines := describeAll(clients)
	if question.Kill {
		for _, c := range clients {
			c.end(killed)
		}
	}
	return lines, nil
}
