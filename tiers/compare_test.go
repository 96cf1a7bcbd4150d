package tiers

import (
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// suspect has a node take its first look at the product, which must differ. Its next look waits for goOn.
func (n *node) suspect() (c *comparison, goOn func(), verdict func() Verdict) {
	n.t.Helper()
	key, ended := local.KeyOf(0, product), make(chan Verification, 1)
	c = n.newComparison(n.bindingOf(key), loader.Background, func(all []Verification) { ended <- all[0] })
	n.t.Cleanup(c.wait)
	if c.start(n.t.Context(), []local.Key{key}); len(ended) > 0 {
		n.t.Fatalf("one look gave a verdict: %v", <-ended)
	}
	c.looking.Lock()
	return c, c.looking.Unlock, func() Verdict {
		testbed.Eventually(n.t, "a verdict", func() bool { return len(ended) > 0 })
		return (<-ended).Verdict()
	}
}

func (r *rig) commitPrice(price int) { r.db.Exec("UPDATE products SET price = $1", price) }

func TestValueThatComesBackIsNoDifference(t *testing.T) {
	r := newRig(t, 2)
	looker, writer := r.nodes[0], r.nodes[1]
	r.everyNodeReads(product, "10")
	r.commitPrice(12)
	c, goOn, verdict := looker.suspect()
	writer.del(product).wait()
	r.commitPrice(10)
	writer.del(product).wait()
	r.everyNodeReads(product, "10")
	r.commitPrice(12)

	before := r.db.Executions("FROM products WHERE")
	goOn()
	r.await("the second look", func() bool { return r.db.Executions("FROM products WHERE") > before })
	c.looking.Lock()
	writer.del(product).wait()
	goOn()
	if got := verdict(); got != NotCached {
		t.Fatalf("correct writes gave the verdict %v", got)
	}
}

func TestNodeWithoutTheServiceIsNotCompared(t *testing.T) {
	r := newRig(t, 1)
	n, addr := r.nodes[0], testbed.FreeClusterAddr(t)
	n.get(product).is("10")
	cfg, err := conf.Parse("older", fmt.Appendf(nil, rigConfig, r.redis.Addr, addr, r.seed, r.db.URL, testbed.PausePoint), conf.Overrides{})
	n.must(err)
	older, err := cluster.New(cfg.Cluster, cfg.Timeout(), slog.New(slog.DiscardHandler))
	n.must(err)
	n.must(older.Start())
	defer older.Close()
	r.await("the nodes meet", func() bool { return len(n.Peers.Members()) == 2 && n.Peers.InStep() })

	v, err := n.Verify(t.Context(), local.KeyOf(0, product))
	if n.must(err); v.Summary() != "same as far as compared; not compared: node "+addr {
		t.Errorf("got %v", v)
	}
	for name, state := range map[string]string{product: "a string", "plain": "no copy", "page:1": "no copy"} {
		nodes := n.Inspect(t.Context(), local.KeyOf(0, name)).Nodes
		self := slices.IndexFunc(nodes, func(c NodeCopy) bool { return c.Self })
		if len(nodes) != 2 || !nodes[self].Answered || !strings.Contains(nodes[self].State, state) ||
			nodes[1-self] != (NodeCopy{Addr: addr, State: "its version cannot be asked"}) {
			t.Errorf("%s: got %+v", name, nodes)
		}
	}
}

func TestAuditCountsAndRepairsWithNoUpstream(t *testing.T) {
	t.Parallel()
	db, n := testbed.SQLite(t), &node{t: t}
	db.Exec("CREATE TABLE products (id int, price int); INSERT INTO products VALUES (1, 10), (2, 10), (3, 10)")
	config := func(rate int) []byte {
		return fmt.Appendf(nil, `
databases: {shop: {url: %q, timeout: 1m}}
loaders:
  product: {key: "product:<id:int>", query: "SELECT price FROM products WHERE id = :id", format: value, ttl: 1h, negative_ttl: 1h, audit_rate: %d}
`, db.URL, rate)
	}
	reload := func(rate int) {
		cfg, err := conf.Parse("rig", config(rate), conf.Overrides{})
		n.must(err)
		n.reload(cfg)
		n.StartAudits()
	}
	n.build(config(0))
	n.start()
	began := time.Now()
	for id, want := range []string{none, "10", "10", "10"} {
		n.get(fmt.Sprint("product:", id)).is(want)
	}
	// A new row, a changed one, and one that no longer loads.
	db.Exec("INSERT INTO products VALUES (0, 12), (3, 12); UPDATE products SET price = 12 WHERE id = 1")
	reload(100)
	var counts Audit
	testbed.Eventually(t, "the audit judges every key", func() bool {
		counts = n.Stats().Audits["product"]
		return counts.Right > 0 && counts.Wrong >= 2 && counts.Skipped > 0
	})
	if counts.Wrong != 2 || counts.MaxAge < deleteGrace || counts.MaxAge > time.Since(began) || counts.AgeSum <= counts.MaxAge {
		t.Errorf("got %+v", counts)
	}
	n.get("product:0").is("12")
	n.get("product:1").is("12")
	if reload(50); n.Stats().Audits["product"].Wrong != 2 {
		t.Error("a reload lost the counts")
	}
	if reload(0); len(n.Stats().Audits)+len(n.audits.running) > 0 {
		t.Error("the audit goes on")
	}
}

func FuzzInspection(f *testing.F) {
	f.Add(appendInspected(nil, inspectedCopy{"fresh", 7, holding{holdsValue, value.Digest{Kind: value.Set, Size: 2, Sum: 9}, time.Second, time.Hour}}))
	f.Fuzz(func(t *testing.T, reply []byte) {
		var again []byte
		copies := decodeInspected(reply)
		for _, c := range copies {
			again = appendInspected(again, c)
			s := sighting{}
			s.saw("node", c.holding)
			s.judge(sqlAnswer{}, time.Now())
		}
		if got := decodeInspected(again); !reflect.DeepEqual(got, copies) {
			t.Fatalf("%+v came back as %+v", copies, got)
		}
	})
}
