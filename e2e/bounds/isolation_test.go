package bounds_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/testbed"
)

func TestManyLargeWritesMeetBackPressureAndNoOutage(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{proxied: true})
	s.prepareOthers()
	set := step{command{"SET", "page", noise(0, 900_000)}, ok}
	s.want(s.polite, set) // so that the key is tracked, and the proxy holds nothing that the writes wait for
	wire, writers := encode(set), s.dialMany(100)

	hold := s.wire.Hold(testbed.ToServer) // so that all are under way at once
	var uploads []*testbed.Upload
	for _, writer := range writers {
		uploads = append(uploads, writer.Upload(wire))
	}
	hold.Wait()
	s.node.WaitStalled(func() (sent int) {
		for _, upload := range uploads {
			sent += upload.Sent()
		}
		return sent + s.node.Resident()/(4*megabyte) // the sockets may hold what the node has yet to read
	})
	bystander := []step{{command{"GET", "absent"}, null}, scores, {command{"INCR", "count"}, integer(1)}}
	s.polite.SendRaw(string(encode(bystander...)))
	hold.Release()

	s.inParallel(len(writers), func(i int) error { return receive(writers[i], set) })
	s.wantReplies(s.polite, bystander...)
	wantNoOutage(t, s.node)
}

func TestOthersAreAnsweredWhileALargeReplyIsOnItsWay(t *testing.T) {
	t.Parallel()
	for name, store := range largeReads {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{proxied: true})
			s.prepareOthers()
			large, conn := store(s.stage, largeReply), s.node.Dial()
			end := s.wire.HoldEachOn(testbed.ToClient, endMark)
			conn.Send(large.command...)
			end.Wait()
			if name == "EVAL" { // a write that is sent before the node knows this reply's size has to wait behind it
				conn.AwaitBytes(1)
			}
			s.othersAreAnswered()
			end.Release()
			s.wantReplies(conn, large)
			wantNoOutage(t, s.node)
		})
	}
}

func TestOthersAreAnsweredWhileALargeReplyIsNotRead(t *testing.T) {
	t.Parallel()
	for name, store := range largeReads {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{})
			s.prepareOthers()
			large, conn := store(s.stage, unreadReply), s.dialNarrow()
			conn.Send(large.command...)
			conn.AwaitBytes(1)
			s.othersAreAnswered()
			s.wantReplies(conn, large)
			wantNoOutage(t, s.node)
		})
	}
}

// unreadReply is more than the sockets between a node and a narrow client hold.
const unreadReply = 6 * megabyte

func TestReadsBehindALargeReplyDoNotWaitForItsEnd(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"GET", "LRANGE"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{proxied: true})
			s.prepareOthers()
			large, conn := largeReads[name](s.stage, largeReply), s.node.Dial()
			start, end := s.wire.HoldOn(testbed.ToClient, startMark), s.wire.HoldEachOn(testbed.ToClient, endMark)
			conn.Send(large.command...)
			start.Wait() // so the node cannot know yet that the reply is large

			reads := []step{{command{"GET", "absent"}, null}, {command{"GETRANGE", "hot", "0", "-1"}, bulk("1")}, scores}
			others := s.dialMany(len(reads))
			for i, read := range reads {
				calls := s.redis.Calls(read.command[0])
				others[i].Send(read.command...)
				testbed.Eventually(t, fmt.Sprint("Redis runs ", read.command), func() bool { return s.redis.Calls(read.command[0]) > calls })
			}
			start.Release()
			for i, read := range reads {
				s.wantReplies(others[i], read)
			}
			end.Release()
			s.wantReplies(conn, large)
		})
	}
}

func TestAWriteBehindALargeReplyRunsOnceAndIsAnswered(t *testing.T) {
	t.Parallel()
	for name, leaves := range map[string]bool{"the reply is read": false, "its client hangs up": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, setup{proxied: true})
			large, conn := largeReads["EVAL"](s.stage, unreadReply), s.dialNarrow()
			start := s.wire.HoldOn(testbed.ToClient, startMark)
			conn.Send(large.command...)
			start.Wait()
			incr := step{command{"INCR", "count"}, integer(1)}
			s.polite.Send(incr.command...)
			shop.Await(t, s.redis, "1", "GET", "count")
			start.Release()
			if conn.AwaitBytes(1); leaves {
				conn.Close()
			} else {
				s.wantReplies(conn, large)
			}
			s.wantReplies(s.polite, incr)
			s.want(s.polite, step{command{"INCR", "count"}, integer(2)}, step{command{"INCR", "runs"}, integer(2)})
			wantNoOutage(t, s.node)
		})
	}
}

func TestClientsThatPauseInLargeTransfersHoldUpNobody(t *testing.T) {
	t.Parallel()
	const limit = 2 * time.Second
	s := newScene(t, setup{timeout: limit, deadAfter: limit})
	s.prepareOthers()
	large, reader := largeReads["GET"](s.stage, unreadReply), s.dialNarrow()
	reader.Send(large.command...)
	reader.AwaitBytes(1)
	writer, end := s.beginHugeSet("upload")

	s.throughout(limit*5/4, s.othersAreAnswered) // the silence is the clients', and must not be taken for Redis's
	s.want(s.polite, step{command{"GET", "upload"}, null})

	s.wantReplies(reader, large)
	s.finishHugeSet("upload", writer, end)
	s.want(s.polite, step{command{"STRLEN", "upload"}, integer(hugeRequest)})
	wantNoOutage(t, s.node)
}

func TestAHangUpInALargeSetLeavesTheKeyUnchanged(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{})
	s.prepareOthers()
	s.want(s.polite, step{command{"SET", "upload", "old"}, ok})
	writer, _ := s.beginHugeSet("upload")
	s.othersAreAnswered()
	writer.Close()
	testbed.Eventually(t, "the node and Redis let go of the request", func() bool {
		return !strings.Contains(s.polite.Do("CLIENT", "LIST").String(), " addr="+writer.LocalAddr().String()+" ") && !s.partOfRequestInRedis()
	})

	// This would complete the value, if it were sent on the same connection.
	s.want(s.polite, step{command{"SET", "next", noise(0, largeRequest)}, ok})
	old := step{command{"GET", "upload"}, bulk("old")}
	s.want(s.polite, old)
	s.want(s.redis.Dial(), old)
	s.othersAreAnswered()
	wantNoOutage(t, s.node)
}

func TestConnectionsAreStillReusedAfterABurstOfBlockedClients(t *testing.T) {
	t.Parallel()
	s := newStage(t, megabyte, "")
	watch := step{command{"WATCH", "count"}, ok}
	workers := s.dialMany(70) // more than the connections that a node keeps for reuse
	for _, worker := range workers {
		worker.Send("BLPOP", "jobs", "0")
	}
	s.awaitBlockedInRedis(len(workers))
	s.want(s.polite, watch)
	s.redis.Do(append(command{"RPUSH", "jobs"}, slices.Repeat([]string{"job"}, len(workers))...)...)
	for _, worker := range workers {
		worker.Receive()
		worker.Close()
	}
	testbed.Eventually(t, "the workers are gone", func() bool { return s.count(s.node.Endpoint, "clients", "connected_clients") == 2 })
	s.want(s.polite, step{command{"UNWATCH"}, ok})

	const transactions, mostOpened = 200, 20
	before := s.count(s.redis.Endpoint, "stats", "total_connections_received")
	for i := range transactions {
		s.want(s.polite, watch)
		s.want(s.polite, step{command{"MULTI"}, ok}, step{command{"INCR", "count"}, "+QUEUED\r\n"}, step{command{"EXEC"}, "*1\r\n" + integer(i+1)})
	}
	if opened := s.count(s.redis.Endpoint, "stats", "total_connections_received") - before; opened > mostOpened {
		t.Errorf("%d transactions opened %d connections to Redis", transactions, opened)
	}
}

func TestARowTooLargeForRedisIsLoadedOnceAndIsNoOutage(t *testing.T) {
	t.Parallel()
	const size = 1_500_000
	s := shop.New(t, testbed.Postgres(t)).Loader("item", fmt.Sprintf("query: SELECT repeat('x', %d) FROM item WHERE id = :id", size))
	shop.Want(t, s.Redis, "OK", "CONFIG", "SET", "proto-max-bulk-len", "1mb")
	node := s.Start(1)
	reader, other := node.Dial(), node.Dial()
	for i := range 10 {
		if err := expect(reader, step{command{"GET", "item:1"}, bulk(strings.Repeat("x", size))}); err != nil {
			t.Fatal(err)
		}
		if err := expect(other, step{command{"INCR", "count"}, integer(i + 1)}); err != nil {
			t.Fatal(err)
		}
	}
	wantNoOutage(t, node)
	s.WantQueries(t, "item", 1)
}

func TestReadsAreAnsweredWhileRedisPausesWrites(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	s := newScene(t, setup{timeout: timeout})
	s.prepareOthers()
	direct, writer := s.redis.Dial(), s.node.Dial()
	s.want(direct, step{command{"SET", "cold", "v"}, ok}, step{command{"CLIENT", "PAUSE", "600000", "WRITE"}, ok})
	incr := step{command{"INCR", "paused"}, integer(1)}
	writer.Send(incr.command...)
	s.awaitBlockedInRedis(1)

	s.want(s.polite, step{command{"GET", "cold"}, bulk("v")})
	s.throughout(timeout*3/2, s.othersRead)

	s.want(direct, step{command{"CLIENT", "UNPAUSE"}, ok})
	s.wantReplies(writer, incr)
	s.othersAreAnswered()
	wantNoOutage(t, s.node)
}

func TestALargeReadAndAWaitInAPauseHoldUpNoRead(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{})
	s.prepareOthers()
	large, waiter := largeReads["GET"](s.stage, largeReply), s.node.Dial()
	s.want(waiter, step{command{"SET", "page", noise(0, largeRequest)}, ok})
	s.redis.Do("CLIENT", "PAUSE", "600000", "WRITE")
	waiter.Send("WAIT", "0", "0")
	s.awaitBlockedInRedis(1)
	s.want(s.polite, large)
	s.want(s.polite, step{command{"GET", "absent"}, null})
	s.redis.Do("CLIENT", "UNPAUSE")
	s.wantReplies(waiter, step{command{"WAIT"}, integer(0)})
}

func TestWaitOutlastsTheConnectionThatCarriedItsWrite(t *testing.T) {
	t.Parallel()
	s := newScene(t, setup{})
	s.want(s.polite, step{command{"SET", "k", "v"}, ok})
	s.want(s.node.Dial(), largeReads["EVAL"](s.stage, largeReply))
	s.want(s.polite, step{command{"WAIT", "0", "0"}, integer(0)})
}

func TestRowsThatRedisLacksAreLoadedOnceHoweverLargeTheReply(t *testing.T) {
	t.Parallel()
	const size, rows = 3 * megabyte, 4 // more than a client may hold, and each more than L1 keeps
	s := newScene(t, setup{noUpstream: true})
	mget, row := step{command{"MGET"}, fmt.Sprintf("*%d\r\n", rows)}, strings.Repeat("x", size)
	for id := range rows {
		s.db.Exec(fmt.Sprintf("INSERT INTO items VALUES (%d, printf('%%.%dc', 'x'))", id, size))
		mget.command, mget.reply = append(mget.command, fmt.Sprint("item:", id)), mget.reply+bulk(row)
	}
	if s.want(s.polite, mget); s.info("loads") != rows {
		t.Errorf("%d loads of %d rows", s.info("loads"), rows)
	}
}
