package upstream

import (
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"tiercache/internal/change"
)

// What finding the masters through Sentinel and through Redis Cluster have in common.

func init() { logging.Disable() } // go-redis would print each failed dial

// lookupClient asks one server where the masters are. It connects again by itself, and never retries.
func (r *Redis) lookupClient(addr, username, password string) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: addr, Username: username, Password: password, Dialer: r.dial,
		Protocol: 2, DisableIdentity: true, PoolSize: 1, MaxRetries: -1, DialerRetries: 1,
		ContextTimeoutEnabled: true, ReadTimeout: r.lookupTimeout(),
	})
}

func (r *Redis) lookupTimeout() time.Duration { return 2 * r.cfg.Timeout }

// lookAgain has a Redis Cluster's masters looked up now.
func (r *Redis) lookAgain() { change.Poke(r.doubt) }
