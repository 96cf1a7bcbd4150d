package testbed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const clusterSlots = 16384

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
	for _, r := range c.Replicas {
		r.awaitSync()
	}
	for _, r := range all {
		Eventually(t, r.name+" sees the whole cluster", func() bool {
			nodes := r.must("CLUSTER", "NODES")
			return strings.Contains(r.must("CLUSTER", "INFO"), "cluster_state:ok") &&
				strings.Count(nodes, "master ") == masters && strings.Count(nodes, "slave ") == len(c.Replicas)
		})
	}
	return c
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
