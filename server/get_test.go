package server

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"strconv"
	"testing"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers"
	"tiercache/tiers/local"
)

// dialOwnNode connects to a node with no upstream that runs in this process.
func dialOwnNode(t *testing.T) net.Conn {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log := slog.New(slog.DiscardHandler)
	cfg, err := conf.Load("", conf.Overrides{Listen: "127.0.0.1:0"})
	must(err)
	set, err := loader.New(cfg, log)
	must(err)
	alone, err := cluster.New(nil, cfg.Timeout(), log)
	must(err)
	node, err := tiers.New(cfg, set, tiers.Parts{L1: local.New(cfg.L1), Peers: alone}, log)
	must(err)
	srv, err := Listen(node, nil, "test", log)
	must(err)
	node.Start(srv.Observer(), nil)
	go srv.Serve()
	client, err := net.Dial("tcp", srv.Addr().String())
	must(err)
	t.Cleanup(func() {
		client.Close()
		srv.Shutdown(context.Background())
		node.Close()
		node.L1.Close()
	})
	return client
}

func TestAHitAllocatesNothing(t *testing.T) {
	const keys = 100
	client := dialOwnNode(t)
	var sets, oks, gets, values []byte
	for i := range keys {
		key, value := "key:"+strconv.Itoa(i), "value:"+strconv.Itoa(i)
		sets, oks = resp.AppendCommand(sets, "SET", key, value), append(oks, resp.OK...)
		gets, values = resp.AppendCommand(gets, "GET", key), resp.AppendBulk(values, value)
	}
	got := make([]byte, len(values))
	exchange := func(requests, want []byte) {
		if _, err := client.Write(requests); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(client, got[:len(want)]); err != nil || !bytes.Equal(got[:len(want)], want) {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	exchange(sets, oks)
	// The count is of the whole process, and rounds down: the race detector makes sync.Pool lose a quarter of its items.
	if allocs := testing.AllocsPerRun(500, func() { exchange(gets, values) }); allocs > 1 {
		t.Errorf("%v allocations for each %d hits", allocs, keys)
	}
}
