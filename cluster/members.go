package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/internal/change"
)

const (
	// budgetMemory is how long a member that vanished still counts for the budget.
	budgetMemory = 10 * time.Minute
	// lostMemory is how long its address is still tried.
	lostMemory = 24 * time.Hour
	// maxRemembered bounds each record of former members.
	maxRemembered = 256
)

// Member is one node of the cluster.
type Member struct {
	Name    string
	Addr    string // its advertised gossip address
	Self    bool
	Lagging bool
	Traits  Traits // must not be changed
}

// peer is one run of another node. Cluster.mu guards it, except where noted.
type peer struct {
	name, addr    string
	seed          uint64          // for rendezvous hashing
	ctx           context.Context // ends when the peer is removed
	cancel        context.CancelFunc
	redial        chan struct{} // cuts the pause between two dials short
	noted         chan struct{} // there are notes to send
	traitsChanged chan struct{} // our traits have changed

	// timeout is the longer of its and ours. It beats by its own, and trusts its
	// copies for that long without hearing from Redis, so ours alone would not do.
	timeout time.Duration
	traits  traitSet

	// How we stand towards it.
	session        *session      // nil between sessions
	hangUp         func()        // ends the current session, or the attempt at one
	sessionChanged change.Signal // session or lagging has changed
	heard          time.Duration // when it was added, or last heard on an earlier session
	lagging        bool          // owns no keys until it has caught up
	awaited        bool          // broadcasts wait for it
	acked          uint64        // position in the note log
	missed         bool          // a note was not delivered, and no handover has said so yet
	metInbound     bool

	// How it stands towards us.
	inbound          *conn // its connection for notes
	inboundSession   uint64
	inboundHeard     time.Duration
	handoverDueSince time.Duration
	handoverDue      bool // it has yet to take us on
	mayHaveSkipped   bool // it may have broadcast without us

	inService atomic.Int32
	applying  sync.Mutex // held by the reader of its notes; guards applied
	applied   uint64
}

// roster is who is, and who lately was, in the cluster.
type roster struct {
	peers     map[string]*peer         // by address, which only one process can have
	outsiders map[string]*outsider     // by address
	gossiped  map[string]string        // name to address, of those that gossip holds alive
	retired   map[string]time.Duration // names that gossip must not bring back, and until when
	lost      map[string]time.Duration // addresses to keep trying, and until when
	peaks     []peak
	losses    int
	seeds     int // see Seeds
}

// peak is the addresses of the peers just before one of them vanished.
type peak struct {
	addrs []string
	until time.Duration
}

func newRoster() roster {
	return roster{
		peers:     map[string]*peer{},
		outsiders: map[string]*outsider{},
		gossiped:  map[string]string{},
		retired:   map[string]time.Duration{},
		lost:      map[string]time.Duration{},
	}
}

// view is a snapshot of the members, read without a lock.
type view struct {
	self    Member
	seed    uint64
	traits  traitSet
	timeout time.Duration
	owners  []*peer // the peers that are not lagging
	all     []Member
	budget  int
	missing []string
	seeds   int
}

// Members lists the nodes by address, this one included.
func (c *Cluster) Members() []Member { return slices.Clone(c.view.Load().all) }

// BudgetMembers is the most members seen in the last ten minutes, less those
// that left cleanly. Dividing a budget by it keeps a partition from multiplying the budget.
func (c *Cluster) BudgetMembers() int { return c.view.Load().budget }

// Missing is the addresses of the members that BudgetMembers counts and that have vanished. It is empty once as many have joined.
func (c *Cluster) Missing() []string { return slices.Clone(c.view.Load().missing) }

// Seeds is the most addresses that the join list has stood for. An entry that does not resolve counts as one.
func (c *Cluster) Seeds() int { return c.view.Load().seeds }

func (c *Cluster) countSeeds(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > c.seeds {
		c.seeds = n
		c.publish()
	}
}

// publish renews the view after a change.
func (c *Cluster) publish() {
	v := &view{self: Member{Name: c.name, Addr: c.addr, Self: true, Traits: c.traits.Values}, seed: xxhash.Sum64String(c.addr), budget: len(c.peers) + 1, seeds: c.seeds}
	v.traits, v.timeout = c.traits, c.timeout
	v.all = append(v.all, v.self)
	for _, p := range c.peers {
		v.all = append(v.all, Member{Name: p.name, Addr: p.addr, Lagging: p.lagging, Traits: p.traits.Values})
		v.timeout = max(v.timeout, p.timeout)
		if !p.lagging {
			v.owners = append(v.owners, p)
		}
	}
	slices.SortFunc(v.all, func(a, b Member) int { return strings.Compare(a.Addr, b.Addr) })
	for _, pk := range c.peaks {
		if len(pk.addrs)+1 > v.budget {
			v.budget, v.missing = len(pk.addrs)+1, slices.DeleteFunc(slices.Sorted(slices.Values(pk.addrs)), func(addr string) bool { return c.peers[addr] != nil })
		}
	}
	c.view.Store(v)
	if len(c.peers) == 0 {
		c.solitude.CompareAndSwap(accompanied, alone)
	}
	change.Poke(c.changed)
}

func (c *Cluster) peerNamed(name string) *peer {
	for _, p := range c.peers {
		if p.name == name {
			return p
		}
	}
	return nil
}

// hearOf adds a member that gossip or a peer named, unless its address is taken:
// only the node that answers there can say which of two names is current.
func (c *Cluster) hearOf(name, addr string) {
	if _, retired := c.retired[name]; !retired && c.peers[addr] == nil && c.outsiders[addr] == nil {
		c.meet(name, addr)
	}
}

// meet returns the peer that is known to be running at addr, in place of any
// other there. It returns nil if there can be no such peer.
func (c *Cluster) meet(name, addr string) *peer {
	if c.closing || c.addr == "" || addr == c.addr || name == c.name || c.isOutsider(name, addr) {
		return nil
	}
	delete(c.outsiders, addr)
	if old := c.peers[addr]; old != nil {
		if old.name == name {
			return old
		}
		c.remove(old, replaced)
	}
	if c.solitude.Swap(accompanied) == aloneAndAsked {
		c.notes.used = true
	}
	p := &peer{
		name: name, addr: addr, seed: xxhash.Sum64String(addr),
		redial: make(chan struct{}, 1), noted: make(chan struct{}, 1),
		traitsChanged: make(chan struct{}, 1), timeout: c.timeout,
		hangUp: func() {}, heard: c.now(),
		awaited: true, acked: c.notes.end, missed: c.notes.used,
		handoverDue: !c.step.established, handoverDueSince: c.now(),
	}
	p.ctx, p.cancel = context.WithCancel(c.ctx)
	c.peers[addr] = p
	delete(c.lost, addr)
	c.publish()
	c.log.Info("member joined", "member", name, "addr", addr)
	c.running.Go(func() { c.keepSession(p) })
	return p
}

// departure is why a peer is removed.
type departure string

const (
	leftCleanly departure = "left"
	replaced    departure = "restarted"
	vanished    departure = "unreachable"
	parted      departure = "parted"
)

func (c *Cluster) remove(p *peer, why departure) {
	if c.peers[p.addr] != p {
		return
	}
	c.noticePause()
	now := c.now()
	if why == vanished {
		c.peaks = append(c.peaks, peak{slices.Collect(maps.Keys(c.peers)), now + budgetMemory})
		c.peaks = c.peaks[max(0, len(c.peaks)-maxRemembered):]
		remember(c.lost, p.addr, now+lostMemory)
	} else if why != parted {
		remember(c.retired, p.name, now+budgetMemory)
	}
	if why == leftCleanly || why == parted {
		for i, pk := range c.peaks {
			c.peaks[i].addrs = slices.DeleteFunc(pk.addrs, func(addr string) bool { return addr == p.addr })
		}
	} else {
		c.stopAwaiting(p)
		if p.metInbound {
			c.losses++
		}
	}
	c.giveUpOnHandover(p)
	delete(c.peers, p.addr)
	p.cancel()
	c.publish()
	c.log.Info("member gone", "member", p.name, "addr", p.addr, "reason", string(why))
}

// remember records key, at the cost of the oldest entry if the record is full.
func remember(record map[string]time.Duration, key string, until time.Duration) {
	record[key] = until
	if len(record) > maxRemembered {
		for k, u := range record {
			if u < until {
				key, until = k, u
			}
		}
		delete(record, key)
	}
}

// reconcile brings the peers in line with gossip. One that gossip has given up
// on stays for as long as either of us can reach the other.
func (c *Cluster) reconcile(now time.Duration) {
	for _, p := range c.peers {
		if _, alive := c.gossiped[p.name]; !alive && !p.awaited && p.inbound == nil {
			c.remove(p, vanished)
		}
	}
	for name, addr := range c.gossiped {
		c.hearOf(name, addr)
	}
	expired := func(_ string, until time.Duration) bool { return until <= now }
	maps.DeleteFunc(c.retired, expired)
	maps.DeleteFunc(c.lost, expired)
	maps.DeleteFunc(c.outsiders, func(_ string, o *outsider) bool { return c.gossiped[o.name] == "" && o.until <= now })
	for len(c.peaks) > 0 && c.peaks[0].until <= now {
		c.peaks = c.peaks[1:]
		c.publish()
	}
}
