package faults_test

import (
	"flag"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

var (
	reads       = flag.Int("reads", 3000, "how many reads TestReadsFollowWrites makes")
	frozenReads = flag.Int("frozen-reads", 100, "how many rounds of reads TestReadsGoOnWhileFrozen makes on each node")
)

const drillConfig = `
upstream: {url: %q, timeout: %v}
databases:
  shop: {url: %q, timeout: 10s}
loaders:
  product: {key: "product:<id:int>", query: "SELECT version FROM product WHERE id = :id", format: value, ttl: 1h}
`

type drill struct {
	db    *testbed.Database
	redis *testbed.Redis
	nodes []*testbed.Node
}

// startDrill gives each product its id as its version.
func startDrill(t *testing.T, products int, timeout time.Duration) drill {
	d := drill{db: testbed.Postgres(t), redis: testbed.StartRedis(t)}
	d.db.Exec(fmt.Sprintf("CREATE TABLE product (id int PRIMARY KEY, version bigint); INSERT INTO product SELECT id, id FROM generate_series(1, %d) id", products))
	d.nodes = testbed.StartCluster(t, nodeCount, fmt.Sprintf(drillConfig, d.redis.URL(), timeout, d.db.URL))
	for _, n := range d.nodes {
		n.WaitInfo("tiercache_upstream", "up")
	}
	return d
}

// With no faults, each acknowledged write is followed by a read through each other node.
// Other readers keep a copy or a read of the old value under way on every node.
func TestReadsFollowWrites(t *testing.T) {
	t.Parallel()
	const writers = 32
	d := startDrill(t, writers, 10*time.Second)
	d.db.DB.SetMaxIdleConns(writers)
	name := func(writer int) string {
		return fmt.Sprintf("%s:%d", []family{product, plain, plain, plain}[writer%4], writer+1)
	}
	var (
		made, old atomic.Int64
		clients   sync.WaitGroup
	)
	busy := func() bool { return made.Load() < int64(*reads) && !t.Failed() }
	for _, n := range d.nodes {
		conn, everyKey := n.Dial(), []string{"MGET"}
		for writer := range writers {
			everyKey = append(everyKey, name(writer))
		}
		clients.Go(func() {
			for busy() {
				if reply, err := conn.Try(everyKey...); err != nil || reply.IsError() {
					t.Errorf("MGET: %q, %v", reply, err)
				}
			}
		})
	}
	for writer := range writers {
		key, conns := name(writer), []*testbed.Conn{d.nodes[0].Dial(), d.nodes[1].Dial(), d.nodes[2].Dial()}
		clients.Go(func() {
			for version := 100; busy(); version++ {
				command := []string{"SET", key, strconv.Itoa(version)}
				if writer%4 == 0 {
					command = []string{"DEL", key}
					if _, err := d.db.DB.Exec("UPDATE product SET version = $1 WHERE id = $2", version, writer+1); err != nil {
						t.Error(err)
					}
				}
				if reply, err := conns[version%nodeCount].Try(command...); err != nil || reply.IsError() {
					t.Errorf("%v: %q, %v", command, reply, err)
				}
				for other := 1; other < nodeCount; other++ {
					if reply, err := conns[(version+other)%nodeCount].Try("GET", key); err != nil || reply.String() != strconv.Itoa(version) {
						old.Add(1)
						t.Errorf("GET %s: %q, %v; want %d", key, reply, err, version)
					}
					made.Add(1)
				}
			}
		})
	}
	clients.Wait()
	t.Logf("%d reads followed a write through another node, and %d were wrong", made.Load(), old.Load())
}

// Every read of a cached or loadable key is answered, rightly. The times are only reported.
func TestReadsGoOnWhileFrozen(t *testing.T) {
	t.Parallel()
	rounds := *frozenReads
	d := startDrill(t, 1+4*rounds, timeout)
	d.redis.Do("SET", "banner", "1")
	unread := 2
	for _, frozen := range []struct {
		name string
		*testbed.Process
	}{{"Redis", d.redis.Process}, {"a node", d.nodes[2].Process}} {
		for _, n := range d.nodes {
			n.WaitInfo("tiercache_upstream", "up")
			n.Do("MGET", "banner", "product:1")
		}
		frozen.Freeze()
		var readers sync.WaitGroup
		for i, n := range d.nodes[:2] {
			conn, first := n.Dial(), unread
			unread += rounds
			readers.Go(func() {
				var waits []time.Duration
				var longestOther time.Duration
				for id := first; id < first+rounds; id++ {
					for key, want := range map[string]int{"banner": 1, "product:1": 1, fmt.Sprint("product:", id): id} {
						began := time.Now()
						if reply, err := conn.Try("GET", key); err != nil || reply.String() != strconv.Itoa(want) {
							t.Errorf("with %s frozen, GET %s: %q, %v", frozen.name, key, reply, err)
							return
						}
						if took := time.Since(began).Round(100 * time.Microsecond); took > timeout/2 {
							waits = append(waits, took)
						} else {
							longestOther = max(longestOther, took)
						}
					}
				}
				t.Logf("with %s frozen, %d reads on node %d: these waited: %v; the longest of the rest took %v", frozen.name, 3*rounds, i, waits, longestOther)
				if len(waits) > rounds/10 {
					t.Errorf("with %s frozen, reads go on waiting for it", frozen.name)
				}
			})
		}
		readers.Wait()
		frozen.Thaw()
	}
}
