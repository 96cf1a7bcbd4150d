package compat_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of the random pipelines")
	pipelines = flag.Int("pipelines", 400, "how many random pipelines each protocol gets")
)

func TestRandomPipelinesGetRedisReplies(t *testing.T) {
	t.Parallel()
	bare := testbed.StartRedis(t)
	_, node := startPair(t, "")
	compareAtRandom(t, bare, node, generator{fieldsExpire: hasCommand(bare, "hexpire")})
}

func TestRandomPipelinesWithNoUpstream(t *testing.T) {
	t.Parallel()
	compareAtRandom(t, testbed.StartRedis(t), testbed.StartNode(t, ""), generator{alone: true})
}

func compareAtRandom(t *testing.T, bare *testbed.Redis, node *testbed.Node, g generator) {
	inBothProtocols(t, func(t *testing.T, proto resp.Protocol) {
		g.Rand = rand.New(rand.NewPCG(*seed, uint64(proto)))
		bare.Do("FLUSHALL")
		node.Do("FLUSHALL")
		hitsBefore := l1Answers(t, node)
		// Two clients take turns, so that one's writes meet the other's copies and watches.
		clients := []twin{dialTwin(t, bare, node, proto), dialTwin(t, bare, node, proto)}
		for range *pipelines {
			pick(g, clients).compare(g.pipeline()...)
		}
		if hits := l1Answers(t, node) - hitsBefore; hits < *pipelines/10 {
			t.Errorf("copies gave only %d answers", hits)
		}
	})
}

// twin sends the same commands to a bare Redis and to a node.
type twin struct{ redis, node client }

func dialTwin(t *testing.T, bare *testbed.Redis, node *testbed.Node, proto resp.Protocol) twin {
	t.Helper()
	return twin{dial(t, bare.Endpoint, proto), dial(t, node.Endpoint, proto)}
}

func (w twin) compare(commands ...[]string) {
	w.node.t.Helper()
	var wire []byte
	for _, args := range commands {
		wire = resp.AppendCommand(wire, args...)
	}
	w.redis.SendRaw(string(wire))
	w.node.SendRaw(string(wire))
	var history strings.Builder
	for _, args := range commands {
		want, got := w.redis.Receive(), w.node.Receive()
		fmt.Fprintf(&history, "%.60q -> %.200q\n", args, string(want))
		if !bytes.Equal(got, want) && !sameTTL(args[0], got, want) {
			w.node.t.Fatalf("the node answers %.200q to the last of:\n%s", string(got), &history)
		}
	}
}

// sameTTL allows for the time that passes between the two servers' replies.
func sameTTL(command string, got, want resp.Value) bool {
	slack := map[string]int64{"TTL": 30, "PTTL": 30_000}[command]
	a, _ := got.Int()
	b, _ := want.Int()
	return a > 0 && b > 0 && max(a-b, b-a) < slack
}

// The commands that a node answers itself, with their errors.
func TestConnectionCommandsGetRedisReplies(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	inBothProtocols(t, func(t *testing.T, proto resp.Protocol) {
		w := dialTwin(t, redis, node, proto)
		for _, command := range lines(`AUTH x; AUTH default x; AUTH nobody x; AUTH a b c; HELLO 4; HELLO x; HELLO 3 AUTH; HELLO 3 AUTH nobody x
			CLIENT GETNAME; CLIENT SETNAME é; CLIENT SETNAME worker; CLIENT GETNAME; CLIENT ID 1; CLIENT NO-EVICT on; CLIENT NO-EVICT x
			CLIENT KILL 127.0.0.1:1; CLIENT KILL ID 999999; CLIENT KILL TYPE x; CLIENT KILL SKIPME x; CLIENT KILL x y; CLIENT LIST TYPE x; CLIENT LIST x
			CLIENT UNBLOCK 999999; CLIENT UNBLOCK x; CLIENT UNBLOCK 999999 x; CLUSTER INFO; CLUSTER SLOTS; ASKING
			CLIENT GETREDIR; CLIENT TRACKINGINFO; CLIENT CACHING YES; CLIENT TRACKING x; CLIENT TRACKING ON x; CLIENT TRACKING ON PREFIX a
			CLIENT TRACKING ON REDIRECT 999999; CLIENT TRACKING ON REDIRECT x; CLIENT TRACKING ON OPTIN OPTOUT; CLIENT TRACKING ON BCAST OPTIN
			CLIENT TRACKING ON BCAST PREFIX ab PREFIX a; CLIENT TRACKING ON BCAST PREFIX b NOLOOP; CLIENT TRACKING ON BCAST PREFIX bc; CLIENT TRACKINGINFO; CLIENT TRACKING ON; CLIENT TRACKING OFF
			CLIENT TRACKING ON OPTIN; CLIENT CACHING NO; CLIENT CACHING x; CLIENT CACHING YES; CLIENT TRACKINGINFO; CLIENT TRACKING ON OPTOUT; CLIENT TRACKING OFF
			UNSUBSCRIBE; PUNSUBSCRIBE a; SUNSUBSCRIBE; PING; SUBSCRIBE a; PING; PING x; GET k; UNSUBSCRIBE; GET k
			MULTI; CLIENT SETNAME queued; ECHO x; CLIENT GETNAME; CLUSTER INFO; BLPOP nothing 0; EXEC; MULTI; RESET; EXEC
			SET far v EX 74237200000; GET far; TTL far; TTL far`) {
			w.compare(strings.Fields(command))
		}
	})
}
