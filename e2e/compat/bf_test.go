package compat_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func TestBloomCommands(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	c.send("BF.EXISTS f a", "BF.INFO f", "BF.ADD f a", "BF.ADD f a", "BF.MADD f a b", "BF.MEXISTS f a c b", "EXISTS f", "BF.INFO f items")
	c.next(":0", "-ERR not found", ":1", ":0", "[:0 :1]", "[:1 :0 :1]", ":1", "[:2]")
	c.want("BF.INFO f", "[+Capacity :100 +Size :*")
	c.send("MULTI", "BF.ADD f c", "BF.RESERVE g x 1", "BF.INFO f ITEMS", "EXEC")
	c.next("+OK", "+QUEUED", "+QUEUED", "+QUEUED", "[:1 -ERR bad error rate [:3]]")
	c.send("BF.RESERVE fixed 0.0001 2 NONSCALING", "BF.MADD fixed a b c d", "BF.INFO fixed EXPANSION")
	c.next("+OK", "[:1 :1 -ERR non scaling filter is full]", "[nil]")
	c.send("BF.RESERVE grows 0.0001 1 EXPANSION 3", "BF.MADD grows a b c d e", "BF.INFO grows FILTERS", "BF.INFO grows CAPACITY")
	c.next("+OK", "[:1 :1 :1 :1 :1]", "[:3]", "[:13]")
	c.want("MSET text hello other TCBF", "+OK")
	for command, reply := range map[string]string{
		"BF.RESERVE f 0.1 10": "-ERR item exists", "BF.RESERVE g 1 10": "-ERR (0 < error rate range < 1)*", "BF.RESERVE g 0.1 x": "-ERR bad capacity",
		"BF.RESERVE g 0.1 0": "-ERR (capacity should be larger than 0)", "BF.RESERVE g 0.1 1 EXPANSION": "-ERR no expansion",
		"BF.RESERVE g 0.1 1 NONSCALING EXPANSION 2": "-Nonscaling filters cannot expand", "BF.RESERVE g 0.001 4000000000": "-ERR could not create filter",
		"BF.ADD f": "-ERR wrong number of arguments for 'bf.add' command", "BF.INFO f x": "-Invalid information value",
		"BF.ADD text a": "-WRONGTYPE*", "BF.INFO other": "-WRONGTYPE*", "BF.EXISTS text a": ":0", "EXISTS g": ":0",
	} {
		c.want(command, reply)
	}

	other := dial(t, startNode(t, upstreamAt(redis.URL())).Endpoint, resp.RESP3)
	other.send("BF.ADD f d", "BF.MEXISTS f a z", "BF.INFO f ITEMS", "BF.INFO fixed")
	other.next("#t", "[#t #f]", "%[+Number of items inserted :4]", "%[+Capacity :2 +Size :43 +Number of filters :1 +Number of items inserted :2 +Expansion rate nil]")

	// Filters outlive the node that made them, so these bytes may change only with the version.
	const stored = "544342460100000000000000013f1a36e2eb1c432d000000020000000200000008000e2b029116008acce2"
	if got := hex.EncodeToString(redis.Do("GET", "fixed").Bytes()); got != stored {
		t.Errorf("the stored form is %s, want %s", got, stored)
	}
	redis.Do("SETRANGE", "f", "4", "\x02")
	c.want("BF.EXISTS f a", "-ERR the filter has format 2*")
}

func TestBloomFalsePositiveRate(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	found := func(command, prefix string, items int) (count int) {
		for first := 0; first < items; first += 1000 {
			args := strings.Fields(command)
			for i := range 1000 {
				args = append(args, fmt.Sprint(prefix, first+i))
			}
			count += strings.Count(show(c.Do(args...)), ":1")
		}
		return count
	}
	const members, strangers = 3000, 20_000
	c.want("BF.RESERVE sized 0.01 3000 NONSCALING", "+OK")
	for _, key := range []string{"sized", "grown"} {
		found("BF.MADD "+key, "member", members)
		if n := found("BF.MEXISTS "+key, "member", members); n != members {
			t.Errorf("%s: found %d of %d members", key, n, members)
		}
		rate := float64(found("BF.MEXISTS "+key, "stranger", strangers)) / strangers
		if t.Logf("%s: %.4f", key, rate); rate < 0.005 || rate > 0.013 {
			t.Errorf("%s: the rate of false positives is %.4f, want about 0.01", key, rate)
		}
	}
}

func TestBloomCommandsOnRedisCluster(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartRedisCluster(t, 2, 0)
	node := startNode(t, fmt.Sprintf("upstream: {cluster: {addrs: [%s]}, timeout: 10s, dead_after: 20s}", strings.Join(cluster.Addrs(), ", ")))
	c := dial(t, node.Endpoint, resp.RESP2)
	for _, key := range []string{"a", "b"} { // one on each master
		c.send("BF.ADD "+key+" x", "MULTI", "BF.MEXISTS "+key+" x y", "EXEC")
		c.next(":1", "+OK", "+QUEUED", "[[:1 :0]]")
	}
}

// This Redis has a BF.ADD, and lists it: it is SADD under that name.
func TestBloomCommandsThatRedisHasAreForwarded(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, testbed.Args("--rename-command", "sadd", "bf.add"))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() { listener.Close(); relays.Wait() })
	relays.Go(func() {
		for node, err := listener.Accept(); err == nil; node, err = listener.Accept() {
			relays.Go(func() { relayRenaming(node, redis.Addr) })
		}
	})
	c := dial(t, startNode(t, upstreamAt("redis://"+listener.Addr().String())).Endpoint, resp.RESP2)
	c.want("BF.ADD f a", ":1")
	c.want("TYPE f", "+set")
}

func relayRenaming(node net.Conn, addr string) {
	defer node.Close()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() { _, _ = io.Copy(conn, node); conn.Close() }()
	for redis := (&testbed.Conn{Conn: conn}); err == nil; {
		var reply resp.Value
		if reply, err = redis.TryReceive(testbed.Patience); err == nil {
			_, err = node.Write(bytes.Replace(reply, []byte("$4\r\nsadd\r\n"), []byte("$6\r\nbf.add\r\n"), 1))
		}
	}
}
