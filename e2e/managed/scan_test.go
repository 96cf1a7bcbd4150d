package managed_test

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// withLargeCursors has the master announce a stand-in, whose cursors but 0 are the master's with mask flipped.
func withLargeCursors(t *testing.T, master *testbed.Redis, mask uint64) (addr string) {
	t.Helper()
	flip := func(cursor string) string {
		if n, _ := strconv.ParseUint(cursor, 10, 64); n != 0 {
			return strconv.FormatUint(n^mask, 10)
		}
		return cursor
	}
	addr = standIn(t, master.Addr, func(request resp.Value) resp.Value {
		if args := words(request); args[0] == "SCAN" {
			args[1] = flip(args[1])
			return resp.AppendCommand(nil, args...)
		}
		return request
	}, func(reply resp.Value) resp.Value {
		if page := reply.Elements(); reply.Kind() == '*' && len(page) == 2 && page[0].Kind() == '$' && page[1].Kind() == '*' {
			return append(resp.AppendBulk([]byte("*2\r\n"), flip(page[0].String())), page[1]...)
		}
		return reply
	})
	_, port, _ := net.SplitHostPort(addr)
	expect(t, master, "CONFIG SET cluster-announce-port "+port, "OK")
	return addr
}

func TestScanTakesAnyCursorAndGoesOnAtAnyNode(t *testing.T) {
	t.Parallel()
	masters := testbed.StartRedisCluster(t, 2, 0).Masters
	var addrs []string
	for _, master := range masters {
		addrs = append(addrs, withLargeCursors(t, master, 0xdead_beef_cafe_f00d))
	}
	for i, master := range masters {
		testbed.Eventually(t, "the masters know the stand-ins", func() bool { return strings.Contains(master.Do("CLUSTER", "NODES").String(), addrs[1-i]) })
	}
	settings := config("cluster: {addrs: [%s]}", addrs[0]) + patterns(t)
	nodes := []*testbed.Node{testbed.StartNode(t, settings), testbed.StartNode(t, settings)}
	const count = 200
	for i := range count {
		expect(t, nodes[0], "SET name:"+strconv.Itoa(i)+" v", "OK")
	}

	seen := map[string]bool{}
	for turn, cursor := 0, "0"; turn == 0 || cursor != "0"; turn++ {
		nodes[turn%2].Do("SCAN", cursor) // as if its reply had been lost
		reply := nodes[turn%2].Do("SCAN", cursor)
		if reply.IsError() || turn > count {
			t.Fatalf("SCAN %s, at turn %d: %q", cursor, turn, reply)
		}
		cursor = reply.Elements()[0].String()
		if _, err := strconv.ParseUint(cursor, 10, 64); err != nil {
			t.Fatal(err)
		}
		for _, key := range words(reply.Elements()[1]) {
			seen[key] = true
		}
	}
	if len(seen) != count {
		t.Errorf("the scan found %d keys, want %d", len(seen), count)
	}
	expect(t, nodes[0], "SCAN 1023", "ERR invalid cursor")
	expect(t, nodes[0], "SCAN 2", "ERR invalid cursor")
}
