package clustermode_test

import (
	"cmp"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestSlotsNodeOwnsItsLoadsOnceAllHaveThePort(t *testing.T) {
	t.Parallel()
	s := shop.New(t, testbed.Postgres(t)).Timeout(20 * time.Second).Loader("product")
	s.Extra = "computed: {pages: {key: 'page:<id:int>'}}\n"
	without := s.Config()
	s.Extra += testbed.ClusterMode
	nodes := start(t, 2, s.Config())
	m := mapOf(t, nodes[0])

	// ownerOf checks that the nodes agree on it, and gives its cluster port.
	ownerOf := func(key string, nodes ...*testbed.Node) (port string) {
		var owner string
		for _, n := range nodes {
			said := strings.Replace(shop.Explain(t, n, key, "owner"), "this node", n.ClusterAddr, 1)
			owner = cmp.Or(owner, said)
			if equal(t, "the owner of "+key, said, owner); owner == n.ClusterAddr {
				port = n.ClusterPort.Addr
			}
		}
		return port
	}
	awaitSharers := func(nodes ...*testbed.Node) {
		for _, n := range nodes {
			testbed.Eventually(t, "the nodes load for each other", func() bool {
				return strings.HasSuffix(n.Info()["tiercache_database_shop"], "sharers="+strconv.Itoa(len(nodes)))
			})
		}
	}
	awaitSharers(nodes...)
	for id := 1; id <= 20; id++ {
		for _, key := range []string{shop.Key("product", id), shop.Key("page", id)} {
			equal(t, "the owner of "+key, ownerOf(key, nodes...), m.of(key))
		}
	}
	wantOneQuery := func(id int, nodes ...*testbed.Node) {
		queries, pause := s.Queries("product"), s.DB.Pause(id, 10)
		var readers []*testbed.Conn
		coalesced := shop.Sum("coalesced", nodes...)
		for _, n := range nodes {
			readers = append(readers, n.Dial())
			readers[len(readers)-1].Send("GET", shop.Key("product", id))
		}
		testbed.Eventually(t, "the reads share a load", func() bool { return shop.Sum("coalesced", nodes...) >= coalesced+len(nodes)-1 })
		pause.Resume()
		for _, reader := range readers {
			equal(t, "the price", reader.Receive().String(), "10")
		}
		s.WantQueries(t, "product", queries+1)
	}
	wantOneQuery(1, nodes...)

	mixed := append([]*testbed.Node{testbed.Join(t, nodes, without)}, nodes...)
	awaitSharers(mixed...)
	for _, n := range nodes {
		n.WaitInfo("tiercache_slots_own_loads", "0")
	}
	equal(t, "the slots have not moved", *awaitHolders(t, nodes...) == *m, true)
	for id := 1; id <= 20; id++ {
		ownerOf(shop.Key("product", id), mixed...)
	}
	wantOneQuery(2, mixed...)
}
