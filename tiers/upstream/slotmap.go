package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"tiercache/internal/resp"
)

const (
	slotMapInterval = 500 * time.Millisecond
	slotMapPause    = 20 * time.Millisecond // between lookups that a doubt asks for
)

// slotMapper asks the nodes of a Redis Cluster, one after another, where the slots are.
type slotMapper struct {
	redis   *Redis
	known   []string // the one that last answered comes first
	asked   informant
	failing bool
}

func (r *Redis) followSlotMap() {
	m := &slotMapper{redis: r}
	m.update()
	r.spawn(func() {
		defer m.asked.close()
		ticker := time.NewTicker(slotMapInterval)
		defer ticker.Stop()
		for {
			select {
			case <-r.ctx.Done():
				return
			case <-r.doubt:
				time.Sleep(slotMapPause)
			case <-ticker.C:
				// The node that answers may be cut off from the failover that others know of.
				if len(m.known) > 1 && slices.ContainsFunc(r.Masters(), (*Master).down) {
					m.known = append(m.known[1:], m.known[0])
				}
			}
			m.update()
		}
	})
}

// update asks the target of the latest redirection first: others hear of a
// move by gossip, and until then would undo what the redirection told.
func (m *slotMapper) update() {
	r := m.redis
	if addr := r.redirectedTo.Swap(nil); addr != nil {
		m.known = distinctInOrder([]string{*addr}, m.known)
	}
	learned, err := m.lookup(r.ctx)
	if err != nil && !m.failing && !isLoginRefused(err) && r.ctx.Err() == nil {
		r.log.Warn("no Redis Cluster node says where the slots are", "cause", err)
	}
	if turnedUsAway(err) && r.AnyMaster().addr == "" { // there is no link yet to be refused
		r.noteAccess(err)
	}
	if m.failing = err != nil; m.failing {
		return
	}
	if addr := r.redirectedTo.Load(); addr == nil || *addr == m.known[0] {
		for _, spare := range r.setRoutes(learned).spares {
			spare.noticeImports()
		}
	}
}

var clusterNodes = resp.AppendCommand(nil, "CLUSTER", "NODES")

// noticeImports makes a spare that is being given a slot a master like any other,
// so that flushes, scans and purges reach its keys. Only it knows of that.
func (m *Master) noticeImports() {
	if m.down() {
		return
	}
	m.Link(0).Send(&Call{Wire: clusterNodes, Count: 1, Receiver: ReceiverFunc(func(replies []resp.Value, err error) {
		if err == nil && !m.retired() && strings.Contains(replies[0].String(), "-<-") {
			m.redis.setRoutes(layout{importing: m.addr})
		}
	})})
}

func (m *slotMapper) lookup(ctx context.Context) (layout, error) {
	cfg := m.redis.cfg
	var faults []error
	for _, addr := range distinctInOrder(m.known, cfg.Cluster.Addrs) {
		if m.asked.addr != addr {
			m.asked.close()
			m.asked = informant{redis: m.redis, realm: atRedis, addr: addr}
		}
		learned, nodes, err := m.ask(ctx, addr)
		if err == nil {
			stillKnown := slices.DeleteFunc(m.known, func(addr string) bool { return !slices.Contains(nodes, addr) })
			m.known = distinctInOrder([]string{addr}, append(stillKnown, nodes...))
			return learned, nil
		}
		faults = append(faults, fmt.Errorf("%s: %w", addr, err))
	}
	return layout{}, errors.Join(faults...)
}

func (m *slotMapper) ask(ctx context.Context, asked string) (learned layout, nodes []string, err error) {
	var (
		slots   *redis.ClusterSlotsCmd
		members *redis.StringCmd
	)
	if err := m.asked.ask(ctx, func(both redis.Pipeliner) { slots, members = both.ClusterSlots(ctx), both.ClusterNodes(ctx) }); err != nil {
		return layout{}, nil, err
	}
	for _, span := range slots.Val() {
		for i, node := range span.Nodes {
			addr := completeAddr(node.Addr, asked)
			if nodes = append(nodes, addr); i == 0 {
				learned.ranges = append(learned.ranges, slotRange{span.Start, span.End, addr})
			}
		}
	}
	if len(nodes) == 0 {
		return layout{}, nil, errors.New("it knows of no slots")
	}
	host, _, _ := net.SplitHostPort(nodes[0])
	learned.whole, learned.slotless = true, slotlessMasters(members.Val(), asked, net.ParseIP(host) == nil)
	return learned, slices.Concat(nodes, learned.slotless), nil
}

// slotlessMasters finds in the text of CLUSTER NODES the live masters that own no slot.
func slotlessMasters(text, asked string, byHostname bool) []string {
	const addrField, flagsField, firstSlotField = 1, 2, 8
	var addrs []string
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < firstSlotField || len(fields) > firstSlotField && fields[firstSlotField][0] != '[' { // [ begins a migration
			continue
		}
		flags := strings.Split(fields[flagsField], ",")
		if !slices.Contains(flags, "master") || slices.Contains(flags, "fail") || slices.Contains(flags, "noaddr") {
			continue
		}
		names := strings.Split(fields[addrField], ",") // ip:port@bus,hostname
		addr, _, _ := strings.Cut(names[0], "@")
		addr = completeAddr(addr, asked)
		if _, port, _ := net.SplitHostPort(addr); byHostname && len(names) > 1 && names[1] != "" {
			addr = net.JoinHostPort(names[1], port)
		}
		addrs = append(addrs, addr)
	}
	return addrs
}

// completeAddr fills in the host that a node leaves out to mean "the one you reached me on".
func completeAddr(addr, asked string) string {
	i := strings.LastIndexByte(addr, ':')
	if _, _, err := net.SplitHostPort(addr); i < 0 || err == nil && i > 0 {
		return addr
	}
	host := addr[:i] // an IPv6 address, which MOVED gives without brackets
	if host == "" {
		host, _, _ = net.SplitHostPort(asked)
	}
	return net.JoinHostPort(host, addr[i+1:])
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
