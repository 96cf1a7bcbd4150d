package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	tick         = 20 * time.Millisecond
	popular      = 150 // products, which get the usual reads
	usualPerTick = 30
)

// A scene adds reads of its own to the usual ones.
type scene struct {
	title   string
	length  time.Duration
	perTick int
	id      func() int
}

var calm = scene{title: "ordinary reads", length: 12 * time.Second}

var scenes = []scene{
	calm, {"a flood of absent keys", 12 * time.Second, 60, func() int { return products + 1 + rand.IntN(1<<30) }},
	calm, {"one hot key", 15 * time.Second, 80, func() int { return 42 }},
	calm, {"a crawler on the cold part of the catalogue", 12 * time.Second, 16, func() int { return 1 + rand.IntN(products) }},
}

// Traffic plays the scenes to a node over and over, until ctx ends. It tells announce of each.
func Traffic(ctx context.Context, node *redis.Options, announce func(title string)) {
	client := redis.NewClient(node)
	defer client.Close()
	rank := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 4, popular-1)
	ticks := time.Tick(tick)
	for turn := 0; ctx.Err() == nil; turn++ {
		s := scenes[turn%len(scenes)]
		announce(s.title)
		for end := time.Now().Add(s.length); time.Now().Before(end) && ctx.Err() == nil; <-ticks {
			reads := client.Pipeline()
			for range usualPerTick {
				if n := 1 + rank.Uint64(); rand.IntN(5) == 0 {
					reads.Get(ctx, fmt.Sprintf("category:%d:cheapest", 1+n%categories))
				} else {
					reads.Get(ctx, fmt.Sprint("product:", n))
				}
			}
			for range s.perTick {
				reads.Get(ctx, fmt.Sprint("product:", s.id()))
			}
			_, _ = reads.Exec(ctx) // failures are the dashboard's to show
		}
	}
}
