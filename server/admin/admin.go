// Package admin is a node's HTTP port: health probes, Prometheus metrics and a read-only dashboard.
//
// Everything here reads the snapshots that the node's parts keep anyway, so a
// client's request pays nothing for being observed. metrics.go is the table of
// metrics, and diagnosis.go the rules behind the dashboard's sentence.
package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/server"
	"tiercache/tiers"
	"tiercache/warm"
)

// Node is what the port shows of the parts beside the tiers.
type Node interface {
	server.Node
	WarmUpStats() []warm.Stats
}

// Server is the admin port.
type Server struct {
	tiers   *tiers.Tiers
	node    Node
	clients *server.Server
	version string
	began   time.Time

	history  history
	biggest  costly[[]bigKey]
	patterns costly[[]patternStatus]

	listener net.Listener
	http     http.Server
	running  sync.WaitGroup
	closed   chan struct{}

	started, stopping atomic.Bool
}

// Listen opens the port that the node's configuration names, and answers on it
// at once, so that probes are answered while the node starts.
func Listen(t *tiers.Tiers, node Node, clients *server.Server, version string, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", t.Config().Admin)
	if err != nil {
		return nil, t.Config().Errorf("admin", "%w", err)
	}
	s := &Server{tiers: t, node: node, clients: clients, version: version, began: time.Now(), listener: listener, closed: make(chan struct{})}
	s.http = http.Server{
		Handler: s.routes(), ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
	}
	t.Peers.Register(cluster.Status, cluster.Service{OnRequest: s.serveSummary})
	log.Info("admin port open", "admin", s.Addr().String())
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin port has failed", "cause", err)
		}
	})
	return s, nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", s.readiness)
	mux.Handle("GET /metrics", metricsHandler(func() *snapshot {
		if !s.started.Load() {
			return nil
		}
		return s.snapshot()
	}))

	private := http.NewServeMux()
	private.Handle("GET /", pageHandler())
	private.HandleFunc("GET /api/status", s.onceStarted(s.serveStatus))
	private.Handle("POST /api/key", s.aboutKey(s.explain))
	private.Handle("POST /api/verify", s.aboutKey(s.verify))
	if os.Getenv("TIERCACHE_PPROF") == "1" {
		private.HandleFunc("GET /debug/pprof/", pprof.Index)
		private.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		private.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	mux.Handle("/", access{s.Addr().(*net.TCPAddr).IP.IsLoopback(), s.clients.Admit}.guard(private))
	return mux
}

func (s *Server) onceStarted(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if s.started.Load() {
			next(w, r)
		} else {
			http.Error(w, errStarting.Error(), http.StatusServiceUnavailable)
		}
	}
}

// readiness never depends on Redis or SQL: their outage would take every node
// out of service at once, just when its copies are needed.
func (s *Server) readiness(w http.ResponseWriter, _ *http.Request) {
	switch {
	case s.stopping.Load():
		http.Error(w, "stopping", http.StatusServiceUnavailable)
	case !s.started.Load():
		http.Error(w, "starting", http.StatusServiceUnavailable)
	case !s.node.Ready():
		http.Error(w, "waiting for the peers' hot keys, the first warm-up, Bloom filters and change streams", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ready")
	}
}

// Addr is where the port listens.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Started says that the node serves clients.
func (s *Server) Started() {
	s.history.add(s.snapshot())
	s.started.Store(true)
	s.running.Go(func() {
		for ticks := time.Tick(sampleInterval); ; {
			select {
			case <-ticks:
				s.history.add(s.snapshot())
			case <-s.closed:
				return
			}
		}
	})
}

// Stopping makes the node unready for good.
func (s *Server) Stopping() { s.stopping.Store(true) }

// Close closes the port and its connections.
func (s *Server) Close() {
	_ = s.http.Close()
	close(s.closed)
	s.running.Wait()
}
