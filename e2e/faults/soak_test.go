package faults_test

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

var (
	soak = flag.Duration("soak", 12*time.Second, "how long TestSoak goes on starting faults")
	seed = flag.Uint64("seed", 0, "the seed of TestSoak's faults; 0 draws one")
	only = flag.String("faults", "", "a regular expression; TestSoak prefers the faults whose names match it")
)

// longRun is the shortest run that has time for every fault.
const longRun = time.Minute

// A run of fullSoak or longer must reach these.
const (
	fullSoak       = 20 * time.Minute
	fullFaults     = 200
	fullOperations = 5_000_000
)

func TestSoak(t *testing.T) {
	t.Parallel()
	seed := *seed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("seed %d", seed)
	w := newWorld(t)
	load := newWorkload(w, seed)
	w.startNodes()

	// The starting level is that of nodes that have worked, and so have their pools and links.
	load.start()
	time.Sleep(2 * streamLag)
	load.finish()
	before := w.levels()

	s := &schedule{world: w, random: rand.New(rand.NewPCG(seed, 0)), injected: map[string]int{}}
	defer func() { s.report(seed) }()
	load.start()
	defer load.stop()
	for end, round := now()+*soak, 0; now() < end && !w.check.failed(); round++ {
		if round%8 == 0 {
			s.checkLoans()
			w.addUpCounts()
		}
		s.round(end-now() < *soak/4) // a restart near the end would hide a leak
		w.addUpCounts()
	}
	load.finish()
	load.checkAgreement()
	w.checkRedisIsOrdinary()
	w.checkLevels(before)
}

func (c *checker) failed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.violations) > 0
}

// checkAgreement compares every node and Redis with SQL, and every node with Redis for the plain keys.
func (l *workload) checkAgreement() {
	time.Sleep(streamLag) // which also outlasts every plain key's TTL
	tiers := map[string]*testbed.Conn{}
	for i, n := range l.nodes {
		tiers[fmt.Sprint("node ", i)] = n.Dial()
	}
	redis := l.redis.Dial()
	for _, k := range l.keys {
		inRedis := versionOf(redis.Do(k.reads()[0]...))
		truth := inRedis
		if k.family.loads() {
			if err := l.pool.QueryRow(fmt.Sprintf("SELECT coalesce(max(version), %d) FROM %s WHERE id = %d", absent, k.family, k.id)).Scan(&truth); err != nil {
				l.t.Fatal(err)
			}
		}
		if inRedis != absent && inRedis != truth {
			l.t.Errorf("at the end, Redis has version %d of %s, and SQL has %d", inRedis, k.name, truth)
		}
		for name, conn := range tiers {
			if reply := conn.Do(k.reads()[0]...); versionOf(reply) != truth {
				l.t.Errorf("at the end, %s answers %q for %s, want version %d", name, reply, k.name, truth)
			}
		}
	}
	tiers["Redis"] = redis
	l.checkPages(tiers)
	for _, conn := range tiers {
		conn.Close()
	}
}

// checkRedisIsOrdinary wants only the clients' keys and short-lived ones of the nodes', and a TTL on whatever was loaded.
func (w *world) checkRedisIsOrdinary() {
	longest := map[string]time.Duration{"tiercache": time.Minute, "product": 8 * time.Second, "ranking": 8 * time.Second, "offer": time.Second, "crowd": 20 * time.Second, "watched": time.Hour, "fixed": time.Hour}
	redis := w.redis.Dial()
	for _, name := range redis.Do("KEYS", "*").Elements() {
		prefix, _, _ := strings.Cut(name.String(), ":")
		millis, _ := redis.Do("PTTL", name.String()).Int()
		ok := slices.Contains([]family{plain, counter, banner, session, page, "list"}, family(prefix))
		if limit, known := longest[prefix]; known {
			ok = millis != -1 && millis <= limit.Milliseconds()
		}
		w.check.observe(redisIsOrdinary, span{now(), now()}, false, ok, "Redis has %s with a PTTL of %d", name, millis)
	}
}

// level is what the nodes hold between them, since the change stream may move from one to another.
type level struct{ goroutines, descriptors, residentMB, liveKB int }

func (w *world) levels() (sum level) {
	for _, n := range w.nodes {
		goroutines, _ := strconv.Atoi(n.Info()["tiercache_goroutines"])
		sum.goroutines += goroutines
		sum.descriptors += n.Descriptors()
		sum.residentMB += n.Resident() >> 20
		sum.liveKB += w.liveHeap(n) >> 10
	}
	return sum
}

var heapAlloc = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// liveHeap is the bytes that a collection leaves.
func (w *world) liveHeap(n *member) int {
	request, _ := http.NewRequest(http.MethodGet, "http://"+n.Admin+"/debug/pprof/heap?gc=1&debug=1", nil)
	request.Close = true // or the connection would count against the node
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		w.t.Fatal(err)
	}
	defer reply.Body.Close()
	profile, err := io.ReadAll(reply.Body)
	found := heapAlloc.FindSubmatch(profile)
	if err != nil || found == nil {
		w.t.Fatalf("no heap profile: %s, %v", reply.Status, err)
	}
	size, _ := strconv.Atoi(string(found[1]))
	return size
}

func (w *world) checkLevels(before level) {
	// A full L1 and the collector's headroom are no leak.
	most := level{before.goroutines + 15, before.descriptors + 15, before.residentMB*3/2 + nodeCount*16, before.liveKB + nodeCount*4096}
	var after level
	for deadline := now() + testbed.Patience; now() < deadline; time.Sleep(100 * time.Millisecond) {
		if after = w.levels(); after.goroutines <= most.goroutines && after.descriptors <= most.descriptors &&
			after.residentMB <= most.residentMB && after.liveKB <= most.liveKB {
			w.t.Logf("the three nodes held %+v before the faults, and %+v after", before, after)
			return
		}
	}
	w.t.Errorf("the three nodes held %+v before the faults, and still hold %+v", before, after)
}

// report prints the counts, and fails a run that found a violation or checked too little.
func (s *schedule) report(seed uint64) {
	c, faults := s.check, 0
	c.mu.Lock()
	defer c.mu.Unlock()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.injected)) {
		faults += s.injected[name]
		fmt.Fprintf(&text, "%6d %s\n", s.injected[name], name)
	}
	fmt.Fprintf(&text, "%-30s %10s %10s %10s %10s\n", "promise", "checked", "in faults", "excused", "violated")
	for _, name := range claims {
		n := c.tallies[name]
		fmt.Fprintf(&text, "%-30s %10d %10d %10d %10d\n", name, n.checked, n.inFaults, n.excused, n.violated)
		if *soak < fullSoak && slices.Contains(occasional, name) {
			continue
		}
		// One long fault can fill most of a short run.
		least := 0.05
		if *soak >= longRun {
			least = 0.15
		}
		if !s.t.Failed() && float64(n.checked) <= least*float64(n.checked+n.excused) {
			s.t.Errorf("%s: only %d checks were made, and %d were excused", name, n.checked, n.excused)
		}
	}
	fmt.Fprintf(&text, "computed keys: %d SETs discarded, %d kept in memory, %d early refreshes\n", s.discarded, s.inMemory, s.earlyNils)
	fmt.Fprintf(&text, "peers' copies: %d answers borrowed, %d copies adopted\n", s.borrowed, s.adopted)
	if !s.t.Failed() && len(c.violations) == 0 {
		s.checkPagesWereTested()
		if s.borrowed < loanCount/4 {
			s.t.Errorf("only %d answers were borrowed", s.borrowed)
		}
	}
	s.t.Logf("seed %d: %d faults, %d operations\n%s", seed, faults, c.operations, &text)
	for _, violation := range c.violations {
		s.t.Error(violation)
	}
	if *soak >= fullSoak && (faults < fullFaults || c.operations < fullOperations) {
		s.t.Errorf("a full soak needs %d faults and %d operations", fullFaults, fullOperations)
	}
	for _, f := range slices.Concat(nodeFaults, redisFaults, sqlFaults) {
		if *soak >= fullSoak && !s.t.Failed() && s.injected[f.name] == 0 {
			s.t.Errorf("a full soak needs every fault, and lacks %q", f.name)
		}
	}
	if s.t.Failed() {
		s.t.Logf("for the same faults: go test ./e2e/faults -run TestSoak -timeout 40m -v -args -soak %v -seed %d", *soak, seed)
	}
}
