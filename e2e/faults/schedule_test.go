package faults_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"tiercache/internal/testbed"
)

// aftermath is how long a window stays open after the nodes report that they have recovered.
const aftermath = timeout / 2

// fault is one way to break the world. It suspends the promises only through its conditions.
type fault struct {
	name string
	// everywhere says that the conditions hold for all nodes, and not only for the one that was drawn.
	everywhere bool
	conditions []condition
	// inject breaks the world at node n; delay is for the faults that need one.
	inject func(w *world, n *member, delay time.Duration) (heal func())
}

var (
	nodeLost      = []condition{dead, cold, viewsDiffer, streamBehind}
	nodeFrozen    = []condition{paused, copiesDoubted, viewsDiffer, streamBehind}
	partitioned   = []condition{apart, oldFallbacks, copiesDoubted, viewsDiffer, streamBehind}
	redisLost     = []condition{redisAway, redisChanges}
	redisFlapping = []condition{redisAway, redisChanges, copiesDoubted}
	sqlLost       = []condition{sqlAway, streamBehind}
)

// A round takes at most one fault from each group.
var nodeFaults = []fault{
	{"kill node", false, nodeLost, func(_ *world, n *member, _ time.Duration) func() { n.Kill(); return n.Restart }},
	{"stop node", false, nodeLost, terminate},
	{"give node other settings", false, nodeLost, func(w *world, n *member, d time.Duration) func() {
		n.variant = (n.variant + 1 + int(d)%(len(variants)-1)) % len(variants) // the delay is as random as any number
		n.WriteConfig(n.configWith(variants[n.variant]))
		w.t.Logf("  %+v", variants[n.variant])
		return terminate(w, n, d)
	}},
	{freezeNode, false, nodeFrozen, freeze},
	{floodFrozen, false, slices.Concat(nodeFrozen, redisLost), freezeUnderFlood},
	{isolateNode, false, slices.Concat(partitioned, redisLost), func(_ *world, n *member, _ time.Duration) func() {
		peers, redis := n.fromPeers.Hold(), cutRedis(n)
		return func() { peers(); redis() }
	}},
	{"cut peers off from node", false, partitioned, func(_ *world, n *member, _ time.Duration) func() { return n.fromPeers.Cut() }},
	{"silence peers to node", false, partitioned, func(_ *world, n *member, _ time.Duration) func() { return n.fromPeers.Hold() }},
	{"part all nodes", true, append([]condition{allApart}, partitioned...), func(w *world, _ *member, _ time.Duration) func() {
		return w.atEach(func(n *member) func() { return n.fromPeers.Hold() })
	}},
	{"kill each node in turn", true, nodeLost, func(w *world, _ *member, _ time.Duration) func() {
		return func() {
			for _, n := range w.nodes {
				n.Restart()
				w.await(peersWell)
			}
		}
	}},
	{"reset peers to node", false, []condition{copiesDoubted, viewsDiffer, streamBehind}, func(_ *world, n *member, d time.Duration) func() { return flap(n.fromPeers.Reset, 8*d) }},
	{"delay peers to node", false, nil, func(_ *world, n *member, d time.Duration) func() { return slow(n.fromPeers, d) }},
}

var redisFaults = []fault{
	{killRedis, true, []condition{redisAway}, func(w *world, _ *member, _ time.Duration) func() { w.redis.Kill(); return w.redis.Restart }},
	{freezeRedis, true, redisLost, func(w *world, _ *member, _ time.Duration) func() { w.redis.Freeze(); return w.redis.Thaw }},
	{"cut Redis off from node", false, redisLost, func(_ *world, n *member, _ time.Duration) func() { return cutRedis(n) }},
	{silenceRedis, false, redisLost, func(_ *world, n *member, _ time.Duration) func() { return n.toRedis.Hold(testbed.Both).Release }},
	{loseReplies, false, redisLost, func(_ *world, n *member, _ time.Duration) func() {
		hold := n.toRedis.Hold(testbed.ToClient)
		return func() { n.toRedis.Cut(); hold.Release(); n.toRedis.Heal() }
	}},
	{"reset Redis to node", false, redisFlapping, func(_ *world, n *member, d time.Duration) func() { return flap(n.toRedis.Reset, 8*d) }},
	{"delay Redis to node", false, nil, func(_ *world, n *member, d time.Duration) func() { return slow(n.toRedis, d) }},
	{"fill Redis", true, []condition{redisChanges}, func(w *world, _ *member, _ time.Duration) func() {
		w.tellRedis("CONFIG", "SET", "maxmemory", "1")
		return func() { w.tellRedis("CONFIG", "SET", "maxmemory", "0") }
	}},
	{"make Redis read-only", true, redisLost, func(w *world, _ *member, _ time.Duration) func() {
		host, port := w.refusingAddr()
		w.tellRedis("REPLICAOF", host, port)
		return func() { w.tellRedis("REPLICAOF", "NO", "ONE") }
	}},
	{"fail Redis's snapshot", true, []condition{redisChanges}, failSnapshot},
	{runScript, true, redisLost, slowScript},
	{"demote Redis", true, redisLost, demoteMaster},
	{narrowRedis, false, redisLost, narrowLink},
}

// Every node asks every other for loads, so one node's loss of Postgres can fail any read.
var sqlFaults = []fault{
	{"kill Postgres", true, sqlLost, func(w *world, _ *member, _ time.Duration) func() { w.db.Kill(); return w.db.Restart }},
	{"freeze Postgres", true, sqlLost, func(w *world, _ *member, _ time.Duration) func() { w.db.Freeze(); return w.db.Thaw }},
	{"cut Postgres off from node", true, sqlLost, func(_ *world, n *member, _ time.Duration) func() { n.toSQL.Cut(); return n.toSQL.Heal }},
	{"silence Postgres to node", true, sqlLost, func(_ *world, n *member, _ time.Duration) func() { return n.toSQL.Hold(testbed.Both).Release }},
	{"delay Postgres to node", false, nil, func(_ *world, n *member, d time.Duration) func() { return slow(n.toSQL, d) }},
}

// The faults that a round treats specially.
const (
	freezeNode   = "freeze node"
	floodFrozen  = "freeze node under direct writes"
	isolateNode  = "cut peers and Redis off from node"
	runScript    = "run a slow script"
	narrowRedis  = "narrow the link from Redis to node"
	killRedis    = "kill Redis"
	freezeRedis  = "freeze Redis"
	silenceRedis = "silence Redis to node"
	loseReplies  = "lose Redis's replies to node"
)

var silencesRedis = []string{freezeRedis, silenceRedis, loseReplies, runScript, narrowRedis}

// takesRedis are the faults of a node that leave no room for one of Redis.
var takesRedis = []string{floodFrozen, isolateNode}

func terminate(w *world, n *member, _ time.Duration) (heal func()) {
	n.Signal(syscall.SIGTERM)
	return func() {
		if code := n.Wait(); code != 0 {
			w.t.Errorf("after SIGTERM, %s exited with %d", n.Addr, code)
		}
		n.Restart()
	}
}

func freeze(_ *world, n *member, _ time.Duration) (heal func()) {
	n.frozen.Store(true)
	n.Freeze()
	return func() { n.Thaw(); n.frozen.Store(false) }
}

func cutRedis(n *member) (heal func()) {
	n.toRedis.Cut()
	return n.toRedis.Heal
}

func slow(wire interface {
	Delay(testbed.Direction, time.Duration)
}, latency time.Duration) (heal func()) {
	wire.Delay(testbed.Both, latency)
	return func() { wire.Delay(testbed.Both, 0) }
}

func flap(reset func(), every time.Duration) (heal func()) {
	ctx, stop := context.WithCancel(context.Background())
	var flapping sync.WaitGroup
	flapping.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(every) {
			reset()
		}
	})
	return func() { stop(); flapping.Wait() }
}

func (w *world) atEach(inject func(*member) func()) (heal func()) {
	var heals []func()
	for _, n := range w.nodes {
		heals = append(heals, inject(n))
	}
	return func() {
		for _, heal := range heals {
			heal()
		}
	}
}

func (w *world) tellRedis(args ...string) {
	if reply := w.redis.Do(args...); reply.IsError() {
		w.t.Fatalf("%v: %s", args, reply)
	}
}

// schedule draws the faults. The same seed gives the same faults in the same order.
type schedule struct {
	*world
	random   *rand.Rand
	injected map[string]int
}

type drawnFault struct {
	fault
	node int
	heal func()
}

// draw picks up to three faults. With keepNodes, none restarts a node.
func (s *schedule) draw(keepNodes bool) (drawn []*drawnFault) {
	groups, preferred := [][]fault{nodeFaults, redisFaults, sqlFaults}, regexp.MustCompile(*only)
	victim := s.random.IntN(nodeCount)
	for _, i := range s.random.Perm(len(groups))[:[]int{1, 1, 2, 2, 3}[s.random.IntN(5)]] {
		group := slices.DeleteFunc(slices.Clone(groups[i]), func(f fault) bool {
			return keepNodes && slices.Contains(f.conditions, dead) || f.name == floodFrozen && *soak < longRun
		})
		if named := slices.DeleteFunc(slices.Clone(group), func(f fault) bool { return !preferred.MatchString(f.name) }); len(named) > 0 {
			group = named
		}
		drawn = append(drawn, &drawnFault{fault: group[s.random.IntN(len(group))], node: victim})
		if s.random.IntN(2) == 0 {
			victim = s.random.IntN(nodeCount)
		}
	}
	if slices.ContainsFunc(drawn, func(f *drawnFault) bool { return slices.Contains(takesRedis, f.name) }) {
		return slices.DeleteFunc(drawn, func(f *drawnFault) bool {
			return slices.ContainsFunc(redisFaults, func(other fault) bool { return other.name == f.name })
		})
	}
	return drawn
}

// round injects overlapping faults, heals them, and waits for the nodes to recover.
func (s *schedule) round(keepNodes bool) {
	drawn := s.draw(keepNodes)
	var held *sessions
	if slices.ContainsFunc(drawn, func(f *drawnFault) bool {
		return slices.Contains(f.conditions, apart) || slices.Contains(f.conditions, paused)
	}) {
		held = s.openSessions()
	}
	var closers [conditions][]func(moment)
	open := func(c condition, node int) { closers[c] = append(closers[c], s.check.open(c, node, now())) }
	closeAfter := func(signs []sign, ended ...condition) {
		s.await(signs)
		for _, c := range ended {
			for _, closeAt := range closers[c] {
				closeAt(now() + aftermath)
			}
			closers[c] = nil
		}
	}

	redisTaken := func(node int) bool {
		return slices.ContainsFunc(drawn, func(f *drawnFault) bool {
			return slices.Contains(f.conditions, redisAway) && (f.everywhere || node == anyNode || node == f.node)
		})
	}

	open(faulty, anyNode)
	for _, f := range drawn {
		node := f.node
		if f.everywhere {
			node = anyNode
		}
		for _, c := range f.conditions {
			open(c, node)
		}
		// Alone, a frozen node has no excuse: Redis's pushes wait for it. They do not outlive its link.
		if f.name == freezeNode && redisTaken(node) {
			open(apart, node)
			open(oldFallbacks, node)
		}
		s.logf("%s (%d)", f.name, f.node)
		s.injected[f.name]++
		began := now()
		if f.name == killRedis {
			s.check.open(redisChanges, anyNode, began)(began + aftermath)
		}
		if slices.Contains(silencesRedis, f.name) { // the follower's delete waits, as a client's would
			s.check.open(streamBehind, anyNode, began)(began + deadAfter)
		}
		f.heal = f.inject(s.world, s.nodes[f.node], s.between(2*time.Millisecond, timeout/12))
		time.Sleep(s.between(0, timeout))
	}
	length := s.length()
	time.Sleep(length / 2)
	if held != nil {
		held.revoke()
	}
	time.Sleep(length / 2)
	s.random.Shuffle(len(drawn), func(i, j int) { drawn[i], drawn[j] = drawn[j], drawn[i] })
	for i, f := range drawn {
		if i > 0 {
			time.Sleep(s.between(0, timeout))
		}
		if f.name == killRedis {
			open(redisChanges, anyNode)
		}
		s.logf("  heal: %s", f.name)
		f.heal()
	}
	closeAfter(peersWell, dead, paused)
	if !redisTaken(anyNode) { // otherwise a copy that missed its push may be the fallback for a failed load
		closeAfter(peersWell, apart, oldFallbacks)
	}
	if s.recovering != nil {
		s.recovering()
		s.recovering = nil
	}
	closeAfter(loadsShared, viewsDiffer)
	closeAfter(redisWell, redisAway, copiesDoubted, redisChanges, apart)
	closeAfter(allWell, faulty, cold, oldFallbacks, sqlAway, streamBehind)
	s.logf("  recovered")
	if held != nil {
		time.Sleep(2 * aftermath) // for the workload to renew its copies
		s.logf("  cut Redis off, and read the sessions")
		held.checkInOutage()
	}
	time.Sleep(aftermath + s.between(timeout/2, 2*streamLag))
}

// length is mostly around the timeouts, and now and then long enough for gossip to give up on a member.
func (s *schedule) length() time.Duration {
	if s.random.IntN(16) == 0 {
		return s.between(6*time.Second, 9*time.Second)
	}
	return s.between(0, 4*timeout)
}

func (s *schedule) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random.Int64N(int64(most-least)))
}

// logf gives both clocks: the checker's, and that of the nodes' logs.
func (s *schedule) logf(format string, args ...any) {
	s.t.Helper()
	s.t.Logf("%9.3fs %s %s", now().Seconds(), time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}
