package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	firstJoinWait = time.Second
	rejoinEvery   = time.Second
	joinTimeout   = 2 * time.Second
	leaveWait     = 150 * time.Millisecond
)

func (c *Cluster) startGossip(bind *net.TCPAddr) error {
	cfg := memberlist.DefaultLANConfig()
	cfg.Name = c.name
	cfg.Label = "tiercache"
	cfg.Keyring = &c.keys.gossip
	cfg.BindAddr, cfg.BindPort = bind.IP.String(), bind.Port
	cfg.TCPTimeout = joinTimeout
	cfg.GossipInterval = 100 * time.Millisecond
	cfg.Events = gossipEvents{c}
	// memberlist reports every failed probe; we log each change of state ourselves.
	cfg.Logger = slog.NewLogLogger(c.log.Handler(), slog.LevelDebug)
	if c.cfg.Advertise != "" {
		advertise, err := net.ResolveTCPAddr("tcp", c.cfg.Advertise)
		if err != nil {
			return fmt.Errorf("cluster.advertise: %w", err)
		}
		if advertise.IP != nil && !advertise.IP.IsUnspecified() {
			cfg.AdvertiseAddr, cfg.AdvertisePort = advertise.IP.String(), advertise.Port
		}
	}
	var err error
	if c.gossip, err = memberlist.Create(cfg); err != nil {
		return fmt.Errorf("cluster.listen: %w", err)
	}
	return nil
}

// gossipEvents is called under memberlist's lock.
type gossipEvents struct{ c *Cluster }

func (e gossipEvents) NotifyJoin(n *memberlist.Node) {
	c := e.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if n.Name == c.name {
		c.addr = n.Address()
		c.publish()
		c.log.Info("cluster listening", "name", c.name, "listen", c.cfg.Listen, "advertise", c.addr)
		return
	}
	c.gossiped[n.Name] = n.Address()
	c.hearOf(n.Name, n.Address())
}

func (e gossipEvents) NotifyLeave(n *memberlist.Node) {
	e.c.mu.Lock()
	defer e.c.mu.Unlock()
	delete(e.c.gossiped, n.Name)
}

func (gossipEvents) NotifyUpdate(*memberlist.Node) {}

// keepJoining is what heals a partition: memberlist never again contacts a
// member that it has given up on. It closes tried after the first round.
func (c *Cluster) keepJoining(tried chan<- struct{}) {
	warned := false
	for {
		err := c.joinMissing()
		isolated := err != nil && len(c.view.Load().all) == 1
		if isolated && !warned && c.ctx.Err() == nil {
			c.log.Warn("no other member could be joined; retrying", "error", err,
				"remedy", "if one is running, see that it has the same cluster.secret and cluster.name")
		}
		warned = isolated
		if tried != nil {
			close(tried)
			tried = nil
		}
		select {
		case <-time.After(rejoinEvery):
		case <-c.ctx.Done():
			return
		}
	}
}

// joinMissing tries, all at once, each seed's addresses and each address where a member was or is.
func (c *Cluster) joinMissing() error {
	var (
		attempts sync.WaitGroup
		mu       sync.Mutex
		failures error
		tried    = map[string]bool{}
		extra    atomic.Int64 // addresses beyond one for each seed
	)
	fail := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		failures = errors.Join(failures, err)
	}
	join := func(addr string) {
		mu.Lock()
		defer mu.Unlock()
		if tried[addr] || !c.needsJoin(addr) {
			return
		}
		tried[addr] = true
		attempts.Go(func() {
			if _, err := c.gossip.Join([]string{addr}); err != nil {
				fail(errors.Unwrap(err)) // the one error in memberlist's list
			}
		})
	}
	for _, seed := range c.cfg.Join {
		attempts.Go(func() {
			addrs, err := resolve(c.ctx, seed)
			fail(err)
			c.countSeeds(len(c.cfg.Join) + int(extra.Add(int64(max(len(addrs)-1, 0)))))
			for _, addr := range addrs {
				join(addr)
			}
		})
	}
	c.mu.Lock()
	known := slices.AppendSeq(slices.Collect(maps.Keys(c.lost)), maps.Keys(c.peers))
	c.mu.Unlock()
	for _, addr := range known {
		join(addr)
	}
	attempts.Wait()
	return failures
}

func (c *Cluster) needsJoin(addr string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.peers[addr]
	if o := c.outsiders[addr]; o != nil && c.gossiped[o.name] != "" {
		return false
	}
	return !c.closing && addr != c.addr && (p == nil || c.gossiped[p.name] == "")
}

func resolve(ctx context.Context, seed string) ([]string, error) {
	host, port, err := net.SplitHostPort(seed)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupHost(ctx, host)
	for i, ip := range addrs {
		addrs[i] = net.JoinHostPort(ip, port)
	}
	return addrs, err
}
