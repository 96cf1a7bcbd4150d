package bounds_test

import (
	"fmt"
	"slices"
	"testing"

	"tiercache/internal/testbed"
)

func TestManyFlushesOfOneDatabaseLeaveTheOthers(t *testing.T) {
	t.Parallel()
	// With one core, many keys and several clients, flushes come faster than the node can walk its keys for them.
	const keys, flushers, flushes = 20_000, 8, 200
	s := stage{T: t, node: testbed.StartNode(t, "l1: {memory: 16MB}", testbed.Env("GOMAXPROCS=1"))}
	mset, exists := command{"MSET"}, command{"EXISTS"}
	for i := range keys {
		mset, exists = append(mset, fmt.Sprint(i), "v"), append(exists, fmt.Sprint(i))
	}
	kept := s.node.Dial()
	s.want(kept, step{mset, ok})

	s.together(flushers, func(_ int, conn *testbed.Conn) error {
		return expect(conn, slices.Concat(
			[]step{{command{"SELECT", "1"}, ok}, {command{"SET", fmt.Sprint(conn.LocalAddr()), "v"}, ok}},
			slices.Repeat([]step{{command{"FLUSHDB"}, ok}}, flushes/flushers),
			[]step{{command{"GET", fmt.Sprint(conn.LocalAddr())}, null}},
		)...)
	})
	s.want(kept, step{exists, integer(keys)})
}

func TestAReadBehindAPurgeInOnePipelineGetsTheNewRow(t *testing.T) {
	t.Parallel()
	for name, with := range map[string]setup{"with no upstream": {noUpstream: true}, "with Redis": {}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, with)
			id := 0
			for _, purge := range []command{{"TIERCACHE", "PURGE", "*"}, {"FLUSHDB"}, {"FLUSHALL"}} {
				t.Run(purge[0], func(t *testing.T) {
					s := s.in(t)
					for range 5 {
						id++
						get := command{"GET", fmt.Sprint("item:", id)}
						old := step{get, bulk(fmt.Sprint("row ", id))}
						s.warm(s.node, old)
						s.db.Exec("INSERT INTO items VALUES (?, 'new')", id)

						conn, fresh := s.node.Dial(), step{get, bulk("new")}
						conn.SendRaw(string(encode(ping, old, step{command: purge}, fresh)))
						s.wantReplies(conn, ping, old)
						if reply := conn.Receive(); reply.IsError() {
							t.Fatalf("%v: %s", purge, reply)
						}
						s.wantReplies(conn, fresh)
					}
				})
			}
		})
	}
}
