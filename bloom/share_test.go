package bloom

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/loader"
)

func TestOneScanServesTheClusterItsJoinersAndAPurge(t *testing.T) {
	t.Parallel()
	d := &database{rows: 1000}
	nodes := trio(t, d)
	for _, n := range nodes {
		n.Add(n.loader, "written")
	}
	nodes = append(nodes, start(t, d, join(nodes[0])))
	expect(Maybe, key(999), nodes...)
	expect(Maybe, "written", nodes...)
	expect(No, "unannounced", nodes...)
	expectScans(t, d, 1)

	d.insert("unannounced")
	for _, n := range nodes {
		n.Rebuild(n.loader)
		expect(Pass, "unannounced", n)
	}
	expect(Maybe, "unannounced", nodes...)
	expectScans(t, d, 2)
}

func TestScheduledRebuildIsShared(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	nodes := trio(t, d, settings(func(b *conf.Bloom) { b.Rebuild = 2 * time.Second }))
	d.insert("unannounced")
	for _, n := range nodes {
		n.eventually("the row is found", func() bool { return n.verdict("unannounced") == Maybe })
	}
	expectScans(t, d, 2)
}

func TestKeyOnItsWayToThePeerIsStillFound(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	a := start(t, d)
	awaitState(Active, a)
	b := prepare(t, d, join(a))
	b.eventually("it is in step", b.cluster.InStep)
	// b was told of the key before it had a filter, and a is told only while b waits.
	b.Add(b.loader, "late")
	b.awaitNotes = func(context.Context) { a.Add(a.loader, "late") }
	b.eventually("the nodes meet", func() bool {
		return len(a.cluster.Members()) == 2 && len(b.cluster.Members()) == 2 && a.cluster.InStep()
	})
	b.load()
	expect(Maybe, "late", b)
	expectScans(t, d, 1)
}

func TestPeerThatHearsFromFewerMembersDoesNotHandOnItsFilter(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	n := start(t, d)
	awaitState(Active, n)
	ask := func(members ...string) []byte {
		encoded, err := json.Marshal(request{
			Format: format, Loader: "product", Identity: n.of(n.loader).identity(), MaxAge: math.MaxInt64, Members: members,
		})
		must(t, err)
		reply, err := n.onRequest(t.Context(), encoded)
		must(t, err)
		return reply
	}
	n.eventually("the filter is handed on", func() bool { return len(ask(n.cluster.Name())) > 0 })
	if len(ask(n.cluster.Name(), "other")) != 0 {
		t.Fatal("a filter that may lack the other's keys was handed on")
	}
}

func TestNodeThatMissedNotesFetchesAgain(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	a := prepareWithTimeout(t, d, shortTimeout)
	a.load()
	b := prepareWithTimeout(t, d, shortTimeout, proxied, join(a))
	b.load()
	awaitState(Active, a, b)
	b.proxy.Cut()
	a.eventually("the peer lags", func() bool {
		return slices.ContainsFunc(a.cluster.Members(), func(m cluster.Member) bool { return m.Lagging })
	})
	d.insert("missed")
	a.Loaded(a.loader, "missed", Verify, true)
	b.proxy.Heal()
	b.eventually("it has the key", func() bool { return b.Test(b.loader, "missed") == Maybe })
}

func TestAnotherNodeScansWhenTheScannerGoes(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	nodes := trio(t, d)
	release, before := d.hold(), d.scanCount()
	for _, n := range nodes {
		n.Rebuild(n.loader)
	}
	awaitScans(t, d, before+1)
	i := slices.IndexFunc(nodes, func(n *node) bool { return n.Stats()[0].Scanned == 0 })
	if i < 0 {
		t.Fatal("no node is scanning")
	}
	nodes[i].cluster.Close()
	nodes[i].Close()
	release()
	expect(Maybe, key(1), slices.Delete(nodes, i, i+1)...)
	expectScans(t, d, before+2)
}

func TestFailedScanMakesEveryNodeReady(t *testing.T) {
	t.Parallel()
	d := &database{failure: errors.New("refused")}
	a := start(t, d)
	b := start(t, d, join(a))
	a.eventually("both are ready", func() bool { return a.Ready() && b.Ready() })
	d.change(func() { d.failure = nil })
	expect(No, key(1), a, b)
}

func TestOwnersFailedScanIsNotRepeatedByTheOthers(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	nodes := trio(t, d, func(n *node) { n.minPause = time.Hour })
	before := d.scanCount()
	d.change(func() { d.failure = errors.New("refused") })
	f := nodes[0].of(nodes[0].loader)
	owner, _ := nodes[0].cluster.Sharing("").Owner(f.jobName())
	i := slices.IndexFunc(nodes, func(n *node) bool { return n.cluster.Name() == owner })
	for _, n := range slices.Concat(nodes[i:], nodes[:i]) {
		n.Rebuild(n.loader)
		awaitState(Failed, n)
	}
	expectScans(t, d, before+1)
}

func TestJoinerRefusesAScanThatLacksTheMissedRow(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	rowExists := func(n *node) {
		n.minPause = time.Hour
		n.Filters.load = func(*loader.Loader, string, loader.Priority) (loader.Row, error) { return loader.Row{Found: true}, nil }
	}
	a := start(t, d, rowExists)
	awaitState(Active, a)
	a.Loaded(a.loader, "unlisted", Verify, true)
	awaitState(Failed, start(t, d, rowExists, join(a)))
}

func TestNodesWhoseLoadersDifferScanForThemselves(t *testing.T) {
	t.Parallel()
	a := start(t, &database{extra: []string{"a"}})
	awaitState(Active, a)
	b := prepareWithTimeout(t, &database{extra: []string{"b"}}, shortTimeout, join(a), func(n *node) { n.loader.Fingerprint++ })
	b.load()
	expect(Maybe, "b", b)
	expect(No, "b", a)
}

func TestVerifyRateIsSharedAndAMissStopsEveryNode(t *testing.T) {
	t.Parallel()
	d := &database{rows: 10}
	nodes := trio(t, d, settings(func(b *conf.Bloom) { b.VerifyRate = 30 }))
	n, began := nodes[0], time.Now()
	expect(Verify, "unannounced", n)
	for id := range 1000 {
		n.verdict(key(100 + id))
	}
	if got := n.Stats()[0].Verified; got < 10 || float64(got) > 10+10*time.Since(began).Seconds() {
		t.Fatalf("%d verified in %s", got, time.Since(began))
	}
	d.insert("unannounced")
	release := d.hold()
	n.Loaded(n.loader, "unannounced", Verify, true)
	awaitState(Bypassed, nodes...)
	release()
	expect(Maybe, "unannounced", nodes...)
	if got := n.Stats()[0].FoundByVerify; got != 1 {
		t.Fatalf("found by verify: %d", got)
	}
}

func TestNoWrittenKeyIsDeniedThroughConstantRebuilds(t *testing.T) {
	t.Parallel()
	d := &database{}
	nodes := trio(t, d, settings(func(b *conf.Bloom) { b.Rebuild = time.Millisecond }))
	for id := 0; d.scanCount() < 4; id++ {
		d.change(func() { d.rows++ })
		for _, n := range nodes {
			n.Add(n.loader, key(id))
		}
		for _, n := range nodes {
			for back := max(0, id-50); back <= id; back++ {
				if n.Test(n.loader, key(back)) == No {
					t.Fatalf("%s was denied", key(back))
				}
			}
		}
		time.Sleep(time.Millisecond) // a pace that leaves the other tests some CPU
	}
}

func FuzzDecodeTable(f *testing.F) {
	small := newTable(0, 0.5)
	small.began = time.Now()
	valid := encodeTable(small, new(sync.Mutex), small.began)
	f.Add(valid)
	f.Add(valid[:len(valid)-8])
	f.Add(make([]byte, 64))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		now := time.Now()
		got, err := decodeTable(encoded, now)
		if err != nil {
			return
		}
		if got.add(7); !got.has(7) {
			t.Fatal("an added key is missing")
		}
		if again := encodeTable(got, new(sync.Mutex), now); len(again) != len(encoded) {
			t.Fatalf("%d bytes became %d", len(encoded), len(again))
		}
	})
}
