package regions

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"tiercache/conf"
	"tiercache/internal/check"
)

// Check tries each address of each region. It deletes nothing.
func Check(ctx context.Context, cfg *conf.Config, report func(check.Result)) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Regions)) {
		for _, addr := range cfg.Regions[name].Addrs {
			result := check.Result{What: fmt.Sprintf("reach region %s at %s", name, addr)}
			if roundTrip, err := try(ctx, cfg.Regions[name], addr); err != nil {
				f := faultOf(err)
				result.Err, result.Remedy = fmt.Errorf("%s: %w", f.cause, err), f.remedy
			} else {
				result.What += fmt.Sprintf(": a round trip takes %v", roundTrip.Round(time.Microsecond))
			}
			report(result)
		}
	}
}

func try(ctx context.Context, cfg *conf.Region, addr string) (roundTrip time.Duration, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := connect(ctx, cfg, addr, "check")
	if err != nil {
		return 0, err
	}
	defer c.close()
	began := time.Now()
	err = c.probe()
	return time.Since(began), err
}
