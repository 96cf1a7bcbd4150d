package computed

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

// fillBy checks that a command answers the readers that wait.
func fillBy(words ...string) func(*scene, string) {
	return func(s *scene, key string) {
		s.lease(key)
		waiting := s.waiters(6, "GET", key)
		command := slices.Clone(words)
		command[1] = key
		if reply := shop.Do(s.t, s.next(), command...); reply.IsError() {
			s.t.Fatal(reply.String())
		}
		s.allReceive(waiting, "v")
		s.everywhere("v", "GET", key)
	}
}

func TestReadersWaitForOneFill(t *testing.T) {
	everyWay(t, patient, map[string]func(*scene, string){
		"SET":    fillBy("SET", "", "v"),
		"SET EX": fillBy("SET", "", "v", "EX", "100"),
		"SET NX": fillBy("SET", "", "v", "NX", "PX", "100000"),
		"SETNX":  fillBy("SETNX", "", "v"),
		"SETEX":  fillBy("SETEX", "", "100", "v"),
		"PSETEX": fillBy("PSETEX", "", "100000", "v"),
		"MSET":   fillBy("MSET", "", "v", "page:other", "w"),
		"a crowd": func(s *scene, key string) {
			const readers = 150
			saved, replies := s.count("saved"), make(chan string, readers)
			s.waitFor(readers-2, func() {
				for range readers {
					c := s.dial()
					go func() {
						reply, _ := c.Try("GET", key)
						replies <- shop.Text(reply)
					}()
				}
			})
			for i := range readers {
				if i == 2 {
					s.want("OK", "SET", key, "v")
				}
				if got := <-replies; (got == none) != (i < 2) {
					s.t.Fatalf("reader %d got %q", i, got)
				}
			}
			if saved = s.count("saved") - saved; saved != readers-2 {
				s.t.Fatalf("%d computations count as saved", saved)
			}
		},
		"MGET and GETEX": func(s *scene, key string) {
			s.want("OK", "SET", key+"2", "w")
			s.want(none, "GETEX", key, "EX", "100")
			shop.Do(s.t, s.next(), "MGET", key, key+"2")
			many, extending := s.waiters(2, "MGET", key+"2", key), s.waiters(2, "GETEX", key, "EX", "100")
			s.want("OK", "SET", key, "v")
			s.allReceive(extending, "v")
			for _, c := range many {
				if got := string(c.Receive()); got != "*2\r\n$1\r\nw\r\n$1\r\nv\r\n" {
					s.t.Fatalf("MGET: %q", got)
				}
			}
			s.everywhere("v", "GETEX", key, "EX", "100")
		},
		"a transaction": func(s *scene, key string) {
			if s.redis == nil { // which has none that write
				return
			}
			s.lease(key)
			waiting, c := s.waiters(3, "GET", key), s.dial()
			c.SendRaw(fmt.Sprintf("MULTI\r\nMSET %q v\r\nEXPIRE %[1]q 100\r\nEXEC\r\n", key))
			if s.receive(c, "OK", "QUEUED", "QUEUED"); string(c.Receive()) != "*2\r\n+OK\r\n:1\r\n" {
				s.t.Fatal("EXEC's reply is not Redis's")
			}
			s.allReceive(waiting, "v")
			if ms := s.ttl(key); ms < 60_000 || ms > 100_000 {
				s.t.Fatalf("the TTL is %d ms", ms)
			}
		},
		"the second holder's fill opens no new miss": func(s *scene, key string) {
			s.lease(key)
			s.want("OK", "SET", key, "v")
			c, done := s.dial(), make(chan bool)
			go func() {
				missed := false
				for range 300 {
					reply, _ := c.Try("GET", key)
					missed = missed || reply.IsNull()
				}
				done <- missed
			}()
			for range 20 {
				s.want("OK", "SET", key, "v")
			}
			if <-done {
				s.t.Fatal("a reader was told nil between two SETs")
			}
		},
	})
}

// One connection serves a whole application in Lettuce and ioredis.
func TestCommandsRunBehindAWaitingRead(t *testing.T) {
	everyWay(t, patient, map[string]func(*scene, string){
		"its own fill": func(s *scene, key string) {
			const readers = 3000
			c := s.dial()
			get := fmt.Sprintf("GET %q\r\n", key)
			// Sent with the rest, a later read could be told nil before these, and only wait_shared would end their wait.
			for range 2 {
				c.SendRaw(get)
				s.receive(c, none)
			}
			s.waitFor(readers-2, func() { c.SendRaw(strings.Repeat(get, readers-2)) })
			c.Send("PING")
			c.Send("SET", key+"other", "w")
			c.Send("SET", key, "v")
			s.receive(c, slices.Repeat([]string{"v"}, readers-2)...)
			s.receive(c, "PONG", "OK", "OK")
		},
		"other keys": func(s *scene, key string) {
			s.lease(key)
			c := s.waiters(1, "GET", key)[0]
			c.Send("SET", key+"other", "w")
			c.Send("GET", key+"other")
			shop.Await(s.t, s.next(), "1", "EXISTS", key+"other")
			s.want("OK", "SET", key, "v")
			s.receive(c, "v", "OK", "w")
		},
	})
}

func TestWriteKeepsItsPlaceBehindAWaitingRead(t *testing.T) {
	everyWay(t, "lease: 2m, wait: 1m, wait_shared: 20ms", map[string]func(*scene, string){
		"SET": func(s *scene, key string) {
			s.lease(key)
			c := s.waiters(1, "GET", key)[0]
			c.Send("SET", key, "mine")
			c.Send("GET", key)
			s.receive(c, none, "OK", "mine")
		},
		"another reply ends the wait": func(s *scene, key string) {
			s.lease(key)
			c := s.waiters(1, "GET", key)[0]
			c.Send("PING")
			s.receive(c, none, "PONG")
		},
		"MGETs in opposite orders": func(s *scene, key string) {
			s.lease(key + "a")
			if reply := shop.Do(s.t, s.next(), "MGET", key+"b", key+"a"); string(reply) != "*2\r\n$-1\r\n$-1\r\n" {
				s.t.Fatalf("got %q", []byte(reply))
			}
		},
	})
}

func TestWriteKeepsItsPlaceBehindTheKeysThatAWaitingReadHasYetToRead(t *testing.T) {
	s := newScene(t, 1, "lease: 2m, wait: 1m")
	mget := []string{"MGET", "page:1"}
	for i := range 1100 {
		mget = append(mget, fmt.Sprint("plain", i))
	}
	last := mget[len(mget)-1]
	shop.Want(t, s.redis, "OK", "SET", last, "before")
	s.lease("page:1")
	c := s.waiters(1, mget...)[0]
	c.Send("SET", last, "after")
	if values := c.Receive().Elements(); values[len(values)-1].String() != "before" {
		t.Fatalf("the MGET read %q", values[len(values)-1])
	}
}

func TestMessageBehindAWaitingReadEndsItsWait(t *testing.T) {
	s := newScene(t, 1, "lease: 10m, wait: 5m")
	s.lease("page:1")
	c := s.dial()
	c.Do("HELLO", "3")
	c.Do("SUBSCRIBE", "news")
	s.waitFor(1, func() { c.Send("GET", "page:1") })
	shop.Want(t, s.redis, "1", "PUBLISH", "news", "m")
	s.receive(c, none)
}

func TestFillWithAnyExpiryInItsTransactionIsKept(t *testing.T) {
	s := newScene(t, 2, patient)
	for i, expiry := range []string{"EXPIREAT %s 9999999999", "PEXPIREAT %s 9999999999000", "EXPIRE %s 100 NX", "PEXPIRE %s 100000"} {
		key, c := fmt.Sprint("page:", i), s.dial()
		s.want(none, "GET", key)
		c.SendRaw(fmt.Sprintf("MULTI\r\nSET %s v\r\n%s\r\nEXEC\r\n", key, fmt.Sprintf(expiry, key)))
		if s.receive(c, "OK", "QUEUED", "QUEUED"); string(c.Receive()) != "*2\r\n+OK\r\n:1\r\n" {
			t.Fatalf("%s found no key", expiry)
		}
		s.everywhere("v", "GET", key)
	}
}

func TestLargeReplyBehindAWaitingReadEndsItsWait(t *testing.T) {
	s := newScene(t, 1, patient)
	large := strings.Repeat("x", 3<<20)
	shop.Want(t, s.redis, "1", "HSET", "large", "f", large)
	s.lease("page:1")
	c := s.waiters(1, "GET", "page:1")[0]
	c.Send("HGET", "large", "f")
	s.receive(c, none, large)
}

func TestWaitingIsBounded(t *testing.T) {
	s := newScene(t, 2, "lease: 2m, wait: 300ms")
	s.lease("page:1")
	s.want(none, "GET", "page:1")
	waits := s.count("waits")
	testbed.Eventually(t, "the key lets its readers pass", func() bool {
		waits = s.count("waits")
		s.everywhere(none, "GET", "page:1")
		return s.count("waits") == waits
	})
	s.want("OK", "SET", "page:1", "v")
	s.everywhere("v", "GET", "page:1")
}

func TestShutdownEndsTheWait(t *testing.T) {
	s := newScene(t, 1, patient)
	s.lease("page:1")
	c := s.waiters(1, "GET", "page:1")[0]
	s.nodes[0].Stop()
	s.receive(c, none)
}

func TestUnfilledLeaseIsCountedAndEnds(t *testing.T) {
	s := newScene(t, 2, "lease: 200ms")
	s.want(none, "GET", "page:1")
	s.want("0", "DEL", "page:1")
	s.await("computed_open", "0")
	if got := s.count("unfilled"); got != 1 {
		t.Fatalf("%d leases count as unfilled", got)
	}
	s.want("OK", "SET", "page:1", "v")
	s.everywhere("v", "GET", "page:1")
}

func TestWriteStraightToRedisEndsTheWait(t *testing.T) {
	s := newScene(t, 2, patient)
	s.lease("page:1")
	waiting := s.waiters(2, "GET", "page:1")
	if got := shop.Explain(t, s.nodes[0], "page:1", "leases"); got != "2 unanswered, 1 waiting on this node" {
		t.Fatal(got)
	}
	shop.Want(t, s.redis, "OK", "SET", "page:1", "v")
	s.allReceive(waiting, "v")
}

// compute takes long enough to count as a computation.
func compute() { time.Sleep(20 * time.Millisecond) }

// readUntilNil reads on one connection, and reports whether its first nil was an early one.
func (s *scene) readUntilNil(c *testbed.Conn, key string) (early bool) {
	s.t.Helper()
	before := s.count("early_leases")
	for !c.Do("GET", key).IsNull() {
		time.Sleep(2 * time.Millisecond)
	}
	return s.count("early_leases") > before
}

func TestEarlyRefresh(t *testing.T) {
	// The first fill takes a third of the time that is to be left for the next.
	slowly := func(s *scene, key string, set ...string) {
		s.want(none, "GET", key)
		time.Sleep(300 * time.Millisecond)
		shop.Do(s.t, s.next(), set...)
	}
	everyWay(t, patient+", jitter: 0%", map[string]func(*scene, string){
		"one reader computes, and its NX replaces": func(s *scene, key string) {
			slowly(s, key, "SET", key, "old", "NX", "PX", "1500")
			c := s.dial()
			if !s.readUntilNil(c, key) {
				s.t.Fatal("the key expired under its reader")
			}
			s.everywhere("old", "GET", key)
			shop.Want(s.t, c, none, "GET", key)
			compute()
			s.want(none, "SET", key, "new", "NX", "PX", "100000") // it has not won, if this is a lock
			s.everywhere("new", "GET", key)
		},
		"not a key that was overwritten": func(s *scene, key string) {
			slowly(s, key, "SET", key, "1", "PX", "100000")
			s.want("OK", "SET", key, "2", "PX", "300")
			if s.readUntilNil(s.dial(), key) {
				s.t.Fatal("a throttle was reset")
			}
		},
	})
}

func TestJitterShortensOnlyFills(t *testing.T) {
	everyWay(t, patient+", jitter: 50%", map[string]func(*scene, string){
		"": func(s *scene, key string) {
			var ttls []int64
			for i := range 12 {
				key := fmt.Sprint(key, i)
				s.want(none, "GET", key)
				s.want("OK", "SETEX", key, "200", "v")
				ttls = append(ttls, s.ttl(key))
			}
			if slices.Min(ttls) < 70_000 || slices.Min(ttls) > 170_000 || slices.Max(ttls) > 200_000 {
				s.t.Fatalf("TTLs of 200 s became %v ms", ttls)
			}
			for range 12 {
				if s.want("OK", "SETEX", key, "200", "v"); s.ttl(key) < 170_000 {
					s.t.Fatal("a write that no nil began lost some of its TTL")
				}
			}
		},
	})
}

func TestJitterShortensAnNXThatIsTooLargeForALock(t *testing.T) {
	s := newScene(t, 1, patient+", jitter: 50%")
	testbed.Eventually(t, "a TTL is shortened", func() bool {
		s.want(none, "GET", "page:1")
		s.want("OK", "SET", "page:1", strings.Repeat("v", 300), "NX", "EX", "200")
		defer s.want("1", "DEL", "page:1")
		return s.ttl("page:1") < 150_000
	})
}

func TestOtherCommandsActAsOnAPlainKey(t *testing.T) {
	s := newScene(t, 2, patient)
	control := testbed.StartRedis(t)
	for _, line := range []string{
		"EXISTS page:n", "TTL page:n", "STRLEN page:n", "INCR page:n", "TTL page:n", "APPEND page:n 0", "GET page:n", "SET page:n 1 NX", "PERSIST page:n",
		"HSET page:h a 1", "HGETALL page:h", "GET page:h", "TYPE page:h", "MGET page:h page:n", "GETEX page:h", "RPUSH page:l a", "LRANGE page:l 0 -1",
		"SET page:lock 1 NX EX 100", "SET page:lock 2 NX EX 100", "TTL page:lock", "DEL page:lock", "SETNX page:lock 3", "GETDEL page:lock",
		"GET page:k", "SET page:k v EX 0", "SET page:k v XX", "SET page:k v NX XX", "MSET page:k v page:j", "SETEX page:k x v", "GETEX page:k EX", "SET page:k v GET",
		"GET page:m", "MSET plain 1 page:m 2", "MGET plain page:m", "GETEX page:m EX 50", "TTL page:m", "RENAME page:m page:o", "SET page:o 3 KEEPTTL", "TTL page:o",
	} {
		command := strings.Fields(line)
		if got, want := shop.Do(t, s.next(), command...), control.Do(command...); string(got) != string(want) {
			t.Errorf("%s: got %q, want %q", line, []byte(got), []byte(want))
		}
	}
	if waits := s.count("waits"); waits > 0 {
		t.Errorf("%d reads waited", waits)
	}
}
