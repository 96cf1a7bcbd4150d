package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	tick         = 20 * time.Millisecond
	popular      = 150 // products, which get the usual reads
	usualPerTick = 30
)

// A scene adds reads of its own to the usual ones: so many products in each tick, or whatever alongside does.
type scene struct {
	title   string
	length  time.Duration
	perTick int
	id      func() int
	// alongside runs until end, and returns how it went.
	alongside func(ctx context.Context, node redis.Options, end time.Time) string
}

var calm = scene{title: "ordinary reads", length: 12 * time.Second}

var scenes = []scene{
	{title: "a crowd misses a slow page, again and again", length: 12 * time.Second, alongside: crowd},
	calm, {title: "a flood of absent keys", length: 12 * time.Second, perTick: 60, id: func() int { return products + 1 + rand.IntN(1<<30) }},
	calm, {title: "one hot key", length: 15 * time.Second, perTick: 80, id: func() int { return 42 }},
	calm, {title: "a crawler on the cold part of the catalogue", length: 12 * time.Second, perTick: 16, id: func() int { return 1 + rand.IntN(products) }},
	calm,
}

// Traffic plays the scenes to a node over and over, until ctx ends. It tells announce of each.
func Traffic(ctx context.Context, node *redis.Options, announce func(string)) {
	client := redis.NewClient(node)
	defer client.Close()
	rank := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 4, popular-1)
	ticks := time.Tick(tick)
	for turn := 0; ctx.Err() == nil; turn++ {
		s := scenes[turn%len(scenes)]
		announce(s.title)
		end := time.Now().Add(s.length)
		var alongside sync.WaitGroup
		if s.alongside != nil {
			alongside.Go(func() { announce(s.alongside(ctx, *node, end)) })
		}
		for ; time.Now().Before(end) && ctx.Err() == nil; <-ticks {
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
		alongside.Wait()
	}
}
