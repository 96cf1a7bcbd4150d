package main

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"tiercache/conf"
)

// leastHeadroom is the room for garbage that is left however little or much is live.
const leastHeadroom = 16 << 20

// limitMemory keeps Go's memory limit near l1.memory, since the collector would
// otherwise let a full L1 double. Clients can make more than that live, and a
// limit below the live heap would spend the CPU on collecting; so the limit
// follows what is live, up to the container's own.
func limitMemory(ctx context.Context, cfg *conf.Config, log *slog.Logger) {
	if os.Getenv("GOMEMLIMIT") != "" || os.Getenv("GOGC") != "" {
		return
	}
	l1, ceiling := int64(cfg.L1.Memory), int64(math.MaxInt64)
	if container, err := memlimit.FromCgroup(); err == nil && container > 0 && container < math.MaxInt64 {
		ceiling = int64(container) / 10 * 9
	}
	headroom := max(l1/4, leastHeadroom)
	if l1+headroom > ceiling {
		log.Warn("l1.memory leaves little room within the container's memory limit", "l1.memory", l1, "limit", ceiling)
	}
	limit := setting{apply: func(n int64) { debug.SetMemoryLimit(n) }, step: headroom / 8}
	percent := setting{apply: func(n int64) { debug.SetGCPercent(int(n)) }, step: 20}
	go func() {
		for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
			live, beside := memoryInUse()
			room := min(max(l1+headroom*5/4-live, headroom/2), headroom) // clients that hold much leave less for garbage
			limit.moveTo(min(max(l1, live)+beside+room, ceiling))
			percent.moveTo(min(max(100*min(headroom, 4*leastHeadroom)/max(live, 1), 25), 400)) // a small heap need not be collected so often
		}
	}()
}

// setting is one of the collector's. Each change stops the world, so small ones are left out.
type setting struct {
	apply       func(int64)
	value, step int64
}

func (s *setting) moveTo(value int64) {
	if value >= s.value+s.step || value <= s.value-s.step {
		s.value = value
		s.apply(value)
	}
}

// memoryInUse returns the live heap, and what else the limit counts that no collection frees.
func memoryInUse() (live, beside int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"}, {Name: "/memory/classes/metadata/mspan/inuse:bytes"},
		{Name: "/memory/classes/other:bytes"}, {Name: "/memory/classes/profiling/buckets:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples[1:] {
		beside += int64(sample.Value.Uint64())
	}
	return int64(samples[0].Value.Uint64()), beside
}
