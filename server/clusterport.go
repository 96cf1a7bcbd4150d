package server

import (
	"context"
	"net"
	"time"

	"tiercache/tiers/peers"
)

// cluster_mode's port, and when the node takes and gives up its slots.

const readinessPoll = 10 * time.Millisecond

// clusterPort is nil on a node without cluster_mode.
type clusterPort struct {
	listener net.Listener
	announce string
	// ctx ends when the node begins to leave, and followed once nothing else offers its slots.
	ctx      context.Context
	cancel   context.CancelFunc
	followed chan struct{}
}

func (s *Server) listenAsCluster() error {
	cfg := s.tiers.Config()
	if cfg.ClusterMode == nil {
		return nil
	}
	listener, err := net.Listen("tcp", cfg.ClusterMode.Listen)
	if err != nil {
		return cfg.Errorf("cluster_mode.listen", "%w", err)
	}
	p := &clusterPort{listener: listener, announce: cfg.ClusterMode.Announce, followed: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	s.clusterPort = p
	s.tiers.Slots().Offer(p.announce, peers.Starting)
	return nil
}

// holdSlots takes the node's share once it is ready.
func (s *Server) holdSlots() {
	p := s.clusterPort
	defer close(p.followed)
	for !s.node.Ready() || !s.tiers.Peers.InStep() {
		select {
		case <-time.After(readinessPoll):
		case <-p.ctx.Done():
			return
		}
	}
	s.tiers.Slots().Offer(p.announce, peers.Serving)
}

func (s *Server) giveUpSlots(context.Context) {
	p := s.clusterPort
	p.cancel()
	<-p.followed
	s.tiers.Slots().Offer(p.announce, peers.Leaving)
	_ = p.listener.Close()
}
