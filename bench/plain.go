package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"tiercache/internal/testbed"
)

// The sizes of L1: room for every key of any row, and for about two in a hundred of the default keys.
const (
	ampleL1 = "1GB"
	tinyL1  = "512KB"
)

// teamUser has the workload's keys under the last of three patterns.
const teamUser = "password: admin\nusers: {team: {password: team, rules: '~cart:* ~session:* ~key:* +@all -@dangerous'}}\n"

// hits reads keys that are all in L1, beside Redis and Valkey.
type hits struct {
	workload
	halfLoad  bool
	redisDown bool // the peer is then a node whose Redis is up
	computed  bool // the peer is then a node with plain keys
	// restricted logs in as a user with rules. The peer is then a node's default user.
	restricted bool
	// format, unless empty, makes the keys a loader's. Redis has them all, so its query never runs.
	format string
}

func (hits) layout(c cores) string {
	return "`hit`: unless a row says otherwise, 50 connections read 100,000 Zipf keys of 100 B, unpipelined. " +
		c.describe("The server (GOMAXPROCS=1) is on core %s and the generator on core %s", c.server, c.generator)
}

func (c cores) describe(format string, args ...any) string {
	if c.all == nil {
		return "Nothing is pinned"
	}
	return fmt.Sprintf(format, args...)
}

func (h hits) start(s *scope) match {
	w := h.withDefaults()
	w.keys = s.keys(w.keys)
	var certs *testbed.Certs
	if w.tls {
		certs = testbed.NewCerts(s)
	}
	writes, reads, traffic := w.everyKey(w.write), w.everyKey(w.read), w.traffic()
	filled := func(program string, where cpus, certs *testbed.Certs) *testbed.Redis {
		redis := testbed.StartRedis(s, testbed.Binary(program), where.pin(), testbed.TLS(certs))
		playOnce(s, redis.Endpoint, writes)
		return redis
	}
	contestant := func(name string, p *testbed.Process, server testbed.Endpoint, traffic *script) side {
		g := generator{script: traffic, servers: []testbed.Endpoint{server}, conns: w.conns, spin: s.cores.all != nil}
		return side{name: name, pids: []int{p.PID()}, play: g.connect(s)}
	}
	warmNode := func(name string, isOurs bool) (side, *testbed.Node, *testbed.Redis) {
		redis := filled(s.redis, s.cores.backend, nil)
		config, opts, traffic := plainConfig(redis.Addr, ampleL1), append(s.oneCore(), testbed.TLS(certs)), *traffic
		if h.computed && isOurs {
			config += computedKeys
		}
		if h.restricted {
			config, opts = config+teamUser, append(opts, testbed.Password("admin"))
		}
		if h.restricted && isOurs {
			traffic.greeting = []string{"AUTH", "team", "team"}
		}
		if h.format != "" {
			config += fmt.Sprintf("databases: {db: {url: %q}}\nloaders: {all: {key: \"key:<id:int>\", format: %s, query: SELECT :id}}\n", testbed.SQLite(s).URL, h.format)
		}
		if certs != nil {
			config += fmt.Sprintf("tls: {cert: %q, key: %q}\n", certs.Cert, certs.Key)
		}
		node := startNodes(s, 1, config, opts...)[0]
		playOnce(s, node.Endpoint, reads)
		c := contestant(name, node.Process, node.Endpoint, &traffic)
		c.audit = auditHits(s, redis)
		return c, node, redis
	}

	ours, node, upstream := warmNode("tiercache", true)
	m := match{ours: ours, node: node}
	switch {
	case h.computed:
		plain, _, _ := warmNode("tiercache with plain keys", false)
		m.peers = []side{plain}
	case h.restricted:
		unrestricted, _, _ := warmNode("tiercache's default user", false)
		m.peers = []side{unrestricted}
	case h.redisDown:
		up, _, _ := warmNode("tiercache with Redis up", false)
		upstream.Kill()
		node.WaitInfo("tiercache_upstream", "down")
		m.ours.audit, m.peers = nil, []side{up}
	default:
		for _, peer := range []struct{ name, program string }{{"Redis", s.redis}, {"Valkey", s.valkey}} {
			if peer.program != "" {
				server := filled(peer.program, s.cores.server, certs)
				m.peers = append(m.peers, contestant(s.versioned(peer.name, peer.program), server.Process, server.Endpoint, traffic))
			}
		}
	}
	s.moveTo(s.cores.generator)
	if h.halfLoad {
		// One stall of the machine decides a round's p99, so most rounds must be too short to have one.
		m.rate, m.pieces = math.Inf(1), 10
		for _, c := range append([]side{m.ours}, m.peers...) {
			m.rate = min(m.rate, c.round(s, s.round, 0).perSecond/2)
		}
	}
	return m
}

// proxied sends commands that need Redis, beside twemproxy.
type proxied struct {
	workload
	missing bool
	cluster bool
}

func (proxied) layout(c cores) string {
	return "`proxy`: the same keys and connections. Each side has its own Redis, whose CPU time is not counted. " +
		c.describe("The node or twemproxy is on core %s, Redis on core %s and the generator on core %s", c.server, c.backend, c.generator)
}

func (p proxied) start(s *scope) match {
	w, l1, size := p.withDefaults(), tinyL1, 1
	if !p.missing {
		w.keys, l1 = s.keys(w.keys), ampleL1
	}
	if p.cluster {
		size = 3
	}
	writes, traffic := w.everyKey(w.write), w.traffic()
	filled := func() *testbed.Redis {
		redis := testbed.StartRedis(s, testbed.Binary(s.redis), s.cores.backend.pin())
		playOnce(s, redis.Endpoint, writes)
		return redis
	}

	redis := filled()
	nodes := startNodes(s, size, plainConfig(redis.Addr, l1), s.oneCore()...)
	ours, g := side{name: "tiercache"}, generator{script: traffic, conns: w.conns}
	for _, node := range nodes {
		ours.pids, g.servers = append(ours.pids, node.PID()), append(g.servers, node.Endpoint)
		if w.writesPerThousand > 0 {
			playOnce(s, node.Endpoint, w.everyKey(w.read))
		}
	}
	ours.play = g.connect(s)
	switch {
	case p.missing:
		ours.audit = auditMisses(s, nodes[0])
	case w.command == incr:
		ours.audit = auditCalls(s, redis, "INCR")
	case w.command == set:
		ours.audit = auditCalls(s, redis, "SET")
	}

	peer, addr := startTwemproxy(s, filled())
	g.servers = []testbed.Endpoint{testbed.At(s, addr)}
	peer.play = g.connect(s)
	s.moveTo(s.cores.generator)
	return match{ours: ours, peers: []side{peer}, node: nodes[0]}
}

func startTwemproxy(s *scope, redis *testbed.Redis) (peer side, addr string) {
	program, _ := exec.LookPath("nutcracker")
	program = cmp.Or(program, "/usr/sbin/nutcracker") // where Debian keeps it, off a user's PATH
	name := s.versioned("twemproxy", program)
	addr, file := testbed.FreeAddr(s), filepath.Join(s.TempDir(), "nutcracker.yml")
	config := fmt.Sprintf("bench:\n  listen: %s\n  redis: true\n  preconnect: true\n  servers:\n    - %s:1\n", addr, redis.Addr)
	s.check(os.WriteFile(file, []byte(config), 0o644))
	process := testbed.StartProcess(s, addr, []string{
		program, "--conf-file", file, "--stats-addr", "127.0.0.1", "--stats-port", strconv.Itoa(testbed.FreePorts(s, 1)),
	}, s.cores.server.pin())
	return side{name: name, pids: []int{process.PID()}}, addr
}

// plainConfig has a max_age that no row outlasts.
func plainConfig(redisAddr, l1 string) string {
	return fmt.Sprintf("upstream: {url: \"redis://%s\"}\nl1: {memory: %s, max_age: 1h, stale_if_error: 1h}\n", redisAddr, l1)
}
