package main

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"tiercache/conf"
)

const (
	// workingMemory is the room beside L1 for connections, loads and garbage.
	workingMemory = 64 << 20
	// leastHeadroom is the room for garbage that is left whatever else is live.
	leastHeadroom = 32 << 20
)

// limitMemory keeps Go's memory limit near l1.memory, since the collector would
// otherwise let a full L1 double. Clients can make more than that live, and a
// limit below the live heap would spend the CPU on collecting; so the limit
// follows what is live, up to the container's own.
func limitMemory(ctx context.Context, cfg *conf.Config, log *slog.Logger) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	planned := uint64(cfg.L1.Memory) + uint64(cfg.L1.Memory)/4 + workingMemory
	ceiling := uint64(1) << 62
	if container, err := memlimit.FromCgroup(); err == nil && container > 0 {
		ceiling = container / 10 * 9
	}
	if planned > ceiling {
		log.Warn("l1.memory leaves little room within the container's memory limit", "l1.memory", int64(cfg.L1.Memory), "limit", ceiling)
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	adjust := func() {
		metrics.Read(samples)
		live := samples[0].Value.Uint64() + samples[1].Value.Uint64()
		debug.SetMemoryLimit(int64(min(max(planned, live+live/4+leastHeadroom), ceiling)))
	}
	adjust()
	go func() {
		for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
			adjust()
		}
	}()
}
