//go:build clients

// Goredis publishes what the harness asks it to, or as a worker subscribes. See app_test.go.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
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
	for requests := bufio.NewScanner(os.Stdin); requests.Scan(); {
		id := strings.Fields(requests.Text())[2]
		go func() {
			if err := client.Publish(ctx, "news", id).Err(); err != nil {
				fmt.Println("failed", id, err)
			} else {
				fmt.Println("ok", id)
			}
		}()
	}
}
