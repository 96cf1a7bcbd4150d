//go:build clients

// Goredis caches pages with a goroutine for each worker. See worker_test.go.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// workersPerClient is the least that a default pool holds, so no worker queues for a connection.
const workersPerClient = 10

var (
	ctx    = context.Background()
	shared = newClient()
)

func newClient() *redis.Client {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	return redis.NewClient(options)
}

func ttl(key string) time.Duration {
	if strings.Contains(key, "brief") {
		return time.Second
	}
	return 5 * time.Minute
}

type worker struct {
	net.Conn
	lines  *bufio.Scanner
	client *redis.Client
}

func (w worker) fill(client *redis.Client, key string) (string, error) {
	fmt.Fprintln(w, "compute", key)
	value := w.serve()
	return value, client.Set(ctx, key, value, ttl(key)).Err()
}

func (w worker) fetch(client *redis.Client, key string) (string, error) {
	value, err := client.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		return w.fill(client, key)
	}
	return value, err
}

func (w worker) many(keys []string) (string, error) {
	values, err := w.client.MGet(ctx, keys...).Result()
	for i := 0; i < len(values) && err == nil; i++ {
		if values[i] == nil {
			values[i], err = w.fill(w.client, keys[i])
		}
	}
	return strings.TrimSpace(fmt.Sprintln(values...)), err
}

func (w worker) answer(op string, keys []string) (any, error) {
	switch key := keys[0]; op {
	case "fetch":
		return w.fetch(w.client, key)
	case "crowded":
		return w.fetch(shared, key)
	case "many":
		return w.many(keys)
	case "get":
		return w.client.Get(ctx, key).Result()
	case "lock":
		return w.client.SetNX(ctx, key, "held", ttl(key)).Result()
	case "delete":
		return w.client.Del(ctx, key).Result()
	case "clear":
		return w.client.FlushDB(ctx).Result()
	}
	return nil, errors.New(op)
}

func (w worker) serve() string {
	for w.lines.Scan() {
		words := strings.Fields(w.lines.Text())
		if words[0] == "return" {
			return words[1]
		}
		fmt.Fprintln(w, "began")
		if value, err := w.answer(words[0], words[1:]); err == nil || errors.Is(err, redis.Nil) {
			fmt.Fprintln(w, "ok", value)
		} else {
			fmt.Fprintln(w, "failed", err)
		}
	}
	return ""
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		log.Fatal(err)
	}
	for {
		client := newClient()
		for range workersPerClient {
			conn, err := listener.Accept()
			if err != nil {
				log.Fatal(err)
			}
			go func() {
				defer conn.Close()
				worker{conn, bufio.NewScanner(conn), client}.serve()
			}()
		}
	}
}
