package bounds_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// likeRedis sends a pipeline to the node and then to Redis, and wants the same bytes of both.
// So the pipeline must itself set each key that it changes.
func (s stage) likeRedis(proto resp.Protocol, commands []command) {
	s.Helper()
	var steps []step
	for _, c := range append(commands, ping.command) { // a byte too many shows in the last reply
		steps = append(steps, step{command: c})
	}
	run := func(conn *testbed.Conn) (replies []resp.Value) {
		conn.Do("HELLO", fmt.Sprint(proto))
		upload := conn.Upload(encode(steps...))
		for range steps {
			replies = append(replies, conn.Receive())
		}
		upload.Wait()
		return replies
	}
	got := run(s.node.Dial())
	for i, want := range run(s.redis.Dial()) {
		if err := difference(got[i], string(want)); err != nil {
			s.Fatalf("command %d, %v: %v", i+1, steps[i].command, err)
		}
	}
}

func (s *scene) likeRedisInBothProtocols(pipelines map[string][]command) {
	for name, commands := range pipelines {
		for _, proto := range []resp.Protocol{resp.RESP2, resp.RESP3} {
			s.Run(fmt.Sprint(name, " in RESP", proto), func(t *testing.T) { s.in(t).likeRedis(proto, commands) })
		}
	}
	wantNoOutage(s.T, s.node)
}

func TestLargeRepliesMatchRedisByteForByte(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{})
	get, lrange := largeReads["GET"](s.stage, largeReply).command, largeReads["LRANGE"](s.stage, largeReply).command
	s.redis.Do("SET", "small", "s")
	s.redis.Do("SET", "medium", noise(1, 700<<10))
	s.redis.Do("CONFIG", "SET", "hash-max-listpack-value", "1mb") // which keeps the fields in one order
	hset := command{"HSET", "hash"}
	for i, value := range pieces(noise(2, largeReply), 30_000) {
		hset = append(hset, fmt.Sprint("field", i), value)
	}
	s.redis.Do(hset...)
	mixed := []string{"small", "large", "absent", "item:1", "medium", "list"}
	const nested = `redis.setresp(3)
		return {1, {redis.call('GET', KEYS[1]), false, {}}, {map = {a = {double = 1.5}}}, {err = 'E e'}, redis.call('GET', KEYS[1]), {ok = 'fine'}}`

	s.likeRedisInBothProtocols(map[string][]command{
		"GET":           {get, get},
		"LRANGE":        {lrange},
		"HGETALL":       {{"HGETALL", "hash"}},
		"GETDEL":        {{"COPY", "large", "doomed"}, {"GETDEL", "doomed"}, {"GET", "doomed"}},
		"EVAL":          {{"EVAL", nested, "1", "large"}},
		"EXEC":          {{"MULTI"}, {"SET", "n", "1"}, get, {"INCR", "n"}, lrange, {"GET", "absent"}, {"EXEC"}, {"GET", "n"}},
		"EXEC of a GET": {{"MULTI"}, get, {"EXEC"}},
		"WATCH":         {{"WATCH", "large"}, get, {"MULTI"}, {"SET", "n", "1"}, {"EXEC"}},
		"MGET":          {append(command{"MGET"}, mixed...)},
		"MGET in parts": {slices.Concat(command{"MGET"}, slices.Repeat(mixed, 4), []string{"item:2"})},
		"about a value": {{"STRLEN", "large"}, {"EXISTS", "large", "absent"}, {"TTL", "large"}, {"TYPE", "large"}, {"HGET", "large", "f"}},
	})
}

func TestPipelinesOfLargeAndSmallCommandsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{})
	get := largeReads["GET"](s.stage, largeReply).command
	reset, read := command{"COPY", "large", "k", "REPLACE"}, command{"GET", "k"}
	tail := command{"GETRANGE", "k", "-9", "-1"}
	s.likeRedisInBothProtocols(map[string][]command{
		"a write between large reads":    {reset, read, {"SET", "k", "x"}, read},
		"a write behind two large reads": {reset, read, read, tail, {"DEL", "k"}, read},
		"a large read between writes":    {{"SET", "n", "1"}, get, {"INCR", "n"}, {"GET", "n"}, get, {"GET", "n"}, {"INCR", "n"}},
		"large writes between small ones": {
			{"SET", "k", "x"}, read, {"APPEND", "k", noise(1, largeRequest)}, {"APPEND", "k", "y"}, read,
			{"SET", "k", hugeValue()}, tail, {"APPEND", "k", "z"}, tail, {"SET", "k", "x"}, read,
		},
		"a large write behind a large read": {reset, read, {"SET", "k", hugeValue(), "GET"}, {"STRLEN", "k"}},
		"a huge write in MULTI":             {{"MULTI"}, {"SET", "k", hugeValue()}, tail, {"EXEC"}, tail},
	})
	s.likeRedis(resp.RESP2, []command{{"SET", "k", "x"}, {"SET", "k", hugeValue(), "EX", "never"}, read})
	s.likeRedis(resp.RESP2, []command{{"SELECT", "1"}, {"SET", "large", hugeValue()}, {"STRLEN", "large"}, {"SELECT", "0"}, get})
}

func TestEachWriteRunsOnceAmongLargeReplies(t *testing.T) {
	t.Parallel()
	const clients, rounds = 4, 3
	s := newScene(t, setup{})
	s.prepareOthers()
	large := []step{largeReads["GET"](s.stage, largeReply), largeReads["LRANGE"](s.stage, largeReply), largeReads["EVAL"](s.stage, largeReply)}
	s.together(2*clients, func(i int, conn *testbed.Conn) error {
		counter, count := fmt.Sprint("count:", i), 0
		counted := func() []step {
			count++
			return []step{{command{"INCR", counter}, integer(count)}, scores, {command{"GET", counter}, bulk(fmt.Sprint(count))}}
		}
		for round := range rounds {
			pipelines := [][]step{slices.Concat(counted(), []step{large[(i+round)%len(large)]}, counted())}
			for j := 0; i >= clients && j < 10; j++ { // these clients are mostly small, and find themselves behind the others
				pipelines = append(pipelines, counted())
			}
			for _, pipeline := range pipelines {
				if err := expect(conn, pipeline...); err != nil {
					return err
				}
			}
		}
		return expect(conn, counted()...)
	})
	s.want(s.redis.Dial(), step{command{"GET", "runs"}, bulk(fmt.Sprint(2 * clients * rounds / len(large)))})
	wantNoOutage(t, s.node)
}

func (s stage) wantTTL(key string, seconds int64) {
	s.Helper()
	if ttl, _ := s.redis.Do("TTL", key).Int(); ttl > seconds || ttl < seconds-60 {
		s.Errorf("%s has the TTL %d, want %d", key, ttl, seconds)
	}
}

// inEachRequestSize gives test a value for each way in which a node carries a large request.
func (s *scene) inEachRequestSize(test func(s *scene, value string)) {
	for _, size := range []int{largeRequest, hugeRequest} {
		s.Run(fmt.Sprint(size>>10, " KB"), func(t *testing.T) { test(s.in(t), noise(3, size)) })
	}
}

// overwrite has both nodes keep a copy of each read, and wants the next reply to each to show the write.
func (s *scene) overwrite(before []step, write step, after ...step) {
	s.Helper()
	nodes := []*testbed.Node{s.peer, s.node}
	for _, node := range nodes {
		for _, read := range before {
			s.warm(node, read)
		}
	}
	other := s.peer.Dial()
	s.want(s.polite, write)
	s.want(other, after...)
	s.want(s.polite, after...)
}

func TestLargeWritesReachRedisAndInvalidateOtherNodes(t *testing.T) {
	t.Parallel()
	// With no reports from Redis, only the writer's node can tell its peer.
	newScene(t, setup{withPeer: true, untracked: true}).inEachRequestSize(func(s *scene, value string) {
		direct := s.redis.Dial()
		old := func(keys ...string) (reads []step) {
			for _, key := range keys {
				s.want(s.polite, step{command{"SET", key, "old"}, ok})
				reads = append(reads, step{command{"GET", key}, bulk("old")})
			}
			return reads
		}
		replaced := step{command{"STRLEN", "k"}, integer(len(value))}
		stored := step{command{"GET", "k"}, bulk(value)}

		s.overwrite(old("k"), step{command{"SET", "k", value, "EX", "500"}, ok}, replaced)
		s.want(direct, stored)
		s.wantTTL("k", 500)

		s.overwrite(old("k"), step{command{"SETEX", "k", "700", value}, ok}, replaced)
		s.want(direct, stored)
		s.wantTTL("k", 700)

		s.overwrite(old("first", "k", "last"), step{command{"MSET", "first", "1", "k", value, "last", "2"}, ok},
			step{command{"GET", "last"}, bulk("2")}, step{command{"GET", "first"}, bulk("1")}, replaced)
		s.want(direct, stored)

		elements := pieces(value, 100)
		s.polite.Do("DEL", "list")
		s.overwrite([]step{{command{"GET", "list"}, null}}, step{append(command{"RPUSH", "list"}, elements...), integer(len(elements))},
			step{command{"EXISTS", "list"}, integer(1)})
		s.want(direct, step{command{"LRANGE", "list", "0", "-1"}, string(resp.AppendCommand(nil, elements...))})
	})
}

func TestALargeWriteOfALoaderKeyKeepsTheLoadersRules(t *testing.T) {
	t.Parallel()
	newScene(t, setup{}).inEachRequestSize(func(s *scene, value string) {
		s.polite.Do("DEL", "item:1", "item:2")
		row := step{command{"GET", "item:1"}, bulk("row 1")}
		s.warm(s.node, row)

		conn := s.node.Dial()
		conn.Upload(encode(step{command: command{"APPEND", "item:1", value}}, ping, row))
		if reply := conn.Receive(); !reply.IsError() || !strings.Contains(reply.String(), "in place") {
			s.Fatalf("APPEND: got %.80q, want it refused", reply)
		}
		s.wantReplies(conn, ping, row)
		s.want(s.redis.Dial(), row)

		s.want(conn, step{command{"SET", "item:1", value}, ok}, step{row.command, bulk(value)})
		s.wantTTL("item:1", loaderTTL)
		s.want(conn, step{command{"SET", "item:1", value, "EX", "300"}, ok})
		s.wantTTL("item:1", 300)
		s.want(conn, step{command{"MSET", "plain", value, "item:2", "behind the value"}, ok})
		s.wantTTL("item:2", loaderTTL)
		s.wantTTL("plain", -1)
	})
}

// beginLargeReply returns once the client has most of a reply whose end the proxy holds. A PING is behind it.
func (s *scene) beginLargeReply(large step) (*testbed.Conn, *testbed.Hold) {
	s.Helper()
	conn, end := s.node.Dial(), s.wire.HoldEachOn(testbed.ToClient, endMark)
	conn.SendRaw(string(encode(large, ping)))
	end.Wait()
	conn.AwaitBytes(len(large.reply) / 2)
	return conn, end
}

func TestALargeReplyIsPassedOnBeforeItsEndHasCome(t *testing.T) {
	t.Parallel()
	for name, store := range largeReads {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{proxied: true})
			large := store(s.stage, largeReply)
			conn, end := s.beginLargeReply(large)
			end.Release()
			s.wantReplies(conn, large, ping)
		})
	}
}

func TestAHugeWriteIsPassedOnBeforeItsEndHasCome(t *testing.T) {
	t.Parallel()
	s := newStage(t, megabyte, "")
	conn, end := s.beginHugeSet("upload")
	testbed.Eventually(t, "Redis has the start of the request", s.partOfRequestInRedis)
	s.finishHugeSet("upload", conn, end)
}

func TestLosingRedisInALargeReplyClosesTheClient(t *testing.T) {
	t.Parallel()
	for name, store := range largeReads {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{proxied: true})
			large := store(s.stage, largeReply)
			conn, _ := s.beginLargeReply(large)
			s.redis.Kill()
			s.wire.Cut() // and the end of the reply is lost with it
			got := conn.ReceiveUntilClosed()
			s.check(difference(got, large.reply[:min(len(got), len(large.reply)-1)]))
			s.want(s.polite, ping)
		})
	}
}

func TestLosingRedisInAHugeWriteIsLoadingOrAClose(t *testing.T) {
	t.Parallel()
	s := newStage(t, megabyte, "")
	conn, end := s.beginHugeSet("upload")
	testbed.Eventually(t, "Redis has the start of the request", s.partOfRequestInRedis)
	s.redis.Kill()
	conn.Upload(end) // which fails if the node has closed the connection
	switch reply, err := conn.TryReceive(testbed.Patience); {
	case errors.Is(err, os.ErrDeadlineExceeded) || err == nil && reply.Code() != "LOADING":
		t.Fatalf("got %.80q and %v", reply, err)
	case err == nil:
		s.want(conn, ping) // the rest of the value was not taken for commands
	}
	s.redis.Restart()
	s.node.WaitInfo("tiercache_upstream", "up")
	s.want(s.polite, step{command{"EXISTS", "upload"}, integer(0)})
}

func TestALongArgumentAfterAHugeValueReachesRedisWhole(t *testing.T) {
	t.Parallel()
	s, old := newScene(t, setup{}), strings.Repeat("o", 100<<10)
	s.redis.Do("CONFIG", "SET", "slowlog-log-slower-than", "0")
	s.polite.Do("SET", "k", hugeValue(), "IFEQ", old) // which only a newer Redis runs
	if logged := s.redis.Do("SLOWLOG", "GET", "-1"); !strings.Contains(string(logged), fmt.Sprintf("ooo... (%d more bytes)", len(old)-128)) {
		t.Error("Redis was not sent it")
	}
}

func TestAReadIsNotAnsweredByTheWriteBehindIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{proxied: true, timeout: time.Second})
	setA := step{command{"SET", "k:a", "1"}, ok}
	// A key whose hash is counted with k:a's is taken to be behind that write, and gets no flight.
	for try := range 10 {
		key := fmt.Sprint("k:read", try)
		s.redis.Do("SET", key, "old")
		s.want(s.polite, setA, step{command{"GET", fmt.Sprint("k:absent", try)}, null}, setA) // from here on, its misses follow its writes
		flight := s.wire.HoldOn(testbed.ToServer, "PTTL\r\n$7\r\n"+key)
		s.want(s.polite, setA, step{command{"GET", key}, bulk("old")}, step{command{"SET", key, "new"}, ok})
		caught := flight.Caught()
		if flight.Release(); caught {
			return
		}
	}
	t.Error("no flight went beside the read")
}

func TestAHugeWriteInATransactionIsPassedOnAndRunsOnlyAtExec(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{withPeer: true, untracked: true})
	const queued = "+QUEUED\r\n"
	multi, incr := step{command{"MULTI"}, ok}, step{command{"INCR", "count"}, queued}
	s.want(s.polite, step{command{"SET", "upload", "old"}, ok})
	s.warm(s.peer, step{command{"GET", "upload"}, bulk("old")})
	for _, c := range []struct {
		name        string
		before, end []step
		runs        int
	}{
		{"discarded", nil, []step{{command{"DISCARD"}, ok}}, 0},
		{"aborted", nil, []step{{command{"GET"}, "-ERR wrong number of arguments for 'get' command\r\n"}, {command{"EXEC"}, "-EXECABORT Transaction discarded because of previous errors.\r\n"}}, 0},
		{"watched and changed", []step{{command{"WATCH", "other"}, ok}, {command{"SET", "other", "1"}, ok}}, []step{{command{"EXEC"}, "*-1\r\n"}}, 0},
		{"run", nil, []step{{command{"EXEC"}, "*4\r\n" + integer(1) + ok + ok + integer(2)}}, 2},
		{"watched", []step{{command{"WATCH", "other"}, ok}}, []step{{command{"EXEC"}, "*4\r\n" + integer(3) + ok + ok + integer(4)}}, 4},
	} {
		conn, wire := s.node.Dial(), encode(step{command: command{"SET", "upload", hugeValue()}})
		s.want(conn, append(c.before, multi, incr)...)
		conn.Upload(wire[:len(wire)-1]).Wait()
		testbed.Eventually(t, "Redis has the start of the request", s.partOfRequestInRedis)
		conn.SendRaw("\n")
		s.wantReplies(conn, step{command{"SET"}, queued})
		s.want(conn, append([]step{{command{"SET", "item:1", hugeValue()}, queued}, incr}, c.end...)...)
		want := step{command{"MGET", "upload", "count"}, "*2\r\n" + bulk("old") + null}
		if c.runs > 0 {
			want.reply = "*2\r\n" + bulk(hugeValue()) + bulk(fmt.Sprint(c.runs))
		}
		if err := expect(s.peer.Dial(), want); err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		s.want(conn, ping)
	}
	if ttl, _ := s.redis.Do("TTL", "item:1").Int(); ttl <= 0 {
		t.Errorf("the loader key's TTL is %d", ttl)
	}
}

func TestAHugeWriteDoesNotRunIfRedisRefusesItsMulti(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{})
	s.redis.Do("ACL", "SETUSER", "default", "-multi")
	s.want(s.polite, step{command{"MULTI"}, ok}, step{command{"INCR", "count"}, "+QUEUED\r\n"})
	if refused, exec := s.polite.Do("SET", "upload", hugeValue()), s.polite.Do("EXEC"); refused.Code() != "NOPERM" || exec.Code() != "EXECABORT" {
		t.Errorf("got %.60q and %.60q", refused, exec)
	}
	s.want(s.polite, step{command{"DBSIZE"}, integer(0)})
}
