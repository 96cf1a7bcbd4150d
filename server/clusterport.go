package server

import (
	"context"
	"net"
	"slices"
	"time"

	"tiercache/tiers/peers"
)

// cluster_mode's port, and when the node takes and gives up its slots.

const (
	readinessPoll = 10 * time.Millisecond
	// A node that is leaving serves on until its cluster clients have been silent for drainQuiet, or for longestDrain.
	drainQuiet   = 250 * time.Millisecond
	longestDrain = 2 * time.Second
)

// clusterPort is nil on a node without cluster_mode.
type clusterPort struct {
	listener  net.Listener
	announce  string
	reminders reminders
	// ctx ends when the node begins to leave, and followed is closed once followSlots has returned.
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

func (c *client) layout() *peers.Layout { return c.srv.tiers.Slots().Layout() }

// followSlots takes the node's share once it is ready, and has the clients watched whenever that changes.
func (s *Server) followSlots() {
	p, table := s.clusterPort, s.tiers.Slots()
	defer close(p.followed)
	for !s.node.Ready() || !s.tiers.Peers.InStep() {
		select {
		case <-time.After(readinessPoll):
		case <-p.ctx.Done():
			return
		}
	}
	table.Offer(p.announce, peers.Serving)
	var edition uint64
	for table.Changed.Await(p.ctx, func() bool { return table.Layout().Edition != edition }) {
		l := table.Layout()
		edition = l.Edition
		s.log.Info("holding slots", "slots", l.Own.Len(), "holders", len(l.Holders), "announce", l.Addr)
		s.watchClusterClients()
	}
}

func (s *Server) clusterClients() []*client {
	return slices.DeleteFunc(s.clients(), func(c *client) bool { return !c.clusterPort })
}

func (s *Server) watchClusterClients() {
	for _, c := range s.clusterClients() {
		c.steering.watched.Store(true)
	}
}

// giveUpSlots lets the clients learn of the other nodes before they lose this one, which may be the only one that they know.
func (s *Server) giveUpSlots(ctx context.Context) {
	p := s.clusterPort
	defer p.listener.Close()
	p.cancel()
	<-p.followed
	s.tiers.Slots().Offer(p.announce, peers.Leaving)
	s.watchClusterClients()
	ctx, cancel := context.WithTimeout(ctx, longestDrain)
	defer cancel()
	for before := uint64(0); s.tiers.Slots().Layout().Own.Len() == 0; {
		var commands uint64
		for _, c := range s.clusterClients() {
			commands += c.commands.Load()
		}
		if commands == before {
			return
		}
		select {
		case <-time.After(drainQuiet):
			before = commands
		case <-ctx.Done():
			return
		}
	}
}
