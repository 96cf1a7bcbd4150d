package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"tiercache/internal/testbed"
)

// drillProcesses is the number of nodes, and of cache-aside processes.
const drillProcesses = 3

// A drill is one disaster, played first to tiercache and then to cache-aside code.
type drill struct {
	name, title string
	// play starts the stage, sends the traffic and, on tiercache's turn, judges the outcome.
	play func(*stage)
}

// A plan is how both sides are set up.
type plan struct {
	rows  int
	query string
	ttl   time.Duration
	// The rest are for the nodes' file; see shop.config.
	databaseExtras, loaderExtras, sections string
}

// A stage is one side's turn at a drill.
type stage struct {
	*scope
	tiercache bool
	db        *shop
	store     *testbed.Redis
	fronts    []testbed.Endpoint
	nodes     []*testbed.Node // on tiercache's turn

	recording
	mu       sync.Mutex // guards seen
	seen     tally
	verdicts []verdict
}

type verdict struct {
	met  bool
	text string
}

func runDrills(s *scope, chosen []drill) error {
	fmt.Printf("- Database: %s, which counts the queries\n", s.shop(postgres, 0).name)
	fmt.Printf("- The same clients read through %d nodes, and then through %[1]d processes of cache-aside code on go-redis and pgx, "+
		"with singleflight and null markers. Each side has about %d database connections. Nothing is pinned\n", drillProcesses, poolSize)
	var failures []error
	for _, d := range chosen {
		fmt.Printf("\n## %s\n", d.title)
		if err := d.run(s); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", d.name, err))
			fmt.Printf("\nFAILED: %v\n", err)
		}
	}
	return errors.Join(failures...)
}

func (d drill) run(s *scope) error {
	ours, theirs := &stage{tiercache: true}, &stage{}
	for _, st := range []*stage{ours, theirs} {
		if err := s.within(func(s *scope) { st.scope = s; d.play(st) }); err != nil {
			return fmt.Errorf("%s: %w", st.name(), err)
		}
	}
	printHeads("", "Reads", "Queries", "Most queries in a second", "Errors", "Wrong replies", "p50", "p99")
	for _, st := range []*stage{ours, theirs} {
		seen := &st.seen
		printCells(st.name(), strconv.Itoa(len(seen.latencies)), strconv.Itoa(st.queries()), fmt.Sprintf("%.0f", st.peakRate()),
			strconv.Itoa(seen.errors), strconv.Itoa(seen.wrong), formatDuration(seen.percentile(50)), formatDuration(seen.percentile(99)))
	}
	fmt.Println()
	for _, st := range []*stage{ours, theirs} {
		if st.seen.firstFailure != nil {
			fmt.Printf("- One failure of %s: %v\n", st.name(), st.seen.firstFailure)
		}
	}
	sayings := ours.sayings()
	for _, said := range sayings[:min(3, len(sayings))] {
		fmt.Printf("- The dashboard said, in %d of %d polls: %q\n", said.polls, len(ours.diagnoses), said.latest)
	}
	if ours.dashboardFailure != nil {
		ours.expect(false, "the dashboard answers throughout: %v", ours.dashboardFailure)
	}
	var err error
	for _, v := range ours.verdicts {
		if v.met {
			fmt.Println("- ok:", v.text)
		} else {
			fmt.Println("- **FAILED**:", v.text)
			err = errors.New("a condition was not met")
		}
	}
	if s.plots != "" {
		s.check(os.MkdirAll(s.plots, 0o755))
		s.check(os.WriteFile(filepath.Join(s.plots, d.name+".svg"), plot(d.title, ours, theirs), 0o644))
	}
	return err
}

func (st *stage) name() string {
	if st.tiercache {
		return "tiercache"
	}
	return "cache-aside"
}

func (st *stage) expect(met bool, format string, args ...any) {
	st.verdicts = append(st.verdicts, verdict{met, fmt.Sprintf(format, args...)})
}

func (st *stage) start(p plan) {
	st.db, st.store = st.shop(postgres, p.rows), testbed.StartRedis(st, testbed.Binary(st.redis))
	if st.tiercache {
		config := st.db.config(st.store, p.query, p.databaseExtras, fmt.Sprintf(", ttl: %v%s", p.ttl, p.loaderExtras))
		st.nodes = startNodes(st.scope, drillProcesses, config+p.sections)
		for _, node := range st.nodes {
			st.fronts = append(st.fronts, node.Endpoint)
		}
		return
	}
	self, err := os.Executable()
	st.check(err)
	for range drillProcesses {
		addr := testbed.FreeAddr(st)
		argument, err := json.Marshal(asideProcess{Listen: addr, Redis: st.store.Addr, Database: st.db.URL, Query: p.query, TTL: p.ttl})
		st.check(err)
		testbed.StartProcess(st, addr, []string{self, asideCommand, string(argument)})
		st.fronts = append(st.fronts, testbed.At(st, addr))
	}
}

// readers are clients, spread over the fronts, that GET the products which pick chooses.
func (st *stage) readers(count int, pick func(*rand.Rand) func() int) crowd {
	return newCrowd(count, func(i int) caller {
		conn, next := st.fronts[i%len(st.fronts)].Dial(), pick(rand.New(rand.NewPCG(uint64(count), uint64(i))))
		return caller{call: func() (int, error) { return 1, readProduct(conn, next()) }}
	})
}

// readProduct counts nil for a row that exists as a wrong reply.
func readProduct(conn *testbed.Conn, id int) error {
	reply, err := conn.Try("GET", productKey(id))
	switch {
	case err != nil:
		return err
	case reply.IsError():
		return errors.New(reply.String())
	}
	return checkProduct(id, reply.String())
}

// send plays a crowd in the background, as part of the drill's figures. The result waits for it.
func (st *stage) send(c crowd, length time.Duration, rate float64) (wait func() tally) {
	wait = sync.OnceValue(func() tally {
		t := c.play(length, rate)
		st.mu.Lock()
		defer st.mu.Unlock()
		st.seen.add(t)
		return t
	})
	go wait()
	st.Cleanup(func() { wait() })
	return wait
}
