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

	"tiercache/conf"
)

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
	n, err := newNode(cfg, log)
	if err == nil {
		err = n.start()
	}
	if err != nil {
		return err
	}
	defer n.close()
	var webAddr net.Addr
	if n.admin != nil {
		webAddr = n.admin.Addr()
		context.AfterFunc(ctx, n.admin.Stopping)
	}
	log.Info("serving", "listen", n.server.Addr().String(), "version", buildVersion(), "loaders", len(cfg.Loaders), "computed", len(cfg.Computed))

	var running sync.WaitGroup
	if alongside != nil {
		running.Go(func() { alongside(cfg, n.server.Addr(), webAddr) })
	}
	for {
		select {
		case <-hangups:
			reload(load, n, level, log)
		case <-ctx.Done():
			log.Info("stopping")
			running.Wait() // first, since it may have a SET left to send
			n.stopServing()
			return nil
		}
	}
}

// reload is all or nothing.
func reload(load func() (*conf.Config, error), n *node, level *slog.LevelVar, log *slog.Logger) {
	next, err := load()
	if err == nil {
		if fields := n.tiers.Config().NeedsRestart(next); len(fields) > 0 {
			log.Error("reload refused, and nothing was changed: these settings need a restart", "settings", strings.Join(fields, ", "))
			return
		}
		err = n.reload(next)
	}
	if err != nil {
		log.Error("reload refused, and nothing was changed", "cause", err)
		return
	}
	log.Info("reloaded", "loaders", len(next.Loaders), "computed", len(next.Computed))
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
