package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"tiercache/bloom"
	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/loader"
	"tiercache/tiers"
	"tiercache/tiers/local"
)

func verifyKeys(ctx context.Context, o options) error {
	if o.config == "" {
		return badUsage("verify needs --config FILE")
	}
	sweep := tiers.Sweep{Glob: "*", Repair: o.repair}
	if len(o.keys) > 0 {
		sweep.Glob = o.keys[0]
	}
	cfg, err := conf.Load(o.config, o.overrides)
	switch {
	case err != nil:
		return err
	case len(cfg.Loaders) == 0:
		return errors.New("there are no loaders, so no key has SQL to be compared with")
	case cfg.Upstream == nil:
		return errors.New("there is no upstream, so the keys are only in the node's memory; use TIERCACHE VERIFY or audit_rate")
	}
	t, stop, err := startOutsider(cfg)
	if err != nil {
		return err
	}
	defer stop()
	if !t.RedisUp() {
		return errors.New("cannot reach Redis; tiercache check says why")
	}

	report := sweepReport{repair: o.repair}
	if report.bar, err = newBar(ctx, t, sweep.Glob); err != nil {
		return err
	}
	sweep.Report = report.add
	err = t.Sweep(ctx, sweep)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return report.finish(err)
}

// startOutsider starts tiers that serve no client and join no cluster. Redis tells the nodes of their deletes.
func startOutsider(cfg *conf.Config) (t *tiers.Tiers, stop func(), err error) {
	cfg.Cluster, cfg.ClusterMode, cfg.Regions = nil, nil, nil
	for _, d := range cfg.Databases { // the nodes cannot count these queries, and go on with their own
		d.MaxConcurrency, d.MaxQPS = (d.MaxConcurrency+1)/2, (d.MaxQPS+1)/2
	}
	log := slog.New(slog.DiscardHandler)
	set, err := loader.New(cfg, log)
	if err != nil {
		return nil, nil, err
	}
	alone, err := cluster.New(nil, cfg.Timeout(), log)
	if err != nil {
		return nil, nil, err
	}
	if t, err = tiers.New(cfg, set, tiers.Parts{L1: local.New(cfg.L1), Peers: alone, Filters: bloom.New(alone, log)}, log); err != nil {
		return nil, nil, err
	}
	t.Start(nobody{}, nobody{})
	return t, func() {
		alone.Close()
		t.Close()
		set.CloseUnshared(nil)
		t.L1.Close()
	}, alone.Start()
}

// nobody is the observer and the warmer of tiers that have neither.
type nobody struct{}

func (nobody) Changed(string) {}
func (nobody) Flushed()       {}
func (nobody) RedisReturned() {}
func (nobody) Purged(string)  {}

// newBar is silent unless it has a terminal, since its total costs one more scan.
func newBar(ctx context.Context, t *tiers.Tiers, glob string) (*progressbar.ProgressBar, error) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return progressbar.DefaultSilent(1), nil
	}
	total, err := t.CountKeys(ctx, glob)
	return progressbar.NewOptions(max(total, 1),
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription("comparing"), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish(),
	), err
}

// sweepReport prints a line for each key that differs or was not compared, and then the counts.
type sweepReport struct {
	repair bool
	bar    *progressbar.ProgressBar

	same, differ, changing, failed int
}

func (r *sweepReport) add(ended []tiers.Verification) {
	for _, v := range ended {
		switch v.Verdict() {
		case tiers.NotCached: // it has left Redis since it was listed
		case tiers.Same:
			r.same++
		case tiers.Differs:
			r.differ++
			r.print("DIFFERS", v, "sql: "+v.SQL, tiers.Differs)
		case tiers.Changing:
			r.changing++
			r.print("skipped", v, "sql: "+v.SQL, tiers.Changing)
		case tiers.NotCompared:
			if r.failed++; v.Err != nil {
				r.print("FAIL", v, printable(v.Err.Error()), tiers.NotCompared)
			} else {
				r.print("FAIL", v, "sql: "+v.SQL, tiers.NotCompared)
			}
		}
	}
	_ = r.bar.Add(len(ended)) // it fails only past its total, when keys have been added since the count
}

func (r *sweepReport) print(label string, v tiers.Verification, text string, shown tiers.Verdict) {
	for _, f := range v.With(shown) {
		text += "; " + f.String()
	}
	if db := v.Key.DB(); db != 0 {
		text = fmt.Sprintf("in database %d; %s", db, text)
	}
	_ = r.bar.Clear() // a bar that cannot be drawn changes no result
	fmt.Printf("%-7s %s  %s\n", label, printable(v.Key.Name()), text)
}

// finish takes what stopped the sweep, if anything did.
func (r *sweepReport) finish(stopped error) error {
	_ = r.bar.Clear() // as in print
	counts := fmt.Sprintf("%d same, %d different", r.same, r.differ)
	if r.repair && r.differ > 0 && !errors.Is(stopped, tiers.ErrNotRepaired) {
		counts += " and deleted"
	}
	if n := r.changing + r.failed; n > 0 {
		counts += fmt.Sprintf(", %d not compared", n)
	}
	fmt.Printf("Keys in Redis, against SQL: %s.\n", counts)
	switch {
	case stopped != nil:
		return fmt.Errorf("stopped: %w", stopped)
	case r.differ > 0 && r.repair:
		return errors.New("the cache differed from SQL; the next read of each deleted key loads it again")
	case r.differ > 0:
		return errors.New("the cache differs from SQL; --repair deletes those keys")
	case r.failed > 0:
		return errors.New("not every key could be compared")
	}
	return nil
}
