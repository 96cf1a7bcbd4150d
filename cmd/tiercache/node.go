package main

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"tiercache/bloom"
	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/server"
	"tiercache/server/admin"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/warm"
)

// shutdownDeadline bounds the wait for the requests in flight.
const shutdownDeadline = 10 * time.Second

// node builds, starts, reloads and closes every part.
type node struct {
	l1      *local.Cache
	cluster *cluster.Cluster
	filters *bloom.Filters
	tiers   *tiers.Tiers
	watcher *watch.Watcher
	warmer  *warm.Warmer
	server  *server.Server
	admin   *admin.Server // nil with no admin port

	retiring sync.WaitGroup // the loaders that reloads have replaced
}

// newNode opens the ports, and connects to nothing. After an error here or in start, the process must end.
func newNode(cfg *conf.Config, log *slog.Logger) (*node, error) {
	set, err := loader.New(cfg, log)
	if err != nil {
		return nil, err
	}
	n := &node{l1: local.New(cfg.L1)}
	if n.cluster, err = cluster.New(cfg.Cluster, cfg.Timeout(), log); err != nil {
		return nil, err
	}
	n.filters = bloom.New(n.cluster, log)
	if n.tiers, err = tiers.New(cfg, set, tiers.Parts{L1: n.l1, Peers: n.cluster, Filters: n.filters}, log); err != nil {
		return nil, err
	}
	n.watcher = watch.New(n.cluster, n.tiers.WatchSink(), log)
	n.warmer = warm.New(n.cluster, n.tiers.WarmStore(n.watcher.Ready), log)
	if n.server, err = server.Listen(n.tiers, n, buildVersion(), log); err != nil {
		return nil, err
	}
	if cfg.Admin != "" {
		n.admin, err = admin.Listen(n.tiers, n, n.server, buildVersion(), log)
	}
	return n, err
}

// start succeeds while Redis, the databases and the other nodes are down.
func (n *node) start() error {
	n.tiers.Start(n.server.Observer(), n.warmer)
	if err := n.cluster.Start(); err != nil {
		return err
	}
	n.tiers.Arrive(server.KeptRead)
	n.follow(n.tiers.Loaders())
	if n.admin != nil {
		n.admin.Started()
	}
	go n.server.Serve()
	return nil
}

// follow starts the background work that the loaders ask for.
func (n *node) follow(set *loader.Set) {
	set.Monitor()
	n.watcher.SetLoaders(set)
	n.filters.SetLoaders(set)
	n.warmer.SetLoaders(set)
	n.tiers.StartAudits()
}

// reload applies a new configuration, or returns why not and changes nothing.
func (n *node) reload(cfg *conf.Config) error { return n.server.Reload(cfg, n.reloadLoaders) }

func (n *node) reloadLoaders(cfg *conf.Config) error {
	old := n.tiers.Loaders()
	set, err := old.Reload(cfg)
	if err != nil {
		return err
	}
	if cfg.Cluster != nil {
		err = n.cluster.SetSecrets(cfg.Cluster.Secret)
	}
	if err != nil {
		set.CloseUnshared(old)
		return err
	}
	n.tiers.Reload(cfg, set)
	n.follow(set)
	n.retiring.Go(func() { old.CloseUnshared(set) })
	return nil
}

// stopServing answers the requests that have arrived, and closes the clients' connections.
func (n *node) stopServing() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownDeadline)
	defer cancel()
	context.AfterFunc(ctx, n.tiers.StopComparing)
	n.server.Shutdown(ctx)
}

// close hands over what it can, leaves the cluster, and stops. Probes are answered to the last.
func (n *node) close() {
	n.watcher.Close()
	n.warmer.Close()
	n.filters.Close()
	n.tiers.Drain()
	n.tiers.HandOver()
	n.cluster.Close()
	n.tiers.Close()
	n.retiring.Wait()
	n.tiers.Loaders().CloseUnshared(nil)
	n.l1.Close()
	if n.admin != nil {
		n.admin.Close()
	}
}

func (n *node) Ready() bool {
	return n.tiers.Ready() && n.tiers.Arrived() && n.warmer.Ready() && n.filters.Ready() && n.watcher.Ready()
}

func (n *node) FilterStats() []bloom.Stats { return n.filters.Stats() }
func (n *node) StreamStats() []watch.Stats { return n.watcher.Stats() }
func (n *node) WarmUpStats() []warm.Stats  { return n.warmer.Stats() }
