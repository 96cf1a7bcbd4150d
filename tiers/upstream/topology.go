package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

const (
	lookupInterval = 500 * time.Millisecond
	lookupPause    = 20 * time.Millisecond // between lookups that a doubt asks for
)

// routes says which master holds each slot. It is replaced, never changed.
type routes struct {
	masters    []*Master
	owners     [slotCount]uint16 // indexes masters
	generation uint64
}

type slotRange struct {
	first, last int
	addr        string
}

// setRoutes lays ranges over the present routes. A slot that none names keeps its master.
func (r *Redis) setRoutes(ranges []slotRange) {
	r.routesMu.Lock()
	defer r.routesMu.Unlock()
	old := r.routes.Load()
	addrs := make([]string, slotCount)
	if len(old.masters) > 0 {
		for slot, owner := range old.owners {
			addrs[slot] = old.masters[owner].addr
		}
	}
	changed := len(old.masters) == 0
	for _, span := range ranges {
		for slot := max(span.first, 0); slot <= min(span.last, slotCount-1); slot++ {
			changed = changed || addrs[slot] != span.addr
			addrs[slot] = span.addr
		}
	}
	if !changed {
		return
	}

	next := &routes{generation: old.generation + 1}
	distinct := slices.Compact(slices.Clone(addrs))
	slices.Sort(distinct)
	distinct = slices.Compact(distinct)
	for _, addr := range distinct {
		if m := old.master(addr); m != nil {
			next.masters = append(next.masters, m)
		} else {
			next.masters = append(next.masters, r.newMaster(addr))
		}
	}
	for slot, addr := range addrs {
		i, _ := slices.BinarySearch(distinct, addr)
		next.owners[slot] = uint16(i)
	}
	r.routes.Store(next)
	r.cache.Reconfirm()
	if len(old.masters) == 0 || slices.Equal(old.masters, next.masters) {
		return // every master's pushes were heard all along
	}
	r.log.Info("the Redis masters have changed", "masters", distinct)
	r.events.Down()
	for _, m := range old.masters {
		if next.master(m.addr) == nil {
			m.retire()
		}
	}
	r.events.Up(true)
}

func (rs *routes) master(addr string) *Master {
	if i := slices.IndexFunc(rs.masters, func(m *Master) bool { return m.addr == addr }); i >= 0 {
		return rs.masters[i]
	}
	return nil
}

// finder asks Sentinels or Cluster nodes, one after another, where the masters are.
type finder struct {
	seeds   []string
	options func(addr string) *redis.Options
	ask     func(ctx context.Context, client *redis.Client) (ranges []slotRange, others []string, err error)

	known   []string // the one that last answered comes first
	client  *redis.Client
	failing bool
}

func init() { logging.Disable() } // go-redis would print each failed dial

func (r *Redis) newFinder() *finder {
	switch cfg := r.cfg; {
	case cfg.Cluster != nil:
		return &finder{seeds: cfg.Cluster.Addrs, options: r.clientOptions, ask: askCluster}
	case cfg.Sentinel != nil:
		return &finder{seeds: cfg.Sentinel.Addrs, ask: r.askSentinel, options: func(addr string) *redis.Options {
			options := r.clientOptions(addr)
			options.Username, options.Password = cfg.Sentinel.Username, string(cfg.Sentinel.Password)
			return options
		}}
	}
	return nil
}

func (r *Redis) clientOptions(addr string) *redis.Options {
	return &redis.Options{
		Addr: addr, Username: r.cfg.Username, Password: string(r.cfg.Password), Dialer: r.dial,
		Protocol: 2, DisableIdentity: true, PoolSize: 1, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true,
	}
}

func (r *Redis) askSentinel(ctx context.Context, client *redis.Client) ([]slotRange, []string, error) {
	name := r.cfg.Sentinel.Master
	addr, err := client.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name).StringSlice()
	if errors.Is(err, redis.Nil) || err == nil && len(addr) != 2 {
		err = fmt.Errorf("it monitors no master named %q", name)
	}
	if err != nil {
		return nil, nil, err
	}
	return []slotRange{{0, slotCount - 1, net.JoinHostPort(addr[0], addr[1])}}, nil, nil
}

func askCluster(ctx context.Context, client *redis.Client) (ranges []slotRange, nodes []string, err error) {
	slots, err := client.ClusterSlots(ctx).Result()
	for _, span := range slots {
		for i, node := range span.Nodes {
			addr := completeAddr(node.Addr, client.Options().Addr)
			if nodes = append(nodes, addr); i == 0 {
				ranges = append(ranges, slotRange{span.Start, span.End, addr})
			}
		}
	}
	if err == nil && len(ranges) == 0 {
		err = errors.New("it knows of no slots")
	}
	return ranges, nodes, err
}

// completeAddr fills in the host that a node leaves out to mean "the one you reached me on".
func completeAddr(addr, asked string) string {
	i := len(addr) - 1
	for i > 0 && addr[i] != ':' {
		i--
	}
	if _, _, err := net.SplitHostPort(addr); i < 0 || err == nil && i > 0 {
		return addr
	}
	host := addr[:i] // an IPv6 address, which MOVED gives without brackets
	if host == "" {
		host, _, _ = net.SplitHostPort(asked)
	}
	return net.JoinHostPort(host, addr[i+1:])
}

// lookup returns the first answer. It stays with whoever gave it, since
// Sentinels learn of a failover one by one and must not be mixed.
func (f *finder) lookup(ctx context.Context, timeout time.Duration) ([]slotRange, error) {
	var faults []error
	for _, addr := range distinctInOrder(f.known, f.seeds) {
		if f.client == nil || f.client.Options().Addr != addr {
			f.close()
			f.client = redis.NewClient(f.options(addr))
		}
		limited, cancel := context.WithTimeout(ctx, timeout)
		ranges, others, err := f.ask(limited, f.client)
		cancel()
		if err == nil {
			f.known = distinctInOrder([]string{addr}, others)
			return ranges, nil
		}
		faults = append(faults, fmt.Errorf("%s: %w", addr, err))
		f.close()
	}
	return nil, errors.Join(faults...)
}

func distinctInOrder(first, then []string) []string {
	all := slices.Clone(first)
	for _, addr := range then {
		if !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	return all
}

func (f *finder) close() {
	if f.client != nil {
		_ = f.client.Close()
		f.client = nil
	}
}

func (r *Redis) find(f *finder) {
	ranges, err := f.lookup(r.ctx, 2*r.cfg.Timeout)
	if err != nil && !f.failing && r.ctx.Err() == nil {
		r.log.Warn("cannot look up the Redis masters", "cause", err)
	}
	f.failing = err != nil
	r.setRoutes(ranges)
}

func (r *Redis) follow(f *finder) {
	defer f.close()
	ticker := time.NewTicker(lookupInterval)
	defer ticker.Stop()
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-ticker.C:
		case <-r.doubt:
			time.Sleep(lookupPause)
		}
		r.find(f)
	}
}

// lookAgain has the masters looked up now.
func (r *Redis) lookAgain() {
	select {
	case r.doubt <- struct{}{}:
	default:
	}
}
