package testbed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	clusterSlots = 16384
	// manualFailoverTimeout is when Redis gives up on a CLUSTER FAILOVER.
	manualFailoverTimeout = 5 * time.Second
)

// RedisCluster is a Redis Cluster whose slots are split evenly, in order, over Masters.
type RedisCluster struct {
	// Masters and Replicas are the roles at the start; Replicas[i] follows Masters[i%len(Masters)].
	Masters, Replicas []*Redis
	t                 TB
}

// StartRedisCluster starts masters servers with replicasEach replicas apiece,
// and waits until all agree. Automatic failover needs three masters.
func StartRedisCluster(t TB, masters, replicasEach int, opts ...Option) *RedisCluster {
	t.Helper()
	var all []*Redis
	var busPorts []string
	for i := range masters * (1 + replicasEach) {
		bus := strconv.Itoa(FreePorts(t, 1))
		r := startRedis(t, dataSettings+fmt.Sprintf(`cluster-enabled yes
cluster-port %s
cluster-node-timeout 2000
cluster-replica-validity-factor 0
cluster-allow-replica-migration no
`, bus), nil, opts)
		r.must("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		if i < masters {
			r.must("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*clusterSlots/masters), strconv.Itoa((i+1)*clusterSlots/masters-1))
		}
		for j, peer := range all {
			r.must("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(peer.Port), busPorts[j])
		}
		all, busPorts = append(all, r), append(busPorts, bus)
	}
	c := &RedisCluster{Masters: all[:masters:masters], Replicas: all[masters:], t: t}
	for i, r := range c.Replicas {
		master := c.Masters[i%masters].must("CLUSTER", "MYID")
		Eventually(t, r.name+" meets its master", func() bool { return !r.Do("CLUSTER", "REPLICATE", master).IsError() })
	}
	c.Settle()
	return c
}

// Settle waits until every replica has caught up, and all servers see each other in good health. All must be running.
func (c *RedisCluster) Settle() {
	c.t.Helper()
	for _, r := range c.All() {
		Eventually(c.t, r.name+" sees the whole cluster", func() bool {
			nodes := r.must("CLUSTER", "NODES")
			return strings.Contains(r.must("CLUSTER", "INFO"), "cluster_state:ok") &&
				strings.Count(nodes, "master ") == len(c.Masters) && strings.Count(nodes, "slave ") == len(c.Replicas)
		})
	}
	for _, r := range c.All() {
		if !r.IsMaster() {
			r.awaitSync()
		}
	}
}

// Promote has a replica take over from its running master, which loses no write.
func (c *RedisCluster) Promote(replica *Redis) {
	c.t.Helper()
	var asked time.Time
	Eventually(c.t, replica.name+" takes over", func() bool {
		if time.Since(asked) > manualFailoverTimeout {
			asked = time.Now()
			replica.Do("CLUSTER", "FAILOVER") // refused if the last attempt has just worked
		}
		return replica.IsMaster()
	})
	c.Settle()
}

// All is every server, masters first.
func (c *RedisCluster) All() []*Redis { return slices.Concat(c.Masters, c.Replicas) }

// Addrs is the list for upstream.cluster.addrs.
func (c *RedisCluster) Addrs() []string {
	var addrs []string
	for _, r := range c.All() {
		addrs = append(addrs, r.Addr)
	}
	return addrs
}

// MasterOf waits for a running server that serves key's slot, and returns it.
func (c *RedisCluster) MasterOf(key string) *Redis {
	c.t.Helper()
	all, i := c.All(), -1
	Eventually(c.t, "a master serves "+key, func() bool {
		i = slices.IndexFunc(all, func(r *Redis) bool { return r.Running() && replyError(r.Try("TYPE", key)) == nil })
		return i >= 0
	})
	return all[i]
}
