package testbed

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

var built struct {
	sync.Mutex
	path string
}

// NodeBinary is the program that TIERCACHE_TEST_BINARY names, or else
// cmd/tiercache, built once per process, with the race detector if the caller has it.
func NodeBinary(t TB) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if path := cmp.Or(os.Getenv("TIERCACHE_TEST_BINARY"), built.path); path != "" {
		return path
	}
	path := filepath.Join(theReaper(t).scratch, "tiercache")
	run(t, exec.Command("go", "build", "-buildvcs=false", "-race="+strconv.FormatBool(raceEnabled), "-o", path, "tiercache/cmd/tiercache"))
	built.path = path
	return path
}

// Node is a running `tiercache serve`. A data race in its log fails the test.
type Node struct {
	*Process
	Endpoint
	// Admin is the address of the HTTP server.
	Admin string
	// ClusterAddr is cluster.listen, for a node from [StartCluster] or [Join].
	ClusterAddr string
	// ClusterPort is cluster_mode's, if the configuration has [ClusterMode].
	ClusterPort Endpoint
	ConfigFile  string

	clusterSection string
}

// ClusterMode, as a part of a node's configuration, stands for cluster_mode on a free port.
const ClusterMode = "\ncluster_mode: on a free port\n"

// StartNode serves config, which is YAML without listen and admin, and waits
// until the node answers a PING. Redis and the databases may not be connected yet.
func StartNode(t TB, config string, opts ...Option) *Node {
	t.Helper()
	return new(Node).start(t, config, opts)
}

func (n *Node) start(t TB, config string, opts []Option) *Node {
	t.Helper()
	dir, o := scratchDir(t, "node"), collect(opts)
	n.Endpoint, n.Admin, n.ConfigFile = At(t, FreeAddr(t), opts...), FreeAddr(t), filepath.Join(dir, "tiercache.yaml")
	if strings.Contains(config, ClusterMode) {
		n.ClusterPort = At(t, FreeAddr(t), opts...)
	}
	n.WriteConfig(config)
	if o.binary == "" {
		o.binary = NodeBinary(t)
	}
	o.env = append([]string{"GORACE=atexit_sleep_ms=0"}, o.env...)
	anonymous := At(t, n.Addr, TLS(o.certs)) // NOAUTH is an answer too, and the password may change
	n.Process = start(t, launch{
		name: "node " + n.Addr, dir: dir, options: o,
		argv:  []string{o.binary, "serve", "--config", n.ConfigFile, "--listen", n.Addr, "--admin", n.Admin},
		ready: func() error { _, err := anonymous.Try("PING"); return err },
	})
	return n
}

// Info returns the fields of INFO tiercache, such as "tiercache_members".
func (n *Node) Info() map[string]string {
	n.Endpoint.t.Helper()
	return n.InfoSection("tiercache")
}

// WaitInfo waits until a field of INFO tiercache has the value want.
func (n *Node) WaitInfo(field, want string) {
	n.Endpoint.t.Helper()
	var got string
	if !poll(func() bool { got = n.Info()[field]; return got == want }) {
		n.Endpoint.t.Fatalf("%s: %s is still %q after %v, want %q", n.name, field, got, Patience, want)
	}
}

// WaitStalled waits until the node has done all that it will for a client: progress has
// stood still while the node answered many requests of another. A node that holds a client
// back gives no other sign of it, and a slow machine makes this wait longer, not weaker.
func (n *Node) WaitStalled(progress func() int) {
	t := n.Endpoint.t
	t.Helper()
	const turns = 100
	other := n.Dial()
	defer other.Close()
	Eventually(t, n.name+" makes no more progress", func() bool {
		before := progress()
		for range turns {
			other.Do("PING")
			time.Sleep(time.Millisecond) // leaves the cores to the node
		}
		return progress() == before
	})
}

// WriteConfig replaces the node's file, keeping a cluster section that the test bed added.
func (n *Node) WriteConfig(config string) {
	n.Endpoint.t.Helper()
	config = strings.Replace(config, ClusterMode, fmt.Sprintf("\ncluster_mode: {listen: %q}\n", n.ClusterPort.Addr), 1)
	writeFile(n.Endpoint.t, n.ConfigFile, config+n.clusterSection)
}

// Reload replaces the node's file and sends SIGHUP. It does not wait: look for
// the effect, or use [Process.WaitLog].
func (n *Node) Reload(config string) {
	n.Endpoint.t.Helper()
	n.WriteConfig(config)
	n.Signal(syscall.SIGHUP)
}

// ClusterSecret is cluster.secret for the nodes of [StartCluster] and [Join].
const ClusterSecret = "testbed-cluster-secret"

// StartCluster starts size nodes from config, which is YAML without listen,
// admin and cluster, and waits until each counts them all.
func StartCluster(t TB, size int, config string, opts ...Option) []*Node {
	t.Helper()
	addrs, nodes := make([]string, size), make([]*Node, size)
	for i := range addrs {
		addrs[i] = FreeClusterAddr(t)
	}
	for i := range nodes {
		nodes[i] = clusterNode(addrs[i], addrs).start(t, config, opts)
	}
	WaitMembers(size, nodes...)
	return nodes
}

// Join starts one more node with peers as its seeds. It does not wait for them to meet.
func Join(t TB, peers []*Node, config string, opts ...Option) *Node {
	t.Helper()
	return joiner(t, peers).start(t, config, opts)
}

// JoinNamed is [Join] for a node with a cluster.name.
func JoinNamed(t TB, name string, peers []*Node, config string, opts ...Option) *Node {
	t.Helper()
	n := joiner(t, peers)
	n.clusterSection += "  name: " + name + "\n"
	return n.start(t, config, opts)
}

func joiner(t TB, peers []*Node) *Node {
	t.Helper()
	var seeds []string
	for _, peer := range peers {
		seeds = append(seeds, peer.ClusterAddr)
	}
	return clusterNode(FreeClusterAddr(t), seeds)
}

func clusterNode(addr string, seeds []string) *Node {
	return &Node{ClusterAddr: addr, clusterSection: fmt.Sprintf(
		"\ncluster:\n  listen: %s\n  join: [%s]\n  secret: %s\n", addr, strings.Join(seeds, ", "), ClusterSecret)}
}

// WaitMembers waits until each of nodes counts want live members.
func WaitMembers(want int, nodes ...*Node) {
	for _, n := range nodes {
		n.Endpoint.t.Helper()
		n.WaitInfo("tiercache_members", strconv.Itoa(want))
	}
}
