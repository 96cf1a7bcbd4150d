package main

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"tiercache/conf"
	"tiercache/server"
	"tiercache/server/admin"
	"tiercache/tiers"
)

// shutdownDeadline bounds the wait for the requests in flight.
const shutdownDeadline = 10 * time.Second

func serve(ctx context.Context, o options) error {
	return runNode(ctx, func() (*conf.Config, error) { return conf.Load(o.config, o.overrides) }, nil)
}

// runNode runs a node until ctx ends. load is called again on SIGHUP. alongside,
// if given, starts once clients are served, and must return when ctx ends.
func runNode(ctx context.Context, load func() (*conf.Config, error), alongside func(cfg *conf.Config, listen, admin net.Addr)) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // never undone, or one that came during shutdown would kill the node

	cfg, err := load()
	if err != nil {
		return err
	}
	log, level := newLogger(cfg.Log)
	limitMemory(ctx, cfg, log)
	node, err := tiers.New(cfg, log)
	if err != nil {
		return err
	}
	srv, err := server.Listen(node, buildVersion(), log)
	if err != nil {
		return err
	}
	var web *admin.Server
	if cfg.Admin != "" {
		if web, err = admin.Listen(node, srv, buildVersion(), log); err != nil {
			return err
		}
		defer web.Close()
	}
	if err := node.Start(srv.Observer()); err != nil {
		return err
	}
	defer node.Close()
	var webAddr net.Addr
	if web != nil {
		webAddr = web.Addr()
		web.Started()
		context.AfterFunc(ctx, web.Stopping)
	}
	go srv.Serve()
	log.Info("serving", "listen", srv.Addr().String(), "version", buildVersion(), "loaders", len(cfg.Loaders))

	var running sync.WaitGroup
	if alongside != nil {
		running.Go(func() { alongside(cfg, srv.Addr(), webAddr) })
	}
	for {
		select {
		case <-hangups:
			reload(load, node.Config(), srv, level, log)
		case <-ctx.Done():
			log.Info("stopping")
			deadline, cancel := context.WithTimeout(context.Background(), shutdownDeadline)
			srv.Shutdown(deadline)
			cancel()
			running.Wait()
			return nil
		}
	}
}

// reload is all or nothing.
func reload(load func() (*conf.Config, error), current *conf.Config, srv *server.Server, level *slog.LevelVar, log *slog.Logger) {
	next, err := load()
	if err == nil {
		if fields := current.NeedsRestart(next); len(fields) > 0 {
			log.Error("reload refused, and nothing was changed: these settings need a restart", "settings", strings.Join(fields, ", "))
			return
		}
		err = srv.Reload(next)
	}
	if err != nil {
		log.Error("reload refused, and nothing was changed", "cause", err)
		return
	}
	log.Info("reloaded", "loaders", len(next.Loaders))
	_ = level.UnmarshalText([]byte(next.Log.Level)) // conf has checked it
}

func newLogger(cfg conf.Log) (*slog.Logger, *slog.LevelVar) {
	level := new(slog.LevelVar)
	_ = level.UnmarshalText([]byte(cfg.Level)) // conf has checked it
	options := &slog.HandlerOptions{Level: level}
	if cfg.Format == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), level
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options)), level
}
