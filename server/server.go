// Package server speaks the Redis protocol to clients.
//
// Start with conn.go, the loop that serves one connection; session.go, what its commands
// act on; and commands.go, the table that says what each command does. To a client, a node is one standalone
// Redis master, whatever is behind it; on cluster_mode's port (cluster*.go), one master of a Redis Cluster.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/server/netio"
	"tiercache/tiers"
	"tiercache/traffic"
)

// leastQuota is the least that all clients together may hold of large requests and replies.
const leastQuota = 32 << 20

// Server is a node's listener and its clients.
type Server struct {
	tiers   *tiers.Tiers
	node    Node
	log     *slog.Logger
	version string
	started time.Time

	listener    net.Listener
	clusterPort *clusterPort
	network     *netio.Network
	backend     backend
	quota       *quota.Pool
	tls         atomic.Pointer[tls.Config]
	roster      atomic.Pointer[roster]
	tracker     tracker
	swaps       swapScripts
	traffic     *traffic.Recorder
	// stopRecording waits until the recorder has stopped.
	stopRecording func()

	descriptors descriptors
	failures    failureCounters

	mu       sync.Mutex
	conns    map[int64]*client
	lastID   int64
	counts   Stats // of the connections that have ended
	full     bool
	stopping bool
	serving  sync.WaitGroup
}

// Stats is a snapshot of the clients.
type Stats struct {
	Clients, Blocked, Tracking int
	MaxClients                 int
	Accepted, Commands         uint64
	// Rejected counts the connections beyond limits.max_clients or the descriptors, and Evicted those closed for not reading.
	Rejected, Evicted uint64
	Failed            FailureCounts
	Users             []UserStats
}

// Listen opens the node's ports, before the cluster starts. Clients wait in the backlog until Serve.
func Listen(t *tiers.Tiers, node Node, version string, log *slog.Logger) (*Server, error) {
	s := &Server{tiers: t, node: node, log: log, version: version, started: time.Now(), conns: make(map[int64]*client)}
	secure, err := t.Config().TLS.Config()
	if err != nil {
		return nil, err
	}
	roster, err := newRoster(t.Config(), nil)
	if err != nil {
		return nil, err
	}
	s.roster.Store(roster)
	s.tls.Store(secure)
	s.lastID = firstClientID(t.Config())
	t.Peers.Register(cluster.Clients, cluster.Service{OnRequest: s.serveClients})
	s.traffic = traffic.NewRecorder(t.L1, t.Loaders)
	t.Peers.Register(cluster.Traffic, cluster.Service{OnRequest: s.serveTraffic})
	s.backend, s.quota = newBackend(t.Config(), t), quota.NewPool(max(int64(t.Config().L1.Memory)/4, leastQuota))
	s.quota.SetReserve(int64(t.Config().Limits.MaxRequest))
	if s.descriptors.limit, err = descriptorLimit(); err != nil {
		return nil, err
	}
	if s.listener, err = net.Listen("tcp", t.Config().Listen); err != nil {
		return nil, t.Config().Errorf("listen", "%w", err)
	}
	if err = s.listenAsCluster(); err == nil {
		s.network, err = netio.Start()
	}
	if err != nil {
		_ = s.listener.Close()
		return nil, err
	}
	s.stopRecording = s.traffic.Start()
	return s, nil
}

// Addr is where clients connect.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Observer passes changes on to the clients that use CLIENT TRACKING.
func (s *Server) Observer() tiers.Observer { return &s.tracker }

// Reload applies a new configuration here and with reloadRest, or returns why not and changes nothing.
func (s *Server) Reload(cfg *conf.Config, reloadRest func(*conf.Config) error) error {
	secure, badTLS := cfg.TLS.Config()
	roster, badRules := newRoster(cfg, s.roster.Load())
	err := errors.Join(badTLS, badRules)
	if err == nil {
		err = reloadRest(cfg)
	}
	if err == nil {
		s.setRoster(roster)
		s.tls.Store(secure)
		s.quota.SetReserve(int64(cfg.Limits.MaxRequest))
		s.warnOfFewDescriptors()
	}
	return err
}

// Serve accepts clients until Shutdown.
func (s *Server) Serve() {
	s.warnOfFewDescriptors()
	if s.clusterPort != nil {
		go s.followSlots()
		go s.accept(s.clusterPort.listener)
	}
	s.accept(s.listener)
}

func (s *Server) accept(listener net.Listener) {
	for failing := false; ; {
		nc, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, most likely
			if !failing {
				s.log.Error("cannot accept connections", "cause", err)
			}
			time.Sleep(10 * time.Millisecond)
		default:
			s.admit(nc.(*net.TCPConn), listener != s.listener)
		}
		failing = err != nil
	}
}

var errTooManyClients = resp.Error("ERR max number of clients reached")

func (s *Server) admit(nc *net.TCPConn, clusterPort bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit := s.tiers.Config().Limits.MaxClients
	full := len(s.conns) >= limit
	if full && !s.full && !s.stopping {
		s.log.Warn("refusing connections beyond limits.max_clients", "max_clients", limit)
	}
	s.full = full || s.full && len(s.conns) > limit*9/10
	if full || s.stopping || !s.takeSocket() {
		s.counts.Rejected++
		_, _ = nc.Write(errTooManyClients) // a new connection has room for it
		_ = nc.Close()
		return
	}
	s.lastID++
	s.counts.Accepted++
	c := newConn(s, s.lastID, nc)
	if c.clusterPort = clusterPort; clusterPort {
		c.beginSteering()
	}
	s.conns[c.id] = &c.client
	s.serving.Go(func() {
		c.serve()
		s.descriptors.sockets.Add(-1)
	})
}

func (s *Server) forget(c *client) {
	c.identity.update(func(i *identity) { i.gone = true })
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c.id)
	s.counts.Commands += c.commands.Load()
}

func (s *Server) evicted(c *client, why string) {
	s.log.Warn("closing a client that does not read", "client", c.sock.Remote, "cause", why)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.Evicted++
}

// clients lists the connections, oldest first.
func (s *Server) clients() []*client {
	s.mu.Lock()
	conns := slices.Collect(maps.Values(s.conns))
	s.mu.Unlock()
	slices.SortFunc(conns, func(a, b *client) int { return int(a.id - b.id) })
	return conns
}

func (s *Server) client(id int64) *client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conns[id]
}

// Stats takes a snapshot.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.counts
	stats.MaxClients, stats.Failed, stats.Users = s.maxClients(), s.failures.snapshot(), s.userStats()
	stats.Clients, stats.Tracking = len(s.conns), int(s.tracker.clients.Load())
	for _, c := range s.conns {
		stats.Commands += c.commands.Load()
		if c.blocked.Load() != nil {
			stats.Blocked++
		}
	}
	return stats
}

// Shutdown answers the requests that have arrived, until ctx ends, and closes every connection.
func (s *Server) Shutdown(ctx context.Context) {
	if s.clusterPort != nil {
		s.giveUpSlots(ctx)
	}
	_ = s.listener.Close()
	s.mu.Lock()
	s.stopping = true
	s.mu.Unlock()
	for _, c := range s.clients() {
		c.end(finishing)
	}
	defer context.AfterFunc(ctx, func() {
		for _, c := range s.clients() {
			c.end(killed)
		}
	})()
	s.serving.Wait()
	s.network.Close()
	s.stopRecording()
}
