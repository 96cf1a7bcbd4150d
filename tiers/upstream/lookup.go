package upstream

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"tiercache/internal/change"
)

// What finding the masters through Sentinel and through Redis Cluster have in common.

func init() { logging.Disable() } // go-redis would print each failed dial

// informant is one server that is asked where the masters are.
type informant struct {
	redis *Redis
	realm realm
	addr  string

	client *redis.Client // nil until it is needed
	login  Login         // the client's
}

// ask sends the commands that queue adds, and connects if need be.
func (i *informant) ask(ctx context.Context, queue func(redis.Pipeliner)) error {
	r := i.redis
	attempt := func(login Login) error {
		if i.client == nil || i.login != login {
			i.close()
			i.login, i.client = login, redis.NewClient(&redis.Options{
				Addr: i.addr, Username: login.User, Password: string(login.Password),
				Dialer:   func(ctx context.Context, _, addr string) (net.Conn, error) { return r.dial(ctx, addr) },
				Protocol: 2, DisableIdentity: true, PoolSize: 1, MaxRetries: -1, DialerRetries: 1,
				ContextTimeoutEnabled: true, ReadTimeout: r.lookupTimeout(),
			})
		}
		ctx, cancel := context.WithTimeout(ctx, r.lookupTimeout())
		defer cancel()
		commands := i.client.Pipeline()
		queue(commands)
		_, err := commands.Exec(ctx)
		if err != nil {
			i.close() // go-redis would hold back its next dial for a second
		}
		if reply, ok := errors.AsType[redis.Error](err); ok {
			return login.refusal(reply.Error())
		}
		return err
	}
	if login := r.loginAt(i.realm); i.client != nil && i.login == login {
		// An open connection says nothing of whether a login would be accepted.
		if err := attempt(login); !isLoginRefused(err) {
			return err
		}
	}
	return r.logIn(i.realm, i.addr, attempt)
}

func (i *informant) close() {
	if i.client != nil {
		_ = i.client.Close()
		i.client = nil
	}
}

func (r *Redis) lookupTimeout() time.Duration { return 2 * r.cfg.Timeout }

// lookAgain has a Redis Cluster's masters looked up now.
func (r *Redis) lookAgain() { change.Poke(r.doubt) }
