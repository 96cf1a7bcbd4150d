package bounds_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// Each size is past one at which a node changes how it carries the bytes.
const (
	sceneL1      = 16 * megabyte // which keeps no value over 1 MB
	largeRequest = 300 << 10     // takes a connection of its own
	largeReply   = 2 * megabyte  // is passed on as it arrives
	hugeRequest  = 9 * megabyte  // and so is this
)

// setup says how a scene differs from one node straight before Redis, to which no wait is an outage.
type setup struct {
	noUpstream, proxied, withPeer, untracked bool
	timeout, deadAfter                       time.Duration
}

// scene is a stage with a loader, whose key item:7 is "row 7" for any number until a row of the table says otherwise.
type scene struct {
	stage
	db   *testbed.Database
	wire *testbed.Proxy // between the nodes and Redis
	peer *testbed.Node
	// round makes the keys of each othersAreAnswered new ones.
	round int
}

const loaderTTL = 1000

func newScene(t *testing.T, with setup) *scene {
	s := &scene{stage: stage{T: t, l1: sceneL1}, db: testbed.SQLite(t)}
	s.db.Exec("CREATE TABLE items (id integer PRIMARY KEY, name text)")
	config := fmt.Sprintf(`
l1: {memory: %d, max_age: 1h}
databases:
  shop: {url: %q, timeout: 30s}
loaders:
  item:
    key: item:<id:int>
    query: SELECT coalesce((SELECT name FROM items WHERE id = :id), 'row ' || :id)
    format: value
    ttl: %ds
    jitter: 0s
`, s.l1, s.db.URL, loaderTTL)
	state := "none"
	if !with.noUpstream {
		s.redis, state = testbed.StartRedis(t), "up"
		addr := s.redis.Addr
		if with.proxied {
			s.wire = testbed.StartProxy(t, addr)
			addr = s.wire.Addr
		}
		const never = 2 * testbed.Patience
		config += fmt.Sprintf("upstream: {url: redis://%s, timeout: %v, dead_after: %v, tracking: %v}\n",
			addr, cmp.Or(with.timeout, never), cmp.Or(with.deadAfter, never), !with.untracked)
	}
	if with.withPeer {
		nodes := testbed.StartCluster(t, 2, config)
		s.node, s.peer = nodes[0], nodes[1]
		s.peer.WaitInfo("tiercache_upstream", state)
		s.peer.WaitInfo("tiercache_ready", "1")
	} else {
		s.node = testbed.StartNode(t, config)
	}
	s.node.WaitInfo("tiercache_upstream", state)
	s.node.WaitInfo("tiercache_ready", "1")
	s.polite = s.node.Dial()
	return s
}

// in is the scene for a subtest.
func (s *scene) in(t *testing.T) *scene {
	sub := *s
	sub.stage = s.within(t)
	return &sub
}

// prepareOthers stores what othersRead asks for.
func (s *scene) prepareOthers() {
	s.Helper()
	s.want(s.polite, step{command{"SET", "hot", "1"}, ok}, step{command{"ZADD", "scores", "1.5", "a"}, integer(1)})
	s.warm(s.node, step{command{"GET", "hot"}, bulk("1")})
}

// othersRead makes a read of each kind: a hit, a miss, forwarded ones, and one that is loaded.
func (s *scene) othersRead() {
	s.Helper()
	s.round++
	for _, read := range []step{
		{command{"GET", "hot"}, bulk("1")},
		{command{"GET", fmt.Sprint("absent:", s.round)}, null},
		{command{"GETRANGE", "hot", "0", "-1"}, bulk("1")},
		scores,
		{command{"GET", fmt.Sprint("item:", s.round)}, bulk(fmt.Sprint("row ", s.round))},
	} {
		s.want(s.polite, read)
	}
}

// scores is a read whose reply differs between RESP2 and RESP3.
var scores = step{command{"ZRANGE", "scores", "0", "-1", "WITHSCORES"}, "*2\r\n" + bulk("a") + bulk("1.5")}

// othersAreAnswered is othersRead, and a write.
func (s *scene) othersAreAnswered() {
	s.Helper()
	s.othersRead()
	s.want(s.polite, step{command{"INCR", fmt.Sprint("count:", s.round)}, integer(1)})
}

// throughout repeats check until one of the node's time limits has passed.
func (s *scene) throughout(limit time.Duration, check func()) {
	s.Helper()
	began := time.Now()
	testbed.Eventually(s, "the time limit passes", func() bool {
		passed := time.Since(began) > limit
		check()
		return passed
	})
}

// warm repeats a read until node answers it from a copy.
func (s *scene) warm(node *testbed.Node, read step) {
	s.Helper()
	hits := func() int { return shop.Sum("answers_l1", node) + shop.Sum("answers_absent", node) }
	conn, before := node.Dial(), hits()
	testbed.Eventually(s, fmt.Sprintf("a copy answers %v", read.command), func() bool {
		s.want(conn, read)
		return hits() > before
	})
}

func wantNoOutage(t *testing.T, node *testbed.Node) {
	t.Helper()
	if outages := strings.Count(node.Log(), "Redis is down"); outages > 0 {
		t.Errorf("the node logged %d outages of a healthy Redis", outages)
	}
}

// count is a number in INFO.
func (s stage) count(of testbed.Endpoint, section, field string) int {
	s.Helper()
	n, err := strconv.Atoi(of.InfoSection(section)[field])
	if err != nil {
		s.Fatalf("INFO %s, %s: %v", section, field, err)
	}
	return n
}

func (s stage) awaitBlockedInRedis(clients int) {
	s.Helper()
	testbed.Eventually(s, fmt.Sprint(clients, " clients wait in Redis"), func() bool {
		return s.count(s.redis.Endpoint, "clients", "blocked_clients") >= clients
	})
}

// partOfRequestInRedis reports whether Redis holds a megabyte of a request that has not ended.
func (s stage) partOfRequestInRedis() bool {
	for field := range strings.FieldsSeq(s.redis.Do("CLIENT", "LIST").String()) {
		if size, isBuffer := strings.CutPrefix(field, "qbuf="); isBuffer {
			if n, _ := strconv.Atoi(size); n >= megabyte {
				return true
			}
		}
	}
	return false
}

// beginHugeSet sends a SET of hugeValue but for its end, which it returns.
func (s stage) beginHugeSet(key string) (conn *testbed.Conn, end []byte) {
	s.Helper()
	conn, wire := s.node.Dial(), resp.AppendCommand(nil, "SET", key, hugeValue())
	cut := len(wire) - 1000
	conn.Upload(wire[:cut]).Wait()
	return conn, wire[cut:]
}

// finishHugeSet sends the end, and checks what Redis then holds.
func (s stage) finishHugeSet(key string, conn *testbed.Conn, end []byte) {
	s.Helper()
	conn.SendRaw(string(end))
	s.wantReplies(conn, step{command{"SET", key}, ok})
	s.want(s.redis.Dial(), step{command{"GET", key}, bulk(hugeValue())})
}

func hugeValue() string { return noise(7, hugeRequest) }

// dialNarrow connects a client whose socket takes little of a reply that it does not read.
func (s stage) dialNarrow() *testbed.Conn {
	s.Helper()
	conn := s.node.Dial()
	s.check(conn.Conn.(*net.TCPConn).SetReadBuffer(256 << 10))
	return conn
}

// A large reply has these near its start and its end, for a proxy to hold it by.
const startMark, endMark = "<the start>", "<the end>"

// largeReads each store about size bytes straight in Redis, and return a command that gets them back.
var largeReads = map[string]func(s stage, size int) step{
	"GET": func(s stage, size int) step {
		return step{command{"GET", "large"}, s.storeMarked(size)}
	},
	"LRANGE": func(s stage, size int) step {
		elements := slices.Concat([]string{startMark}, pieces(noise(0, size), 1000), []string{endMark})
		s.redis.Do(append(command{"RPUSH", "list"}, elements...)...)
		return step{command{"LRANGE", "list", "0", "-1"}, string(resp.AppendCommand(nil, elements...))}
	},
	"EVAL": func(s stage, size int) step {
		return step{command{"EVAL", countAndGet, "2", "runs", "large"}, s.storeMarked(size)}
	},
}

// countAndGet is a write with a large reply.
const countAndGet = "redis.call('INCR', KEYS[1]) return redis.call('GET', KEYS[2])"

func (s stage) storeMarked(size int) (reply string) {
	value := startMark + noise(0, size) + endMark
	s.redis.Do("SET", "large", value)
	return bulk(value)
}

var randomBytes = sync.OnceValue(func() string {
	b := make([]byte, hugeRequest+megabyte)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return string(b)
})

// noise is a value in which a lost, repeated or misplaced piece shows. Each seed gives another.
func noise(seed, size int) string {
	from := randomBytes()[seed:]
	if size > len(from) {
		from = strings.Repeat(from, 1+size/len(from))
	}
	return from[:size]
}

func pieces(text string, size int) (all []string) {
	for ; len(text) > size; text = text[size:] {
		all = append(all, text[:size])
	}
	return append(all, text)
}

type command []string

// String leaves out most of a large command.
func (c command) String() string { return fmt.Sprintf("%.20q", []string(c[:min(len(c), 6)])) }

// step is a command, and its reply as on the wire.
type step struct {
	command command
	reply   string
}

const ok, null, pong = "+OK\r\n", "$-1\r\n", "+PONG\r\n"

var ping = step{command{"PING"}, pong}

func bulk(text string) string { return "$" + strconv.Itoa(len(text)) + "\r\n" + text + "\r\n" }
func integer(n int) string    { return string(resp.Int(int64(n))) }

func encode(steps ...step) (wire []byte) {
	for _, one := range steps {
		wire = resp.AppendCommand(wire, one.command...)
	}
	return wire
}

// expect sends steps as one pipeline, and checks their replies. It suits any goroutine.
func expect(conn *testbed.Conn, steps ...step) error {
	conn.Upload(encode(steps...)) // if it fails, a reply is missing
	return receive(conn, steps...)
}

func receive(conn *testbed.Conn, steps ...step) error {
	for i, one := range steps {
		got, err := conn.TryReceive(testbed.Patience)
		if err == nil {
			err = difference(got, one.reply)
		}
		if err != nil {
			return fmt.Errorf("command %d of %d, %v: %w", i+1, len(steps), one.command, err)
		}
	}
	return nil
}

func difference(got []byte, want string) error {
	if string(got) == want {
		return nil
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	return fmt.Errorf("got %d bytes, want %d; from byte %d, got %.80q, want %.80q", len(got), len(want), at, got[at:], want[at:])
}

func (s stage) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s stage) want(conn *testbed.Conn, steps ...step) {
	s.Helper()
	s.check(expect(conn, steps...))
}

// wantReplies is want for commands that have been sent.
func (s stage) wantReplies(conn *testbed.Conn, steps ...step) {
	s.Helper()
	s.check(receive(conn, steps...))
}

func (s stage) inParallel(count int, work func(i int) error) {
	s.Helper()
	failures := make([]error, count)
	var working sync.WaitGroup
	for i := range count {
		working.Go(func() { failures[i] = work(i) })
	}
	working.Wait()
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		s.Fatalf("%d of %d clients failed:\n%v", len(failures), count, errors.Join(failures[:min(len(failures), 3)]...))
	}
}

func (s stage) dialMany(clients int) []*testbed.Conn {
	s.Helper()
	conns := make([]*testbed.Conn, clients)
	for i := range conns {
		conns[i] = s.node.Dial()
	}
	return conns
}

// together runs several clients of the node at once.
func (s stage) together(clients int, work func(i int, conn *testbed.Conn) error) {
	s.Helper()
	conns := s.dialMany(clients)
	s.inParallel(clients, func(i int) error { return work(i, conns[i]) })
}
