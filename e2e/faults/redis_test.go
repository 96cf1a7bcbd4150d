package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

// The faults of Redis that take more than a line.

// startRedis gives it a log, with which it keeps every write through kill -9, so that no lost write needs excusing.
func (w *world) startRedis() *testbed.Redis {
	return testbed.StartRedis(w.t, testbed.Args("--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "4mb",
		"--busy-reply-threshold", strconv.FormatInt(2*timeout.Milliseconds(), 10)))
}

func (w *world) awaitRedis(r *testbed.Redis, section, field, want string) {
	w.t.Helper()
	testbed.Eventually(w.t, "Redis's "+field+" is "+want, func() bool { return r.InfoSection(section)[field] == want })
}

func (w *world) redisCount(section, field string) int {
	n, _ := strconv.Atoi(w.redis.InfoSection(section)[field])
	return n
}

// failSnapshot has Redis refuse writes with MISCONF. Unlike a lack of permission, a directory in the file's place stops root too.
func failSnapshot(w *world, _ *member, _ time.Duration) (heal func()) {
	obstacle := filepath.Join(w.redis.Do("CONFIG", "GET", "dir").Field("dir").String(), "dump.rdb")
	if err := os.RemoveAll(obstacle); err != nil {
		w.t.Fatal(err)
	}
	if err := os.Mkdir(obstacle, 0o700); err != nil {
		w.t.Fatal(err)
	}
	w.tellRedis("CONFIG", "SET", "save", "86400 1000000000")
	w.tellRedis("BGSAVE", "SCHEDULE")
	w.awaitRedis(w.redis, "persistence", "rdb_last_bgsave_status", "err")
	return func() {
		w.tellRedis("CONFIG", "SET", "save", "")
		if err := os.Remove(obstacle); err != nil {
			w.t.Fatal(err)
		}
	}
}

// slowScript makes Redis silent, and after two timeouts BUSY.
func slowScript(w *world, _ *member, _ time.Duration) (heal func()) {
	script, killer := w.redis.Dial(), w.redis.Dial()
	killer.Do("PING")
	script.Send("EVAL", "while true do end", "0")
	return func() {
		defer script.Close()
		defer killer.Close()
		testbed.Eventually(w.t, "the script is killed", func() bool { return !killer.Do("SCRIPT", "KILL").IsError() })
		script.Receive()
	}
}

// demoteMaster fails over as a managed Redis does: the old master stays up as a
// replica and keeps its connections, and a little later its address leads to the new one.
func demoteMaster(w *world, _ *member, _ time.Duration) (heal func()) {
	old, next := w.redis, w.startRedis()
	next.Do("REPLICAOF", "127.0.0.1", strconv.Itoa(old.Port))
	w.awaitRedis(next, "replication", "master_link_status", "up")
	w.awaitRedis(next, "persistence", "aof_rewrite_scheduled", "0")
	w.awaitRedis(next, "persistence", "aof_rewrite_in_progress", "0")
	// It holds writes back until the replica has them all.
	testbed.Eventually(w.t, "Redis begins to fail over", func() bool { return !old.Do("FAILOVER").IsError() })
	w.awaitRedis(next, "replication", "role", "master")
	w.redis = next
	w.recovering = func() {
		for i, n := range w.nodes {
			testbed.Eventually(w.t, fmt.Sprintf("node %d turns to the new master", i), func() bool {
				reply, err := n.Try("DEL", "nothing")
				return err == nil && !reply.IsError()
			})
		}
		old.Kill()
	}
	return func() {
		for _, n := range w.nodes {
			n.toRedis.Retarget(next.Addr)
		}
	}
}

// narrowLink leaves the node a small part of the bandwidth that the workload needs, and the less the longer the delay.
func narrowLink(w *world, n *member, delay time.Duration) (heal func()) {
	link := testbed.StartThrottle(w.t, w.redis.Addr, int(200*time.Second/delay))
	n.toRedis.Retarget(link.Addr)
	n.toRedis.Reset()
	return func() {
		link.Lift()
		n.toRedis.Retarget(w.redis.Addr)
	}
}

const (
	// floodBytes of invalidations overflow the proxy's buffers and the sockets, and then spareMemory.
	floodBytes  = 128 << 20
	spareMemory = 48 << 20
	floodName   = 16 << 10
	floodBatch  = 16
)

// freezeUnderFlood writes straight to Redis, under a prefix that the frozen node has copies of.
// The names are long, so that few writes make many bytes of invalidations.
func freezeUnderFlood(w *world, n *member, delay time.Duration) (heal func()) {
	began, evicted := now(), w.redisCount("stats", "evicted_keys")
	w.tellRedis("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", strconv.Itoa(w.redisCount("memory", "used_memory")+spareMemory))
	thaw := freeze(w, n, delay)

	var writes []byte
	deletion := []string{"DEL"}
	for i := range floodBatch {
		name := fmt.Sprintf("%s:%d%s", plain, i, strings.Repeat("x", floodName))
		writes, deletion = resp.AppendCommand(writes, "SET", name, "1"), append(deletion, name)
	}
	conn := w.redis.Dial()
	defer conn.Close()
	for range floodBytes / floodName / floodBatch {
		conn.SendRaw(string(writes))
		for range floodBatch {
			conn.Receive()
		}
		time.Sleep(4 * time.Millisecond) // the nodes that run can keep up
	}
	conn.Do(deletion...)
	return func() {
		lost := w.redisCount("stats", "evicted_keys") - evicted
		w.check.observe(nothingEvicted, span{began, now()}, false, lost == 0, "Redis evicted %d keys", lost)
		w.tellRedis("CONFIG", "SET", "maxmemory", "0", "maxmemory-policy", "noeviction")
		thaw()
	}
}
