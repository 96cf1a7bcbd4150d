package compat_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"tiercache/internal/testbed"
)

// wantResult returns a check of a call's two results.
func wantResult[T comparable](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		if got != want || err != nil {
			t.Fatalf("got %v and %v, want %v", got, err, want)
		}
	}
}

func TestGoRedisWithDefaults(t *testing.T) {
	t.Parallel()
	_, loaders := shop(t)
	redis := testbed.StartRedis(t)
	redis.Kill()
	node, ctx := testbed.StartNode(t, upstreamAt(redis.URL())+loaders), t.Context()
	c := goredis.NewClient(&goredis.Options{Addr: node.Addr})
	defer c.Close()
	wantResult(t, "PONG")(c.Ping(ctx).Result())
	wantResult(t, "mug1")(c.Get(ctx, "name:1").Result())
	if err := c.Set(ctx, "k", "v", 0).Err(); !goredis.HasErrorPrefix(err, "LOADING") {
		t.Fatalf("a write with Redis down: %v", err)
	}

	redis.Restart()
	testbed.Eventually(t, "Redis is back", func() bool { return c.Time(ctx).Err() == nil })
	if err := c.Get(ctx, "k").Err(); !errors.Is(err, goredis.Nil) {
		t.Fatalf("a missing key: %v", err)
	}
	wantResult(t, true)(c.SetNX(ctx, "lock", "me", time.Hour).Result())
	unlock := goredis.NewScript(`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end`)
	wantResult(t, 1)(unlock.Run(ctx, c, []string{"lock"}, "me").Int())
	for _, interfere := range []bool{false, true} {
		err := c.Watch(ctx, func(tx *goredis.Tx) error {
			if interfere {
				c.Incr(ctx, "n")
			}
			_, err := tx.TxPipelined(ctx, func(p goredis.Pipeliner) error { return p.IncrBy(ctx, "n", 10).Err() })
			return err
		}, "n")
		if errors.Is(err, goredis.TxFailedErr) != interfere {
			t.Fatalf("WATCH, with interference %v: %v", interfere, err)
		}
	}
	wantResult(t, "11")(c.Get(ctx, "n").Result())
	wantResult(t, true)(c.BFAdd(ctx, "seen", "a").Result())
	wantResult(t, int64(1))(c.BFInfo(ctx, "seen").Val().ItemsInserted, nil)

	subscription := c.Subscribe(ctx, "news")
	defer subscription.Close()
	if _, err := subscription.Receive(ctx); err != nil {
		t.Fatal(err)
	}
	wantResult(t, int64(1))(c.Publish(ctx, "news", "hello").Result())
	if message, err := subscription.ReceiveMessage(ctx); err != nil || message.Payload != "hello" {
		t.Fatalf("got %v and %v", message, err)
	}
}

func TestRueidisCacheStaysRight(t *testing.T) {
	t.Parallel()
	db, loaders := shop(t)
	redis := testbed.StartRedis(t)
	proxy := testbed.StartProxy(t, redis.Addr)
	proxy.Cut()
	node, ctx := testbed.StartNode(t, upstreamAt("redis://"+proxy.Addr)+loaders), t.Context()
	c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{node.Addr}})
	if err != nil {
		t.Fatalf("connecting with Redis down: %v", err)
	}
	defer c.Close()
	// An hour's cache can only be right through invalidations.
	caches := func(key, want string) {
		t.Helper()
		testbed.Eventually(t, fmt.Sprintf("rueidis caches %q for %s", want, key), func() bool {
			result := c.DoCache(ctx, c.B().Get().Key(key).Cache(), time.Hour)
			got, err := result.ToString()
			return got == want && (err == nil || rueidis.IsRedisNil(err)) && result.IsCacheHit()
		})
	}
	rename := func(name string) {
		t.Helper()
		db.Exec("UPDATE products SET name = ? WHERE id = 1", name)
		node.Do("DEL", "name:1")
		caches("name:1", name)
	}
	caches("name:1", "mug1")
	rename("before Redis")

	proxy.Heal()
	caches("plain", "")
	wantResult(t, "OK")(c.Do(ctx, c.B().Set().Key("plain").Value("own").Build()).ToString())
	caches("plain", "own")
	redis.Do("SET", "plain", "direct")
	caches("plain", "direct")
	rename("with Redis")

	proxy.Cut()
	node.WaitInfo("tiercache_upstream", "down")
	caches("plain", "direct")
	rename("in the outage")
	redis.Do("SET", "plain", "unheard")
	proxy.Heal()
	caches("plain", "unheard")
	caches("name:1", "in the outage")

	values, err := rueidis.MGetCache(c, ctx, time.Hour, []string{"plain", "name:2"})
	if err != nil {
		t.Fatal(err)
	}
	loaded := values["name:2"]
	wantResult(t, "mug2")(loaded.ToString())
}
