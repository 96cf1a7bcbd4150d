// Package clustermode_test uses the nodes as a Redis Cluster, on cluster_mode's port.
package clustermode_test

import (
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"tiercache/internal/testbed"
	"tiercache/tiers/slots"
	"tiercache/tiers/upstream"
)

// The tests mostly wait, so more of them run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // a default; the command line is parsed later
	m.Run()
}

// before is the configuration of a node with cluster_mode. Its timeout is long, so that no node lags on a busy machine.
func before(upstream string) string {
	return "upstream: {timeout: 5s, dead_after: 1m, " + upstream + "}\n" + testbed.ClusterMode
}

func at(r *testbed.Redis) string { return fmt.Sprintf("url: %q", r.URL()) }

func start(t *testing.T, size int, config string, opts ...testbed.Option) []*testbed.Node {
	t.Helper()
	nodes := testbed.StartCluster(t, size, config, opts...)
	awaitHolders(t, nodes...)
	return nodes
}

// slotMap is the address for each slot.
type slotMap [slots.Count]string

func (m *slotMap) of(key string) string { return m[upstream.Slot(key)] }

// keysAt makes up keys whose slots fit.
func keysAt(count int, fits func(key string) bool) (keys []string) {
	for i := 0; len(keys) < count; i++ {
		if key := "key:" + strconv.Itoa(i); fits(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func mapOf(t *testing.T, n *testbed.Node) *slotMap {
	t.Helper()
	m := new(slotMap)
	for _, entry := range n.ClusterPort.Do("CLUSTER", "SLOTS").Elements() {
		parts := entry.Elements()
		first, _ := parts[0].Int()
		last, _ := parts[1].Int()
		node := parts[2].Elements()
		for slot := first; slot <= last; slot++ {
			equal(t, "a slot's earlier holder in the same reply", m[slot], "")
			m[slot] = node[0].String() + ":" + node[1].String()
		}
	}
	equal(t, "the first slot with no holder", slices.Index(m[:], ""), -1)
	return m
}

// awaitHolders waits until these nodes agree that they hold the slots.
func awaitHolders(t *testing.T, nodes ...*testbed.Node) (m *slotMap) {
	t.Helper()
	testbed.Eventually(t, "the nodes share the slots", func() bool {
		m = mapOf(t, nodes[0])
		return !slices.ContainsFunc(nodes, func(n *testbed.Node) bool {
			info := n.Info()
			return info["tiercache_slot_holders"] != strconv.Itoa(len(nodes)) || info["tiercache_slots_stage"] != "serving" ||
				!slices.Contains(m[:], n.ClusterPort.Addr) || *mapOf(t, n) != *m
		})
	})
	return m
}

// clusterClient has go-redis's default options.
func clusterClient(t *testing.T, seed *testbed.Node) *redis.ClusterClient {
	port := seed.ClusterPort
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{port.Addr}, Password: port.Password, TLSConfig: port.Certs.ClientConfig()})
	t.Cleanup(func() { client.Close() })
	return client
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// result fails the test on an error.
func result[T any](t *testing.T, cmd interface{ Result() (T, error) }) T {
	t.Helper()
	value, err := cmd.Result()
	if err != nil {
		t.Fatal(err)
	}
	return value
}
