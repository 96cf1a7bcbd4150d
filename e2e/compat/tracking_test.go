package compat_test

import (
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// hears reads pushes up to the invalidation of key, and fails at one of any other key. A key may be named twice.
func (c client) hears(key string, mayRepeat ...string) {
	c.t.Helper()
next:
	for {
		got := show(c.Receive())
		for _, other := range mayRepeat {
			if got == ">[invalidate ["+other+"]]" {
				continue next
			}
		}
		if want := ">[invalidate [" + key + "]]"; got != want {
			c.t.Fatalf("got %q, want %q", got, want)
		}
		return
	}
}

func TestClientTracking(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	tracked := func(t *testing.T, options string) (c, writer client) {
		c = dial(t, node.Endpoint, resp.RESP3)
		c.want("CLIENT TRACKING ON "+options, "+OK")
		return c, dial(t, node.Endpoint, resp.RESP2)
	}

	t.Run("default", func(t *testing.T) {
		c, writer := tracked(t, "")
		c.send("GET d1", "MGET d2 d3", "LLEN d4", "MULTI", "HGET d5 f", "EXEC")
		c.next("nil", "[nil nil]", ":0", "+OK", "+QUEUED", "[nil]")
		if got := c.Do("EVAL_RO", "return redis.call('GET', KEYS[1])", "1", "d6"); !got.IsNull() {
			t.Fatalf("got %q", got)
		}
		writer.want("SET unread 1", "+OK")
		writer.want("SET d1 1", "+OK")
		c.hears("d1")
		writer.want("SET d1 2", "+OK") // it has not been read again
		for _, key := range []string{"d3", "d4", "d5", "d6"} {
			redis.Do("SET", key, "direct")
			c.hears(key)
		}
		c.want("CLIENT TRACKING OFF", "+OK")
		writer.want("SET d2 1", "+OK")
		c.want("PING", "+PONG")
	})
	t.Run("expiry", func(t *testing.T) {
		c, _ := tracked(t, "")
		c.want("SET brief 1 PX 300", "+OK")
		if !c.do("GET brief").IsNull() {
			c.hears("brief")
		}
	})
	t.Run("OPTIN", func(t *testing.T) {
		c, writer := tracked(t, "OPTIN")
		c.send("GET i1", "CLIENT CACHING YES", "GET i2", "GET i3", "CLIENT CACHING YES", "MULTI", "PTTL i4", "GET i5", "EXEC", "GET i6")
		c.next("nil", "+OK", "nil", "nil", "+OK", "+OK", "+QUEUED", "+QUEUED", "[:-2 nil]", "nil")
		writer.want("MSET i1 1 i3 1 i6 1 i2 1 i5 1", "+OK")
		c.hears("i2")
		c.hears("i5")
	})
	t.Run("OPTOUT", func(t *testing.T) {
		c, writer := tracked(t, "OPTOUT")
		c.send("CLIENT CACHING NO", "GET o1", "GET o2")
		c.next("+OK", "nil", "nil")
		writer.want("MSET o1 1 o2 1", "+OK")
		c.hears("o2")
	})
	t.Run("BCAST", func(t *testing.T) {
		c, writer := tracked(t, "BCAST PREFIX user: PREFIX cart:")
		writer.want("MSET other 1 user:1 1", "+OK")
		c.hears("user:1")
		redis.Do("HSET", "cart:1", "f", "v")
		c.hears("cart:1", "user:1")
	})
	t.Run("REDIRECT", func(t *testing.T) {
		listener := dial(t, node.Endpoint, resp.RESP2)
		id := listener.do("CLIENT ID").String()
		listener.want("SUBSCRIBE __redis__:invalidate", "[subscribe*")
		c, writer := tracked(t, "REDIRECT "+id)
		c.want("MGET r1 r2", "[nil nil]")
		writer.want("SET r1 1", "+OK")
		listener.next("[message __redis__:invalidate [r1]]")
		listener.Close()
		writer.eventually("CLIENT LIST ID "+id, "")
		writer.want("SET r2 1", "+OK")
		c.next(">[tracking-redir-broken :" + id + "]")
	})
	t.Run("a flush or an outage invalidates everything", func(t *testing.T) {
		c, _ := tracked(t, "")
		redis.Do("FLUSHALL")
		c.next(">[invalidate nil]")
		c, _ = tracked(t, "")
		redis.Kill()
		c.next(">[invalidate nil]")
	})
}

func TestKeysThatTheNodeDoesNotHearOfAreNotLeftInClients(t *testing.T) {
	t.Parallel()
	node := startNode(t, "upstream: {url: "+testbed.StartRedis(t).URL()+", timeout: 10s, dead_after: 20s}\nl1: {prefixes: [\"cached:\"]}")
	c := dial(t, node.Endpoint, resp.RESP3)
	c.want("CLIENT TRACKING ON BCAST PREFIX other:", "-ERR the node does not hear*")
	c.want("CLIENT TRACKING ON", "+OK")
	c.want("GET other:1", "nil")
	c.hears("other:1")
}
