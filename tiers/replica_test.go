package tiers

import (
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// beforeReplica starts a node in a cluster of its own, with a replica of its own, whose replication goes through stream.
func (r *rig) beforeReplica() (n *node, stream *testbed.Proxy) {
	stream, replica := testbed.StartProxy(r.t, r.redis.Addr), testbed.StartRedis(r.t)
	host, port, _ := net.SplitHostPort(stream.Addr)
	replica.Do("REPLICAOF", host, port)
	r.await("the replica is linked", func() bool { return replica.InfoSection("replication")["master_link_status"] == "up" })
	r.redis.Do("SET", "replicated", replica.Addr)
	r.await("the replica has a write", func() bool { return replica.Do("GET", "replicated").String() == replica.Addr })

	n, addr := &node{t: r.t, proxy: testbed.StartProxy(r.t, r.redis.Addr)}, testbed.FreeClusterAddr(r.t)
	n.proxy.Delay(testbed.ToClient, r.distance)
	config := fmt.Sprintf(rigConfig, n.proxy.Addr, addr, addr, r.db.URL, testbed.PausePoint)
	n.build([]byte(strings.Replace(config, "upstream: {", fmt.Sprintf("upstream: {replica: %q, ", replica.URL()), 1)))
	n.start()
	n.awaitNoMarkers()
	return n, stream
}

func (n *node) awaitNoMarkers() {
	n.t.Helper()
	testbed.Eventually(n.t, "the node reads every key from its replica", func() bool {
		stats := n.Redis.ReplicaStats()
		return stats.InUse && stats.Serving && stats.Marked == 0 && n.Peers.InStep()
	})
}

// The writer's replica has the writes, so it hands over no marker for them.
func TestNodeThatLaggedKeepsNoCopyThatItsOwnReplicaHasYetToReport(t *testing.T) {
	r := newRig(t, 0)
	r.redis.Do("MSET", "k:1", "old", product, "10")
	writer, _ := r.beforeReplica()
	lagged, stream := r.beforeReplica()
	for name, value := range map[string]string{"k:1": "old", product: "10"} {
		r.await("the copy is fresh", func() bool {
			lagged.get(name).is(value)
			return lagged.copyOf(local.KeyOf(0, name), nil, fresh) != nil
		})
	}
	stream.Hold(testbed.ToClient)
	r.db.Exec("UPDATE products SET price = 12")
	writer.set("k:1", "new").is("OK")
	writer.del(product).is("1")
	writer.awaitNoMarkers()

	lagged.catchUpFrom("writer", writer.Tiers.handover(), true)
	lagged.get("k:1").is("new")
	lagged.get(product).is("12")
}

func FuzzMarkers(f *testing.F) {
	sample := upstream.Markers{
		Has: upstream.Position{ID: "a", Offset: 7}, Needs: upstream.Position{ID: "a", Offset: 9},
		Age: time.Second, Everything: true, Buckets: []upstream.Bucket{0, 5, 300_000},
	}
	if got, ok := decodeMarkers(encodeMarkers(sample)); !ok || !reflect.DeepEqual(got, sample) {
		f.Fatalf("got %+v", got)
	}
	if _, ok := decodeMarkers(nil); ok {
		f.Fatal("a node that hands over nothing passes for one with no markers")
	}
	f.Add(encodeMarkers(sample))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if m, ok := decodeMarkers(encoded); ok {
			if again, _ := decodeMarkers(encodeMarkers(m)); !reflect.DeepEqual(again, m) {
				t.Errorf("%+v became %+v", m, again)
			}
		}
	})
}
