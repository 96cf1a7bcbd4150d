package server

import (
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"tiercache/conf"
)

// Clients, and the connections to Redis that are borrowed for them, share the
// descriptors that are left once the node has set aside what it needs itself.

const (
	// baseDescriptors is for listeners, the admin port's visitors, name lookups and files.
	baseDescriptors = 32
	// A Redis database has its shared connections, and a peer one each way and gossip's.
	descriptorsPerLink = 6
	descriptorsPerPeer = 4
	// Room is kept for so many links and members before they are there.
	expectedLinks   = 8
	expectedMembers = 8
	// spareSQLConnections is for a change stream, a key scan and health checks.
	spareSQLConnections = 4
	// filesPerSQLiteConnection is the database, its log and their shared memory.
	filesPerSQLiteConnection = 3
	// One in borrowingShare is never given to a new client, so that those who are in can block, watch and subscribe.
	borrowingShare = 8
)

type descriptors struct {
	limit   int          // the process's
	sockets atomic.Int64 // of clients, those that are still closing included

	mu       sync.Mutex // held from counting until the descriptor is taken
	room     int        // for clients and borrowed connections, as of the latest client
	refusing bool
}

// descriptorLimit is the hard limit in effect, to which Go has raised the soft one.
func descriptorLimit() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, fmt.Errorf("cannot read the limit on descriptors: %w", err)
	}
	return int(min(limit.Cur, math.MaxInt32)), nil
}

// ownDescriptors is what the node may need for Redis, databases and peers.
func (s *Server) ownDescriptors() int {
	need := baseDescriptors + runtime.GOMAXPROCS(0)
	cfg, redis := s.tiers.Config(), s.tiers.Redis
	need += descriptorsPerLink * max(len(redis.Links())+len(redis.Masters()), expectedLinks)
	if cfg.Cluster != nil {
		need += descriptorsPerPeer * max(2*len(s.tiers.Peers.Members()), expectedMembers)
	}
	for _, db := range cfg.Databases {
		if connections := db.MaxConcurrency + spareSQLConnections; db.Engine == conf.SQLite {
			need += filesPerSQLiteConnection * connections
		} else {
			need += connections
		}
	}
	return need
}

// roomForClients is never under a quarter of the limit, or generous settings would shut every client out.
func (s *Server) roomForClients() int {
	return max(s.descriptors.limit-s.ownDescriptors(), s.descriptors.limit/4)
}

func admissible(room int) int { return room - room/borrowingShare }

// maxClients is limits.max_clients, or as many as the descriptors allow.
func (s *Server) maxClients() int {
	return min(s.tiers.Config().Limits.MaxClients, admissible(s.roomForClients()))
}

func (s *Server) warnOfFewDescriptors() {
	if want, most := s.tiers.Config().Limits.MaxClients, s.maxClients(); most < want {
		s.log.Warn("too few descriptors for limits.max_clients: raise ulimit -n", "max_clients", want, "possible", most,
			"descriptors", s.descriptors.limit, "advised", 2*want+s.ownDescriptors())
	}
}

// takeSocket reports whether there is a descriptor for a new client.
func (s *Server) takeSocket() bool {
	d, room := &s.descriptors, s.roomForClients()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.room = room; !s.usesFewerThan(admissible(room)) {
		return false
	}
	d.sockets.Add(1)
	return true
}

// withDescriptor runs borrow, which takes one connection to Redis, and reports true, if there is a descriptor for it.
func (s *Server) withDescriptor(borrow func()) bool {
	d := &s.descriptors
	d.mu.Lock()
	defer d.mu.Unlock()
	free := s.usesFewerThan(d.room)
	if free {
		borrow()
	}
	return free
}

// usesFewerThan gives up the idle connections if that helps.
func (s *Server) usesFewerThan(most int) bool {
	d, redis := &s.descriptors, s.tiers.Redis
	used := int(d.sockets.Load()) + redis.Borrowed()
	if used >= most {
		redis.CloseIdle()
		used = int(d.sockets.Load()) + redis.Borrowed()
	}
	if used >= most && !d.refusing {
		s.log.Warn("refusing clients for want of descriptors: raise ulimit -n", "descriptors", d.limit)
	}
	d.refusing = used >= most || d.refusing && used > d.room*3/4
	return used < most
}
