package bounds_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"tiercache/internal/testbed"
)

func TestClientsLeaveTheNodeItsDescriptors(t *testing.T) {
	t.Parallel()
	const limit, refusal = 400, "ERR max number of clients reached"
	limited := filepath.Join(t.TempDir(), "limited")
	script := fmt.Sprintf("#!/bin/sh\nulimit -n %d\nexec %q \"$@\"\n", limit, testbed.NodeBinary(t))
	if err := os.WriteFile(limited, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 10s, dead_after: 20s}", redis.URL()), testbed.Binary(limited), testbed.Env("GOMAXPROCS=2"))
	node.WaitLog("too few descriptors for limits.max_clients")
	first := node.Dial()
	first.Do("PING")
	most, _ := strconv.Atoi(node.InfoSection("clients")["maxclients"])

	var crowd []*testbed.Conn
	for {
		client := node.Dial()
		if client.Do("PING").String() == refusal {
			break
		}
		crowd = append(crowd, client)
	}
	if len(crowd) <= limit/2 || len(crowd) > most {
		t.Fatalf("%d clients were admitted, with %d descriptors and maxclients %d", len(crowd), limit, most)
	}

	// Each would take a second descriptor. One that is refused frees its first.
	subscribed := 0
	for _, client := range crowd {
		switch reply := client.Do("SUBSCRIBE", "news"); {
		case !reply.IsError():
			subscribed++
		case reply.String() != refusal:
			t.Fatalf("SUBSCRIBE: %s", reply)
		}
	}
	if subscribed == 0 || subscribed == len(crowd) {
		t.Fatalf("%d of %d clients subscribed", subscribed, len(crowd))
	}
	for db := range 16 { // each needs new shared connections
		first.Do("SELECT", strconv.Itoa(db))
		if set, added := first.Do("SET", "k", "v"), first.Do("ZADD", "z", "1", "a"); set.IsError() || added.IsError() {
			t.Fatalf("database %d: %q, %q", db, set, added)
		}
	}
}
