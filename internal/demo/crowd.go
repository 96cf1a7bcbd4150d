package demo

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	crowdSize  = 100
	slowPage   = "page:sale"
	renderTime = 200 * time.Millisecond
	pageTTL    = 250 * time.Millisecond
)

// crowd has many visitors ask for a slow page at once, each time that it has expired.
// Each does what any application does with Redis: GET, and after a nil, compute and SET.
func crowd(ctx context.Context, node redis.Options, end time.Time) string {
	node.PoolSize = crowdSize
	client := redis.NewClient(&node)
	defer client.Close()
	round := context.WithoutCancel(ctx) // one that was cut short would leave visitors waiting for a SET
	var renders atomic.Int64
	visits := 0
	for ; time.Now().Before(end) && ctx.Err() == nil; visits += crowdSize {
		var visitors sync.WaitGroup
		for range crowdSize {
			visitors.Go(func() {
				if errors.Is(client.Get(round, slowPage).Err(), redis.Nil) {
					renders.Add(1)
					time.Sleep(renderTime)
					client.Set(round, slowPage, "<h1>Sale</h1>", pageTTL)
				}
			})
		}
		visitors.Wait()
		time.Sleep(pageTTL + tick)
	}
	return fmt.Sprintf("%d visitors asked for the page, and %d of them computed it", visits, renders.Load())
}
