package testbed

import (
	"context"
	"net"
	"sync"

	"golang.org/x/time/rate"
)

// Throttle relays TCP connections over a narrow link, which they share. It
// buffers nothing, so a sender meets back-pressure as it would on a real one.
type Throttle struct {
	// Addr is where clients connect.
	Addr string

	toServer, toClient *rate.Limiter
}

const throttlePacket = 1400

// StartThrottle relays to target, with at most bytesPerSecond in each direction.
func StartThrottle(t TB, target string, bytesPerSecond int) *Throttle {
	t.Helper()
	limit := rate.Limit(bytesPerSecond)
	th := &Throttle{Addr: FreeAddr(t), toServer: rate.NewLimiter(limit, throttlePacket), toClient: rate.NewLimiter(limit, throttlePacket)}
	listener, err := net.Listen("tcp", th.Addr)
	check(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var relaying sync.WaitGroup
	relaying.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relaying.Go(func() { th.relay(ctx, client, target) })
		}
	})
	t.Cleanup(func() { listener.Close(); stop(); relaying.Wait() })
	return th
}

// Lift ends the limit, and keeps the connections.
func (th *Throttle) Lift() {
	th.toServer.SetLimit(rate.Inf)
	th.toClient.SetLimit(rate.Inf)
}

func (th *Throttle) relay(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { client.Close(); server.Close() })
	var pumps sync.WaitGroup
	pumps.Go(func() { defer hangUp(); trickle(ctx, client, server, th.toServer) })
	pumps.Go(func() { defer hangUp(); trickle(ctx, server, client, th.toClient) })
	pumps.Wait()
}

func trickle(ctx context.Context, from, to net.Conn, link *rate.Limiter) {
	for packet := make([]byte, throttlePacket); ; {
		n, err := from.Read(packet)
		if err != nil || link.WaitN(ctx, n) != nil {
			return
		}
		if _, err := to.Write(packet[:n]); err != nil {
			return
		}
	}
}
