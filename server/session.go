package server

import (
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/server/netio"
	"tiercache/server/reply"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// session is what a client's commands have set up, and what they act through. One goroutine at a time uses it.
type session struct {
	client
	tiers *tiers.Tiers
	cache *tiers.Client

	db       int
	proto    resp.Protocol
	access   access
	patience patience
	writeLog writeLog

	replyMode replyMode
	skipFrom  uint64 // the number of the CLIENT REPLY SKIP

	transaction *transaction
	watch       *watch
	subscriber  *subscriber
	tracking    *tracking
	leases      *leases

	ran       uint64          // commands not yet counted
	lastSet   uint64          // the number of the last SET, or of an EXPIRE that went with it
	sole      [1]tiers.Answer // for the read of one key
	questions []byte          // see questionOf
}

// onlyLooksUp reports that a GET needs no more than its key's copy.
func (s *session) onlyLooksUp() bool {
	return s.access.authed && s.replyMode == repliesOn && s.transaction == nil && s.watch == nil && s.tracking == nil && s.subscriber == nil &&
		!s.leases.rereadsEarly() && !s.steering.watched.Load()
}

func (s *session) setProtocol(proto resp.Protocol) {
	s.proto = proto
	s.identity.update(func(i *identity) { i.proto = proto })
}

// currentDB is that of the next command.
func (s *session) currentDB() int {
	if s.transaction != nil {
		return s.transaction.db
	}
	return s.db
}

func (s *session) setDB(db int) {
	s.db = db
	s.identity.update(func(i *identity) { i.db = db })
}

// reset ends whatever Redis or the node holds for the client.
func (s *session) reset() {
	endMulti(s)
	endWatch(s)
	unsubscribeAll(s)
	stopTracking(s)
}

// reply answers the command at hand.
func (s *session) reply(encoded []byte) outcome {
	s.out.Send(encoded)
	return done
}

// How far a connection is from its end.
const (
	open      int32 = iota
	finishing       // what has arrived is answered first
	killed
)

// client is the part of a session that other goroutines reach. Of sock and out, they only ring and interrupt.
type client struct {
	srv *Server
	id  int64
	// clusterPort says that it came to cluster_mode's port. It is set before the client is served.
	clusterPort bool
	steering    steering
	identity    sharedIdentity
	sock        *netio.Socket
	out         reply.Queue
	// replies pays for what is under way, and intake for unfinished requests, transactions and pushes.
	replies, intake *quota.Account

	login    atomic.Pointer[upstream.Login] // nil unless it is one of the roster's
	fate     atomic.Int32
	commands atomic.Uint64
	blocked  atomic.Pointer[blocking]
}

// identity is what other connections may know of a client.
type identity struct {
	since                     time.Time
	name, library, libVersion string
	user                      string
	db                        int
	proto                     resp.Protocol
	subscriber, gone          bool
}

type sharedIdentity struct {
	mu sync.Mutex
	identity
}

func (s *sharedIdentity) update(change func(*identity)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.identity)
}

func (s *sharedIdentity) snapshot() identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity
}

func (c *client) end(fate int32) {
	if fate == killed {
		c.fate.Store(killed)
		c.sock.Kill()
		c.replies.Close() // it may be waiting for the rest of one
	} else {
		c.fate.CompareAndSwap(open, fate)
	}
	c.wake()
}

// wake is for news that the client may not be listening for.
func (c *client) wake() {
	c.out.Ring()
	c.sock.Interrupt()
}

// push never blocks.
func (c *client) push(message []byte) {
	if !c.out.Push(message) && c.fate.Load() != killed && !c.identity.snapshot().gone {
		c.end(killed)
		c.srv.evicted(c, "too many messages are waiting for it")
	}
}
