package topology_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

func expectRefused(t *testing.T, s server, command string) {
	t.Helper()
	if got := s.Do(strings.Fields(command)...); !got.IsError() || !strings.Contains(got.String(), "is refused by tiercache") {
		t.Fatalf("%s: got %q, want a refusal", command, got)
	}
}

// runForEver keeps a Redis busy with a script, and returns the connection that waits for it.
func runForEver(t *testing.T, r *testbed.Redis) *testbed.Conn {
	t.Helper()
	expect(t, r, "CONFIG SET busy-reply-threshold 10", "OK")
	runner := r.Dial()
	runner.Send("EVAL", "while true do end", "0")
	testbed.Eventually(t, "Redis is busy", func() bool { return r.Do("PING").Code() == "BUSY" })
	return runner
}

func TestCommandsWithNoKeyCoverEveryMasterOrAreRefused(t *testing.T) {
	t.Parallel()
	c := calmCluster(t, 3, 0)
	node := testbed.StartNode(t, openShop(t).config(viaCluster(c)))
	await(t, node, "MSET a 1 b 2 c 3", "OK") // one on each master

	t.Run("refusal is the default", func(t *testing.T) {
		for _, command := range []string{"EVAL return 0", "FCALL_RO f 0", "MEMORY STATS", "LATENCY LATEST", "ACL SETUSER u", "DEBUG SLEEP 0", "WAIT 0 0"} {
			expectRefused(t, node, command)
		}
		for _, command := range []string{"TIME", "COMMAND COUNT", "CONFIG GET save", "MEMORY HELP", "FUNCTION LIST", "EVAL return 1 a"} {
			if reply := node.Do(strings.Fields(command)...); reply.IsError() {
				t.Fatalf("%s: %s", command, reply)
			}
		}
		expect(t, node, "RPUSH ids a b c", "3")
		expectError(t, node, "SORT ids ALPHA GET *x", "ERR")
		expect(t, node, "DEL ids", "1")
	})

	t.Run("in MULTI", func(t *testing.T) {
		client := node.Dial()
		for _, command := range []string{"FLUSHALL", "DBSIZE", "KEYS *", "SCAN 0", "SCRIPT LOAD return", "SCRIPT KILL", "EVAL return 0", "WAIT 0 0"} {
			expect(t, client, "MULTI", "OK")
			expectRefused(t, client, command)
			expectError(t, client, "EXEC", "EXECABORT")
		}
		client.SendRaw("MULTI\r\nPING\r\nPUBLISH news x\r\nSTRLEN a\r\nEXEC\r\nDBSIZE\r\n")
		expectReplies(t, client, "OK", "QUEUED", "QUEUED", "QUEUED", "[PONG 0 1]", "3")
	})

	t.Run("CONFIG SET and INFO", func(t *testing.T) {
		keyOfMaster := map[*testbed.Redis]string{c.MasterOf("a"): "a", c.MasterOf("b"): "b", c.MasterOf("c"): "c"}
		expect(t, node, "CONFIG SET maxmemory 100mb", "OK")
		expect(t, node, "CONFIG RESETSTAT", "OK")
		for _, master := range c.Masters {
			expect(t, master, "CONFIG GET maxmemory", "[maxmemory 104857600]")
			expect(t, master, "LOLWUT VERSION x", "ERR value is not an integer or out of range")
			master.Do("GET", keyOfMaster[master])
		}
		info := node.InfoSection("everything")
		for name, want := range map[string]string{
			"maxmemory": "314572800", "maxmemory_human": "300.00M", "keyspace_hits": "3", "errorstat_ERR": "count=3",
			"db0": "keys=3,expires=0,avg_ttl=0", "cmdstat_lolwut": "calls=3,", "rdb_last_bgsave_status": "ok",
		} {
			if !strings.HasPrefix(info[name], want) {
				t.Errorf("%s is %q, want %q", name, info[name], want)
			}
		}
		used, _ := strconv.ParseFloat(info["used_memory"], 64)
		if want := fmt.Sprintf("%.2fM", used/(1<<20)); info["used_memory_human"] != want {
			t.Errorf("used_memory_human is %s, want %s", info["used_memory_human"], want)
		}
	})

	t.Run("SLOWLOG", func(t *testing.T) {
		expect(t, node, "SLOWLOG RESET", "OK")
		for _, master := range c.Masters {
			master.Dial().SendRaw("MULTI\r\nCONFIG SET slowlog-log-slower-than 0\r\nECHO slow\r\nCONFIG SET slowlog-log-slower-than -1\r\nEXEC\r\n")
			await(t, master, "CONFIG GET slowlog-log-slower-than", "[slowlog-log-slower-than -1]")
		}
		all := node.Do("SLOWLOG", "GET", "-1")
		if n := strings.Count(show(all), "[ECHO slow]"); n != 3 {
			t.Fatalf("%d of 3 masters' entries: %s", n, show(all))
		}
		expect(t, node, "SLOWLOG LEN", strconv.Itoa(len(all.Elements())))
		if n := len(node.Do("SLOWLOG", "GET", "2").Elements()); n != 2 {
			t.Fatalf("SLOWLOG GET 2 gives %d entries", n)
		}
	})

	t.Run("PUBSUB", func(t *testing.T) {
		for _, master := range c.Masters {
			direct := master.Dial()
			defer direct.Close()
			expect(t, direct, "SUBSCRIBE direct", "[subscribe direct 1]")
		}
		client := node.Dial()
		defer client.Close()
		client.SendRaw("SSUBSCRIBE a\r\nSSUBSCRIBE b\r\nSSUBSCRIBE c\r\n")
		expectReplies(t, client, "[ssubscribe a 1]", "[ssubscribe b 2]", "[ssubscribe c 3]")
		expect(t, node, "PUBSUB CHANNELS", "[direct]")
		expect(t, node, "PUBSUB NUMSUB direct none", "[direct 3 none 0]")
		expect(t, node, "PUBSUB SHARDCHANNELS", "[a b c]")
		expect(t, node, "PUBSUB SHARDNUMSUB a b c", "[a 1 b 1 c 1]")
		expect(t, client, "SUNSUBSCRIBE b", "[sunsubscribe b 2]")
		expect(t, client, "UNSUBSCRIBE", "[unsubscribe nil 0]")
	})

	t.Run("SCRIPT KILL finds the busy master", func(t *testing.T) {
		expectError(t, node, "SCRIPT KILL", "NOTBUSY")
		for _, master := range c.Masters {
			runner := runForEver(t, master)
			expect(t, node, "SCRIPT KILL", "OK")
			if reply := runner.Receive(); !strings.Contains(reply.String(), "killed") {
				t.Fatalf("the script got %q", reply)
			}
		}
		await(t, node, "DBSIZE", "3")
	})

	t.Run("keyspace events", func(t *testing.T) {
		expect(t, node, "CONFIG SET notify-keyspace-events E$", "OK")
		client := node.Dial()
		client.SendRaw("SUBSCRIBE news __keyevent@0__:set\r\nPSUBSCRIBE *\r\n")
		expectReplies(t, client, "[subscribe news 1]", "[subscribe __keyevent@0__:set 2]", "[psubscribe * 3]")
		expect(t, node, "PUBSUB NUMSUB __keyevent@0__:set", "[__keyevent@0__:set 1]")
		// The answer to a PING follows whatever the masters had sent before it.
		heard := func(want ...string) {
			t.Helper()
			var got []string
			for message := show(client.Do("PING")); message != "[pong ]"; message = show(client.Receive()) {
				got = append(got, message)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Fatalf("heard %q, want %q", got, want)
			}
		}
		for _, key := range []string{"a", "b", "c"} {
			expect(t, node, "SET "+key+" 1", "OK")
			heard("[message __keyevent@0__:set "+key+"]", "[pmessage * __keyevent@0__:set "+key+"]")
		}

		var witnesses []*testbed.Conn
		for _, master := range c.Masters {
			witness := master.Dial()
			expect(t, witness, "SUBSCRIBE news", "[subscribe news 1]")
			witnesses = append(witnesses, witness)
		}
		node.Do("PUBLISH", "tiercache:own", "hidden")
		node.Do("PUBLISH", "news", "once")
		for _, witness := range witnesses {
			expectReplies(t, witness, "[message news once]")
		}
		heard("[message news once]", "[pmessage * news once]")

		expect(t, client, "PUNSUBSCRIBE", "[punsubscribe * 2]")
		expect(t, node, "PUBSUB NUMPAT", "0")

		move := beginMigration(t, c, "{unused}", addMaster(t, c))
		move.finish()
		expectClosed(t, client)
	})
}

func TestScriptKillWorksFromAnyDatabase(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	client := startBefore(t, redis.Addr, "").Dial()
	expect(t, client, "SELECT 1", "OK")
	runForEver(t, redis)
	expect(t, client, "SCRIPT KILL", "OK")
}
