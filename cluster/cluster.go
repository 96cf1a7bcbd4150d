// Package cluster joins nodes together: who is a member, who owns a key, and
// the notes and requests that pass between them. It knows nothing of Redis or SQL.
//
// Start with [Cluster] and [Service]; a [Job] runs on one node for all.
//
// Gossip (memberlist) only finds members.
// Each node then dials each other node twice, on the gossip port plus one: one
// connection carries its notes and their acknowledgements, the other its requests and
// their replies, so that a large reply never holds up a write. The two connections
// are a session, and every new session takes the peer on afresh.
package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"tiercache/conf"
	"tiercache/internal/change"
)

// ServiceID names a user of the cluster on the wire. The numbers never change.
type ServiceID byte

// The services.
const (
	Tiers ServiceID = iota + 1
	Bloom
	_ // the first release asks about its warm-ups here
	Watch
	Purge
)

const (
	// Barrier is asked before the reply to a script.
	Barrier ServiceID = 16 + iota
	// Loads is asked to load a batch of keys.
	Loads
	// elections is asked how a node stands in a [Job].
	elections
	// Groups is asked which keys a node knows of in some groups.
	Groups
	// Clients is asked to list or close some of a node's clients.
	Clients
	// Copies is asked for copies that this node lacks.
	Copies
	// Replica tells of the writes that a replica may lack.
	Replica
	// Regions tells of the deletes that other regions have yet to take.
	Regions
	// Inspection is asked what a node holds of some keys.
	Inspection
	// Traffic is asked for the patterns that a node has seen.
	Traffic
	// Status is asked how a node is doing, for the dashboard.
	Status
)

// Service is what one package does with its peers' messages. Each field may be
// nil, and each may call the Cluster's methods, Close excepted. Calls on behalf
// of different peers run concurrently.
type Service struct {
	// OnNote gets each peer's broadcasts in that peer's order. It must be quick.
	// The note is acknowledged on return, and is valid only during the call.
	OnNote func(from string, note []byte)
	// OnRequest runs on its own goroutine and may take long. It may keep request,
	// and must not change the reply afterwards. ctx ends when the asker's
	// connection does or this node closes.
	OnRequest func(ctx context.Context, request []byte) ([]byte, error)
	// Handover returns state for a peer that we take on. It is called after we
	// began to send that peer notes.
	Handover func() []byte
	// CatchUp runs when a peer has taken this node on; that peer's later notes
	// may already have arrived. It also runs, with no handover, when a peer whose
	// notes this node may have missed disappears before it could take it on.
	CatchUp func(from string, handover []byte, missedNotes bool)
	// OnUnvouched says that this node was paused or cut off, and that no process is left which
	// could say what it missed. It runs before the node is in step again, and must be quick.
	OnUnvouched func()
	// OnStep reports false while a live member has yet to take this node on. It
	// is first called during Start, and must be quick.
	OnStep func(inStep bool)
	// OnMembers says that Members, BudgetMembers, Seeds, traits or ownership may have changed.
	// It is first called during Start, and must be quick.
	OnMembers func()
	// OnLost says that a member is gone without having left. If it was cut off
	// before it ended, its last notes never arrived. It must be quick.
	OnLost func()
	// OnRound follows each heartbeat's worth of time, and each peer's taking this node on.
	// It is for what has no announcement of its own, such as Heard, and must be quick.
	OnRound func()
}

// Cluster is this node's part in the cluster.
type Cluster struct {
	cfg      *conf.Cluster // nil for a cluster of one
	timeout  time.Duration
	log      *slog.Logger
	name     string
	born     time.Time
	services map[ServiceID]Service
	keys     *keys
	vetter   Vetter

	maxBacklog   int   // bytes of unacknowledged notes
	maxInService int32 // requests of one peer

	ctx       context.Context
	cancel    context.CancelFunc
	running   sync.WaitGroup
	closeOnce sync.Once
	listener  net.Listener
	gossip    *memberlist.Memberlist
	changed   chan struct{} // wakes the monitor

	view       atomic.Pointer[view]
	solitude   atomic.Int32
	inStep     atomic.Bool
	deaf       atomic.Bool
	lastTick   atomic.Int64
	lastNote   atomic.Int64 // see noteHeard
	lastFreeze atomic.Pointer[freeze]
	sessions   atomic.Uint64

	announcer announcer
	jobs      jobTable
	// progress follows each round of the monitor, announcement, acknowledgement and closed connection.
	progress change.Signal

	// mu guards what follows and each peer. Neither memberlist nor a service is
	// ever called with it held.
	mu      sync.Mutex
	addr    string // the advertised gossip address; empty before Start
	closing bool
	conns   map[*conn]struct{}
	roster
	traits traitSet // this node's own
	notes  noteLog
	step   stepState
}

// New prepares a node. timeout is the silence after which a peer is lagging, unless the peer's own is longer.
// A nil cfg gives a cluster of one that opens no port.
func New(cfg *conf.Cluster, timeout time.Duration, log *slog.Logger) (*Cluster, error) {
	if timeout < time.Millisecond {
		return nil, fmt.Errorf("cluster: want a timeout of at least 1ms, got %s", timeout)
	}
	host, _ := os.Hostname() // only to help people who read the logs
	c := &Cluster{
		cfg:          cfg,
		timeout:      timeout,
		log:          log,
		name:         host + "-" + strings.ToLower(rand.Text()[:10]),
		born:         time.Now(),
		services:     map[ServiceID]Service{},
		maxBacklog:   maxNoteFrame,
		maxInService: 100_000,
		changed:      make(chan struct{}, 1),
		conns:        map[*conn]struct{}{},
		roster:       newRoster(),
	}
	if cfg != nil {
		c.seeds = len(cfg.Join)
		var err error
		if c.keys, err = newKeys(cfg.Name, cfg.Secret); err != nil {
			return nil, err
		}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.Register(elections, Service{OnRequest: c.jobs.answer, OnMembers: c.jobs.news.Notify})
	c.publish()
	return c, nil
}

// Register adds a service. It must be called before Start.
func (c *Cluster) Register(id ServiceID, s Service) { c.services[id] = s }

// Start binds both ports and tries the seeds for about a second at most. It
// keeps trying them in the background.
func (c *Cluster) Start() error {
	if c.cfg == nil {
		c.finishJoinAttempt()
		return nil
	}
	bind, err := net.ResolveTCPAddr("tcp", c.cfg.Listen)
	if err != nil {
		return fmt.Errorf("cluster.listen: %w", err)
	}
	if bind.IP == nil {
		bind.IP = net.IPv4zero
	}
	if c.listener, err = net.Listen("tcp", nextPort(bind.String())); err != nil {
		return fmt.Errorf("cluster.listen: the next port up, for requests between nodes: %w", err)
	}
	c.announce()
	if err := c.startGossip(bind); err != nil {
		_ = c.listener.Close()
		return err
	}
	c.lastTick.Store(int64(c.now()))
	c.running.Go(c.monitor)
	c.running.Go(c.accept)

	tried := make(chan struct{})
	c.running.Go(func() { c.keepJoining(tried) })
	select {
	case <-tried:
	case <-time.After(firstJoinWait):
	}
	c.finishJoinAttempt()
	return nil
}

// Close delivers the notes already broadcast, tells the peers that this node
// is leaving, and waits for its goroutines.
func (c *Cluster) Close() { c.closeOnce.Do(func() { c.leave(); c.stop() }) }

func (c *Cluster) leave() {
	if c.gossip == nil {
		return
	}
	c.awaitBriefly(func() bool { return c.notes.backlog.Len() == 0 })
	c.mu.Lock()
	c.closing = true
	for cn := range c.conns {
		cn.trySend(frame{kind: kindGoodbye})
	}
	c.mu.Unlock()
	// Peers hang up once they have read the goodbye; hanging up first could discard it.
	c.awaitBriefly(func() bool { return len(c.conns) == 0 })
	_ = c.gossip.Leave(leaveWait) // peers already know; gossip only spreads it further
}

// awaitBriefly waits up to the timeout for a condition on the state under mu.
func (c *Cluster) awaitBriefly(reached func() bool) {
	ctx, cancel := context.WithTimeout(c.ctx, c.Timeout())
	defer cancel()
	c.progress.Await(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return reached()
	})
}

func (c *Cluster) stop() {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	c.cancel()
	if c.gossip != nil {
		_ = c.listener.Close()
		_ = c.gossip.Shutdown() // never fails
	}
	c.mu.Lock()
	for _, p := range c.peers {
		p.awaited = false
	}
	finished := c.collectFinished(nil, forever)
	c.mu.Unlock()
	runAll(finished)
	c.running.Wait()
}

// Name identifies this run of this node; a restart gets a new one.
func (c *Cluster) Name() string { return c.name }

// Timeout is how long a note may take to reach a peer that is not lagging: the longest of the members' timeouts.
func (c *Cluster) Timeout() time.Duration { return c.view.Load().timeout }

// SetSecrets replaces the secrets. Connections that a removed secret
// authenticated are closed, and made again if the peer has a current one.
func (c *Cluster) SetSecrets(secrets conf.Secrets) error {
	if c.cfg == nil {
		return nil
	}
	if err := c.keys.set(secrets); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for cn := range c.conns {
		if !c.keys.accepts(cn.peerKey) {
			cn.close()
		}
	}
	return nil
}

// now is the monotonic time since New.
func (c *Cluster) now() time.Duration { return time.Since(c.born) }

// nextPort turns a gossip address into the address for connections.
func nextPort(addr string) string {
	host, port, _ := net.SplitHostPort(addr) // a bad address fails when it is used
	n, _ := strconv.Atoi(port)
	return net.JoinHostPort(host, strconv.Itoa(n+1))
}
