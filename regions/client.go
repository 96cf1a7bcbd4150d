package regions

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/conf"
)

// silence is how long the next reply may take, before another connection is tried.
const silence = 3 * time.Second

// The codes of a node's error replies: to a member of its own cluster, and to Has.
const (
	SameCluster = "SAMECLUSTER"
	NoPattern   = "NOPATTERN"
)

// client is one connection to a region. Commands that are sent together share it, and none waits for another's reply.
type client struct {
	redis  *redis.Client
	duplex *redis.AutoPipeliner
	sender string
}

// connect returns once the region has answered a probe. The connection is closed when ctx ends.
func connect(ctx context.Context, cfg *conf.Region, addr, sender string) (_ *client, err error) {
	secure, err := cfg.TLS.Config()
	if err != nil {
		return nil, err
	}
	dial := (&net.Dialer{Timeout: silence}).DialContext
	if secure != nil {
		dial = (&tls.Dialer{NetDialer: &net.Dialer{Timeout: silence}, Config: secure}).DialContext
	}
	c := &client{sender: sender, redis: redis.NewClient(&redis.Options{
		Addr: addr, Username: cfg.Username, Password: string(cfg.Password),
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			conn, err := dial(ctx, "tcp", addr)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		Protocol: 2, DisableIdentity: true, PoolSize: 1, PipelineMinIdleConns: -1, MaxRetries: -1, DialerRetries: 1,
		ReadTimeout: silence, WriteTimeout: 10 * silence, // a backlog may meet back-pressure
	})}
	// go-redis would pause for a round trip each time that it gave the connection back to its pool.
	const never = math.MaxInt64 / 2
	c.duplex, err = c.redis.AutoPipelineWithOptions(&redis.AutoPipelineOptions{
		FullDuplex: true, FullDuplexWindow: 2 * mostUnanswered, FullDuplexIdleTimeout: never, FullDuplexMaxHold: never,
	})
	if err == nil {
		err = c.probe()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *client) close() { _ = c.redis.Close() } // nothing is lost with it

func (c *client) do(words ...string) error {
	args := append(make([]any, 0, 3+len(words)), "TIERCACHE", "REGION", c.sender)
	for _, word := range words {
		args = append(args, word)
	}
	ctx := context.Background() // the connection's end ends the command
	if err := c.duplex.Process(ctx, redis.NewStatusCmd(ctx, args...)); err != nil {
		return unquoted{err}
	}
	return nil
}

func (c *client) probe() error { return c.do() }

// send returns once the batch is safe in the region.
func (c *client) send(batch []line) error {
	order := Order{Act: batch[0].Act, Pattern: batch[0].Pattern.Value()}
	for _, n := range batch {
		order.Names = append(order.Names, n.Name)
	}
	return c.do(order.words()...)
}

// unquoted leaves out the arguments that a server quotes of a command that it does not know, since that may be AUTH.
type unquoted struct{ error }

func (e unquoted) Unwrap() error { return e.error }

func (e unquoted) Error() string {
	text, _, _ := strings.Cut(e.error.Error(), ", with args beginning with")
	return text
}

// fault is a reason for which a region takes no deletes.
type fault struct{ cause, remedy string }

var (
	unreachable      = fault{"it cannot be reached", "check its addrs, its tls and the network"}
	silent           = fault{"it does not answer", "check the network, its nodes, and whether it needs tls"}
	badCertificate   = fault{"its certificate is not trusted", "set its tls.ca or tls.server_name"}
	loginRefused     = fault{"it refuses the login", "set its username and password to those of a user there"}
	notPermitted     = fault{"its user may not run TIERCACHE REGION", "give that user +tiercache|region there"}
	keysNotPermitted = fault{"its user may not delete some of the keys", "give that user write access there to all the keys of each loader and computed pattern"}
	oldNode          = fault{"its node is too old to have TIERCACHE REGION", "upgrade that region's nodes"}
	notANode         = fault{"its address is that of a Redis, and not of a tiercache node", "set its addrs to where that region's nodes listen"}
	sameCluster      = fault{"its address leads to this very cluster", "list only the other regions"}
	tooLarge         = fault{"its limits.max_request is less than a batch", "raise that, though smaller batches are sent from now on"}
	refusing         = fault{"its node cannot take deletes now", "see that node's log"}
)

func faultOf(err error) fault {
	reply, isReply := errors.AsType[redis.Error](err)
	if !isReply {
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return badCertificate
		}
		if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
			return silent
		}
		return unreachable
	}
	for text, f := range map[string]fault{
		"WRONGPASS": loginRefused, "NOAUTH": loginRefused, "ERR AUTH": loginRefused, "NOPERM": notPermitted,
		"ERR unknown subcommand": oldNode, "ERR unknown command": notANode, "ERR Protocol error": tooLarge, SameCluster: sameCluster,
	} {
		if strings.HasPrefix(reply.Error(), text) {
			return f
		}
	}
	return refusing
}
