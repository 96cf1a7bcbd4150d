package topology_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

const trafficKeys = 6 // of each kind

// traffic writes through one node and reads through another, and judges every reply.
// Each key has one writer, so its versions rise.
type traffic struct {
	t     *testing.T
	shop  shop
	nodes []*testbed.Node
	// phase is odd during a fault that may lose or refuse writes.
	phase   atomic.Int64
	outage  atomic.Bool
	workers []*worker
	running sync.WaitGroup
	done    atomic.Bool
}

type worker struct {
	*traffic
	conns  []*testbed.Conn
	rounds atomic.Int64
}

func trafficNames() (names []string) {
	for i := range trafficKeys {
		for _, kind := range []string{"counter:", "plain:", "product:", "steady:"} {
			names = append(names, kind+strconv.Itoa(i))
		}
	}
	return names
}

func startTraffic(t *testing.T, s shop, nodes []*testbed.Node) *traffic {
	t.Helper()
	tr := &traffic{t: t, shop: s, nodes: nodes}
	t.Cleanup(tr.stop)
	for i := range trafficKeys {
		n := strconv.Itoa(i)
		expect(t, nodes[0], "MSET steady:"+n+" same plain:"+n+" plain:"+n+"=0", "OK")
		for _, node := range nodes {
			cache(t, node, "steady:"+n, "same")
		}
	}
	for i := range trafficKeys {
		n := strconv.Itoa(i)
		tr.start(count("counter:" + n))
		tr.start(setAndGet("plain:" + n))
		tr.start(updateAndLoad(i))
		tr.start(func(w *worker, turn int) error {
			if reply := w.do(turn, "GET", "steady:"+n); reply.String() != "same" {
				return fmt.Errorf("GET steady:%s: %q", n, reply)
			}
			return nil
		})
	}
	tr.flow()
	return tr
}

func (tr *traffic) start(round func(w *worker, turn int) error) {
	w := &worker{traffic: tr}
	for _, node := range tr.nodes {
		w.conns = append(w.conns, node.Dial())
	}
	tr.t.Cleanup(tr.stop) // before its connections close
	tr.workers = append(tr.workers, w)
	tr.running.Go(func() {
		for turn := 0; !tr.done.Load(); turn++ {
			if err := round(w, turn); err != nil {
				tr.t.Error(err)
				tr.done.Store(true)
			}
			w.rounds.Add(1)
			time.Sleep(5 * time.Millisecond) // leaves the servers' timers some processor
		}
	})
}

func (tr *traffic) stop() {
	tr.done.Store(true)
	tr.running.Wait()
}

// flow waits until every worker has done some whole rounds.
func (tr *traffic) flow() {
	tr.t.Helper()
	targets := make([]int64, len(tr.workers))
	for i, w := range tr.workers {
		targets[i] = w.rounds.Load() + 4
	}
	for i, w := range tr.workers {
		testbed.Eventually(tr.t, "traffic flows", func() bool { return w.rounds.Load() >= targets[i] || tr.done.Load() })
	}
	if tr.done.Load() {
		tr.t.FailNow()
	}
}

// lossy runs a failover in which Redis may lose the writes that it acknowledges.
// Those before it are replicated first. It returns when all nodes write to the new master.
func (tr *traffic) lossy(old *testbed.Redis, key string, failover func() *testbed.Redis) {
	tr.t.Helper()
	tr.phase.Add(1)
	tr.flow()
	direct := old.Dial()
	expect(tr.t, direct, "SET "+key+" before", "OK")
	expect(tr.t, direct, "WAIT 1 0", "1")
	next := failover()
	for i, node := range tr.nodes {
		testbed.Eventually(tr.t, "the node writes to the new master", func() bool {
			return !node.Do("SET", key, strconv.Itoa(i)).IsError() && next.Do("GET", key).String() == strconv.Itoa(i)
		})
		node.WaitInfo("tiercache_upstream", "up")
	}
	tr.flow()
	tr.phase.Add(1)
	tr.flow()
}

func (w *worker) do(turn int, args ...string) resp.Value {
	conn := w.conns[turn%len(w.conns)]
	reply, err := conn.Try(args...)
	if err != nil {
		if next, err := testbed.At(nil, conn.RemoteAddr().String()).TryDial(); err == nil {
			conn.Close()
			*conn = *next
		}
		return resp.Error("DISCONNECTED " + err.Error())
	}
	return reply
}

// calm reports that no fault has been under way since the given phase.
func (w *worker) calm(since int64) bool { return since%2 == 0 && w.phase.Load() == since }

// excused reports an error that an outage of Redis explains.
func (w *worker) excused(since int64, reply resp.Value) bool {
	code := reply.Code()
	return !w.calm(since) && w.outage.Load() && (code == "LOADING" || code == "DISCONNECTED" || code == "CLUSTERDOWN")
}

func count(key string) func(*worker, int) error {
	var least, most int64 // what the counter can be
	return func(w *worker, turn int) error {
		phase := w.phase.Load()
		reply := w.do(turn, "INCR", key)
		if w.excused(phase, reply) {
			if reply.Code() == "DISCONNECTED" {
				most++
			}
			return nil
		}
		n, ok := reply.Int()
		if !ok || n <= least || n > most+1 {
			return fmt.Errorf("INCR %s: %q, from between %d and %d", key, reply, least, most)
		}
		if most = n; w.calm(phase) {
			least = n
		}
		return nil
	}
}

// countInPipeline suits faults that lose nothing.
func countInPipeline(key string) func(*worker, int) error {
	const pairs = 8
	return func(w *worker, turn int) error {
		conn := w.conns[turn%len(w.conns)]
		if err := conn.TrySendRaw([]byte(strings.Repeat("INCR "+key+"\r\nGET "+key+"\r\n", pairs))); err != nil {
			return err
		}
		for i := range 2 * pairs {
			want := strconv.Itoa(turn*pairs + i/2 + 1)
			if reply, err := conn.TryReceive(testbed.Patience); reply.String() != want {
				return fmt.Errorf("reply %d of a pipeline on %s: %q, want %s: %w", i, key, reply, want, err)
			}
		}
		return nil
	}
}

func setAndGet(key string) func(*worker, int) error {
	var least int
	return func(w *worker, turn int) error {
		phase, version := w.phase.Load(), turn+1
		written := w.do(turn, "SET", key, key+"="+strconv.Itoa(version))
		if written.IsError() && !w.excused(phase, written) {
			return fmt.Errorf("SET %s: %q", key, written)
		}
		if w.calm(phase) {
			least = version
		}
		if read := w.do(turn+1, "GET", key); !w.excused(phase, read) {
			return judge(key, read, least, version)
		}
		return nil
	}
}

func updateAndLoad(id int) func(*worker, int) error {
	key, least := "product:"+strconv.Itoa(id), 0
	return func(w *worker, turn int) error {
		phase, version := w.phase.Load(), turn+1
		if _, err := w.shop.DB.Exec("UPDATE products SET version = ? WHERE id = ?", version, id); err != nil {
			return err
		}
		if deleted := w.do(turn, "DEL", key); deleted.IsError() && !w.excused(phase, deleted) {
			return fmt.Errorf("DEL %s: %q", key, deleted)
		}
		if w.calm(phase) {
			least = version
		}
		if err := judge(key, w.do(turn+1, "GET", key), least, version); err != nil {
			return err
		}
		return judge(key, w.do(turn, "GET", key), least, version)
	}
}

func judge(key string, reply resp.Value, least, most int) error {
	version, err := strconv.Atoi(strings.TrimPrefix(reply.String(), key+"="))
	if err != nil || version < least || version > most {
		return fmt.Errorf("GET %s: %q, want a version from %d to %d", key, reply, least, most)
	}
	return nil
}
