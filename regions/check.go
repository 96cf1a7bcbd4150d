package regions

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/conf"
	"tiercache/internal/check"
)

// Check tries each address of each region, and asks it about this one's patterns. It deletes nothing.
func Check(ctx context.Context, cfg *conf.Config, patterns []Pattern, report func(check.Result)) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Regions)) {
		for _, addr := range cfg.Regions[name].Addrs {
			result := check.Result{What: fmt.Sprintf("reach region %s at %s", name, addr)}
			try(ctx, cfg.Regions[name], addr, patterns, &result)
			report(result)
		}
	}
}

func try(ctx context.Context, cfg *conf.Region, addr string, patterns []Pattern, result *check.Result) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fail := func(f fault, err error) { result.Err, result.Remedy = fmt.Errorf("%s: %w", f.cause, err), f.remedy }
	c, err := connect(ctx, cfg, addr, "check")
	if err != nil {
		fail(faultOf(err), err)
		return
	}
	defer c.close()
	began := time.Now()
	if err := c.probe(); err != nil {
		fail(faultOf(err), err)
		return
	}
	result.What += fmt.Sprintf(": a round trip takes %v", time.Since(began).Round(time.Microsecond))
	var lacking []string
	for _, p := range patterns {
		switch err := c.do(Order{Act: Has, Pattern: p, Names: []string{"*"}}.words()...); {
		case err == nil:
		case redis.HasErrorPrefix(err, NoPattern):
			lacking = append(lacking, p.Glob)
		case faultOf(err) == notPermitted:
			fail(keysNotPermitted, fmt.Errorf("%s: %w", p.Glob, err))
			return
		default:
			fail(faultOf(err), err)
			return
		}
	}
	if len(lacking) > 0 {
		result.Note = "it has no loader or computed pattern for " + strings.Join(lacking, ", ") + ", so their deletes do nothing there"
	}
}
