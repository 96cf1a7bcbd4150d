package main

import (
	"context"
	"fmt"
	"log/slog"

	"tiercache/conf"
	"tiercache/internal/check"
	"tiercache/loader"
	"tiercache/loader/watch"
)

func checkConfig(ctx context.Context, o options) error {
	cfg, err := conf.Load(o.config, o.overrides)
	if err != nil {
		return err
	}
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer set.CloseUnshared(nil)
	if err := watch.Validate(cfg, set); err != nil {
		return err
	}
	faults := 0
	report := func(r check.Result) {
		if r.Err == nil {
			fmt.Printf("ok    %s\n", r.What)
			return
		}
		faults++
		fmt.Printf("FAIL  %s: %v\n      %s\n", r.What, r.Err, r.Remedy)
	}
	report(check.Result{What: "the configuration is valid"})
	set.Check(ctx, report)
	watch.Check(ctx, set, report)
	if faults > 0 {
		return fmt.Errorf("%d of the checks failed", faults)
	}
	return nil
}
