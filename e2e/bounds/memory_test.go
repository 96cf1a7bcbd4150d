package bounds_test

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

var full = flag.Bool("full", false, "run at full size and hold the node to its memory bound; without -race, which multiplies memory")

// mostResident is the bound with 64 MB of L1.
const mostResident = 200 * megabyte

func (s stage) checkPeak(after string) {
	s.Helper()
	peak := s.node.PeakResident()
	s.Logf("peak resident memory after %s: %d MB", after, peak/megabyte)
	if *full && peak > mostResident {
		s.Errorf("that is over %d MB", mostResident/megabyte)
	}
}

// pipeline sends count commands, and wants the same reply to each.
func (s stage) pipeline(conn *testbed.Conn, count int, want string, command func(i int) []string) {
	s.Helper()
	const depth = 500
	for first := 0; first < count; first += depth {
		var wire []byte
		for i := first; i < min(first+depth, count); i++ {
			wire = resp.AppendCommand(wire, command(i)...)
		}
		conn.SendRaw(string(wire))
		for i := first; i < min(first+depth, count); i++ {
			if reply := conn.Receive(); string(reply) != want {
				s.Fatalf("%.40q: %.40q", command(i), reply)
			}
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	t.Parallel()
	l1, absentKeys := megabyte, 10_000
	if *full {
		l1, absentKeys = 64*megabyte, 500_000
	}
	s := newStage(t, l1, "")
	value := strings.Repeat("v", 1000)
	values := 10 * l1 / len(value)
	s.pipeline(s.polite, values, "+OK\r\n", func(i int) []string { return []string{"SET", fmt.Sprint("value:", i), value} })
	s.pipeline(s.polite, values, string(resp.AppendBulk(nil, value)), func(i int) []string { return []string{"GET", fmt.Sprint("value:", i)} })
	s.checkPeak("ten times as much data as L1 holds")
	s.pipeline(s.polite, absentKeys, "$-1\r\n", func(i int) []string { return []string{"GET", fmt.Sprint("absent:", i)} })
	s.checkPeak("the absent keys")
	testbed.Eventually(t, "L1 is within its limit", func() bool { return s.info("l1_bytes") <= l1 })
	if held := s.info("l1_keys") * len(value); held < l1/2 {
		t.Errorf("the absent keys left only %d bytes of values in L1", held)
	}
	if *full { // TestBadClients has them one by one; here they pile up
		for _, client := range badClients {
			client.misbehave(s)
			s.checkPeak("a client that " + client.name)
		}
	}
}

// sized picks a size by the flag -full.
func sized(small, whole int) int {
	if *full {
		return whole
	}
	return small
}

// storeMegabytes puts count different values in Redis, and returns their keys. Value i is noise(i, megabyte).
func (s stage) storeMegabytes(count int) (keys []string) {
	direct := s.redis.Dial()
	for i := range count {
		keys = append(keys, fmt.Sprint("value:", i))
		direct.Do("SET", keys[i], noise(i, megabyte))
	}
	return keys
}

// setAtOnce has each of several clients set a key of its own.
func (s stage) setAtOnce(clients, size int) {
	value := noise(0, size)
	s.together(clients, func(i int, conn *testbed.Conn) error {
		return expect(conn, step{command{"SET", fmt.Sprint("value:", i), value}, ok})
	})
	for i := range clients {
		s.want(s.redis.Dial(), step{command{"GET", fmt.Sprint("value:", i)}, bulk(value)})
	}
}

var largeTransfers = map[string]func(stage){
	"one GET": func(s stage) {
		value := noise(0, sized(hugeRequest, 400*megabyte))
		s.redis.Do("SET", "value", value)
		s.want(s.polite, step{command{"GET", "value"}, bulk(value)})
	},
	"one SET":           func(s stage) { s.setAtOnce(1, sized(hugeRequest, 400*megabyte)) },
	"many SETs at once": func(s stage) { s.setAtOnce(sized(2, 20), sized(hugeRequest, 30*megabyte)) },
	"one MGET": func(s stage) {
		keys := s.storeMegabytes(sized(12, 500))
		want := resp.AppendHeader(nil, '*', len(keys))
		for i := range keys {
			want = resp.AppendBulk(want, noise(i, megabyte))
		}
		s.want(s.polite, step{append(command{"MGET"}, keys...), string(want)})
	},
	"pipelines of GETs that are not read at first": func(s stage) {
		var gets []step
		for i, key := range s.storeMegabytes(sized(10, 200)) {
			gets = append(gets, step{command{"GET", key}, bulk(noise(i, megabyte))})
		}
		conns := s.dialMany(sized(3, 20))
		for _, conn := range conns {
			conn.SendRaw(string(encode(gets...)))
		}
		s.node.WaitStalled(func() int { return s.redis.Calls("GET") })
		s.othersAreServed()
		s.inParallel(len(conns), func(i int) error { return receive(conns[i], gets...) })
	},
}

func TestMemoryIsBoundedInLargeTransfers(t *testing.T) {
	t.Parallel()
	for name, transfer := range largeTransfers {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 64*megabyte, "")
			transfer(s)
			s.checkPeak(name)
		})
	}
}

func TestManyConnections(t *testing.T) {
	t.Parallel()
	count := 500
	if *full {
		count = 10_000
	}
	s := newStage(t, 64*megabyte, "")
	conns := []*testbed.Conn{s.polite}
	for len(conns) < count {
		conns = append(conns, s.node.Dial())
	}
	for i, conn := range conns {
		conn.SendRaw(fmt.Sprintf("SET key:%d %[1]d\r\nGET key:%[1]d\r\n", i))
	}
	for i, conn := range conns {
		if set, get := conn.Receive(), conn.Receive(); set.String() != "OK" || get.String() != fmt.Sprint(i) {
			t.Fatalf("connection %d: %q, %q", i, set, get)
		}
	}
	s.checkPeak(fmt.Sprint(count, " connections"))
}
