//go:build clients

// Goredis publishes what the harness asks it to, or as a worker subscribes. See app_test.go.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"

	"tiercache/e2e/clients/internal/harness"
)

func main() {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	ctx, client := context.Background(), redis.NewClient(options)
	if slices.Contains(os.Args, "worker") {
		for message := range client.Subscribe(ctx, "news").Channel() {
			fmt.Println("ran", message.Payload)
		}
		return
	}
	harness.Serve(func(_, _, id string) (string, error) { return "", client.Publish(ctx, "news", id).Err() })
}
