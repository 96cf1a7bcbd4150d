package topology_test

import (
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func expectUnconfirmed(t *testing.T, client *testbed.Conn) {
	t.Helper()
	for range 2 {
		if reply := client.Do("WAIT", "0", "0"); !strings.Contains(reply.String(), "may have been lost") {
			t.Fatalf("WAIT: got %q, want an error", reply)
		}
	}
}

func TestWaitCountsNoReplicaThatLacksTheWrite(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	replica := testbed.StartReplica(t, redis)
	client := startBefore(t, redis.Addr, "").Dial()
	client.SendRaw("MSET a 1 b 1\r\nSELECT 2\r\nZADD z 1 a\r\nSELECT 0\r\nWATCH a\r\nMULTI\r\nINCR a\r\nEXEC\r\nWAIT 1 0\r\n")
	expectReplies(t, client, "OK", "OK", "1", "OK", "OK", "OK", "QUEUED", "[2]", "1")
	expect(t, replica, "GET a", "2")
	expect(t, redis, "KEYS tiercache:*", "[]")

	replica.Freeze()
	defer replica.Thaw()
	client.SendRaw("INCR a\r\nMULTI\r\nWAIT 1 0\r\nEXEC\r\n")
	expectReplies(t, client, "3", "OK", "QUEUED", "[0]")

	expect(t, redis, "CONFIG SET maxmemory 1", "OK")
	expect(t, client, "DEL b", "1")
	expect(t, client, "WAIT 1 20", "0")
	expect(t, redis, "CONFIG SET maxmemory 0", "OK")

	expect(t, redis, "ACL SETUSER default resetkeys ~a", "OK")
	expect(t, client, "INCR a", "4")
	expectError(t, client, "WAIT 1 20", "NOPERM")
}

func TestWaitDoesNotConfirmAWriteFromBeforeARestart(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := startBefore(t, redis.Addr, "")
	client, writesOn, reader := node.Dial(), node.Dial(), node.Dial()
	expect(t, client, "SET a 1", "OK")
	expect(t, writesOn, "SET b 1", "OK")
	expect(t, reader, "LLEN list", "0")
	redis.Restart()
	await(t, node, "DBSIZE", "0")

	expectUnconfirmed(t, client)
	client.SendRaw("SET a 1\r\nWAIT 0 0\r\n")
	expectReplies(t, client, "OK", "0")

	expect(t, writesOn, "SET c 1", "OK")
	expectUnconfirmed(t, writesOn)
	expect(t, reader, "WAIT 0 0", "0")
}

func TestWaitDoesNotAskAnotherServerThanTookTheWrite(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]string{
		"on a shared connection":   {"SET a 1"},
		"on another":               {"HELLO 3", "ZADD z 1 a"},
		"in another database":      {"SELECT 1", "SET a 1", "SELECT 0"},
		"on a borrowed connection": {"WATCH a", "MULTI", "SET a 1", "EXEC"},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
			client := startBefore(t, proxy.Addr, "").Dial()
			if name != "on a shared connection" { // which leaves WAIT a connection to the first server
				expect(t, client, "WAIT 0 0", "0")
			}
			proxy.Retarget(testbed.StartRedis(t).Addr)
			for _, command := range writes {
				if reply := client.Do(strings.Fields(command)...); reply.IsError() {
					t.Fatalf("%s: %s", command, reply)
				}
			}
			expectUnconfirmed(t, client)
		})
	}
}

// The first SET under a prefix waits for Redis to report on it, which a server that has been left never will.
func TestWriteThatFindsTheNewMasterDoesNotWaitForTheOld(t *testing.T) {
	t.Parallel()
	proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
	node := startBefore(t, proxy.Addr, "timeout: 2m, dead_after: 2m")
	expect(t, node, "GET tracked:1", "nil")
	proxy.Retarget(testbed.StartRedis(t).Addr)
	defer proxy.HoldOn(testbed.ToServer, "BCAST\r\n$6\r\nPREFIX\r\n$4\r\nnew:").Release()
	expect(t, node, "SET new:1 1", "OK")
}
