package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tiercache/internal/testbed"
)

// The drill's stage is a far region, where the readers are. Rows change at home.

const (
	regionsApart = 60 * time.Millisecond
	// oldPrice stands in a row until it is changed to the price that readers expect.
	oldPrice = -1
)

// home is the other region. Its application deletes through its nodes, or else in the far Redis itself.
type home struct {
	st    *stage
	links []*testbed.Proxy
	nodes []*testbed.Node
}

func (st *stage) startHome() *home {
	h, targets := &home{st: st}, []testbed.Endpoint{st.store.Endpoint}
	if st.tiercache {
		targets = st.fronts
	}
	var addrs []string
	for _, target := range targets {
		link := testbed.StartProxy(st, target.Addr)
		link.Delay(testbed.Both, regionsApart/2)
		h.links, addrs = append(h.links, link), append(addrs, link.Addr)
	}
	if st.tiercache {
		config := st.db.config(testbed.StartRedis(st, testbed.Binary(st.redis)), productQuery, "", ", settle: 0s")
		h.nodes = startNodes(st.scope, drillProcesses, config+fmt.Sprintf("regions: {far: {addrs: [%s]}}\n", strings.Join(addrs, ", ")))
	}
	return h
}

func (h *home) dial() *testbed.Conn {
	if h.st.tiercache {
		return h.nodes[0].Dial()
	}
	return testbed.Dial(h.st, h.links[0].Addr)
}

// change commits the right price for some rows, and sends the DEL of their keys.
func (h *home) change(conn *testbed.Conn, first, last int) error {
	h.st.db.Exec("UPDATE products SET price = id % 1000 WHERE id BETWEEN $1 AND $2", first, last)
	del := []string{"DEL"}
	for id := first; id <= last; id++ {
		del = append(del, productKey(id))
	}
	return conn.TrySend(del...)
}

// timeChanges returns how long after each DEL the far region showed the new row, in order.
func (h *home) timeChanges(rows int) (lags []time.Duration) {
	writer, reader := h.dial(), h.st.fronts[len(h.st.fronts)-1].Dial()
	for id := 1; id <= rows; id++ {
		h.st.check(h.change(writer, id, id))
		sent := time.Now()
		for readProduct(reader, id) != nil && time.Since(sent) < testbed.Patience {
			time.Sleep(200 * time.Microsecond)
		}
		lags = append(lags, time.Since(sent))
		writer.Receive()
	}
	slices.Sort(lags)
	return lags
}

func cutRegion(st *stage) {
	const clients, readsPerSecond, timed, deletesAtOnce = 100, 10_000, 200, 100
	keys := st.keys(50_000)
	st.start(plan{rows: keys, query: productQuery, ttl: time.Hour})
	st.db.Exec("UPDATE products SET price = $1 WHERE id <= $2", oldPrice, keys)
	st.preload(keys, time.Hour)
	h := st.startHome()
	lags := h.timeChanges(timed)

	writer := h.dial()
	for _, link := range h.links {
		link.Cut()
	}
	for first := timed + 1; first <= keys; first += deletesAtOnce {
		// Without nodes, the delete is lost with the link.
		if err := h.change(writer, first, min(first+deletesAtOnce-1, keys)); st.tiercache {
			st.check(err)
			writer.Receive()
		}
	}
	if st.tiercache {
		h.nodes[0].Kill()
	}
	time.Sleep(st.drillLength)
	for _, link := range h.links {
		link.Heal()
	}
	healed := time.Now()
	for _, node := range h.nodes[min(1, len(h.nodes)):] {
		testbed.Eventually(st, "the far region has caught up", func() bool { return strings.Contains(node.Info()["tiercache_region_far"], "up=1,backlog=0,") })
	}
	caughtUp := time.Since(healed)
	readers := st.readers(clients, products(keys, true))
	st.record(func() { st.send(readers, st.drillLength, readsPerSecond)() })
	if !st.tiercache {
		return
	}
	slow := lags[len(lags)*99/100]
	st.expect(slow <= regionsApart/2+20*time.Millisecond, "a DEL is seen in the other region within the %v that it travels and 20 ms: p50 is %s, and p99 %s",
		regionsApart/2, formatDuration(lags[len(lags)/2]), formatDuration(slow))
	all := st.readAll(st.nodes[0], keys)
	st.expect(all.requests == keys && all.firstFailure == nil,
		"no old row remains of %d that changed while the link was cut, though the node that took their deletes was killed: the rest caught up in %s", keys-timed, formatDuration(caughtUp))
	st.expectNoFailures()
}
