//go:build clients

// Goredis answers the requests of app_test.go with go-redis's cluster client.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"tiercache/e2e/clients/internal/harness"
)

var (
	ctx    = context.Background()
	client *redis.ClusterClient
)

func main() {
	options, err := redis.ParseClusterURL(os.Getenv("REDIS_URL"))
	if err != nil {
		log.Fatal(err)
	}
	client = redis.NewClusterClient(options)
	harness.Serve(func(op, keys, id string) (string, error) {
		values, err := answer(op, strings.Split(keys, ","), id)
		return strings.Join(values, ","), err
	})
}

func answer(op string, keys []string, id string) ([]string, error) {
	switch op {
	case "set":
		return each(keys, func(key string) (string, error) { return client.Set(ctx, key, id, 0).Result() })
	case "get":
		return each(keys, func(key string) (string, error) { return client.Get(ctx, key).Result() })
	case "mget":
		values, err := client.MGet(ctx, keys...).Result()
		return strings.Fields(strings.Trim(fmt.Sprint(values), "[]")), err
	case "pipeline":
		return batch(client.Pipeline(), keys, id)
	case "multi":
		return batch(client.TxPipeline(), keys, id)
	case "script":
		sha, err := client.ScriptLoad(ctx, os.Getenv("SCRIPT")).Result()
		if err != nil {
			return nil, err
		}
		return each(keys, func(key string) (string, error) { return client.EvalSha(ctx, sha, []string{key}, id).Text() })
	case "publish":
		return nil, client.Publish(ctx, keys[0], id).Err()
	case "subscribe":
		return firstMessage(client.Subscribe(ctx, keys[0])), nil
	case "ssubscribe":
		return firstMessage(client.SSubscribe(ctx, keys[0])), nil
	case "scan":
		return onMasters(func(master *redis.Client) (found []string, err error) {
			scan := master.Scan(ctx, 0, "*", 100).Iterator()
			found = slices.Collect(scan.Vals(ctx))
			return found, scan.Err()
		})
	case "keys":
		return onMasters(func(master *redis.Client) ([]string, error) { return master.Keys(ctx, "*").Result() })
	case "dbsize":
		size, err := client.DBSize(ctx).Result()
		return []string{strconv.FormatInt(size, 10)}, err
	case "flush":
		return onMasters(func(master *redis.Client) ([]string, error) { return nil, master.FlushAll(ctx).Err() })
	}
	return nil, errors.ErrUnsupported
}

func each(keys []string, do func(key string) (string, error)) (values []string, _ error) {
	for _, key := range keys {
		value, err := do(key)
		if err != nil && !errors.Is(err, redis.Nil) {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func batch(pipe redis.Pipeliner, keys []string, id string) ([]string, error) {
	reads := map[string]*redis.StringCmd{}
	for _, key := range keys {
		pipe.Set(ctx, key, id, 0)
		reads[key] = pipe.Get(ctx, key)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	return each(keys, func(key string) (string, error) { return reads[key].Result() })
}

func firstMessage(subscription *redis.PubSub) []string {
	defer subscription.Close()
	return []string{(<-subscription.Channel()).Payload}
}

func onMasters(do func(*redis.Client) ([]string, error)) (all []string, err error) {
	var mu sync.Mutex
	err = client.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		values, err := do(master)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, values...)
		return err
	})
	return all, err
}
